// The journal's IndexedDB database: memos, their sentences and their audio. The SDK stores the user's state separately.

import { type DBSchema, type IDBPDatabase, openDB } from "idb";
import type { Correction, Segment } from "voicekin";
import { notifyChange } from "./state.js";

export interface Memo {
  id: string;
  at: Date;
  /** False until all of the audio has been scored. It stays false if the page closes first. */
  finished: boolean;
  /** True if the stored audio must be scored from its start, because an import is incomplete. */
  needsScoring?: boolean;
  /** The imported file. A microphone recording has none. */
  file?: { name: string; size: number };
  mediaType?: string;
}

export interface Sentence {
  memo: string;
  segment: Segment;
  corrected: boolean;
  /** The values that the user set. Version 0.1.0 stored only `corrected`. */
  correction?: Correction;
  /** The user's own attribution, if they gave one. */
  isUser?: boolean;
}

/** One attempt to personalize. It is stored before the request is sent. */
export interface Upload {
  at: Date;
  url: string;
  profile: number[];
  uploadedBytes: number;
  /** The size of the personal head. Missing unless one was received. */
  headBytes?: number;
}

interface Settings {
  consent: Date;
  lastBackup: Date;
  /** The bearer token, which is sent only to the server at `url`. */
  token: { url: string; value: string };
  uploads: Upload[];
  /** The only upload that version 0.1.0 stored. */
  upload: Omit<Upload, "profile"> & { profile: Float32Array };
}

/** A memo's id, and a sentence's start time or an audio chunk's index. */
type MemoKey = [string, number];

interface Schema extends DBSchema {
  memos: { key: string; value: Memo; indexes: { at: Date } };
  sentences: { key: MemoKey; value: Sentence };
  /** Chunks are written as buffers, because Safari's private mode rejects Blobs. Version 0.1.0 wrote Blobs. */
  sound: { key: MemoKey; value: ArrayBuffer | Blob };
  notes: { key: keyof Settings; value: Settings[keyof Settings] };
}

type Database = IDBPDatabase<Schema>;

const STORE_NAMES = ["memos", "sentences", "sound", "notes"] as const;
const AUDIO_CHUNK_BYTES = 4 * 2 ** 20;
/** The errors of a request on a connection that the browser has closed. */
const CONNECTION_ERRORS = ["InvalidStateError", "UnknownError", "AbortError"];
const UUID = /^[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}$/;

let connection: Promise<Database> | undefined;

function connect(): Promise<Database> {
  return (connection ??= openDB<Schema>("journal", 1, {
    upgrade(database) {
      database.createObjectStore("memos", { keyPath: "id" }).createIndex("at", "at");
      for (const name of STORE_NAMES.slice(1)) database.createObjectStore(name);
    },
    // Browsers close the connection when they clear the storage, and WebKit also when its network process exits.
    terminated() {
      connection = undefined;
      notifyChange();
    },
  }));
}

/** Runs an idempotent `query`, and retries it once on a new connection if the current one was lost. */
async function runQuery<Result>(query: (database: Database) => Promise<Result>): Promise<Result> {
  try {
    return await query(await connect());
  } catch (error) {
    if (!CONNECTION_ERRORS.includes((error as Error).name)) throw error;
    connection = undefined;
    return query(await connect());
  }
}

function getKeyRange(memoId: string): IDBKeyRange {
  return IDBKeyRange.bound([memoId, 0], [memoId, Infinity]);
}

/** Fills in `file` for a memo of version 0.1.0, whose id is `lastModified-size-name`. */
function upgradeMemo(memo: Memo): Memo {
  if (memo.file || UUID.test(memo.id)) return memo;
  const [, size, name] = /^-?\d+-(\d+)-(.*)$/.exec(memo.id) ?? [];
  return { ...memo, file: { name: decodeURIComponent(name), size: Number(size) }, needsScoring: !memo.finished };
}

export async function readMemo(id: string): Promise<Memo | undefined> {
  const memo = await runQuery((database) => database.get("memos", id));
  return memo && upgradeMemo(memo);
}

/** Returns all memos, newest first. */
export async function readMemos(): Promise<Memo[]> {
  return (await runQuery((database) => database.getAllFromIndex("memos", "at"))).map(upgradeMemo).reverse();
}

/** Writes a memo and replaces its sentences, in one transaction. */
export function saveMemo(memo: Memo, sentences: Sentence[]): Promise<void> {
  return runQuery(async (database) => {
    const transaction = database.transaction(["memos", "sentences"], "readwrite");
    const store = transaction.objectStore("sentences");
    await Promise.all([
      transaction.objectStore("memos").put(memo),
      store.delete(getKeyRange(memo.id)),
      ...sentences.map((sentence) => store.put(sentence, [memo.id, sentence.segment.start])),
      transaction.done,
    ]);
  });
}

export function readSentences(memoId: string): Promise<Sentence[]> {
  return runQuery((database) => database.getAll("sentences", getKeyRange(memoId)));
}

export async function saveSentence(sentence: Sentence): Promise<void> {
  await runQuery((database) => database.put("sentences", sentence, [sentence.memo, sentence.segment.start]));
}

/** Returns those of a memo's `segments` that no other memo contains. Copies of one audio have equal segments. */
export function filterUniqueSegments(memoId: string, segments: Segment[]): Promise<Segment[]> {
  return runQuery(async (database) => {
    const uniqueByStart = new Map(segments.map((segment) => [segment.start, segment]));
    for (const [otherId, start] of await database.getAllKeys("sentences")) {
      const features = otherId !== memoId && uniqueByStart.get(start)?.features;
      const other = features && (await database.get("sentences", [otherId, start]));
      if (other && indexedDB.cmp(other.segment.features, features) === 0) uniqueByStart.delete(start);
    }
    return [...uniqueByStart.values()];
  });
}

export async function saveAudioChunk(memoId: string, index: number, chunk: Blob): Promise<void> {
  const buffer = await chunk.arrayBuffer();
  await runQuery((database) => database.put("sound", buffer, [memoId, index]));
}

export async function saveAudio(memoId: string, audio: Blob): Promise<void> {
  for (const [index, chunk] of splitAudio(audio).entries()) await saveAudioChunk(memoId, index, chunk);
}

export function readAudio(memo: Memo): Promise<Blob> {
  return runQuery(async (database) => {
    const chunks: Blob[] = [];
    for await (const { value } of database.transaction("sound").store.iterate(getKeyRange(memo.id))) {
      chunks.push(value instanceof Blob ? value : new Blob([value]));
    }
    return new Blob(chunks, { type: memo.mediaType ?? chunks.at(0)?.type });
  });
}

/** Returns true if a memo was imported from a file with the same bytes as `audio`, under any name. */
export async function containsFile(audio: Blob): Promise<boolean> {
  for (const memo of await readMemos()) {
    if (memo.file?.size === audio.size && (await hasEqualBytes(audio, await readAudio(memo)))) return true;
  }
  return false;
}

async function hasEqualBytes(first: Blob, second: Blob): Promise<boolean> {
  if (first.size !== second.size) return false;
  const secondChunks = splitAudio(second);
  for (const [index, chunk] of splitAudio(first).entries()) {
    if (indexedDB.cmp(await chunk.arrayBuffer(), await secondChunks[index].arrayBuffer())) return false;
  }
  return true;
}

function splitAudio(audio: Blob): Blob[] {
  return Array.from({ length: Math.ceil(audio.size / AUDIO_CHUNK_BYTES) }, (_, index) =>
    audio.slice(index * AUDIO_CHUNK_BYTES, (index + 1) * AUDIO_CHUNK_BYTES),
  );
}

export async function readSetting<Name extends keyof Settings>(name: Name): Promise<Settings[Name] | undefined> {
  return (await runQuery((database) => database.get("notes", name))) as Settings[Name] | undefined;
}

export async function saveSetting<Name extends keyof Settings>(name: Name, value: Settings[Name]): Promise<void> {
  await runQuery((database) => database.put("notes", value, name));
}

/** Returns all uploads, newest first. */
export async function readUploads(): Promise<Upload[]> {
  const [uploads, legacyUpload] = [await readSetting("uploads"), await readSetting("upload")];
  return uploads ?? (legacyUpload ? [{ ...legacyUpload, profile: [...legacyUpload.profile] }] : []);
}

/** Adds `uploads`, replacing any with the same time. */
export async function saveUploads(uploads: Upload[]): Promise<void> {
  const byTime = new Map([...(await readUploads()), ...uploads].map((upload) => [upload.at.getTime(), upload]));
  const newestFirst = [...byTime.values()].sort((a, b) => b.at.getTime() - a.at.getTime());
  await saveSetting("uploads", newestFirst);
}

export function deleteMemo(id: string): Promise<void> {
  return runQuery(async (database) => {
    const transaction = database.transaction(STORE_NAMES, "readwrite");
    await Promise.all([
      transaction.objectStore("memos").delete(id),
      transaction.objectStore("sentences").delete(getKeyRange(id)),
      transaction.objectStore("sound").delete(getKeyRange(id)),
      transaction.done,
    ]);
  });
}

export function deleteAll(): Promise<void> {
  return runQuery(async (database) => {
    const transaction = database.transaction(STORE_NAMES, "readwrite");
    await Promise.all([...STORE_NAMES.map((name) => transaction.objectStore(name).clear()), transaction.done]);
  });
}
