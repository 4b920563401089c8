// The pages of a user's history. It keeps every scored segment without audio, whoever spoke it.

import type { Floats } from "../arithmetic.js";
import type { HistoryRow } from "./schema.js";
import { normalizeInPlace } from "./speaker-verification.js";
import type { Snapshot, Transaction } from "./store.js";

export const DAY_MS = 24 * 60 * 60 * 1000;

/** A write replaces a whole page, so this bounds the cost of appending one segment. */
const PAGE_ROWS = 256;
const FEATURE_BUDGET_BYTES = 12e6;
/** The tables of a page besides its rows. */
const COLUMNS = ["coordinates", "features", "fingerprints"] as const;

export interface HistoryEntry extends Record<(typeof COLUMNS)[number], Uint8Array> {
  row: HistoryRow;
}

export function quantizeEmbedding(embedding: Floats): Uint8Array {
  const gain = 127 / Math.max(...embedding.map(Math.abs));
  return Uint8Array.from(embedding, (value) => Math.round(gain * value));
}

export function dequantizeEmbedding(data: Uint8Array): Floats {
  return normalizeInPlace(new Float32Array(new Int8Array(data.buffer, data.byteOffset, data.length)));
}

export function listPages(snapshot: Snapshot): number[] {
  const pages = snapshot.listTables("history-").map((table) => Number(table.slice("history-".length)));
  return pages.sort((a, b) => a - b);
}

/** Returns each page's rows, oldest first. */
export async function loadPages(snapshot: Snapshot): Promise<Map<number, HistoryRow[]>> {
  const pages = new Map<number, HistoryRow[]>();
  for (const page of listPages(snapshot)) pages.set(page, await snapshot.getRows(`history-${page}`));
  return pages;
}

export async function appendToHistory(transaction: Transaction, entries: readonly HistoryEntry[]): Promise<void> {
  const pending = [...entries];
  for (let page = listPages(transaction).at(-1) ?? 0; pending.length; page++) {
    const rows = await transaction.getRows(`history-${page}`);
    if (rows.length === PAGE_ROWS || (rows.length && !transaction.has(`features-${page}`))) continue;
    const batch = pending.splice(0, PAGE_ROWS - rows.length);
    await transaction.set(`history-${page}`, [...rows, ...batch.map((entry) => entry.row)]);
    for (const column of COLUMNS) {
      const stored = await transaction.getRows(`${column}-${page}`);
      await transaction.set(`${column}-${page}`, [...stored, ...batch.map((entry) => entry[column])]);
    }
  }
}

/** Drops the features of the space's pages beyond `FEATURE_BUDGET_BYTES`. Their coordinates suffice for its heads. */
export async function pruneFeatures(transaction: Transaction, spaceId: string, bytesPerRow: number): Promise<void> {
  let retainedBytes = 0;
  for (const [page, rows] of [...(await loadPages(transaction))].reverse()) {
    if (!transaction.has(`features-${page}`) || rows.some((row) => row.spaceId !== spaceId)) continue;
    if (retainedBytes >= FEATURE_BUDGET_BYTES) transaction.drop(`features-${page}`);
    retainedBytes += rows.length * bytesPerRow;
  }
}

/** Replaces each row of a page by the row at its index in `revised`, or deletes it where that is null. */
export async function revisePage(
  transaction: Transaction,
  page: number,
  revised: readonly (HistoryRow | null)[],
): Promise<void> {
  const rows = await transaction.getRows(`history-${page}`);
  if (revised.every((row, index) => row === rows[index])) return;
  await transaction.set(
    `history-${page}`,
    revised.filter((row) => row !== null),
  );
  if (!revised.includes(null)) return;
  for (const column of COLUMNS) await transaction.removeRows(`${column}-${page}`, (_, index) => !revised[index]);
}

/** Applies `revise` to every row. It returns the same object for an unchanged row, and null for one to delete. */
export async function reviseHistory(
  transaction: Transaction,
  revise: (row: HistoryRow) => HistoryRow | null,
): Promise<void> {
  for (const [page, rows] of await loadPages(transaction)) await revisePage(transaction, page, rows.map(revise));
}

export function dropHistory(transaction: Transaction): void {
  for (const page of listPages(transaction)) {
    transaction.drop(`history-${page}`, ...COLUMNS.map((column) => `${column}-${page}` as const));
  }
}
