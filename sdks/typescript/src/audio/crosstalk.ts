// Crosstalk rejection: mutes a channel while it contains only leakage or echo of another channel.

import {
  argmax,
  clamp,
  concat,
  createPowerSpectrum,
  dot,
  type Floats,
  SAMPLE_RATE,
  toDecibels,
} from "../arithmetic.js";
import { computeVariance, findLoudestOther, STEP_S } from "./levels.js";

const STEP_SAMPLES = STEP_S * SAMPLE_RATE;
const MAX_DELAY_STEPS = 51; // 816 ms

/** After smoothing, 190 to 3,660 Hz: the band that telephony preserves. */
const [FIRST_BIN, END_BIN] = [2, 122];
const ENVELOPE_BINS = 9;
const STRUCTURE_WIDTH = END_BIN - FIRST_BIN - ENVELOPE_BINS + 1;
const LOOKAHEAD_STEPS = 10;
const MIN_ECHO_SIMILARITY = 0.38;

const LEAK_DELAYS = [0, 8, 16, 24, 32, 40, 48];
const OWN_HOLD_STEPS = 12;
const REFERENCE_HOLD_STEPS = 20; // exceeds the own hold by the spacing of LEAK_DELAYS
const PRE_ROLL_STEPS = 6; // the gate opens this early, to keep the onset and padding of a segment
const LEAK_MARGIN_DB = 6;
const [MIN_LEAK_DB, MAX_LEAK_DB] = [-50, -12];
const LEAK_RISE_DB_PER_STEP = 1 * STEP_S; // the leakage can grow, as when a party unmutes their microphone

const computeSpectrum = createPowerSpectrum(2 * STEP_SAMPLES);

/** One channel's power and spectral fine structure in one step. */
interface Step {
  power: number;
  structure: Floats;
}

/**
 * Compares each channel with its reference, which at each step is the loudest other channel.
 *
 * A step is muted if either detector fires. The output lags the input by 160 ms, and is independent of the chunking.
 */
export class CrosstalkGate {
  readonly #channels: { window: Floats; echo: EchoDetector; leak: LeakDetector; undecided: Floats }[];
  /** The number of steps of the undecided samples that the detectors have processed. */
  #processedSteps = 0;

  constructor(channelCount: number) {
    this.#channels = Array.from({ length: channelCount }, () => ({
      window: new Float32Array(2 * STEP_SAMPLES),
      echo: new EchoDetector(),
      leak: new LeakDetector(),
      undecided: new Float32Array(),
    }));
  }

  /** Takes the 16 kHz samples of at least two channels, and returns the gated samples that are decided. */
  push(channels: readonly Floats[]): Floats[] {
    const buffers = this.#channels.map(({ undecided }, index) => concat([undecided, channels[index]]));
    let decidedEnd = 0;
    for (; (this.#processedSteps + 1) * STEP_SAMPLES <= buffers[0].length; this.#processedSteps++) {
      const start = this.#processedSteps * STEP_SAMPLES;
      const isCrosstalk = this.#detect(buffers.map((samples) => samples.subarray(start, start + STEP_SAMPLES)));
      if (this.#processedSteps < LOOKAHEAD_STEPS) continue;
      decidedEnd += STEP_SAMPLES;
      for (const samples of buffers.filter((_, index) => isCrosstalk[index])) {
        samples.fill(0, decidedEnd - STEP_SAMPLES, decidedEnd);
      }
    }
    this.#processedSteps -= decidedEnd / STEP_SAMPLES;
    this.#channels.forEach((channel, index) => (channel.undecided = buffers[index].subarray(decidedEnd)));
    return buffers.map((samples) => samples.subarray(0, decidedEnd));
  }

  /** Returns the remaining samples. The stream can continue afterwards, with the same estimates. */
  flush(): Floats[] {
    const { length } = this.#channels[0].undecided;
    const padding = new Float32Array((Math.ceil(length / STEP_SAMPLES) + LOOKAHEAD_STEPS) * STEP_SAMPLES - length);
    const remaining = this.push(this.#channels.map(() => padding)).map((samples) => samples.subarray(0, length));
    for (const channel of this.#channels) channel.undecided = new Float32Array();
    this.#processedSteps = 0;
    return remaining;
  }

  /** Takes one step of each channel, and returns whether the step `LOOKAHEAD_STEPS` earlier is crosstalk. */
  #detect(samples: readonly Floats[]): boolean[] {
    const steps = this.#channels.map(({ window }, index) => {
      window.copyWithin(0, STEP_SAMPLES).set(samples[index], STEP_SAMPLES);
      return { power: computeVariance(samples[index]), structure: computeFineStructure(window) };
    });
    const powers = steps.map((step) => step.power);
    return this.#channels.map(({ echo, leak }, index) => {
      const [own, reference] = [steps[index], steps[findLoudestOther(powers, index)]];
      return [echo.detect(own, reference), leak.detect(own.power, reference.power)].includes(true);
    });
  }
}

/**
 * Detects an attenuated copy of the reference at any delay, by the similarity of their spectral fine structure.
 *
 * It needs no adaptation, and works for echoes of any level.
 */
class EchoDetector {
  readonly #references = new DelayLine<Step>(MAX_DELAY_STEPS + 1, {
    power: 0,
    structure: new Float32Array(STRUCTURE_WIDTH),
  });
  /** For each recent step and each delay: the weighted similarity above the threshold, and the reference's excess power. */
  readonly #statistics = new DelayLine<{ similarity: number[]; attenuation: number[] } | null>(
    2 * LOOKAHEAD_STEPS + 1,
    null,
  );

  detect(own: Step, reference: Step): boolean {
    const references = this.#references.push(reference);
    const weight = Math.sqrt(own.power);
    const window = this.#statistics.push({
      similarity: references.map(({ structure }) => weight * (dot(own.structure, structure) - MIN_ECHO_SIMILARITY)),
      attenuation: references.map(({ power }) => power - own.power),
    });
    const sumWindow = (name: "similarity" | "attenuation", index: number): number =>
      window.reduce((total, step) => total + (step?.[name][index] ?? 0), 0);
    const similarities = references.map((_, index) => sumWindow("similarity", index));
    const bestIndex = argmax(similarities);
    return similarities[bestIndex] > 0 && sumWindow("attenuation", bestIndex) > 0;
  }
}

/**
 * Detects a level that the estimated leakage explains. This covers echoes that reverberation or noise has blurred.
 *
 * A channel is never quieter than what leaks into it, so its lowest level relative to the delayed reference estimates
 * the leakage at that delay (minimum statistics). Without crosstalk, a party can talk over a much louder one.
 */
class LeakDetector {
  readonly #ownPower = new DelayLine(REFERENCE_HOLD_STEPS, 0);
  readonly #referencePower = new DelayLine(REFERENCE_HOLD_STEPS + Math.max(...LEAK_DELAYS), 0);
  readonly #decisions = new DelayLine(LOOKAHEAD_STEPS + 1, false);
  readonly #leakDb = LEAK_DELAYS.map(() => MAX_LEAK_DB);

  detect(power: number, referencePower: number): boolean {
    const [own, reference] = [this.#ownPower.push(power), this.#referencePower.push(referencePower)];
    const ownPeakDb = toDecibels(Math.max(...own));
    const expectedDb = LEAK_DELAYS.map((delay, index) => {
      const delayed = reference.slice(-REFERENCE_HOLD_STEPS - delay, reference.length - delay);
      const ratioDb = clamp(ownPeakDb - toDecibels(delayed[0]), MIN_LEAK_DB, MAX_LEAK_DB);
      this.#leakDb[index] = Math.min(ratioDb, this.#leakDb[index] + LEAK_RISE_DB_PER_STEP);
      return toDecibels(Math.max(...delayed)) + this.#leakDb[index];
    });
    const isLeak = toDecibels(Math.max(...own.slice(-OWN_HOLD_STEPS))) < Math.max(...expectedDb) + LEAK_MARGIN_DB;
    return this.#decisions
      .push(isLeak)
      .slice(0, 1 + PRE_ROLL_STEPS)
      .every(Boolean);
  }
}

/** Returns the magnitude spectrum over its envelope, with unit length. It is invariant to the echo path's response. */
function computeFineStructure(window: Floats): Floats {
  const magnitudes = computeSpectrum(window).subarray(FIRST_BIN, END_BIN);
  for (let i = 0; i < magnitudes.length; i++) magnitudes[i] = Math.sqrt(magnitudes[i]) + 1e-12;
  const structure = new Float32Array(STRUCTURE_WIDTH);
  for (let i = 0; i < structure.length; i++) {
    let envelope = 0;
    for (let bin = i; bin < i + ENVELOPE_BINS; bin++) envelope += magnitudes[bin] / ENVELOPE_BINS;
    structure[i] = magnitudes[i + (ENVELOPE_BINS >> 1)] / envelope - 1;
  }
  const norm = Math.sqrt(dot(structure, structure) + 1e-6);
  return structure.map((value) => value / norm);
}

class DelayLine<Value> {
  readonly #values: Value[];

  constructor(length: number, initialValue: Value) {
    this.#values = new Array<Value>(length).fill(initialValue);
  }

  /** Appends `value`, and returns the retained values, oldest first. */
  push(value: Value): readonly Value[] {
    this.#values.shift();
    this.#values.push(value);
    return this.#values;
  }
}
