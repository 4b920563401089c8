// Speaker turns from an external diarizer: a list of [start, end, label], or an RTTM file.

import { SAMPLE_RATE } from "./arithmetic.js";
import { TIME_TOLERANCE_S } from "./audio/reader.js";
import { AudioError, getErrorMessage } from "./errors.js";
import type { Platform } from "./platform.js";
import { cropSegment, type SpeechSegment } from "./vad/segmenter.js";

/** The start and end in seconds, and the speaker's label. */
export type Turn = readonly [start: number, end: number, label: string];
/** Turns in any order, or an RTTM file as a `Blob` or as a path in Node. */
export type Turns = readonly Turn[] | Blob | string;

const MAX_RTTM_MIB = 64;
const ANONYMOUS_FILE_IDS = ["<NA>", "waveform"]; // pyannote writes these for audio without a name

/** A partition of time into intervals with one label each. Gaps and overlaps of speakers have the label null. */
export class Timeline {
  readonly #intervals: { startS: number; label: string | null }[] = [{ startS: -Infinity, label: null }];
  #lastStartS = 0;

  constructor(turns: readonly Turn[]) {
    const events = turns.flatMap((turn, index) => {
      const [start, end, label] = validateTurn(turn, `turns[${index}]`);
      this.#lastStartS = Math.max(this.#lastStartS, start);
      return [
        { timeS: start, label, delta: 1 },
        { timeS: end, label, delta: -1 },
      ];
    });
    const activeCounts = new Map<string, number>();
    events.sort((a, b) => a.timeS - b.timeS);
    events.forEach(({ timeS, label, delta }, index) => {
      activeCounts.set(label, (activeCounts.get(label) ?? 0) + delta);
      if (!activeCounts.get(label)) activeCounts.delete(label);
      if (events.at(index + 1)?.timeS === timeS) return;
      const soleLabel = activeCounts.size === 1 ? [...activeCounts.keys()][0] : null;
      if (soleLabel !== this.#intervals.at(-1)?.label) this.#intervals.push({ startS: timeS, label: soleLabel });
    });
  }

  /** Yields the part of `speech` in each interval, with its label. Parts under 0.25 s are dropped. */
  *split(speech: SpeechSegment): Generator<[SpeechSegment, string | null]> {
    const toIndex = (timeS: number): number => Math.max(Math.round((timeS - speech.start) * SAMPLE_RATE), 0);
    for (const [index, { startS, label }] of this.#intervals.entries()) {
      const endS = this.#intervals.at(index + 1)?.startS ?? Infinity;
      const part = startS < speech.end && endS > speech.start && cropSegment(speech, toIndex(startS), toIndex(endS));
      if (part) yield [part, label];
    }
  }

  /** Throws `AudioError` if a turn starts after the end of the audio. */
  checkDuration(durationS: number): void {
    if (this.#lastStartS <= durationS + TIME_TOLERANCE_S) return;
    const mismatch = `a turn starts at ${this.#lastStartS} s, but the audio ends at ${durationS.toFixed(2)} s`;
    throw new AudioError(`${mismatch}: turns must be in seconds, and belong to this recording`);
  }
}

/** Validates `turns`. From an RTTM file, it selects the turns whose file id is `audioName`. */
export async function loadTimeline(platform: Platform, turns: Turns, audioName: string | null): Promise<Timeline> {
  if (Array.isArray(turns)) return new Timeline(turns);
  const file = await (typeof turns === "string" ? platform.openFile?.(turns) : Promise.resolve(turns))?.catch(
    (cause: unknown) => {
      throw new AudioError(`the RTTM file cannot be read: ${getErrorMessage(cause)}`, { cause });
    },
  );
  if (!(file instanceof Blob)) {
    throw new AudioError("turns must be a list of [start, end, label], or an RTTM file as a Blob or a path in Node");
  }
  if (file.size > MAX_RTTM_MIB * 2 ** 20)
    throw new AudioError(`the RTTM file exceeds the limit of ${MAX_RTTM_MIB} MiB`);
  return new Timeline(selectRecording(parseRttm(decodeText(new Uint8Array(await file.arrayBuffer()))), audioName));
}

/** Without `audioName`, the file must have one file id. */
function selectRecording(recordings: Map<string, Turn[]>, audioName: string | null): Turn[] {
  const getBasename = (path: string): string => path.replace(/^.*[\\/]/, "").replace(/\s+/g, "_");
  const [fileIds, name] = [[...recordings.keys()], getBasename(audioName ?? "")];
  const stem = name.replace(/(?<=.)\.[^.]*$/, "");
  let matches = name ? fileIds.filter((id) => [name, stem].includes(getBasename(id))) : fileIds;
  if (!matches.length) matches = fileIds.filter((id) => ANONYMOUS_FILE_IDS.includes(id));
  if (matches.length === 1) return recordings.get(matches[0]) ?? [];
  const list = (matches.length ? matches : fileIds).slice(0, 5).join(", ");
  if (matches.length)
    throw new AudioError(`the RTTM file has several recordings (${list}), and the audio's name selects none`);
  throw new AudioError(`the RTTM file has turns of ${list}, and none of ${stem}: the file id must be the audio's name`);
}

function decodeText(data: Uint8Array): string {
  if (data[0] + data[1] === 0xfe + 0xff)
    return new TextDecoder(data[0] === 0xff ? "utf-16le" : "utf-16be").decode(data);
  try {
    return new TextDecoder("utf-8", { fatal: true }).decode(data);
  } catch {
    return new TextDecoder("windows-1252").decode(data);
  }
}

function parseRttm(text: string): Map<string, Turn[]> {
  const recordings = new Map<string, Turn[]>();
  text.split(/\r\n?|\n/).forEach((line, index) => {
    const [location, fields] = [`line ${index + 1} of the RTTM file`, line.trim().split(/\s+/)];
    const [type, fileId, , onset, duration, , , label] = fields;
    if (type === "SPEAKER" && label) {
      if (fields.length > 10) {
        const advice = "write one turn per line, with _ for spaces in labels and file ids";
        throw new AudioError(`${location} has ${fields.length} fields, and RTTM has at most 10: ${advice}`);
      }
      if (Number.isNaN(Number(onset) + Number(duration))) {
        throw new AudioError(`${location}: onset "${onset}" and duration "${duration}" must be numbers`);
      }
      if (!recordings.has(fileId)) recordings.set(fileId, []);
      recordings.get(fileId)?.push(validateTurn([Number(onset), Number(onset) + Number(duration), label], location));
    } else if (/^[^;#]/.test(type) && (fields.length < 9 || !/^[A-Z][A-Z_/-]*$/.test(type))) {
      throw new AudioError(`${location}: expected RTTM, as in SPEAKER name 1 0.5 4.2 <NA> <NA> label <NA> <NA>`);
    }
  });
  if (!recordings.size) {
    throw new AudioError("the RTTM file has no SPEAKER line: check the diarizer's output, or score without turns");
  }
  return recordings;
}

function validateTurn(turn: unknown, location: string): Turn {
  const [start, end, label] = Array.isArray(turn) && turn.length === 3 ? (turn as unknown[]) : [];
  if (typeof start !== "number" || typeof end !== "number")
    throw new AudioError(`${location} must be [start, end, label]`);
  if (!(start >= 0 && start <= end && end < Infinity)) {
    throw new AudioError(`${location}: a turn needs finite times with 0 <= start <= end, not ${start} s to ${end} s`);
  }
  // Rounding closes the gap of one ulp between onset + duration and the next onset.
  return [Number(start.toFixed(6)), Number(end.toFixed(6)), String(label)];
}
