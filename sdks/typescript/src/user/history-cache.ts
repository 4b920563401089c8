// Keeps the latest view of the history, and writes what it derived back to the store.

import { EnrolmentError } from "../errors.js";
import type { UserContext } from "./context.js";
import { buildHistoryView, EXPIRY_MS, type HistoryView } from "./history-view.js";
import { DAY_MS, loadPages, revisePage } from "./history.js";
import type { Snapshot, Store } from "./store.js";

function getToday(): number {
  return Math.floor(Date.now() / DAY_MS);
}

export class HistoryCache {
  #latest: { key: string; view: HistoryView } | undefined;
  #expiryDay = 0;

  constructor(private readonly store: Store) {}

  clear(): void {
    this.#latest = undefined;
  }

  async load(context: UserContext): Promise<HistoryView> {
    const getKey = (snapshot: Snapshot): string =>
      [context.headTable, getToday(), snapshot.getVersion(...snapshot.listTables())].join();
    const previous = this.#latest;
    const latest = await this.store.read(async (snapshot) => {
      const key = getKey(snapshot);
      return key === previous?.key ? previous : { key, view: await buildHistoryView(context, snapshot) };
    });
    this.#latest = latest;
    const changed = [...latest.view.pages].filter(([, page]) => page.isChanged);
    if (latest === previous || !changed.length) return latest.view;
    try {
      await this.store.writeIfExists(async (transaction) => {
        const isCurrent = getKey(transaction) === latest.key;
        for (const [page, { version, revised }] of changed) {
          if (transaction.getVersion(`history-${page}`) === version) await revisePage(transaction, page, revised);
        }
        if (isCurrent) latest.key = getKey(transaction);
      });
    } catch (error) {
      // The view is valid without the write, so a full storage still has a trend.
      if (!(error instanceof EnrolmentError)) throw error;
    }
    return latest.view;
  }

  /** Deletes the expired rows, at most once a day, for an app that writes the history and never reads it. */
  async expireDaily(context: UserContext): Promise<void> {
    if (this.#expiryDay === getToday()) return;
    this.#expiryDay = getToday();
    const rows = [...(await this.store.read(loadPages)).values()].flat();
    if (rows.some((row) => Date.now() - (row.excludedSince ?? Infinity) > EXPIRY_MS)) await this.load(context);
  }
}
