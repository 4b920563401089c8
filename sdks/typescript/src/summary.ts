// Aggregates segments: total duration, each scale's mean with a confidence interval, and emotion class fractions.

import { clamp, dot, sum } from "./arithmetic.js";
import type { Scale } from "./model/manifest.js";
import { isInterim, type Segment } from "./segment.js";

const PRIOR_STD = 0.25;
/** The variance is shrunk toward `PRIOR_STD` with this many pseudo-observations, since a few can agree by chance. */
const PRIOR_COUNT = 2;
const MAX_AUTOCORRELATION = 0.8;

/** The mean score on one scale, and its 95% confidence interval. */
export interface Mean {
  mean: number;
  low: number;
  high: number;
}

/** Duration-weighted statistics of segments. A value that no segment has is null. */
export interface Summary extends Record<Scale, Mean | null> {
  /** The total duration of the speech, without pauses. */
  seconds: number;
  segments: number;
  /** For each emotion class, the fraction of the speech in which it was the most probable. */
  shares: Record<string, number> | null;
  /** In a trend, the duration of the period's speech that was attributed to other speakers. */
  excludedSeconds: number;
}

export type Predictions = Pick<Segment, Scale | "seconds" | "emotion">;

/**
 * Aggregates `segments`.
 *
 * @param segments One speaker's segments, in chronological order. Interim readings are ignored.
 * @returns The summary. An interval covers the variation between segments, and not the model's errors.
 */
export function summarise(segments: readonly Segment[]): Summary {
  const finals = segments.filter((segment) => !isInterim(segment));
  return summariseWithLabels(finals, new Set(finals.flatMap((segment) => Object.keys(segment.probabilities ?? {}))));
}

export function summariseWithLabels(
  segments: readonly Predictions[],
  emotionLabels: Iterable<string>,
  excludedSeconds = 0,
): Summary {
  const durations = [...emotionLabels].map(
    (label) => [label, sumSeconds(segments.filter((each) => each.emotion === label))] as const,
  );
  const totalS = sum(durations.map(([, seconds]) => seconds));
  return {
    seconds: sumSeconds(segments),
    segments: segments.length,
    valence: estimateMean(segments, "valence"),
    arousal: estimateMean(segments, "arousal"),
    dominance: estimateMean(segments, "dominance"),
    shares: totalS ? Object.fromEntries(durations.map(([label, seconds]) => [label, seconds / totalS])) : null,
    excludedSeconds,
  };
}

export function sumSeconds(segments: readonly { seconds: number }[]): number {
  return sum(segments.map((each) => each.seconds));
}

function estimateMean(segments: readonly Predictions[], scale: Scale): Mean | null {
  const scored = segments.filter((each) => each[scale] !== null);
  if (!scored.length) return null;
  const totalS = sumSeconds(scored);
  const [scores, weights] = [scored.map((each) => Number(each[scale])), scored.map((each) => each.seconds / totalS)];
  const mean = dot(weights, scores);
  const residuals = scores.map((score) => score - mean);
  // An emotion lasts for several segments, so the lag-1 autocorrelation reduces the effective sample size.
  const lagOne = dot(residuals.slice(1), residuals) / (dot(residuals, residuals) || 1);
  const autocorrelation = clamp(lagOne, 0, MAX_AUTOCORRELATION);
  const effectiveCount = Math.max((1 - autocorrelation) / (1 + autocorrelation) / dot(weights, weights), 1);
  const degreesOfFreedom = effectiveCount - 1 + PRIOR_COUNT;
  const sampleVariance = sum(residuals.map((residual, i) => weights[i] * residual ** 2));
  const variance = (effectiveCount * sampleVariance + PRIOR_COUNT * PRIOR_STD ** 2) / degreesOfFreedom;
  // Approximates the critical value of Student's t within 2%, for two or more degrees of freedom.
  const margin = (1.96 + 2.3 / degreesOfFreedom + 4.7 / degreesOfFreedom ** 2) * Math.sqrt(variance / effectiveCount);
  return { mean, low: Math.max(mean - margin, -1), high: Math.min(mean + margin, 1) };
}
