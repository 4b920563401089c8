// Transactions over a storage that can only replace one record atomically.
//
// A table is an immutable record with a random name, and the root record lists the current ones. A transaction writes
// new tables, commits by replacing the root, and then removes every table that the root does not list.

import { bytesToHex, randomBytes } from "@noble/hashes/utils.js";
import { EnrolmentError } from "../errors.js";
import { CorruptRecordError, decodeRecord, type Records } from "./records.js";
import type { Tables } from "./schema.js";

const ROOT_NAME = "root";
const TABLE_PREFIX = "table-";
/** These are large, and rarely read. */
const UNCACHED_TABLE = /^(features|coordinates)-/;

interface Root {
  /** Random. Forgetting the user ends a generation. */
  generation: string;
  recordNames: Partial<Record<string, string>>;
}

type ListName = { [Name in keyof Tables]: Tables[Name] extends unknown[] ? Name : never }[keyof Tables];

export function createId(): string {
  return bytesToHex(randomBytes(8));
}

/** A consistent view of the tables. Their values are shared with other snapshots, and must not be mutated. */
export class Snapshot {
  constructor(
    protected readonly records: Records,
    protected readonly cache: Map<string, unknown>,
    readonly root: Root,
    /** Without the lock, a `CorruptRecordError` may only mean that a writer has replaced the table. */
    readonly isLocked: boolean,
  ) {}

  listTables(prefix = ""): (keyof Tables)[] {
    return Object.keys(this.root.recordNames).filter((name) => name.startsWith(prefix)) as (keyof Tables)[];
  }

  has(table: keyof Tables): boolean {
    return table in this.root.recordNames;
  }

  /** Returns a string that changes whenever one of the `tables` does. */
  getVersion(...tables: (keyof Tables)[]): string {
    return tables.map((table) => this.root.recordNames[table]).join();
  }

  async get<Name extends keyof Tables>(table: Name): Promise<Tables[Name] | undefined> {
    const name = this.root.recordNames[table];
    if (!name) return undefined;
    const value = this.cache.get(name) ?? (await this.records.read(name));
    if (!value) throw new CorruptRecordError(name);
    if (!UNCACHED_TABLE.test(table)) this.cache.set(name, value);
    return value as Tables[Name];
  }

  async getRows<Name extends ListName>(table: Name): Promise<Tables[Name]> {
    return (await this.get(table)) ?? [];
  }
}

export class Transaction extends Snapshot {
  async set<Name extends keyof Tables>(table: Name, value: Tables[Name]): Promise<void> {
    this.drop(table);
    if (Array.isArray(value) && !value.length) return;
    const name = `${TABLE_PREFIX}${table}-${createId()}`;
    await this.records.write(name, value);
    if (!UNCACHED_TABLE.test(table)) this.cache.set(name, value);
    this.root.recordNames[table] = name;
  }

  drop(...tables: (keyof Tables)[]): void {
    for (const table of tables) Reflect.deleteProperty(this.root.recordNames, table);
  }

  /** Removes the rows of `table` that match `predicate`, and returns them. */
  async removeRows<Name extends ListName>(
    table: Name,
    predicate: (row: Tables[Name][number], index: number) => boolean,
  ): Promise<Tables[Name]> {
    const rows = (await this.getRows(table)) as Tables[Name][number][];
    const removed = rows.filter(predicate);
    if (removed.length) await this.set(table, rows.filter((row, index) => !predicate(row, index)) as Tables[Name]);
    return removed as Tables[Name];
  }
}

/** The user was forgotten after a call or a stream began. */
export class ForgottenError extends EnrolmentError {}

export class Store {
  readonly #cache = new Map<string, unknown>();
  #preparation: Promise<void> | undefined;

  /** `migrate` imports the records of earlier formats. It runs before the first access, and again if it failed. */
  constructor(
    readonly records: Records,
    private readonly migrate: (commit: Store["write"]) => Promise<void>,
  ) {}

  /** Runs `job` on a snapshot, without a lock. If a writer has removed a table meanwhile, it runs again under one. */
  async read<Result>(job: (snapshot: Snapshot) => Promise<Result>): Promise<Result> {
    await this.#prepare();
    const run = async (isLocked: boolean): Promise<Result> =>
      job(new Snapshot(this.records, this.#cache, await this.#loadRoot(), isLocked));
    return run(false).catch((error: unknown) => {
      if (!(error instanceof CorruptRecordError)) throw error;
      return this.records.runLocked("write", () => run(true));
    });
  }

  /** Runs `job` in a transaction. If it throws or the process is killed, no table changes. */
  async write<Result>(job: (transaction: Transaction) => Promise<Result>): Promise<Result> {
    await this.#prepare();
    return this.#commit(job);
  }

  /** Runs `job` as `write` does, unless nothing is stored. */
  async writeIfExists<Result>(
    job: (transaction: Transaction) => Result | Promise<Result>,
  ): Promise<Result | undefined> {
    const lease = await this.openLease();
    return lease.generation ? lease.write(async (transaction) => job(transaction)) : undefined;
  }

  openLease(): Promise<WriteLease> {
    return this.read(({ root }) => Promise.resolve(new WriteLease(this, root.generation)));
  }

  /** Removes every record but `keptName`, without reading any. */
  async erase(keptName: string): Promise<void> {
    await this.records.runLocked("write", async () => {
      await this.records.remove(ROOT_NAME);
      await this.records.remove(...(await this.records.list()).filter((name) => name !== keptName));
    });
    this.#cache.clear();
  }

  async exportRecords(): Promise<Record<string, Uint8Array>> {
    await this.#prepare();
    const exported: Record<string, Uint8Array> = {};
    if (!(await this.records.list()).length) return exported;
    await this.records.runLocked("write", async () => {
      await this.#removeUnlistedTables();
      for (const name of await this.records.list())
        exported[name] = new Uint8Array((await this.records.readBytes(name)) ?? []);
    });
    return exported;
  }

  #prepare(): Promise<void> {
    this.#preparation ??= this.migrate((job) => this.#commit(job)).catch((error: unknown) => {
      this.#preparation = undefined;
      throw error;
    });
    return this.#preparation;
  }

  #commit<Result>(job: (transaction: Transaction) => Promise<Result>): Promise<Result> {
    return this.records.runLocked("write", async () => {
      const root = await this.#loadRoot();
      const original = JSON.stringify(root);
      root.generation ||= createId();
      try {
        const result = await job(new Transaction(this.records, this.#cache, root, true));
        if (JSON.stringify(root) !== original) await this.records.write(ROOT_NAME, root);
        return result;
      } finally {
        await this.#removeUnlistedTables();
      }
    });
  }

  async #loadRoot(): Promise<Root> {
    const root = (await this.records.read<Root>(ROOT_NAME)) ?? { generation: "", recordNames: {} };
    const listed = new Set(Object.values(root.recordNames));
    for (const name of this.#cache.keys()) if (!listed.has(name)) this.#cache.delete(name);
    return root;
  }

  async #removeUnlistedTables(): Promise<void> {
    const listed = new Set(Object.values((await this.#loadRoot()).recordNames));
    await this.records.remove(...(await this.records.list(TABLE_PREFIX)).filter((name) => !listed.has(name)));
  }
}

/** Replaces all tables with those of `exported`, which `Store.exportRecords` returned. */
export async function importTables(transaction: Transaction, exported: Record<string, Uint8Array>): Promise<void> {
  transaction.drop(...transaction.listTables());
  if (!Object.keys(exported).length) return;
  const { recordNames } = Object(decodeRecord(ROOT_NAME, exported[ROOT_NAME])) as Partial<Root>;
  if (!recordNames) throw new CorruptRecordError(ROOT_NAME);
  for (const [table, name = ""] of Object.entries(recordNames)) {
    if (!/^[\w-]+$/.test(table)) throw new CorruptRecordError(ROOT_NAME);
    await transaction.set(table as keyof Tables, decodeRecord(name, exported[name]) as Tables[keyof Tables]);
  }
}

/** Prevents a running call or stream, in any tab or process, from recreating a user who has been forgotten. */
export class WriteLease {
  /** `generation` is empty until the user exists. */
  constructor(
    private readonly store: Store,
    public generation: string,
  ) {}

  /** Creates the user if necessary. Before that, forgetting does not revoke the lease. */
  async acquire(): Promise<void> {
    if (!this.generation) await this.write(() => Promise.resolve());
  }

  /** Runs `job` as `Store.write` does, or throws `ForgottenError`. */
  async write<Result>(job: (transaction: Transaction) => Promise<Result>): Promise<Result> {
    const [result, generation] = await this.store.write(async (transaction) => {
      if (this.generation && this.generation !== transaction.root.generation) {
        throw new ForgottenError("the user was forgotten, or their storage was cleared, during this call");
      }
      return [await job(transaction), transaction.root.generation] as const;
    });
    this.generation = generation;
    return result;
  }
}
