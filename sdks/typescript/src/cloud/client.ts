// The device's RPCs, over the Connect protocol, with deadlines and retries.

import { create, toBinary } from "@bufbuild/protobuf";
import { type CallOptions, type Client, Code, ConnectError, createClient } from "@connectrpc/connect";
import { codeToString } from "@connectrpc/connect/protocol-connect";
import { createConnectTransport } from "@connectrpc/connect-web";
import { concatBytes } from "@noble/hashes/utils.js";
import { clamp } from "../arithmetic.js";
import { CloudError, ModelError, VoicekinError } from "../errors.js";
import { MAX_HEAD_BYTES } from "../model/head.js";
import { computeChecksum, MANIFEST_NAME, parseManifest } from "../model/manifest.js";
import type { ModelFiles } from "../platform.js";
import * as contract from "./generated/voicekin/v1/voicekin_pb.js";

const RETRY_DELAYS_S = [0.1, 0.3, 0.9];
/** A draining server cancels the calls that it has not started. */
const RETRYABLE_CODES = [Code.Unavailable, Code.ResourceExhausted, Code.Canceled];
const LOOPBACK_HOSTNAME = /^(localhost|127(\.\d+){3}|\[::1\])$/;
const MAX_MODEL_BYTES = 2 ** 31;
/** A longer timer fires immediately. */
const MAX_TIMEOUT_MS = 2 ** 31 - 1;

export interface CloudOptions {
  /** A bearer token from the server's token file. */
  token?: string;
  /** Allows plain HTTP to a host that is not loopback. The profile is then sent unencrypted. */
  insecure?: boolean;
  /** The deadline of a call, including its retries. The default is 30. For a download, progress resets it. */
  timeoutSeconds?: number;
}

export interface PersonalHead {
  onnx: Uint8Array;
  neighbours: string[];
  /** The size of the whole request. */
  uploadedBytes: number;
  newestBundleId: string;
}

/** A client of a server's `--web-port`. A call to an unavailable or busy server is attempted four times. */
export class CloudClient {
  readonly url: string;
  readonly #client: Client<typeof contract.Personalization>;
  readonly #timeoutSeconds: number;

  /**
   * @param url The server's address, such as `https://voice.example`.
   * @throws {CloudError} `url` or an option is invalid, or `url` is plain HTTP to another machine.
   */
  constructor(
    url: string,
    readonly options: CloudOptions = {},
  ) {
    if (!/^https?:\/\//i.test(url) || !URL.canParse(url)) {
      throw new CloudError(`url must be a URL such as https://voice.example, not ${JSON.stringify(url)}`);
    }
    const { protocol, hostname, href } = new URL(url);
    if (protocol === "http:" && !LOOPBACK_HOSTNAME.test(hostname) && !options.insecure) {
      throw new CloudError(`${url} would receive the profile unencrypted: use https, or pass insecure: true`);
    }
    if (options.token !== undefined && !/^[!-~]+$/.test(options.token)) {
      throw new CloudError("token must be printable ASCII, with no spaces or line breaks");
    }
    this.url = href.replace(/\/$/, "");
    this.#timeoutSeconds = options.timeoutSeconds ?? 30;
    if (!(this.#timeoutSeconds > 0))
      throw new CloudError(`timeoutSeconds must be positive, not ${this.#timeoutSeconds}`);
    const transport = createConnectTransport({ baseUrl: this.url, useBinaryFormat: true, fetch: fetchPrivately });
    this.#client = createClient(contract.Personalization, transport);
  }

  /**
   * Downloads the server's newest device model. The app stores the files, and passes them to `createRecognizer`.
   *
   * @throws {CloudError} The server is unreachable, rejected a call, or sent a corrupt file.
   */
  async downloadModel(): Promise<ModelFiles> {
    const { manifest, fileSizes } = await this.#callWithRetries((call) => this.#client.describeModel({}, call));
    const files: Record<string, Uint8Array> = { [MANIFEST_NAME]: new TextEncoder().encode(manifest) };
    for (const [name, sha256] of Object.entries(parseManifest(files[MANIFEST_NAME]).files)) {
      files[name] = await this.#downloadFile(sha256, Number(fileSizes[name]));
    }
    return files;
  }

  /** Returns the id of the server's store, and whether it holds a record for `secret`. Throws if there is no store. */
  describeStore(secret?: Uint8Array): Promise<{ storeId: string; holdsRecord: boolean }> {
    return this.#callWithRetries((call) => this.#client.describeStore({ secret }, call));
  }

  /**
   * Uploads a profile and returns its head. With a `secret`, the store `storeId` keeps the profile.
   *
   * @param beforeAttempt Is awaited before each attempt, which is counted from 0. If it throws, nothing more is sent.
   */
  personalize(
    fields: {
      profile: Uint8Array;
      spaceId: string;
      bundleId: string;
      secret?: Uint8Array;
      storeId?: string;
    },
    beforeAttempt?: (uploadedBytes: number, attempt: number) => Promise<void>,
  ): Promise<PersonalHead> {
    const request = create(contract.PersonalizeRequestSchema, fields);
    const { length } = toBinary(contract.PersonalizeRequestSchema, request);
    return this.#callWithRetries(
      (call) => this.#receiveHead(this.#client.personalize(request, call), length),
      (attempt) => beforeAttempt?.(length, attempt),
    );
  }

  /** Returns the head, for `bundleId`, of the profile that was stored with `secret`. */
  fetchHead(secret: Uint8Array, bundleId: string): Promise<PersonalHead> {
    const request = create(contract.FetchHeadRequestSchema, { secret, bundleId });
    const { length } = toBinary(contract.FetchHeadRequestSchema, request);
    return this.#callWithRetries((call) => this.#receiveHead(this.#client.fetchHead(request, call), length));
  }

  /** Deletes the record of `secret`. Only the store `storeId`, or one that held the record, confirms. */
  async deleteRecord(secret: Uint8Array, storeId: string): Promise<void> {
    const response = await this.#callWithRetries((call) => this.#client.deleteRecord({ secret, storeId }, call));
    if (!response.storeId) throw new CloudError(`the server at ${this.url} did not confirm the deletion`);
  }

  async #downloadFile(sha256: string, size: number): Promise<Uint8Array> {
    if (!(size <= MAX_MODEL_BYTES)) throw this.#createChecksumError("file");
    const data = new Uint8Array(size);
    let receivedBytes = 0;
    while (receivedBytes < size) {
      const offset = receivedBytes;
      await this.#callWithRetries(async (call) => {
        try {
          for await (const chunk of this.#client.downloadFile({ sha256, offset: BigInt(offset) }, call)) {
            data.set(chunk.data, receivedBytes);
            receivedBytes += chunk.data.length;
          }
        } catch (error) {
          if (receivedBytes === offset) throw error; // after any progress, the next iteration resumes
        }
      });
      if (receivedBytes === offset) break;
    }
    if (computeChecksum(data) !== sha256) throw this.#createChecksumError("file");
    return data;
  }

  async #receiveHead(chunks: AsyncIterable<contract.HeadChunk>, uploadedBytes: number): Promise<PersonalHead> {
    let [onnx, last]: [Uint8Array, contract.HeadChunk?] = [new Uint8Array()];
    for await (last of chunks) {
      onnx = concatBytes(onnx, last.onnx?.data ?? new Uint8Array());
      if (onnx.length > MAX_HEAD_BYTES) throw this.#createChecksumError("head");
    }
    if (computeChecksum(onnx) !== last?.onnx?.sha256) throw this.#createChecksumError("head");
    return { onnx, neighbours: last.neighbours, uploadedBytes, newestBundleId: last.newestBundleId };
  }

  async #callWithRetries<Result>(
    send: (call: CallOptions) => Promise<Result>,
    beforeAttempt?: (attempt: number) => unknown,
  ): Promise<Result> {
    await beforeAttempt?.(0);
    const deadline = Date.now() + 1000 * this.#timeoutSeconds;
    const headers: HeadersInit = this.options.token ? { authorization: `Bearer ${this.options.token}` } : {};
    for (let attempt = 0; ; attempt++) {
      try {
        return await send({ headers, timeoutMs: clamp(Math.ceil(deadline - Date.now()), 1, MAX_TIMEOUT_MS) });
      } catch (cause) {
        if (cause instanceof VoicekinError) throw cause;
        // Any failure of fetch is a TypeError, including a connection that breaks during the response.
        const error = ConnectError.from(cause);
        const code = error.cause instanceof TypeError ? Code.Unavailable : error.code;
        const delayMs = 1000 * (RETRY_DELAYS_S.at(attempt) ?? Infinity) * (0.7 + 0.6 * Math.random());
        if (!RETRYABLE_CODES.includes(code) || Date.now() + delayMs >= deadline)
          throw this.#translateError(code, error);
        await new Promise((resolve) => setTimeout(resolve, delayMs));
        await beforeAttempt?.(attempt + 1);
      }
    }
  }

  #translateError(code: Code, cause: ConnectError): VoicekinError {
    const [server, options] = [`the server at ${this.url}`, { cause, code: codeToString(code) }];
    switch (code) {
      case Code.FailedPrecondition:
        return new ModelError(`${this.url}: ${cause.rawMessage}`, { cause });
      case Code.Unavailable:
        return new CloudError(`${server} is unavailable, or no --web-origin of it allows this page`, options);
      case Code.DeadlineExceeded:
        return new CloudError(`${server} did not answer within ${this.#timeoutSeconds} s`, options);
      default:
        return new CloudError(`${server} answered ${Code[code]}: ${cause.rawMessage}`, options);
    }
  }

  #createChecksumError(kind: "file" | "head"): CloudError {
    return new CloudError(`a ${kind} from ${this.url} does not match its length or its checksum`);
  }
}

/** A call carries no cookie and no page address, and a redirect cannot send the profile elsewhere. */
const fetchPrivately: typeof fetch = (input, init) =>
  fetch(input, { ...init, credentials: "omit", referrerPolicy: "no-referrer", redirect: "error" });
