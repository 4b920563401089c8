// Converts stored rows to the vector spaces of the loaded encoder.

import { type Floats, groupBy, normalize } from "../arithmetic.js";
import type { DeviceModel } from "../model/device.js";
import type { Manifest } from "../model/manifest.js";
import type { EmbeddingRow } from "./schema.js";

/** Returns true if the model can use the features of `encoderId`. */
export function canMigrate(manifest: Manifest, encoderId: string): boolean {
  return encoderId === manifest.encoder_id || Boolean(manifest.migrations?.[encoderId]);
}

/** Returns the features of each of `rows`, all of which must satisfy `canMigrate`. */
export async function migrateFeatures(
  model: DeviceModel,
  rows: readonly { encoderId: string; features: Floats }[],
): Promise<Floats[]> {
  const features = rows.map((row) => row.features);
  for (const [encoderId, indices] of groupBy(rows.keys(), (index) => rows[index].encoderId)) {
    if (encoderId === model.manifest.encoder_id) continue;
    const mapped = await (await model.loadMigration(encoderId))?.mapFeatures(indices.map((index) => features[index]));
    mapped?.forEach((row, index) => (features[indices[index]] = row));
  }
  return features;
}

/** Returns the embedding of each of `rows`, or null where it has none that the model can use. */
export async function migrateEmbeddings(
  model: DeviceModel,
  rows: readonly Omit<EmbeddingRow, "seconds">[],
): Promise<(Floats | null)[]> {
  const embeddings = rows.map((row) => row.embedding);
  const foreign = rows.flatMap(({ encoderId, embedding }, index) =>
    embedding && encoderId !== model.manifest.encoder_id ? { encoderId, embedding, index } : [],
  );
  for (const [encoderId, group] of groupBy(foreign, (row) => row.encoderId)) {
    const migration = await model.loadMigration(encoderId);
    const mapped = await migration?.mapSpeakerEmbeddings(group.map((row) => normalize(row.embedding)));
    group.forEach(({ index }, position) => (embeddings[index] = mapped?.[position] ?? null));
  }
  return embeddings;
}
