// Derives each history row's speaker and scores from the current evidence, head and corrections.

import { clamp, type Floats, groupBy } from "../arithmetic.js";
import type { Attributor } from "./attribution.js";
import type { UserContext } from "./context.js";
import { getPartitionKey, scoreAndAlign, type Slot } from "./history-scores.js";
import { DAY_MS, dequantizeEmbedding, loadPages } from "./history.js";
import { pinLabels } from "./residual-regression.js";
import type { HistoryRow } from "./schema.js";
import type { PooledEvidence } from "./speaker-verification.js";
import type { Snapshot } from "./store.js";

export const EXPIRY_MS = 90 * DAY_MS;
/** Unlabelled rows expire only once the user's own speech covers this many days, and so never on one enrolment. */
const MIN_CONFIRMING_DAYS = 7;

export interface HistoryView {
  /** For each page, its version and its revised rows. An unchanged row is the stored object, and an expired one null. */
  pages: Map<number, { version: string; revised: (HistoryRow | null)[]; isChanged: boolean }>;
  /** The rows that have not expired, by hash. */
  rows: Map<string, HistoryRow>;
  /** Returns false if `row` keeps the scores of an earlier model. */
  usesCurrentHead(row: HistoryRow): boolean;
  /** Returns the scores that the trend shows for `row`, or null if this model cannot score it. */
  getScores(row: HistoryRow): Floats | null;
}

export async function buildHistoryView(context: UserContext, snapshot: Snapshot): Promise<HistoryView> {
  const [attributor, scorer] = [await context.loadAttributor(snapshot), await context.loadScorer(snapshot)];
  const stored = await loadPages(snapshot);
  const slots = [...stored].flatMap(([page, rows]) => rows.map((row, index) => ({ page, index, row })));
  await attributeRows(context, attributor, slots);
  const partitions = await scoreAndAlign(context, snapshot, scorer, slots);

  const isConfirmed = new Set(slots.flatMap(({ row }) => (row.isUser ? row.day : []))).size >= MIN_CONFIRMING_DAYS;
  const isExpired = ({ hash, excludedSince }: HistoryRow): boolean =>
    excludedSince !== null &&
    Date.now() - excludedSince > EXPIRY_MS &&
    (isConfirmed || attributor.statements.has(hash));
  const view: HistoryView = {
    pages: new Map(),
    rows: new Map(),
    usesCurrentHead: (row) => partitions.get(getPartitionKey(row))?.isCurrent ?? false,
    getScores(row) {
      const [{ scores, hash }, shift] = [row, partitions.get(getPartitionKey(row))?.shift];
      const shifted = scores && shift ? scores.map((score, scale) => clamp(score + shift[scale], -1, 1)) : scores;
      return shifted && pinLabels(shifted, scorer.labels.get(hash));
    },
  };
  for (const [page, pageSlots] of groupBy(slots, (slot) => slot.page)) {
    const revised = pageSlots.map(({ row }) => (isExpired(row) ? null : row));
    const isChanged = revised.some((row, index) => row !== stored.get(page)?.[index]);
    view.pages.set(page, { version: snapshot.getVersion(`history-${page}`), revised, isChanged });
    for (const row of revised) if (row) view.rows.set(row.hash, row);
  }
  return view;
}

/** A row without an embedding, and a row that another encoder has attributed, change only through a statement. */
async function attributeRows({ model }: UserContext, attributor: Attributor, slots: readonly Slot[]): Promise<void> {
  const { answers, encoder_id: encoderId } = model.manifest;
  const isRevisable = (row: HistoryRow): boolean =>
    row.embedding !== null && (row.encoderId === encoderId || row.isUser === null);
  const evidence = new Map<Slot, PooledEvidence>();
  const recordings = groupBy(
    attributor.reference ? slots.filter(({ row }) => isRevisable(row)) : [],
    ({ row }) => row.recordingId,
  );
  for (const recording of recordings.values()) {
    const rows = recording.map(({ row: { hash, encoderId, seconds, channel, embedding } }) => {
      return { hash, encoderId, seconds, channel, embedding: embedding && dequantizeEmbedding(embedding) };
    });
    (await attributor.pool(rows)).forEach((pooled, index) => pooled && evidence.set(recording[index], pooled));
  }
  const reference = attributor.reference?.adapt(
    [...evidence].flatMap(([{ row }, pooled]) =>
      row.encoderId === encoderId && !attributor.statements.has(row.hash) ? pooled : [],
    ),
  );
  for (const slot of slots) {
    const [{ row }, pooled] = [slot, evidence.get(slot)];
    const threshold = answers.voice_threshold * (row.encoderId === encoderId ? 1 : answers.carried_reliability);
    const derived = isRevisable(row) ? ((pooled && reference?.verify(pooled, threshold)) ?? null) : row.isUser;
    const isUser = attributor.statements.get(row.hash) ?? derived;
    // Speech that has once counted never starts to expire because of a guess.
    const excludedSince = isUser === false ? row.excludedSince : null;
    if (isUser !== row.isUser || excludedSince !== row.excludedSince) slot.row = { ...row, isUser, excludedSince };
  }
}
