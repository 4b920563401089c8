// A user's corrections. Labels are stored with features, so that the regression can be fitted again for any head.

import type { Floats } from "../arithmetic.js";
import { CorrectionError } from "../errors.js";
import type { Head } from "../model/head.js";
import { type KernelConfig, type Manifest, type Scale, SCALES } from "../model/manifest.js";
import type { Projection } from "../model/projection.js";
import { pinLabels, type Point, ResidualRegressor } from "./residual-regression.js";
import type { CorrectionRow } from "./schema.js";
import type { Snapshot, Transaction } from "./store.js";

const MAX_CORRECTIONS = 120;
/** The number that remains after `MAX_CORRECTIONS` is reached. */
const RETAINED_CORRECTIONS = 100;

/** How a segment should have scored, from -1 to 1 on any of the scales. */
export interface Correction extends Partial<Record<Scale, number>> {
  /** One of the model's emotion classes. Its prototype supplies the scales that are not given. */
  emotion?: string;
}

/** Validates `correction`, and returns its label on each scale, or NaN. */
export function parseLabels({ words, answers, scales }: Manifest, { emotion, ...values }: Correction): Floats {
  if (emotion !== undefined && !words.includes(emotion)) {
    const expected = words.join(", ") || "it has none";
    throw new CorrectionError(`${JSON.stringify(emotion)} is not one of this model's emotions: ${expected}`);
  }
  if (emotion === undefined && scales.every((scale) => values[scale] === undefined)) {
    throw new CorrectionError(`a correction needs an emotion, or a value for at least one of ${scales.join(", ")}`);
  }
  return Float32Array.from(SCALES, (scale, index) => {
    const value = values[scale];
    if (value === undefined) return emotion === undefined ? NaN : answers.word_scores[emotion][index];
    if (Number.isFinite(value) && Math.abs(value) <= 1) return value;
    throw new CorrectionError(`${scale} must be a number from -1 to 1, not ${JSON.stringify(value)}`);
  });
}

/** At the limit, each segment's corrections merge before the oldest are evicted, so a dragged slider evicts none. */
export async function addCorrection(transaction: Transaction, row: CorrectionRow): Promise<void> {
  const rows = await transaction.getRows("corrections");
  const retained = rows.length < MAX_CORRECTIONS ? rows : mergeLatestLabels(rows).slice(-RETAINED_CORRECTIONS);
  await transaction.set("corrections", [...retained, row]);
  await transaction.removeRows("labels", ({ hash, isUser }) => hash === row.hash && !isUser);
}

/** Returns one row for each corrected segment that is not labelled as another speaker's. */
export async function loadActiveCorrections(snapshot: Snapshot): Promise<CorrectionRow[]> {
  const excluded = new Set((await snapshot.getRows("labels")).flatMap((row) => (row.isUser ? [] : row.hash)));
  return mergeLatestLabels((await snapshot.getRows("corrections")).filter((row) => !excluded.has(row.hash)));
}

/** Returns a function that scores with `head`, plus the regression on `corrections`, which `corrected` projects. */
export async function fitCorrections(
  head: Head,
  corrected: Projection,
  corrections: readonly CorrectionRow[],
  config: KernelConfig,
): Promise<(projection: Projection) => Promise<Floats[]>> {
  const runHead = async (projection: Projection): Promise<Point[]> =>
    (await head.score(projection)).map((scores, index) => ({ coordinates: projection.coordinates[index], scores }));
  const examples = (await runHead(corrected)).map((point, index) => ({ ...point, labels: corrections[index].labels }));
  const regressor = examples.length ? new ResidualRegressor(examples, config) : null;
  return async (projection) =>
    (await runHead(projection)).map((point) => regressor?.predictScores(point) ?? point.scores);
}

/** Returns one row for each segment, with its latest label on each scale. A repeated correction adds no weight. */
function mergeLatestLabels(rows: readonly CorrectionRow[]): CorrectionRow[] {
  const latest = new Map<string, CorrectionRow>();
  for (const row of rows) {
    const labels = pinLabels(latest.get(row.hash)?.labels ?? row.labels, row.labels);
    latest.delete(row.hash);
    latest.set(row.hash, { ...row, labels });
  }
  return [...latest.values()];
}
