// Decides whose speech a segment is. A decision is derived from the stored evidence, and can be revised.

import type { Floats } from "../arithmetic.js";
import type { DeviceModel } from "../model/device.js";
import { sumSeconds } from "../summary.js";
import type { EmbeddingRow, Tables } from "./schema.js";
import {
  averageEvidence,
  computeDirection,
  type Evidence,
  mergeCentroids,
  type PooledEvidence,
  poolLinkedEmbeddings,
  SpeakerReference,
} from "./speaker-verification.js";
import type { Snapshot } from "./store.js";
import { migrateEmbeddings } from "./vector-migration.js";

const MAX_REFERENCE_LABELS = 500;
/** The user's centroids from other encoders are ignored once this encoder has enrolled this much speech. */
const CARRIED_REPLACEMENT_S = 60;

export const SPEAKER_TABLES = ["enrolment", "centroids", "labels", "corrections"] as const;
export type SpeakerTables = Pick<Tables, (typeof SPEAKER_TABLES)[number]>;

export interface AttributedRow extends EmbeddingRow {
  hash: string;
  channel: number | null;
}

export async function loadSpeakerTables(snapshot: Snapshot): Promise<SpeakerTables> {
  const entries = SPEAKER_TABLES.map(async (table) => [table, await snapshot.getRows(table)]);
  return Object.fromEntries(await Promise.all(entries)) as SpeakerTables;
}

export class Attributor {
  private constructor(
    private readonly model: DeviceModel,
    /** The segments whose speaker the app or the user has stated, by hash. */
    readonly statements: ReadonlyMap<string, boolean>,
    /** Null until enough speech is enrolled. */
    readonly reference: SpeakerReference | null,
  ) {}

  /** `confirmedOnly` omits clusters of unconfirmed speech: one false acceptance would form a cluster that admits more. */
  static async build(
    model: DeviceModel,
    tables: Partial<SpeakerTables>,
    { confirmedOnly = false } = {},
  ): Promise<Attributor> {
    const { enrolment = [], centroids = [], labels = [], corrections = [] } = tables;
    const { answers: config, encoder_id: encoderId } = model.manifest;
    const [vouched, recentLabels] = [enrolment.filter((row) => row.isVouched), labels.slice(-MAX_REFERENCE_LABELS)];
    const statements = new Map([...vouched, ...corrections].map((row) => [row.hash, true]));
    for (const { hash, isUser } of labels) statements.set(hash, isUser);
    const corrected = new Map(corrections.filter((row) => statements.get(row.hash)).map((row) => [row.hash, row]));

    const toEvidence = async (rows: readonly EmbeddingRow[]): Promise<Evidence[]> =>
      (await migrateEmbeddings(model, rows)).flatMap((embedding, i) =>
        embedding ? { embedding, seconds: rows[i].seconds } : [],
      );
    if (sumSeconds(await toEvidence([...centroids, ...enrolment])) < config.voice_known_s)
      return new Attributor(model, statements, null);

    // The overall centroid, and those of clusters. Native and carried embeddings are never averaged.
    const computeUserDirections = async (isCarried: boolean): Promise<Floats[]> => {
      const select = (rows: readonly EmbeddingRow[]): Promise<Evidence[]> =>
        toEvidence(rows.filter((row) => (row.encoderId !== encoderId) === isCarried));
      const [stored, enrolled] = [await select(centroids), await select(enrolment)];
      const overall = mergeCentroids(stored, enrolled.length ? [averageEvidence(enrolled)] : [], config, -Infinity);
      const confirmed = await select([
        ...corrected.values(),
        ...recentLabels.filter((row) => row.isUser && !corrected.has(row.hash)),
      ]);
      const members = confirmedOnly ? await select(vouched) : enrolled;
      return [...overall, ...mergeCentroids([], [...members, ...confirmed], config, config.cluster_threshold)]
        .sort((a, b) => b.seconds - a.seconds)
        .filter(({ seconds }, index) => index === 0 || seconds >= config.min_centroid_s)
        .map((each) => computeDirection(each, config, isCarried ? config.carried_reliability : 1));
    };
    const userDirections = await computeUserDirections(false);
    const nativeS = sumSeconds(enrolment.filter((row) => row.encoderId === encoderId));
    if (nativeS < CARRIED_REPLACEMENT_S || !userDirections.length)
      userDirections.push(...(await computeUserDirections(true)));
    const otherDirections = mergeCentroids([], await toEvidence(recentLabels.filter((row) => !row.isUser)), config)
      .filter(({ seconds }) => seconds >= config.min_centroid_s)
      .map((each) => computeDirection(each, config));
    return new Attributor(model, statements, new SpeakerReference(config, userDirections, otherDirections));
  }

  /** Returns the pooled evidence of consecutive `rows` of one recording, or null where there is no embedding. */
  async pool(rows: readonly AttributedRow[]): Promise<(PooledEvidence | null)[]> {
    const embeddings = await migrateEmbeddings(this.model, rows);
    const usable = embeddings.flatMap((embedding, index) =>
      embedding ? { embedding, seconds: rows[index].seconds, channel: rows[index].channel } : [],
    );
    const pooled = poolLinkedEmbeddings(usable, this.model.manifest.answers);
    let index = 0;
    return embeddings.map((embedding) => embedding && pooled[index++]);
  }

  /** Returns whether each of the consecutive `rows` of one recording is the user's, or null if that is unknown. */
  async attribute(rows: readonly AttributedRow[]): Promise<(boolean | null)[]> {
    const pooled = await this.pool(rows);
    return pooled.map((each, i) => this.statements.get(rows[i].hash) ?? (each && this.reference?.verify(each)) ?? null);
  }
}
