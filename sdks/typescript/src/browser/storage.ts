// Users' records in IndexedDB, with Web Locks between tabs. Values are bytes, since private mode rejects Blobs.

import { type DBSchema, type IDBPDatabase, openDB } from "idb";
import type { UserStorage } from "../platform.js";

interface Schema extends DBSchema {
  records: { key: [user: string, name: string]; value: Uint8Array };
}

/** The errors of an operation whose connection was lost, as when WebKit's network process ends. */
const CONNECTION_ERRORS = ["InvalidStateError", "UnknownError", "AbortError"];

let connection: Promise<IDBPDatabase<Schema>> | undefined;

function closeConnection(): void {
  void connection?.then((database) => database.close()).catch(() => undefined);
  connection = undefined;
}

/** Version 2 has only the `records` store. The upgrade also locks out tabs that still run an earlier release. */
function openConnection(): Promise<IDBPDatabase<Schema>> {
  return openDB<Schema>("voicekin", 2, {
    upgrade(database, oldVersion) {
      if (oldVersion) (database as unknown as IDBPDatabase).deleteObjectStore("stamps");
      else database.createObjectStore("records");
    },
    blocking: closeConnection,
    terminated: closeConnection,
  });
}

/** Runs an idempotent `operation`, and repeats it on a new connection if the connection was lost. */
async function runOperation<Result>(operation: (database: IDBPDatabase<Schema>) => Promise<Result>): Promise<Result> {
  for (let attempt = 0; ; attempt++) {
    const used = (connection ??= openConnection());
    try {
      return await operation(await used);
    } catch (error) {
      if (connection === used) closeConnection();
      if (attempt || !(error instanceof DOMException && CONNECTION_ERRORS.includes(error.name))) throw error;
    }
  }
}

export class BrowserStorage implements UserStorage {
  constructor(private readonly user: string) {}

  async list(prefix: string): Promise<Set<string>> {
    const range = IDBKeyRange.bound([this.user, prefix], [this.user, `${prefix}\uffff`]);
    return new Set((await runOperation((database) => database.getAllKeys("records", range))).map(([, name]) => name));
  }

  read(name: string): Promise<Uint8Array | undefined> {
    return runOperation((database) => database.get("records", [this.user, name]));
  }

  write(name: string, data: Uint8Array): Promise<void> {
    return this.#replaceRecord(name, data.slice()); // IndexedDB would store the whole buffer behind a view
  }

  remove(name: string): Promise<void> {
    return this.#replaceRecord(name, null);
  }

  async locked<Result>(lock: string, job: () => Promise<Result>): Promise<Result> {
    return await navigator.locks.request(`voicekin ${lock} ${this.user}`, job);
  }

  #replaceRecord(name: string, data: Uint8Array | null): Promise<void> {
    return runOperation(async (database) => {
      const { store, done } = database.transaction("records", "readwrite", { durability: "strict" });
      await Promise.all([data ? store.put(data, [this.user, name]) : store.delete([this.user, name]), done]);
    });
  }
}
