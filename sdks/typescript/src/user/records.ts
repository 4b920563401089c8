// Checksummed MessagePack records in the platform's storage.

import { decode, encode, ExtensionCodec } from "@msgpack/msgpack";
import { EnrolmentError, getErrorMessage } from "../errors.js";
import { computeChecksum } from "../model/manifest.js";
import type { UserStorage } from "../platform.js";

/** A record is `[2, encoded value, checksum]`. Earlier releases wrote `[1, value]`. */
const RECORD_VERSION = 2;

const extensionCodec = new ExtensionCodec();
extensionCodec.register({
  type: 0,
  encode: (value) =>
    value instanceof Float32Array ? new Uint8Array(value.buffer, value.byteOffset, value.byteLength) : null,
  decode: (data) => new Float32Array(new Uint8Array(data).buffer),
});

/** "write" guards every write. "cloud" orders the calls that change a server's store, and is acquired first. */
type LockName = "cloud" | "write";

/** The method that discards a record, by its name. */
const RECOVERY_METHODS = {
  resetEnrolment: /^table-(enrol|centroids|upload)/,
  clearHistory: /^table-(history|coordinates|features|fingerprints)/,
  clearCorrections: /^table-corrections/,
};

export class CorruptRecordError extends EnrolmentError {
  constructor(
    readonly recordName: string,
    cause?: unknown,
  ) {
    const [method] = Object.entries(RECOVERY_METHODS).find(([, pattern]) => pattern.test(recordName)) ?? ["forget"];
    super(`the record ${recordName} is corrupt or missing: restore a backup, or call ${method}()`, { cause });
  }
}

export function decodeRecord(name: string, data: Uint8Array): unknown {
  try {
    const [version, body, checksum] = decode(data, { extensionCodec }) as [number, Uint8Array, string];
    if (version === 1) return body;
    if (version > RECORD_VERSION) throw new EnrolmentError(`a later voicekin wrote the record ${name}: upgrade`);
    if (computeChecksum(body) !== checksum) throw new CorruptRecordError(name);
    return decode(body, { extensionCodec });
  } catch (cause) {
    throw cause instanceof EnrolmentError ? cause : new CorruptRecordError(name, cause);
  }
}

/** Every method throws an `EnrolmentError` if the storage fails. */
export class Records {
  constructor(private readonly storage: UserStorage) {}

  async list(prefix = ""): Promise<string[]> {
    return [...(await wrapStorageErrors(this.storage.list(prefix))).keys()];
  }

  readBytes(name: string): Promise<Uint8Array | undefined> {
    return wrapStorageErrors(this.storage.read(name));
  }

  async read<Value>(name: string): Promise<Value | undefined> {
    const data = await this.readBytes(name);
    return data && (decodeRecord(name, data) as Value);
  }

  write(name: string, value: unknown): Promise<void> {
    const body = encode(value, { extensionCodec });
    return wrapStorageErrors(this.storage.write(name, encode([RECORD_VERSION, body, computeChecksum(body)])));
  }

  async remove(...names: string[]): Promise<void> {
    for (const name of names) await wrapStorageErrors(this.storage.remove(name));
  }

  /** An error of `job` is rethrown unchanged. */
  async runLocked<Result>(lock: LockName, job: () => Promise<Result>): Promise<Result> {
    const [outcome] = await wrapStorageErrors(this.storage.locked(lock, () => Promise.allSettled([job()])));
    if (outcome.status === "rejected") throw outcome.reason;
    return outcome.value;
  }
}

async function wrapStorageErrors<Result>(operation: Promise<Result>): Promise<Result> {
  try {
    return await operation;
  } catch (cause) {
    const { name, code } = Object(cause) as { name?: string; code?: string };
    const problem =
      name === "QuotaExceededError" || code === "ENOSPC" ? "is full" : `failed: ${getErrorMessage(cause)}`;
    throw new EnrolmentError(`the user's storage ${problem}`, { cause });
  }
}
