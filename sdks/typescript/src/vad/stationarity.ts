// Rejects tones and hum. The VAD mistakes their onset for a vowel, but the spectrum of speech is not stationary.

import { createPowerSpectrum, type Floats, sum } from "../arithmetic.js";

const FRAME_SAMPLES = 1024;
const FRAME_COUNT = 6;
const SKIPPED_SAMPLES = 2048; // the segment's padding, and the VAD frame of the onset
const FIRST_BIN = 3; // excludes DC
const MIN_STATIONARY_FRACTION = 0.9;

const computeSpectrum = createPowerSpectrum(FRAME_SAMPLES);

/** Returns true if nearly all of the power of `segment` stays in the same frequency bins. */
export function isStationary(segment: Floats): boolean {
  const usableSamples = segment.length - SKIPPED_SAMPLES - FRAME_SAMPLES;
  const frames = Array.from({ length: FRAME_COUNT }, (_, index) =>
    segment
      .subarray(SKIPPED_SAMPLES + Math.floor((index * usableSamples) / (FRAME_COUNT - 1)))
      .subarray(0, FRAME_SAMPLES),
  );
  const dcOffset = sum(frames.map(sum)) / (FRAME_COUNT * FRAME_SAMPLES); // a large one leaks past FIRST_BIN
  const spectra = frames.map((frame) => computeSpectrum(frame, dcOffset).subarray(FIRST_BIN));
  let stationaryPower = 0;
  for (let bin = 0; bin < spectra[0].length; bin++) {
    let smallest = Infinity;
    let secondSmallest = Infinity;
    for (const spectrum of spectra) {
      secondSmallest = Math.min(secondSmallest, Math.max(smallest, spectrum[bin]));
      smallest = Math.min(smallest, spectrum[bin]);
    }
    stationaryPower += secondSmallest; // the tone may stop within the last frame
  }
  return stationaryPower > (MIN_STATIONARY_FRACTION * sum(spectra.map(sum))) / FRAME_COUNT;
}
