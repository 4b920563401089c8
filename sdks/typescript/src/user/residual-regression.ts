// Robust Gaussian-process regression on the residuals of a head, fitted to a user's corrections.

import { averageRows, clamp, dot, type Floats, sum } from "../arithmetic.js";
import { type KernelConfig, SCALES } from "../model/manifest.js";

/** Coordinates whose mean squared difference is below this belong to one segment, possibly after rounding. */
const SAME_SEGMENT_DISTANCE = 1e-4;

/** A segment's projected features, and the head's scores of it. */
export interface Point {
  coordinates: Floats;
  scores: Floats;
}

/** A corrected segment. A label of NaN excludes it from that scale. */
export interface Example extends Point {
  labels: Floats;
}

interface CenteredPoint {
  coordinates: Float64Array;
  squaredNorm: number;
  scores: Float64Array;
}

/** Returns `scores` with each scale that has a label replaced by it. */
export function pinLabels(scores: Floats, labels?: Floats): Floats {
  return labels ? scores.map((score, scale) => (Number.isNaN(labels[scale]) ? score : labels[scale])) : scores;
}

export class ResidualRegressor {
  readonly #means: readonly [Float64Array, Float64Array];
  readonly #centered: CenteredPoint[];
  /** For each scale, a weight for each example. */
  readonly #weights: Float64Array[];

  /** `examples` are in the order of correction, and there is at least one. */
  constructor(
    private readonly examples: readonly Example[],
    private readonly config: KernelConfig,
  ) {
    this.#means = [
      averageRows(examples.map((each) => each.coordinates)),
      averageRows(examples.map((each) => each.scores)),
    ];
    this.#centered = examples.map((each) => this.#center(each));
    const kernel = examples.map((each) => this.#evaluateKernel(each).kernel);
    this.#weights = SCALES.map((_, scale) => this.#fitWeights(kernel, scale));
  }

  /** Returns the corrected scores of `point`. A corrected segment gets exactly its labels. */
  predictScores(point: Point): Floats {
    const { kernel, distances } = this.#evaluateKernel(point);
    const scores = point.scores.map((score, scale) => clamp(score + dot(kernel, this.#weights[scale]), -1, 1));
    return pinLabels(scores, this.examples.findLast((_, index) => distances[index] < SAME_SEGMENT_DISTANCE)?.labels);
  }

  /** The linear terms are centered on the examples, so that they vanish for a single correction. */
  #center(point: Point): CenteredPoint {
    const scale = Math.sqrt(point.coordinates.length);
    const coordinates = this.#means[0].map((mean, i) => (point.coordinates[i] - mean) / scale);
    const scores = this.#means[1].map((mean, i) => point.scores[i] - mean);
    return { coordinates, squaredNorm: dot(coordinates, coordinates), scores };
  }

  /** Returns the kernel value and the mean squared difference of coordinates between `point` and each example. */
  #evaluateKernel(point: Point): { kernel: number[]; distances: number[] } {
    const { offset, by_scores, by_coordinates, local: rbfVariance, reach: rbfBandwidth } = this.config;
    // With few corrections, the global terms and the bandwidth are small, so only close neighbours move.
    const ramp = Math.min(this.examples.length / this.config.full_bandwidth_count, 1);
    const [centered, distances] = [this.#center(point), new Array<number>()];
    const kernel = this.#centered.map((other) => {
      // This is the inner loop of a trend. `dot` is several times slower, because it is called with many array types.
      let linear = 0;
      for (let i = 0; i < centered.coordinates.length; i++) linear += centered.coordinates[i] * other.coordinates[i];
      const distance = centered.squaredNorm + other.squaredNorm - 2 * linear;
      distances.push(distance);
      const global = offset + by_scores * dot(centered.scores, other.scores) + by_coordinates * linear;
      return ramp * global + rbfVariance * Math.exp(-distance / (rbfBandwidth * ramp));
    });
    return { kernel, distances };
  }

  #fitWeights(kernel: number[][], scale: number): Float64Array {
    const { noise, stretch: labelScale, largest_error: huberDelta } = this.config;
    const rows = [...this.examples.keys()].filter((row) => !Number.isNaN(this.examples[row].labels[scale]));
    const labels = rows.map((row) => this.examples[row].labels[scale]);
    const shift = ((labelScale - 1) * sum(labels)) / rows.length;
    const residuals = rows.map((row, index) => labelScale * labels[index] - shift - this.examples[row].scores[scale]);
    const covariance = rows.map((row) => rows.map((column) => kernel[row][column] + (row === column ? noise : 0)));
    const weights = new Float64Array(this.examples.length);
    solveRobustly(covariance, residuals, huberDelta).forEach((weight, index) => (weights[rows[index]] = weight));
    return weights;
  }
}

/** Solves `covariance` x = `residuals` by Cholesky factorization, clipping each innovation as Huber's loss does. */
function solveRobustly(covariance: number[][], residuals: number[], huberDelta: number): number[] {
  // The limit is lower while there are few labels to contradict an outlier.
  const limit = (huberDelta * residuals.length) / (residuals.length + 1);
  const [factor, solution]: [number[][], number[]] = [[], []];
  residuals.forEach((residual, n) => {
    const row: number[] = [];
    for (let k = 0; k < n; k++) row.push((covariance[n][k] - dot(row, factor[k])) / factor[k][k]);
    row.push(Math.sqrt(covariance[n][n] - dot(row, row)));
    solution.push(clamp((residual - dot(solution, row)) / row[n], -limit, limit));
    factor.push(row);
  });
  // Back substitution with the factor's transpose, in place.
  for (let n = solution.length - 1; n >= 0; n--) {
    solution[n] /= factor[n][n];
    for (let k = 0; k < n; k++) solution[k] -= factor[n][k] * solution[n];
  }
  return solution;
}
