// A user's records as private files in a directory, which may also hold the app's own files.

import { mkdir, open, readdir, readFile, rename, rm, writeFile } from "node:fs/promises";
import { join, resolve } from "node:path";
import { setTimeout } from "node:timers/promises";
import type { UserStorage } from "../platform.js";

const RECORD_PREFIX = "voicekin-record-";
/** Writers hold a lock, so one name is enough. It is listed as a record, so that `forget` erases what a crash left. */
const TEMPORARY_NAME = "table-temporary";
const PYTHON_USER_FILES = ["voicekin-user.json", "voicekin-user.sqlite"];
const LOCK_TIMEOUT_S = 60;
const SQLITE_BUSY = 5;

export class DirectoryStorage implements UserStorage {
  readonly #directory: string;

  constructor(directory: string) {
    this.#directory = resolve(directory);
  }

  async list(prefix: string): Promise<Set<string>> {
    const files = (await readdir(this.#directory).catch(ignoreMissingFile)) ?? [];
    if (PYTHON_USER_FILES.some((file) => files.includes(file))) {
      throw new Error(`${this.#directory} holds a user of the Python SDK`);
    }
    const matching = files.filter((file) => file.startsWith(RECORD_PREFIX + prefix));
    return new Set(matching.map((file) => file.slice(RECORD_PREFIX.length)));
  }

  read(name: string): Promise<Uint8Array | undefined> {
    return readFile(this.#getPath(name)).catch(ignoreMissingFile);
  }

  async write(name: string, data: Uint8Array): Promise<void> {
    await writeFile(this.#getPath(TEMPORARY_NAME), data, { mode: 0o600, flush: true });
    await rename(this.#getPath(TEMPORARY_NAME), this.#getPath(name));
    if (process.platform === "win32") return; // Windows cannot open a directory
    const directory = await open(this.#directory);
    await directory.sync().finally(() => directory.close());
  }

  remove(name: string): Promise<void> {
    return rm(this.#getPath(name), { force: true });
  }

  /**
   * The lock is SQLite's on an empty file, which is the only operating system lock that Node has built in. A suspended
   * process keeps it, and a killed one releases it at once.
   */
  async locked<Result>(lock: string, job: () => Promise<Result>): Promise<Result> {
    await mkdir(this.#directory, { recursive: true, mode: 0o700 });
    const { DatabaseSync } = process.getBuiltinModule("node:sqlite");
    const database = new DatabaseSync(join(this.#directory, `voicekin-${lock}.lock`));
    try {
      for (const deadline = performance.now() + 1000 * LOCK_TIMEOUT_S; !database.isTransaction;) {
        try {
          database.exec("PRAGMA journal_mode = MEMORY; BEGIN IMMEDIATE");
        } catch (cause) {
          if ((cause as { errcode?: number }).errcode !== SQLITE_BUSY) throw cause;
          if (performance.now() > deadline) {
            throw new Error(`another process has locked ${this.#directory} for over ${LOCK_TIMEOUT_S} s`, { cause });
          }
          await setTimeout(5);
        }
      }
      return await job();
    } finally {
      database.close();
    }
  }

  #getPath(name: string): string {
    return join(this.#directory, RECORD_PREFIX + name);
  }
}

function ignoreMissingFile(error: unknown): undefined {
  if ((error as NodeJS.ErrnoException).code !== "ENOENT") throw error;
}
