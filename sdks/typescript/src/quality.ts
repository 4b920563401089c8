// Audio quality checks on a segment. All are independent of the level.

import { dot, type Floats, SAMPLE_RATE } from "./arithmetic.js";
import type { PostprocessingConfig } from "./model/manifest.js";

export const QUALITY_WARNINGS = ["clipped", "narrowband", "short"] as const;
export type QualityWarning = (typeof QUALITY_WARNINGS)[number];

const FRAME_SAMPLES = 128;
const FRAME_COUNT = 24;
const PEAK_FRACTION = 0.015;
/** Clipping is heavy if this fraction of the samples exceeds this ratio of the peak samples' level. */
const [HEAVY_CLIPPING_FRACTION, HEAVY_CLIPPING_RATIO] = [0.1, 0.8];
const PASSBAND_BASIS = buildBandBasis(2400, 125);
const STOPBAND_BASIS = buildBandBasis(4400, 250);

/** Returns the warnings that apply to the 16 kHz `samples` of one segment. */
export function checkAudioQuality(samples: Floats, config: PostprocessingConfig): QualityWarning[] {
  const stopbandLimit = 10 ** (config.narrowband_db / 10) * computeBandPower(samples, PASSBAND_BASIS);
  const applies = {
    clipped: isClipped(samples, config.clipped_ratio),
    narrowband: computeBandPower(samples, STOPBAND_BASIS) < stopbandLimit,
    short: samples.length < config.short_s * SAMPLE_RATE,
  };
  return QUALITY_WARNINGS.filter((warning) => applies[warning]);
}

/**
 * Returns true if the magnitudes cluster near their maximum, where those of unclipped audio become sparse.
 *
 * The top third of the peak samples is excluded, because a resampler or a codec overshoots at each clipped edge.
 */
function isClipped(samples: Floats, ratio: number): boolean {
  const magnitudes = new Float32Array(Math.ceil(samples.length / 3));
  for (let i = 0; i < magnitudes.length; i++) magnitudes[i] = Math.abs(samples[3 * i]);
  const peaks = selectLargest(magnitudes, Math.floor(PEAK_FRACTION * magnitudes.length));
  let nearPeakCount = 0;
  for (let i = 0; i < magnitudes.length; i++) if (magnitudes[i] > HEAVY_CLIPPING_RATIO * peaks[0]) nearPeakCount++;
  const isHeavy = nearPeakCount > HEAVY_CLIPPING_FRACTION * magnitudes.length;
  return isHeavy || peaks[0] > ratio * peaks[Math.floor((2 * peaks.length) / 3)];
}

/** Returns the `count` largest of the non-negative `values` in ascending order, without sorting all of them. */
function selectLargest(values: Floats, count: number): Floats {
  const largest = new Float32Array(2 * count);
  let [length, threshold] = [0, 0];
  for (let i = 0; i < values.length; i++) {
    if (values[i] <= threshold) continue;
    largest[length++] = values[i];
    if (length < largest.length) continue;
    largest.sort().copyWithin(0, count).fill(0, count);
    [length, threshold] = [count, largest[0]];
  }
  return largest.sort().subarray(count);
}

/** The spectrum of wideband speech falls gradually, whereas telephone audio has no power above 4 kHz. */
function computeBandPower(samples: Floats, basis: Floats[]): number {
  const hop = Math.floor(samples.length / FRAME_COUNT);
  let power = 0;
  for (let index = 0; index < FRAME_COUNT; index++) {
    const frame = samples.subarray(index * hop);
    for (const sinusoid of basis) power += dot(sinusoid, frame) ** 2;
  }
  return power;
}

/** Returns the Blackman-windowed DFT basis for eight frequencies, from `firstHz` in steps of `stepHz`. */
function buildBandBasis(firstHz: number, stepHz: number): Floats[] {
  const window = Float32Array.from({ length: FRAME_SAMPLES }, (_, i) => {
    const angle = (2 * Math.PI * i) / (FRAME_SAMPLES - 1);
    return 0.42 - 0.5 * Math.cos(angle) + 0.08 * Math.cos(2 * angle);
  });
  const omegas = Array.from({ length: 8 }, (_, n) => (2 * Math.PI * (firstHz + n * stepHz)) / SAMPLE_RATE);
  return omegas.flatMap((omega) => [Math.cos, Math.sin].map((wave) => window.map((gain, i) => gain * wave(omega * i))));
}
