// Finds the segments that the history already holds as a lossy copy, such as an MP3 of a WAV file.

import { computeMedian, type Floats, groupBy, SAMPLE_RATE } from "../arithmetic.js";
import { sumSeconds } from "../summary.js";
import { type AudioFingerprint, computeFingerprint, isNearDuplicate, subsampleFingerprint } from "./fingerprint.js";
import { loadPages } from "./history.js";
import type { HistoryRow } from "./schema.js";
import type { Snapshot } from "./store.js";

const FINGERPRINT_SAMPLES = 3 * SAMPLE_RATE;
const TOLERANCE_S = 0.25;
const MAX_CANDIDATES = 32;

export interface Query extends Pick<HistoryRow, "recordingId" | "start" | "seconds"> {
  fingerprint: AudioFingerprint;
}

export function computeHistoryFingerprint(samples: Floats): AudioFingerprint {
  return computeFingerprint(samples.subarray(0, FINGERPRINT_SAMPLES));
}

export function encodeFingerprint(fingerprint: AudioFingerprint): Uint8Array {
  return new Uint8Array(Int32Array.from(subsampleFingerprint(fingerprint)).buffer);
}

/** Returns those of `queries`, the segments of one recording, that are copies of another recording's segments. */
export async function findLossyCopies(snapshot: Snapshot, queries: readonly Query[]): Promise<Set<Query>> {
  const stored = [...(await loadPages(snapshot))]
    .flatMap(([page, rows]) => rows.map((row, index) => ({ row, page, index })))
    .filter(({ row }) => row.recordingId !== queries.at(0)?.recordingId)
    .reverse();
  const originals = new Map<Query, HistoryRow>();
  for (const query of queries) {
    const similar = stored.filter(({ row }) => Math.abs(row.seconds - query.seconds) <= TOLERANCE_S);
    const aligned = similar.filter(({ row }) => Math.abs(row.start - query.start) <= TOLERANCE_S);
    const candidates = new Set([aligned, similar].flatMap((list) => list.slice(0, MAX_CANDIDATES)));
    for (const { row, page, index } of [...candidates].slice(0, MAX_CANDIDATES)) {
      const data = (await snapshot.getRows(`fingerprints-${page}`))[index];
      if (!isNearDuplicate(query.fingerprint, [...new Int32Array(new Uint8Array(data).buffer)])) continue;
      originals.set(query, row);
      break;
    }
  }
  // A codec can move segment boundaries, so a copy may also have segments that match no single original.
  const copies = new Set(originals.keys());
  for (const [recordingId, pairs] of groupBy(originals, ([, row]) => row.recordingId)) {
    const shiftS = computeMedian(pairs.map(([query, row]) => row.start - query.start));
    const aligned = pairs.filter(([query, row]) => Math.abs(row.start - query.start - shiftS) <= TOLERANCE_S);
    if (2 * sumSeconds(aligned.map(([query]) => query)) < sumSeconds(queries)) continue;
    const rows = stored.flatMap(({ row }) => (row.recordingId === recordingId ? row : []));
    for (const query of queries) {
      const midpointS = query.start + query.seconds / 2 + shiftS;
      if (rows.some(({ start, seconds }) => start <= midpointS && midpointS <= start + seconds)) copies.add(query);
    }
  }
  return copies;
}
