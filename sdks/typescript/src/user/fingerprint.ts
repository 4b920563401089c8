// Audio fingerprints for near-duplicate detection (after Haitsma and Kalker, 2002).
//
// Each 16 ms frame has 32 bits: the signs of the change over time in the log energy ratio of adjacent bands. Most bits
// survive a change of gain, sample rate or codec, while a repetition of the same words shares far fewer.

import { concat, type Floats, SAMPLE_RATE, createPowerSpectrum, sum } from "../arithmetic.js";

/** One 32-bit integer for each frame. A silent frame is 0, and is excluded from comparisons. */
export type AudioFingerprint = number[];

const BITS = 32;
const FRAME_SAMPLES = 2048;
const HOP_SAMPLES = 256;
const LAG_FRAMES = 2;
/** FFT bins within the telephone band, which every codec preserves. */
const BAND_EDGES = Array.from({ length: BITS + 2 }, (_, n) =>
  Math.round((300 * (3400 / 300) ** (n / (BITS + 1)) * FRAME_SAMPLES) / SAMPLE_RATE),
);
/** Below this fraction of the maximum frame energy, codec noise determines the bits. */
const SILENCE_RATIO = 1e-3;
const STRIDE = 4;
const BLOCK_FRAMES = 64;
/** A match needs this correlation of bits, plus `MIN_Z_SCORE` standard deviations of the chance correlation. */
const [MIN_CORRELATION, MIN_Z_SCORE] = [0.3, 4];

const computePowerSpectrum = createPowerSpectrum(FRAME_SAMPLES);

/** Returns the fingerprint of one segment's 16 kHz `samples`. */
export function computeFingerprint(samples: Floats): AudioFingerprint {
  const margin = new Float32Array(FRAME_SAMPLES / 2);
  const padded = concat([margin, samples, margin]);
  const bands = Array.from({ length: Math.floor(samples.length / HOP_SAMPLES) + 1 }, (_, index) => {
    const power = computePowerSpectrum(padded.subarray(index * HOP_SAMPLES));
    return BAND_EDGES.slice(1).map((end, band) => sum(power.subarray(BAND_EDGES[band], end)) + 1e-30);
  });
  const energies = bands.map(sum);
  const silenceEnergy = SILENCE_RATIO * Math.max(...energies);
  return bands.slice(LAG_FRAMES).map((later, index) => {
    if (Math.min(energies[index], energies[index + LAG_FRAMES]) <= silenceEnergy) return 0;
    const earlier = bands[index];
    let bits = 0;
    for (let n = 0; n < BITS; n++) bits = (bits << 1) | Number(later[n + 1] / later[n] > earlier[n + 1] / earlier[n]);
    return bits;
  });
}

/** Returns one frame for each 64 ms. That is enough to store, because a query is matched at every `shift`. */
export function subsampleFingerprint(fingerprint: AudioFingerprint, shift = 0): AudioFingerprint {
  return fingerprint.filter((_, index) => index % STRIDE === shift);
}

/**
 * Returns true if at threshold half of `fingerprint` containsMatch in `reference`, a concatenation of subsampled fingerprints.
 *
 * Each second is matched separately, because a copy may be segmented at other boundaries.
 */
export function isNearDuplicate(fingerprint: AudioFingerprint, reference: AudioFingerprint): boolean {
  const margin = new Array<number>((2 * BLOCK_FRAMES) / STRIDE).fill(0); // a block may overhang either end
  const padded = Int32Array.from([...margin, ...reference, ...margin]);
  const blockCount = Math.max(Math.floor(fingerprint.length / BLOCK_FRAMES), 1);
  const getBlockStart = (n: number): number =>
    n * Math.floor(fingerprint.length / blockCount) + Math.min(n, fingerprint.length % blockCount);
  const matched = Array.from({ length: blockCount }, (_, n) =>
    fingerprint.slice(getBlockStart(n), getBlockStart(n + 1)),
  ).filter((block) =>
    Array.from({ length: STRIDE }, (_, shift) => subsampleFingerprint(block, shift)).some((query) =>
      containsMatch(query, padded),
    ),
  );
  return matched.length > 0 && 2 * countActiveFrames(matched.flat()) >= countActiveFrames(fingerprint);
}

function containsMatch(block: AudioFingerprint, reference: Int32Array): boolean {
  const correlations = new Int32Array(reference.length - block.length);
  block.forEach((bits, frame) => {
    if (!bits) return;
    for (let offset = 0; offset < correlations.length; offset++) {
      if (reference[offset + frame]) correlations[offset] += BITS - 2 * countBits(bits ^ reference[offset + frame]);
    }
  });
  const bits = BITS * countActiveFrames(block);
  const threshold = MIN_CORRELATION * bits + MIN_Z_SCORE * Math.sqrt(bits);
  return correlations.some((correlation) => correlation > threshold);
}

function countActiveFrames(fingerprint: AudioFingerprint): number {
  return fingerprint.filter(Boolean).length;
}

/** Returns the population count of a 32-bit integer. */
function countBits(bits: number): number {
  const pairs = bits - ((bits >>> 1) & 0x55555555);
  const fours = (pairs & 0x33333333) + ((pairs >>> 2) & 0x33333333);
  return Math.imul((fours + (fours >>> 4)) & 0x0f0f0f0f, 0x01010101) >>> 24;
}
