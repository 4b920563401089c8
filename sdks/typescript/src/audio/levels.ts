// Short-time power of multichannel audio.

import { dot, type Floats, sum } from "../arithmetic.js";

export const STEP_S = 0.016;

export function computeVariance(samples: Floats): number {
  return Math.max(dot(samples, samples) / samples.length - (sum(samples) / samples.length) ** 2, 0);
}

/** Returns the index of the loudest channel other than `channel`. `powers` has a value for each channel. */
export function findLoudestOther(powers: readonly number[], channel: number): number {
  const others = powers.with(channel, -1);
  return others.lastIndexOf(Math.max(...others));
}
