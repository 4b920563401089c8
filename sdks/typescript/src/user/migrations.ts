// Imports the records of format 2, the first that this SDK wrote, in one transaction.

import type { Floats } from "../arithmetic.js";
import { getErrorMessage } from "../errors.js";
import type { DeviceModel } from "../model/device.js";
import { Head } from "../model/head.js";
import type { KernelConfig } from "../model/manifest.js";
import { fitCorrections, loadActiveCorrections } from "./corrections.js";
import { appendToHistory, type HistoryEntry, loadPages, quantizeEmbedding } from "./history.js";
import { CorruptRecordError, type Records } from "./records.js";
import { type EnrolmentRow, hashFeatures } from "./schema.js";
import type { Snapshot, Store, Transaction } from "./store.js";

/** It also matches the temporary files that a killed writer left. */
const FORMAT_2_NAME = /^(enrolment|sent|corrections|head|history|permit)-/;
const FORMAT_2_UPLOAD_ID = "format 2";
const FORMAT_2_KERNEL: KernelConfig = {
  ...{ offset: 0.005, by_scores: 0.03, by_coordinates: 0.1, local: 0.2, noise: 0.02, reach: 0.5 },
  ...{ largest_error: 1.5, stretch: 1.15, full_bandwidth_count: 1 },
};

interface Format2Enrolment {
  segments: { features: Floats; seconds: number; sketch: number[] }[];
  fingerprints: string[];
  voice: { seconds: number; mean: Floats | null };
}

interface Format2Page {
  spaceId: string;
  /** `voice` is null once the speaker has been verified. */
  entries: { fingerprint: string; time: number; day: number; seconds: number; voice: Floats | null }[];
}

/**
 * Moves any format 2 records into the tables, and removes them after the commit.
 *
 * Rows that the tables already hold are skipped, so a run that was killed after its commit can be repeated. A corrupt
 * record is reported and left in place, and the others are imported.
 */
export async function migrateFormat2(records: Records, commit: Store["write"]): Promise<void> {
  const listNames = async (): Promise<string[]> => (await records.list()).filter((name) => FORMAT_2_NAME.test(name));
  if (!(await listNames()).length) return;
  const imported = await commit(async (transaction) => {
    // Numeric order keeps the pages chronological, and "enrolment" precedes "sent".
    const names = (await listNames()).sort((a, b) => a.localeCompare(b, "en", { numeric: true }));
    const retained = new Set<string>();
    const storedHashes = new Set([...(await loadPages(transaction)).values()].flat().map((row) => row.hash));
    for (const name of names) {
      const [, kind, id, page] = /^([a-z]+)-(\w+)(?:-page-(\d+))?$/.exec(name) ?? [];
      const featuresName = `history-${id}-features-${page}`;
      try {
        if (kind === "enrolment" || kind === "sent") {
          await importEnrolment(transaction, await readValid(records, name), id, kind === "sent");
        } else if (kind === "corrections") await importCorrections(transaction, await readValid(records, name), id);
        else if (kind === "head" && !(await transaction.get(`head-${id}`))) {
          await transaction.set(`head-${id}`, { onnx: await readValid(records, name), uploadId: FORMAT_2_UPLOAD_ID });
        } else if (page) {
          const entries = convertPage(await readValid(records, name), await readValid(records, featuresName), id);
          await appendToHistory(
            transaction,
            entries.filter(({ row }) => !storedHashes.has(row.hash)),
          );
        }
      } catch (error) {
        if (!(error instanceof CorruptRecordError || error instanceof TypeError)) throw error;
        console.warn(`voicekin: the record ${name} was not migrated: ${getErrorMessage(error)}`);
        retained.add(name).add(featuresName);
      }
    }
    return names.filter((name) => !retained.has(name));
  });
  // A page is removed before its features, so that it never exists without them.
  await records.runLocked("write", () => records.remove(...imported.reverse()));
}

/** Returns a function that reproduces format 2's scores of rows in the space `spaceId`, or null if none can. */
export async function loadFormat2Scorer(
  model: DeviceModel,
  snapshot: Snapshot,
  encoderId: string,
  spaceId: string,
): Promise<((features: readonly Floats[]) => Promise<Floats[]>) | null> {
  const source = (await model.loadMigration(encoderId))?.source;
  if (source?.spaceId !== spaceId) return null;
  const stored = await snapshot.get(`head-${source.bundleId}`);
  const head = stored
    ? await Head.load(model.runtime, stored.onnx, source.bundleId).catch(() => source.head)
    : source.head;
  const corrections = (await loadActiveCorrections(snapshot)).filter((row) => row.encoderId === encoderId);
  const projection = await source.project(corrections.map((row) => row.features));
  const score = await fitCorrections(head, projection, corrections, FORMAT_2_KERNEL);
  return async (features) => score(await source.project(features));
}

async function readValid<Value>(records: Records, name: string): Promise<Value> {
  const value = await records.read<Value>(name);
  if (!value) throw new CorruptRecordError(name);
  return value;
}

/** Format 2 has no checksums, so a segment is valid only if its features still have the hash that was stored. */
async function importEnrolment(
  transaction: Transaction,
  { segments, fingerprints: hashes, voice }: Format2Enrolment,
  encoderId: string,
  isUploaded: boolean,
): Promise<void> {
  const rows = new Map((await transaction.getRows("enrolment")).map((row) => [row.hash, row]));
  for (const { features, seconds, sketch: fingerprint } of segments) {
    const hash = hashFeatures(features.buffer);
    const row: EnrolmentRow = {
      ...{ hash, encoderId, seconds, features, embedding: null, fingerprint },
      ...{ isVouched: false, isUploaded, isEvicted: isUploaded },
      ...rows.get(hash),
    };
    if (hashes.includes(hash) && seconds > 0 && seconds < 60)
      rows.set(hash, { ...row, isUploaded: row.isUploaded || isUploaded });
    else console.warn("voicekin: a corrupt segment of the enrolment was not migrated");
  }
  await transaction.set("enrolment", [...rows.values()]);
  if (isUploaded) {
    const upload = { id: FORMAT_2_UPLOAD_ID, storedId: FORMAT_2_UPLOAD_ID, needsNoise: false, profiles: {} };
    return transaction.set("upload", (await transaction.get("upload")) ?? upload);
  }
  await transaction.set("enrolledHashes", [...new Set([...hashes, ...(await transaction.getRows("enrolledHashes"))])]);
  const centroids = await transaction.getRows("centroids");
  if (voice.mean?.every(Number.isFinite) && !centroids.some((row) => row.encoderId === encoderId)) {
    await transaction.set("centroids", [...centroids, { encoderId, seconds: voice.seconds, embedding: voice.mean }]);
  }
}

async function importCorrections(
  transaction: Transaction,
  corrections: { labels: Floats; features: Floats; fingerprint: string }[],
  encoderId: string,
): Promise<void> {
  const stored = await transaction.getRows("corrections");
  const rows = corrections
    .map(({ labels, features, fingerprint: hash }) => ({
      hash,
      encoderId,
      seconds: 0,
      embedding: null,
      features,
      labels,
    }))
    .filter(({ hash, features }) => hash === hashFeatures(features.buffer) && !stored.some((row) => row.hash === hash));
  await transaction.set("corrections", [...stored, ...rows]);
}

/** Format 2 did not store which recording a segment came from, so each is its own. */
function convertPage(page: Format2Page, features: Record<string, Uint8Array>, encoderId: string): HistoryEntry[] {
  return page.entries.map(({ fingerprint: hash, time, day, seconds, voice }) => ({
    row: {
      ...{ hash, encoderId, recordingId: hash, spaceId: null, time, day, start: 0, seconds, channel: null },
      ...{ embedding: voice && quantizeEmbedding(voice), isUser: voice ? null : true, excludedSince: null },
      ...{ scores: null, scoredWith: page.spaceId },
    },
    features: features[hash].slice(),
    coordinates: new Uint8Array(),
    fingerprints: new Uint8Array(),
  }));
}
