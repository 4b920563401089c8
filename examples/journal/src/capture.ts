// Creates memos from the microphone and from files. A sentence is stored before any screen shows it.

import { signal } from "@preact/signals";
import { AudioError, type Microphone, openMicrophone, type Segment, summarise } from "voicekin";
import * as database from "./database.js";
import type { Memo, Sentence } from "./database.js";
import { describeError } from "./errors.js";
import { formatCount, SCALES } from "./format.js";
import {
  deleteMemo,
  getMemoLock,
  getUser,
  readScoredMemo,
  removeFromUser,
  withWriteLock,
  WRITE_LOCK,
} from "./journal.js";
import { notifyChange, showError } from "./state.js";

const LEVEL_COUNT = 32;
const RECORDER_TIMESLICE_MS = 1000;
/** A file is a copy if the history already holds this fraction of its speech. */
const MIN_DUPLICATE_FRACTION = 0.9;
const DUPLICATE = "it is already in your journal";

/** This tab's recording in progress. `levels` holds the peak amplitudes of the latest chunks. */
export const recording = signal<{ seconds: number; levels: number[]; microphone: Microphone } | null>(null);
/** The file that this tab is scoring, and how many seconds of it are done. */
export const fileProgress = signal<{ name: string; seconds: number } | null>(null);

export function recordMemo(): Promise<void> {
  return withWriteLock(async () => {
    const microphone = await openMicrophone();
    // A phone closes the microphone when its screen locks. Not every browser has the Wake Lock API.
    const wakeLock = "wakeLock" in navigator ? navigator.wakeLock.request().catch(() => null) : null;
    try {
      const memo = { id: crypto.randomUUID(), at: new Date(), finished: false };
      await navigator.locks.request(getMemoLock(memo), () => recordFromMicrophone(microphone, memo));
    } finally {
      microphone.stop();
      recording.value = null;
      void wakeLock?.then((sentinel) => sentinel?.release());
    }
  });
}

async function recordFromMicrophone(microphone: Microphone, memo: Memo): Promise<void> {
  const errors: unknown[] = [];
  const abort = (error: unknown): void => {
    errors.push(error);
    microphone.stop();
  };
  let [seconds, levels] = [0, new Array<number>(LEVEL_COUNT).fill(0)];
  recording.value = { seconds, levels, microphone };
  const audioSaved = recordAudio(microphone, memo, abort);
  await database.saveMemo(memo, []);
  location.hash = `memo/${memo.id}`;
  notifyChange();

  const stream = await (await getUser()).stream({ sampleRate: microphone.sampleRate, enroll: true, onWarning: abort });
  try {
    for await (const chunk of microphone) {
      seconds += chunk.length / microphone.sampleRate;
      levels = [...levels.slice(1), chunk.reduce((peak, sample) => Math.max(peak, Math.abs(sample)), 0)];
      recording.value = { seconds, levels, microphone };
      for (const segment of await stream.push(chunk)) await addSentence(memo, segment);
    }
  } catch (error) {
    abort(error); // an interruption must not lose the sentence in progress
  }
  for (const segment of await stream.flush()) await addSentence(memo, segment);
  const mediaType = await audioSaved;
  await database.saveMemo({ ...memo, mediaType, finished: !errors.length }, await database.readSentences(memo.id));
  if (errors.length) throw errors[0];
}

/** Stores the compressed audio every second until the microphone stops, and returns its media type. */
async function recordAudio(microphone: Microphone, memo: Memo, onError: (error: unknown) => void): Promise<string> {
  const recorder = new MediaRecorder(microphone.mediaStream, { audioBitsPerSecond: 32_000 });
  const writes: Promise<void>[] = [];
  let mediaType = "";
  recorder.ondataavailable = ({ data }) => {
    mediaType ||= data.type;
    writes.push(database.saveAudioChunk(memo.id, writes.length, data).catch(onError));
  };
  recorder.start(RECORDER_TIMESLICE_MS);
  await new Promise((resolve) => (recorder.onstop = resolve));
  await Promise.all(writes);
  return mediaType;
}

async function addSentence(memo: Memo, segment: Segment): Promise<void> {
  await database.saveSentence({ memo: memo.id, segment, corrected: false });
  notifyChange();
}

/** Adds a memo for each file. Afterwards it throws one error that names every skipped file and its cause. */
export function importFiles(files: File[]): Promise<void> {
  return withWriteLock(async () => {
    const skipped: string[] = [];
    for (const file of files) {
      await importFile(file, files.length === 1).catch((error: unknown) => {
        const cause = error instanceof AudioError ? error.message.replace(`${file.name}: `, "") : error;
        skipped.push(`Skipped “${file.name}”. ${describeError(cause)}`);
      });
    }
    if (!skipped.length) return;
    const total =
      files.length > 1 ? [`Added ${files.length - skipped.length} of ${formatCount(files.length, "file")}.`] : [];
    throw new Error([...total, ...skipped].join("\n"));
  });
}

async function importFile(file: File, shouldOpen: boolean): Promise<void> {
  if (await database.containsFile(file)) throw new Error(DUPLICATE);
  const memo: Memo = {
    id: crypto.randomUUID(),
    at: new Date(file.lastModified),
    finished: false,
    needsScoring: true,
    file: { name: file.name, size: file.size },
    mediaType: file.type,
  };
  await withFileProgress(memo, async () => {
    await database.saveMemo(memo, []);
    if (shouldOpen) location.hash = `memo/${memo.id}`;
    notifyChange();
    try {
      await database.saveAudio(memo.id, file);
      await scoreAudio(memo, file, { isNewFile: true });
    } catch (error) {
      await deleteMemo(memo); // the user still has the file
      throw error;
    }
  });
}

/** Completes the imports that a reload interrupted, and scores the memos merged from a backup. */
export async function resumeImports(): Promise<void> {
  const readPendingMemos = async (): Promise<Memo[]> =>
    (await database.readMemos()).filter((memo) => memo.needsScoring);
  if (!(await readPendingMemos()).length) return;
  await navigator.locks.request(WRITE_LOCK, async () => {
    for (const memo of (await readPendingMemos()).reverse()) {
      await withFileProgress(memo, () => resumeImport(memo)).catch((error: unknown) =>
        showError(`“${memo.file?.name ?? "A memo"}” was not added in full. ${describeError(error)}`),
      );
    }
  });
}

async function resumeImport(memo: Memo): Promise<void> {
  notifyChange();
  const audio = await database.readAudio(memo);
  if (memo.file && audio.size < memo.file.size) {
    await deleteMemo(memo);
    throw new Error("the page closed while the file was being copied, so add it again");
  }
  // The earlier sentences leave the SDK first. They may come from another encoder, and would then count twice.
  for (const sentence of (await readScoredMemo(memo)).sentences.filter(({ corrected }) => corrected)) {
    const scores = Object.fromEntries(SCALES.map(({ scale }) => [scale, sentence.segment[scale] ?? undefined]));
    await database.saveSentence({ ...sentence, correction: sentence.correction ?? scores });
  }
  await removeFromUser(memo);
  await scoreAudio(memo, audio).catch(async (error: unknown) => {
    const sentences = await database.readSentences(memo.id);
    if (!sentences.length && memo.file) await deleteMemo(memo);
    else if (error instanceof AudioError) await database.saveMemo({ ...memo, needsScoring: false }, sentences);
    throw error;
  });
}

async function withFileProgress(memo: Memo, job: () => Promise<void>): Promise<void> {
  fileProgress.value = { name: memo.file?.name ?? "a memo", seconds: 0 };
  await navigator.locks.request(getMemoLock(memo), job).finally(() => {
    fileProgress.value = null;
    notifyChange();
  });
}

/** Scores and enrols all of a memo's `audio`. Sentences from an earlier run pass their edits on to the new ones. */
async function scoreAudio(memo: Memo, audio: Blob, { isNewFile = false } = {}): Promise<void> {
  const user = await getUser();
  const scoredUntilS = (await database.readSentences(memo.id)).at(-1)?.segment.end ?? 0;
  // Write errors are deferred until `predict` returns, so that every segment in the history is known and can be removed.
  const errors: unknown[] = [];
  let duplicateSeconds = 0;
  const segments = await user.predict(audio, {
    at: memo.at,
    keepDate: true,
    channel: "mix",
    onWarning: (warning) => errors.push(warning),
    onDuplicate: (segment) => (duplicateSeconds += segment.seconds),
    async onSegment(segment) {
      if (fileProgress.value) fileProgress.value = { ...fileProgress.value, seconds: segment.end };
      if (segment.start >= scoredUntilS) await addSentence(memo, segment).catch((error: unknown) => errors.push(error));
    },
  });
  if (errors.length) {
    await user.removeSegments(await database.filterUniqueSegments(memo.id, segments));
    throw errors[0];
  }
  if (isNewFile && !segments.length) throw new Error("no speech was heard in it");
  if (isNewFile && duplicateSeconds >= MIN_DUPLICATE_FRACTION * summarise(segments).seconds) throw new Error(DUPLICATE);
  await user.enroll(audio, { channel: "mix" });

  const previous = await database.readSentences(memo.id);
  const sentences: Sentence[] = [];
  for (const segment of segments) {
    const midpointS = (segment.start + segment.end) / 2;
    const old = previous.find((sentence) => sentence.segment.start <= midpointS && midpointS < sentence.segment.end);
    sentences.push({ memo: memo.id, corrected: false, ...old, segment });
    if (old?.correction) await user.correct(segment, old.correction);
    if (old?.isUser !== undefined) await user.attributeSegments([segment], { isUser: old.isUser });
  }
  await database.saveMemo({ ...memo, finished: true, needsScoring: false }, sentences);
}
