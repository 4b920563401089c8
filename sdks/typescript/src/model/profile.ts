// The profile: the statistics of a speaker's projected features that a device uploads.

import type { Floats } from "../arithmetic.js";
import type { Runtime } from "../platform.js";
import { PROFILE_GRAPH } from "./generated/profile-graph.js";
import { Graph, toMatrix, toVector } from "./graph.js";

export const TARGET_SECONDS = 200;
export const MIN_SEGMENTS = 5;

/** A Gaussian mixture with diagonal covariances. Each array has an entry for each component. */
export interface DiagonalGmm {
  weights: number[];
  means: number[][];
  variances: number[][];
}

/** Returns the profile's bytes. It runs the SDK's own copy of the graph, so a model cannot change what is uploaded. */
export async function computeProfile(
  runtime: Runtime,
  ubm: DiagonalGmm,
  coordinates: readonly Floats[],
  durationsS: readonly number[],
): Promise<Uint8Array> {
  const graph = await Graph.load(runtime, Uint8Array.from(PROFILE_GRAPH));
  const inputs = {
    coordinates: toMatrix(coordinates),
    seconds: toVector(durationsS),
    weights: toVector(ubm.weights),
    means: toMatrix(ubm.means),
    variances: toMatrix(ubm.variances),
  };
  return (await graph.run<"profile", Uint8Array>(inputs, ["profile"])).profile;
}
