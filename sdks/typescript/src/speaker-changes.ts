// Speaker change detection within a segment, from the encoder's frame-level speaker embeddings.

import { argmax, clamp, type Floats, SAMPLE_RATE, splitRows, sum, toDecibels } from "./arithmetic.js";
import { computeVariance } from "./audio/levels.js";
import type { DiarizationConfig } from "./model/manifest.js";

const STEP_SAMPLES = 1280; // the encoder outputs one frame-level embedding for each 80 ms
const STEP_S = STEP_SAMPLES / SAMPLE_RATE;
/** A step's level relative to the segment's mean, at which it is fully and not at all a pause. */
const [PAUSE_DB, SPEECH_DB] = [-25, -10];

/**
 * Returns the indices in `samples` at which the speaker changes, in ascending order.
 *
 * Binary segmentation splits at the step with the largest distance between the windows before and after it, while that
 * exceeds `change_threshold`. The distance is the cosine distance of the windows' means. It is reduced for short
 * windows, whose means are noisy, and increased in a pause.
 */
export function findSpeakerChanges(
  samples: Floats,
  embeddings: readonly Floats[],
  config: DiarizationConfig,
): number[] {
  const minSteps = Math.max(Math.round(config.min_turn_s / STEP_S), 1);
  const windowSteps = Math.round(config.change_window_s / STEP_S);
  const stepCount = Math.min(embeddings.length, Math.floor(samples.length / STEP_SAMPLES));
  if (stepCount < 2 * minSteps) return [];
  const powers = splitRows(samples.subarray(0, stepCount * STEP_SAMPLES), stepCount).map(computeVariance);
  const meanPower = sum(powers) / stepCount;
  const pauseFactors = powers.map(
    (power) =>
      1 +
      config.change_pause_weight * clamp((SPEECH_DB - toDecibels(power / meanPower)) / (SPEECH_DB - PAUSE_DB), 0, 1),
  );
  const sums = [new Float32Array(embeddings[0].length)];
  for (const embedding of embeddings) {
    const total = sums[sums.length - 1].slice();
    for (let i = 0; i < total.length; i++) total[i] += embedding[i];
    sums.push(total);
  }

  const splitRange = (start: number, end: number): number[] => {
    const distances = [];
    for (let step = start + minSteps; step <= end - minSteps; step++) {
      const [first, last] = [Math.max(step - windowSteps, start), Math.min(step + windowSteps, end)];
      const noise = (config.change_noise_s / STEP_S) * (1 / (step - first) + 1 / (last - step));
      const pauseFactor = Math.max(pauseFactors[step - 1], pauseFactors[step]);
      distances.push(((1 - computeWindowCosine(sums[first], sums[step], sums[last])) / (1 + noise)) * pauseFactor);
    }
    if (!(Math.max(...distances) > config.change_threshold)) return [];
    const step = start + minSteps + argmax(distances);
    return [...splitRange(start, step), step * STEP_SAMPLES, ...splitRange(step, end)];
  };
  return splitRange(0, stepCount);
}

/** Returns the cosine between the sums of two adjacent windows, from the cumulative sums at their three boundaries. */
function computeWindowCosine(start: Floats, middle: Floats, end: Floats): number {
  let product = 0;
  let beforePower = 0;
  let afterPower = 0;
  for (let i = 0; i < middle.length; i++) {
    const before = middle[i] - start[i];
    const after = end[i] - middle[i];
    product += before * after;
    beforePower += before ** 2;
    afterPower += after ** 2;
  }
  return product / Math.sqrt(beforePower * afterPower + 1e-20);
}
