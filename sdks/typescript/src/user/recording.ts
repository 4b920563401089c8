// Writes the segments of one call or stream to the history.

import { encodeFloat16 } from "../model/float16.js";
import type { Segment } from "../segment.js";
import type { UserContext } from "./context.js";
import { encodeFingerprint, findLossyCopies } from "./duplicates.js";
import type { AudioFingerprint } from "./fingerprint.js";
import {
  appendToHistory,
  DAY_MS,
  type HistoryEntry,
  pruneFeatures,
  quantizeEmbedding,
  reviseHistory,
} from "./history.js";
import { type HistoryRow, toSegmentRow } from "./schema.js";
import { createId, type WriteLease } from "./store.js";

const ISO_TIME = /^(\d{4}-\d\d-\d\d)T\d\d:\d\d(?::\d\d(?:\.\d+)?)?(?:(Z)|([+-])(\d\d):(\d\d))?$/;

export interface RecordingOptions {
  /**
   * When the recording began. The default is now. The day of a `Date` is taken in the device's time zone, and that of
   * an ISO 8601 string such as "2027-01-04T23:30+01:00" at its own UTC offset.
   */
  at?: Date | string;
  /** Keep the time of segments that the history already holds, for an `at` that is only a guess. */
  keepDate?: boolean;
}

export interface RecordedSegment {
  segment: Segment;
  fingerprint: AudioFingerprint;
}

/** Returns the time of `at` in milliseconds since 1970, and its UTC offset in milliseconds if it states one. */
function parseTime(at: Date | string): { startMs: number; offsetMs?: number } {
  const match = typeof at === "string" ? ISO_TIME.exec(at) : null;
  const startMs = match || at instanceof Date ? new Date(at).getTime() : NaN;
  // The Date constructor would turn 30 February into a day in March.
  if (Number.isNaN(startMs) || (match && !new Date(match[1]).toISOString().startsWith(match[1]))) {
    throw new TypeError(`at must be a valid Date, or a string such as "2027-01-04T09:30+01:00", not ${String(at)}`);
  }
  if (!match?.[3]) return { startMs, offsetMs: match?.[2] ? 0 : undefined };
  return { startMs, offsetMs: Number(`${match[3]}1`) * (60 * Number(match[4]) + Number(match[5])) * 60_000 };
}

export class HistoryWriter {
  readonly #recordingId = createId();
  readonly #origin: ReturnType<typeof parseTime> | undefined;

  /** A live recording is not searched for lossy copies. Throws a `TypeError` if `options.at` is invalid. */
  constructor(private readonly options: RecordingOptions & { live?: boolean }) {
    this.#origin = options.at === undefined ? undefined : parseTime(options.at);
  }

  /** Stores the segments of `batch` that are new to the history, and returns the others. */
  write(context: UserContext, lease: WriteLease, batch: readonly RecordedSegment[]): Promise<Set<Segment>> {
    return lease.write(async (transaction) => {
      const scorer = await context.loadScorer(transaction);
      const vectors = batch.map(({ segment }) => toSegmentRow(segment));
      const [projection, spaceId] = [await scorer.project(vectors), context.model.manifest.space_id];
      const scores = await scorer.score(projection);
      const items = batch.map(({ segment, fingerprint }, index) => {
        const [{ hash, encoderId, embedding, features }, { start, seconds, channel, isUser }] = [
          vectors[index],
          segment,
        ];
        const row: HistoryRow = {
          ...{
            hash,
            encoderId,
            spaceId,
            recordingId: this.#recordingId,
            ...this.#getTime(start),
            start,
            seconds,
            channel,
          },
          ...{ embedding: embedding && quantizeEmbedding(embedding), isUser },
          ...{
            excludedSince: isUser === false ? Date.now() : null,
            scores: scores[index].slice(),
            scoredWith: scorer.id,
          },
        };
        const entry: HistoryEntry = {
          row,
          features: encodeFloat16(features),
          coordinates: encodeFloat16(projection.coordinates[index]),
          fingerprints: encodeFingerprint(fingerprint),
        };
        return { recordingId: this.#recordingId, start, seconds, fingerprint, segment, entry };
      });
      // Within a recording, the first of several identical segments is kept.
      const unseen = new Map(items.toReversed().map((item) => [item.entry.row.hash, item]));
      await reviseHistory(transaction, (row) => {
        const repeated = unseen.get(row.hash)?.entry.row;
        if (!repeated) return row;
        unseen.delete(row.hash);
        const isMoved = this.#origin && !this.options.keepDate && row.recordingId !== this.#recordingId;
        return isMoved && row.time !== repeated.time ? { ...row, time: repeated.time, day: repeated.day } : row;
      });
      const queries = items.filter((item) => unseen.get(item.entry.row.hash) === item);
      const copies = this.options.live ? undefined : await findLossyCopies(transaction, queries);
      const added = queries.filter((item) => !copies?.has(item));
      await appendToHistory(
        transaction,
        added.map((item) => item.entry),
      );
      if (scorer.head.inputName === "coordinates")
        await pruneFeatures(transaction, spaceId, items[0].entry.features.length);
      return new Set(items.flatMap((item) => (added.includes(item) ? [] : item.segment)));
    });
  }

  #getTime(startS: number): Pick<HistoryRow, "time" | "day"> {
    const time = this.#origin ? Math.round(this.#origin.startMs + 1000 * startS) : Date.now();
    const offsetMs = this.#origin?.offsetMs ?? -60_000 * new Date(time).getTimezoneOffset();
    return { time, day: Math.floor((time + offsetMs) / DAY_MS) };
  }
}
