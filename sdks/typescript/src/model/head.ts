import type { Floats } from "../arithmetic.js";
import { ModelError } from "../errors.js";
import type { Runtime } from "../platform.js";
import { Graph, toMatrix } from "./graph.js";
import type { Projection } from "./projection.js";

export type { Projection };

export const MAX_HEAD_BYTES = 64 * 2 ** 20;

const PROBE_TOLERANCE = 0.01;

/** The network from projected features to scores: the base head, or a personal one. */
export class Head {
  private constructor(
    private readonly graph: Graph,
    readonly inputName: keyof Projection,
  ) {}

  /** Rejects a head of another bundle than `bundleId`, or one that does not reproduce its stored probe scores. */
  static async load(runtime: Runtime, data: Uint8Array, bundleId: string): Promise<Head> {
    const throwCorrupt = (cause?: unknown): never => {
      throw new ModelError("the head is corrupt: it does not reproduce the stored scores of its probe", { cause });
    };
    const graph = await Graph.load(runtime, data);
    const [[inputName, width]] = Object.entries(graph.inputWidths);
    const probe = Float32Array.from({ length: width }, (_, i) => (2 * i) / (width - 1) - 1);
    const outputNames = ["scores", "probe_scores", "bundle_id"] as const;
    const outputs = await graph.run({ [inputName]: toMatrix([probe]) }, outputNames).catch(throwCorrupt);
    if (!outputs.scores.every((score, i) => Math.abs(score - outputs.probe_scores[i]) <= PROBE_TOLERANCE))
      throwCorrupt();
    const actualId = String.fromCharCode(...outputs.bundle_id);
    if (actualId !== bundleId) throw new ModelError(`the head was made for bundle ${actualId}, not for ${bundleId}`);
    return new Head(graph, inputName as keyof Projection);
  }

  /** Returns valence, arousal and dominance, in one row for each segment. */
  score(projection: Projection): Promise<Floats[]> {
    return this.graph.mapRows(this.inputName, projection[this.inputName], "scores");
  }
}
