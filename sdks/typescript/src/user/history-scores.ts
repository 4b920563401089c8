// Keeps the history's scores current, and comparable across models.

import { averageRows, type Floats, groupBy } from "../arithmetic.js";
import { decodeFloat16 } from "../model/float16.js";
import { SCALES } from "../model/manifest.js";
import { sumSeconds } from "../summary.js";
import type { PersonalScorer, UserContext } from "./context.js";
import { loadFormat2Scorer } from "./migrations.js";
import type { HistoryRow, SegmentRow } from "./schema.js";
import type { Snapshot } from "./store.js";
import { canMigrate } from "./vector-migration.js";

/** The number of a partition's latest rows on which its stored scores are compared with the current head's. */
const ALIGNMENT_ROWS = 2000;

/** A row with its position. A revision replaces `row`. */
export interface Slot {
  page: number;
  index: number;
  row: HistoryRow;
}

/** A partition is the rows of one space, or those that format 2 stored for one encoder. */
export function getPartitionKey({ spaceId, encoderId }: HistoryRow): string {
  return spaceId ?? encoderId;
}

/** Yields each page's part of `slots`, with their features. A page that no longer has features is skipped. */
async function* iterateFeatures(
  snapshot: Snapshot,
  slots: readonly Slot[],
): AsyncGenerator<[Slot[], Pick<SegmentRow, "encoderId" | "features">[]]> {
  for (const [page, pageSlots] of groupBy(slots, (slot) => slot.page)) {
    const stored = await snapshot.getRows(`features-${page}`);
    if (stored.length)
      yield [
        pageSlots,
        pageSlots.map(({ row, index }) => ({ encoderId: row.encoderId, features: decodeFloat16(stored[index]) })),
      ];
  }
}

/**
 * Brings the scores of one partition up to date, and returns true if they come from the current head.
 *
 * That needs the rows' coordinates in this space, or all their features from this encoder. Otherwise they keep their
 * stored scores. Rows from format 2 have none, and get those of the earlier model where this one includes it.
 */
async function scorePartition(
  { model }: UserContext,
  snapshot: Snapshot,
  scorer: PersonalScorer,
  slots: readonly Slot[],
): Promise<boolean> {
  const [{ manifest }, { encoderId, spaceId }] = [model, slots[0].row];
  const setScores = (scored: Slot[], scores: Floats[]): void => {
    scored.forEach((slot, index) => (slot.row = { ...slot.row, scores: scores[index].slice(), scoredWith: scorer.id }));
  };
  const stale = slots.filter(({ row }) => row.scoredWith !== scorer.id);
  if (spaceId === manifest.space_id && scorer.head.inputName === "coordinates") {
    for (const [page, pageSlots] of groupBy(stale, (slot) => slot.page)) {
      const stored = await snapshot.getRows(`coordinates-${page}`);
      const coordinates = pageSlots.map(({ index }) => decodeFloat16(stored[index]));
      setScores(pageSlots, await scorer.score({ coordinates, standardised: [] }));
    }
    return true;
  }
  if (!canMigrate(manifest, encoderId)) return false;
  const sourceBundleId = spaceId === null && manifest.migrations?.[encoderId]?.bundle_id;
  const isCurrent =
    encoderId === manifest.encoder_id &&
    (!sourceBundleId || sourceBundleId === manifest.bundle_id) &&
    slots.every(({ page }) => snapshot.has(`features-${page}`));
  const pending = isCurrent ? stale : slots.filter(({ row }) => !row.scores);
  for (const [format2SpaceId, group] of groupBy(pending, ({ row }) => row.scoredWith)) {
    const scoreAsReleased = isCurrent ? null : await loadFormat2Scorer(model, snapshot, encoderId, format2SpaceId);
    for await (const [pageSlots, rows] of iterateFeatures(snapshot, group)) {
      setScores(
        pageSlots,
        await (scoreAsReleased?.(rows.map((row) => row.features)) ?? scorer.score(await scorer.project(rows))),
      );
    }
  }
  return isCurrent;
}

/** Returns the mean difference between the current head's scores of `slots` and their stored scores, if it has any. */
async function measureGap(
  snapshot: Snapshot,
  scorer: PersonalScorer,
  slots: readonly Slot[],
): Promise<Float64Array | null> {
  const differences: Floats[] = [];
  for await (const [pageSlots, rows] of iterateFeatures(snapshot, slots.slice(-ALIGNMENT_ROWS))) {
    const scores = await scorer.score(await scorer.project(rows));
    differences.push(...pageSlots.map(({ row }, i) => scores[i].map((score, k) => score - (row.scores?.[k] ?? score))));
  }
  return differences.length ? averageRows(differences) : null;
}

/**
 * Scores every partition, and shifts them all to one level, so that an upgrade shows no jump.
 *
 * That level is the duration-weighted mean of their gaps, so the past is unchanged directly after an upgrade.
 *
 * @returns For each partition, by `getPartitionKey`, its shift and whether the current head scored it.
 */
export async function scoreAndAlign(
  context: UserContext,
  snapshot: Snapshot,
  scorer: PersonalScorer,
  slots: readonly Slot[],
): Promise<Map<string, { isCurrent: boolean; shift?: Float64Array }>> {
  const partitions = [...groupBy(slots, ({ row }) => getPartitionKey(row)).values()];
  const results = new Map<string, { isCurrent: boolean; shift?: Float64Array }>();
  const gaps: { key: string; isCurrent: boolean; gap: Float64Array; seconds: number }[] = [];
  for (const partition of partitions) {
    const [key, isCurrent] = [
      getPartitionKey(partition[0].row),
      await scorePartition(context, snapshot, scorer, partition),
    ];
    results.set(key, { isCurrent });
    if (partitions.length < 2 || !canMigrate(context.model.manifest, partition[0].row.encoderId)) continue;
    const counted = partition.filter(({ row }) => row.isUser !== false);
    const gap = isCurrent ? new Float64Array(SCALES.length) : await measureGap(snapshot, scorer, counted);
    if (gap && counted.length) gaps.push({ key, isCurrent, gap, seconds: sumSeconds(counted.map((slot) => slot.row)) });
  }
  if (gaps.length < 2) return results;
  const level = averageRows(
    gaps.map((each) => each.gap),
    gaps.map((each) => each.seconds),
  );
  for (const { key, isCurrent, gap } of gaps)
    results.set(key, { isCurrent, shift: gap.map((value, k) => value - level[k]) });
  return results;
}
