// Maps the stored vectors of another encoder to this model's encoder.

import type { Floats } from "../arithmetic.js";
import type { ModelFiles, Runtime } from "../platform.js";
import { Graph } from "./graph.js";
import { Head } from "./head.js";
import type { MigrationFiles } from "./manifest.js";
import { projectFeatures, type Projection } from "./projection.js";

/** The projection and the base head of the earlier model, which reproduce its scores exactly. */
export interface SourceModel {
  bundleId: string;
  spaceId: string;
  head: Head;
  project(features: readonly Floats[]): Promise<Projection>;
}

export interface EncoderMigration {
  /** The map is a lossy regression. */
  mapFeatures(features: readonly Floats[]): Promise<Floats[]>;
  /** Returns rows of unit length, or null if the migration has no map for speaker embeddings. */
  mapSpeakerEmbeddings(embeddings: readonly Floats[]): Promise<Floats[] | null>;
  source: SourceModel | null;
}

export async function loadMigration(
  runtime: Runtime,
  files: ModelFiles,
  names: MigrationFiles,
): Promise<EncoderMigration> {
  const featureMap = await Graph.load(runtime, files[names.features]);
  const speakerMap = names.voice ? await Graph.load(runtime, files[names.voice]) : null;
  const projection = names.space ? await Graph.load(runtime, files[names.space]) : null;
  return {
    mapFeatures: (features) => featureMap.mapRows("source", features, "target"),
    mapSpeakerEmbeddings: async (embeddings) => speakerMap?.mapRows("source", embeddings, "target") ?? null,
    source: projection && {
      bundleId: names.bundle_id,
      spaceId: names.space_id,
      head: await Head.load(runtime, files[names.head], names.bundle_id),
      project: (features) => projectFeatures(projection, features),
    },
  };
}
