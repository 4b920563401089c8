// The transactions that revise what is stored about segments, and about the user's voice.

import { CorrectionError } from "../errors.js";
import type { Segment } from "../segment.js";
import { removeFromEnrolment } from "./enrolment.js";
import { reviseHistory } from "./history.js";
import { type SegmentRow, toSegmentRow } from "./schema.js";
import type { Transaction } from "./store.js";

/** Returns the row of `segment`, or throws a `CorrectionError` if it has no valid features. */
export function parseSegment(segment: Segment | null): SegmentRow {
  const row = segment?.features.byteLength ? toSegmentRow(segment) : null;
  if (row?.features.every(Number.isFinite)) return row;
  throw new CorrectionError("the segment has no valid features, as after JSON serialization: score its audio again");
}

/** Returns the rows of `segments` and, for a pooled segment, of its parts. */
export function parseSegments(segments: readonly Segment[]): SegmentRow[] {
  return segments.flatMap((segment) => [parseSegment(segment), ...parseSegments(segment.parts ?? [])]);
}

export function getHashes(rows: readonly { hash: string }[]): Set<string> {
  return new Set(rows.map((row) => row.hash));
}

export async function labelSegments(
  transaction: Transaction,
  rows: readonly SegmentRow[],
  isUser: boolean,
): Promise<void> {
  const [hashes, labels] = [getHashes(rows), await transaction.getRows("labels")];
  const added = new Map(
    rows.map(({ hash, encoderId, seconds, embedding }) => [hash, { hash, encoderId, seconds, embedding, isUser }]),
  );
  await transaction.set("labels", [...labels.filter((row) => !hashes.has(row.hash)), ...added.values()]);
  if (!isUser) await removeFromEnrolment(transaction, hashes);
  const excludedSince = isUser ? null : Date.now();
  await reviseHistory(transaction, (row) => (hashes.has(row.hash) ? { ...row, isUser, excludedSince } : row));
}

/** Removes the segments with these `hashes` from the history, and returns the hashes that were found. */
export async function removeFromHistory(transaction: Transaction, hashes: ReadonlySet<string>): Promise<string[]> {
  const found: string[] = [];
  await reviseHistory(transaction, (row) => {
    if (!hashes.has(row.hash)) return row;
    found.push(row.hash);
    return null;
  });
  return found;
}

/** Removes the segments with these `hashes` from every table, and returns the number that was found. */
export async function removeSegments(transaction: Transaction, hashes: ReadonlySet<string>): Promise<number> {
  const found = getHashes([
    ...(await removeFromEnrolment(transaction, hashes)),
    ...(await transaction.removeRows("labels", (row) => hashes.has(row.hash))),
    ...(await transaction.removeRows("corrections", (row) => hashes.has(row.hash))),
  ]);
  return new Set([...found, ...(await removeFromHistory(transaction, hashes))]).size;
}

export async function resetEnrolment(transaction: Transaction): Promise<void> {
  transaction.drop("enrolment", "enrolledHashes", "centroids", "upload");
  const labelled = getHashes(await transaction.getRows("labels"));
  await reviseHistory(transaction, (row) =>
    row.embedding && row.isUser !== null && !labelled.has(row.hash)
      ? { ...row, isUser: null, excludedSince: null }
      : row,
  );
}
