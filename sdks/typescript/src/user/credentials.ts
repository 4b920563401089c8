// The secrets that identify a user's profile in servers' stores. They are a record outside the tables, because they
// must outlive a `forget` that the server has not confirmed.

import { randomBytes } from "@noble/hashes/utils.js";
import type { CloudClient } from "../cloud/client.js";
import { CloudError, EnrolmentError, getErrorMessage } from "../errors.js";
import { decodeRecord, type Records } from "./records.js";
import type { WriteLease } from "./store.js";

export const CREDENTIALS_NAME = "receipts";

const SECRET_BYTES = 32;

/** Records that a profile was sent, or is about to be sent, to one store at one URL. */
export interface RecordCredential {
  url: string;
  /** Each store has its own, so that one server cannot use it on another. */
  secret: Uint8Array;
  storeId: string;
  /** False until the server has acknowledged the upload. The profile may be stored regardless. */
  answered: boolean;
}

export class Credentials {
  constructor(private readonly records: Records) {}

  /** The latest comes last. */
  async list(): Promise<RecordCredential[]> {
    return (await this.records.read<RecordCredential[]>(CREDENTIALS_NAME)) ?? [];
  }

  /** Adds `credential`, or replaces the one with its store, URL and secret. The caller holds the write lock. */
  async save(credential: RecordCredential): Promise<void> {
    const getKey = ({ storeId, url, secret }: RecordCredential): string => [storeId, url, secret].join();
    const others = (await this.list()).filter((each) => getKey(each) !== getKey(credential));
    await this.records.write(CREDENTIALS_NAME, [...others, credential]);
  }

  /** Adds the credentials among `exported` records, and keeps the existing ones. The caller holds the write lock. */
  async import(exported: Partial<Record<string, Uint8Array>>): Promise<void> {
    const data = exported[CREDENTIALS_NAME];
    for (const each of data ? (decodeRecord(CREDENTIALS_NAME, data) as RecordCredential[]) : []) await this.save(each);
  }

  /**
   * Calls `send` with the credential for the server's store, which is saved first so that no record can outlive it.
   *
   * The store's id is requested before that, so a wrong URL or a server without a store leaves no credential.
   */
  async runStoringUpload<Result>(
    cloud: CloudClient,
    lease: WriteLease,
    send: (credential: Pick<RecordCredential, "secret" | "storeId">) => Promise<Result>,
  ): Promise<Result> {
    const { storeId } = await cloud.describeStore();
    return this.records.runLocked("cloud", async () => {
      const existing = (await this.list()).filter((each) => each.storeId === storeId);
      const credential = { url: cloud.url, secret: existing.at(-1)?.secret ?? randomBytes(SECRET_BYTES), storeId };
      const answered = existing.some((each) => each.url === cloud.url && each.answered);
      await lease.write(() => this.save({ ...credential, answered }));
      const result = await send({ secret: credential.secret, storeId });
      await lease.write(() => this.save({ ...credential, answered: true }));
      return result;
    });
  }

  /** Returns the secret for the server's store. */
  async getSecret(cloud: CloudClient): Promise<Uint8Array> {
    const credentials = await this.list();
    const storeId = credentials.length ? (await cloud.describeStore()).storeId : null;
    const credential = credentials.findLast((each) => each.storeId === storeId);
    if (credential) return credential.secret;
    throw new EnrolmentError("this user has no record on this server: personalize with store: true");
  }

  /**
   * Deletes the records from `clouds`, and then their credentials. With `abandon`, those are deleted regardless.
   *
   * It waits for any storing upload, which could otherwise arrive after the deletion.
   */
  async deleteRecords(clouds: readonly CloudClient[], abandon: boolean): Promise<void> {
    if (!(await this.records.list(CREDENTIALS_NAME)).length) return;
    await this.records.runLocked("cloud", async () => {
      await this.#deleteFromServers(clouds).catch((cause: unknown) => {
        if (abandon) return;
        const message = `the voice data on this device is erased, but not the record: ${getErrorMessage(cause)}`;
        throw new CloudError(message, { cause });
      });
      await this.records.runLocked("write", () => this.records.remove(CREDENTIALS_NAME));
    });
  }

  /** Tries each credential on the server at its own URL, and then on the others, in case its store has moved. */
  async #deleteFromServers(clouds: readonly CloudClient[]): Promise<void> {
    let remaining = await this.list();
    const failures = new Map<string, string>();
    for (const isOwnUrl of [true, false]) {
      for (const cloud of clouds) {
        for (const credential of remaining.filter((each) => (each.url === cloud.url) === isOwnUrl)) {
          if (!remaining.includes(credential)) continue;
          try {
            await cloud.deleteRecord(credential.secret, credential.storeId);
          } catch (error) {
            if (!failures.has(cloud.url)) failures.set(cloud.url, getErrorMessage(error));
            continue;
          }
          remaining = remaining.filter((each) => each.secret.join() !== credential.secret.join());
          await this.records.runLocked("write", () => this.records.write(CREDENTIALS_NAME, remaining));
        }
      }
    }
    if (!remaining.length) return;
    const urls = [...new Set(remaining.map((each) => each.url))].join(", ");
    const hint = `it was sent to ${urls}: forget again with the server that has its store, or abandon the record`;
    throw new CloudError([...failures.values(), hint].join("; "));
  }
}
