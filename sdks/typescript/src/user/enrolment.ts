// The enrolment: a window of the user's latest segments, each counted once.

import type { DeviceModel } from "../model/device.js";
import type { Manifest } from "../model/manifest.js";
import { TARGET_SECONDS } from "../model/profile.js";
import { sumSeconds } from "../summary.js";
import { Attributor, loadSpeakerTables, SPEAKER_TABLES, type SpeakerTables } from "./attribution.js";
import { type AudioFingerprint, isNearDuplicate, subsampleFingerprint } from "./fingerprint.js";
import type { Progress } from "./results.js";
import type { EnrolmentRow, SegmentRow } from "./schema.js";
import { type Evidence, mergeCentroids } from "./speaker-verification.js";
import type { Snapshot, Transaction } from "./store.js";
import { canMigrate, migrateEmbeddings } from "./vector-migration.js";

/** About a day of speech. */
const MAX_ENROLLED_HASHES = 20_000;
export const ENROLMENT_TABLES = [...SPEAKER_TABLES, "enrolledHashes"] as const;

export interface Candidate extends SegmentRow {
  fingerprint: AudioFingerprint;
}

/** Returns this encoder's rows, preceded by as many of the other encoders' latest rows as the target needs. */
export function selectWindow(manifest: Manifest, rows: readonly EnrolmentRow[]): EnrolmentRow[] {
  const usable = rows.filter((row) => !row.isEvicted && canMigrate(manifest, row.encoderId));
  const isNative = (row: EnrolmentRow): number => Number(row.encoderId === manifest.encoder_id);
  usable.sort((a, b) => isNative(a) - isNative(b));
  return usable.slice(-countWindowRows(usable));
}

/** Returns how many of the latest `rows` make up `TARGET_SECONDS`. */
export function countWindowRows(rows: readonly { seconds: number }[]): number {
  let totalS = 0;
  return rows.toReversed().findIndex((row) => (totalS += row.seconds) >= TARGET_SECONDS) + 1 || rows.length;
}

export function getProgress(window: readonly EnrolmentRow[]): Progress {
  const seconds = Math.min(sumSeconds(window), TARGET_SECONDS);
  const ready = seconds === TARGET_SECONDS;
  return { seconds, targetSeconds: TARGET_SECONDS, segments: window.length, ready, addedSeconds: 0, skipped: [] };
}

/** Removes the segments with these `hashes`, which can then be enrolled again. Returns the rows that were found. */
export async function removeFromEnrolment(
  transaction: Transaction,
  hashes: ReadonlySet<string>,
): Promise<EnrolmentRow[]> {
  await transaction.removeRows("enrolledHashes", (hash) => hashes.has(hash));
  return transaction.removeRows("enrolment", (row) => hashes.has(row.hash));
}

/** A working copy of the enrolment tables. */
export class Enrolment {
  readonly #original: SpeakerTables;

  private constructor(
    private readonly model: DeviceModel,
    private readonly tables: SpeakerTables,
    private readonly hashes: string[],
    readonly version: string,
  ) {
    this.#original = { ...tables };
  }

  static async load(model: DeviceModel, snapshot: Snapshot): Promise<Enrolment> {
    const hashes = [...(await snapshot.getRows("enrolledHashes"))];
    return new Enrolment(model, await loadSpeakerTables(snapshot), hashes, snapshot.getVersion(...ENROLMENT_TABLES));
  }

  async save(transaction: Transaction): Promise<void> {
    await transaction.set("enrolledHashes", this.hashes.slice(-MAX_ENROLLED_HASHES));
    for (const table of SPEAKER_TABLES) {
      if (this.tables[table] !== this.#original[table]) await transaction.set(table, this.tables[table]);
    }
  }

  get window(): EnrolmentRow[] {
    return selectWindow(this.model.manifest, this.tables.enrolment);
  }

  /** Carried rows do not count, so that new speech replaces them. */
  get isFull(): boolean {
    return sumSeconds(this.#getRows(this.model.manifest.encoder_id)) >= TARGET_SECONDS;
  }

  /** Returns true if the same samples were ever enrolled, or `candidate` is a copy of this encoder's speech. */
  isDuplicate({ hash, fingerprint, encoderId }: Candidate): boolean {
    const reference = this.#getRows(encoderId).flatMap((row) => row.fingerprint);
    return this.hashes.includes(hash) || isNearDuplicate(fingerprint, reference);
  }

  /** Returns whether `candidate` is the user's, or null if that is unknown. Only a label overrides `isVouched`. */
  async verify(candidate: Candidate, isVouched: boolean, isLive = false): Promise<boolean | null> {
    if (isVouched) return !this.tables.labels.some(({ hash, isUser }) => hash === candidate.hash && !isUser);
    const { statements, reference } = await Attributor.build(this.model, this.tables, { confirmedOnly: isLive });
    const [embedding] = await migrateEmbeddings(this.model, [candidate]);
    const threshold = this.model.manifest.answers.enrolment_threshold;
    return (
      statements.get(candidate.hash) ?? (embedding && reference?.verify({ ...candidate, embedding }, threshold)) ?? null
    );
  }

  /** Appends `candidate` in place of any carried row of the same audio, and evicts the rows that leave the window. */
  add(candidate: Candidate, isVouched: boolean): void {
    const fingerprint = subsampleFingerprint(candidate.fingerprint);
    const replaced = this.tables.enrolment.find(
      (row) => row.encoderId !== candidate.encoderId && isNearDuplicate(candidate.fingerprint, row.fingerprint),
    );
    const added = { ...candidate, fingerprint, isVouched, isUploaded: replaced?.isUploaded ?? false, isEvicted: false };
    this.tables.enrolment = [...this.tables.enrolment.filter((row) => row !== replaced), added];
    this.hashes.push(added.hash);
    const rows = this.#getRows(added.encoderId);
    for (const row of rows.slice(0, -countWindowRows(rows))) this.#evict(row);
  }

  #getRows(encoderId: string): EnrolmentRow[] {
    return this.tables.enrolment.filter((row) => !row.isEvicted && row.encoderId === encoderId);
  }

  /** The embedding is merged into the centroids, so that the reference still covers earlier microphones. */
  #evict(row: EnrolmentRow): void {
    const [{ tables }, { embedding, seconds, encoderId }] = [this, row];
    const remnant = row.isUploaded ? [{ ...row, embedding: null, fingerprint: [], isEvicted: true }] : [];
    tables.enrolment = tables.enrolment.flatMap((each) => (each === row ? remnant : each));
    if (!embedding) return;
    const stored = tables.centroids.filter((each) => each.encoderId === encoderId) as Evidence[];
    const merged = mergeCentroids(stored, [{ embedding, seconds }], this.model.manifest.answers);
    const foreign = tables.centroids.filter((each) => each.encoderId !== encoderId);
    tables.centroids = [...foreign, ...merged.map((each) => ({ ...each, encoderId }))];
  }
}
