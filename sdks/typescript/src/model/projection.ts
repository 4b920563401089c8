import { type Floats, splitRows } from "../arithmetic.js";
import { type Graph, toMatrix } from "./graph.js";

/** Features in the common space, with a row for each segment. A head takes one of the two as input. */
export interface Projection {
  coordinates: Floats[];
  standardised: Floats[];
}

/** Runs a model's space.onnx on `features`. */
export async function projectFeatures(graph: Graph, features: readonly Floats[]): Promise<Projection> {
  if (!features.length) return { coordinates: [], standardised: [] };
  const outputs = await graph.run({ features: toMatrix(features) }, ["coordinates", "standardised"]);
  return {
    coordinates: splitRows(outputs.coordinates, features.length),
    standardised: splitRows(outputs.standardised, features.length),
  };
}
