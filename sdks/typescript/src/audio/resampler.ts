// Streaming resampler with the frequency response of soxr's HQ setting, which the Python SDK and training use.
//
// The first stage applies the long low-pass filter by FFT (overlap-save), at a rate of at least four times the
// bandwidth. The second stage can then interpolate with a short polyphase filter.

import { fft, ifft } from "fourier-transform";
import { concat, type Floats, SAMPLE_RATE } from "../arithmetic.js";

/** A Kaiser-windowed sinc that fits soxr's impulse response within 0.04%. The unit of time is a Nyquist interval. */
const LOW_PASS = { cutoff: 0.95687, halfWidth: 97, beta: 13.04 };
const INTERPOLATOR = { cutoff: 1, halfWidth: 8, beta: 12 };
const TAP_COUNT = 2 * INTERPOLATOR.halfWidth;
const PHASE_COUNT = 512;
/** Output below this level is rounding noise of the FFT. Zeroing it preserves digital silence. */
const NOISE_FLOOR = 2 ** -20;

const POLYPHASE_TAPS = Float64Array.from({ length: (PHASE_COUNT + 1) * TAP_COUNT }, (_, index) => {
  const [phase, tap] = [Math.floor(index / TAP_COUNT), index % TAP_COUNT];
  return computeKaiserSinc(tap - (INTERPOLATOR.halfWidth - 1) - phase / PHASE_COUNT, INTERPOLATOR);
});

/** Converts one stream to 16 kHz. Output sample 0 is aligned with input sample 0, and chunking has no effect. */
export class SincResampler {
  readonly #upsamplingFactor: number;
  /** The filter's delay, in samples of the first stage. */
  readonly #delay: number;
  readonly #response: Float64Array;
  readonly #block: Float64Array;
  #blockLength = 0;
  /** Output of the first stage, from sample `#filteredStart` of the stream on. */
  #filtered = new Float32Array();
  #filteredStart = 0;
  #inputCount = 0;
  #outputCount = 0;

  constructor(private readonly sampleRate: number) {
    this.#upsamplingFactor = sampleRate < 2 * SAMPLE_RATE ? 2 : 1;
    const step = Math.min(sampleRate, SAMPLE_RATE) / (sampleRate * this.#upsamplingFactor);
    this.#delay = Math.ceil(LOW_PASS.halfWidth / step);
    this.#block = new Float64Array(2 ** Math.ceil(Math.log2(5 * this.#delay)));
    // The impulse response is symmetric about index 0, so its spectrum is real.
    const impulse = this.#block.map((_, i) => computeKaiserSinc(Math.min(i, this.#block.length - i) * step, LOW_PASS));
    this.#response = fft(impulse)[0].map((gain) => gain * step * this.#upsamplingFactor);
    this.#reset();
  }

  push(samples: Floats): Floats {
    const [block, factor, parts] = [this.#block, this.#upsamplingFactor, [this.#filtered as ArrayLike<number>]];
    for (let i = 0; i < samples.length; i++) {
      block[this.#blockLength] = samples[i];
      this.#blockLength += factor;
      if (this.#blockLength === block.length) parts.push(this.#filterBlock());
    }
    this.#inputCount += samples.length;
    if (parts.length > 1) this.#filtered = concat(parts);
    return this.#interpolate();
  }

  flush(): Floats {
    const remaining = Math.round((this.#inputCount * SAMPLE_RATE) / this.sampleRate) - this.#outputCount;
    const tail = this.push(new Float32Array(2 * this.#block.length)).subarray(0, remaining);
    this.#reset();
    return tail;
  }

  #reset(): void {
    this.#block.fill(0);
    this.#blockLength = 2 * this.#delay;
    this.#filtered = new Float32Array();
    this.#filteredStart = -this.#delay;
    this.#inputCount = this.#outputCount = 0;
  }

  #filterBlock(): Float64Array {
    const [block, overlap, response] = [this.#block, 2 * this.#delay, this.#response];
    const [real, imaginary] = fft(block);
    for (let i = 0; i < response.length; i++) {
      real[i] *= response[i];
      imaginary[i] *= response[i];
    }
    block.copyWithin(0, -overlap).fill(0, overlap);
    this.#blockLength = overlap;
    return ifft(real, imaginary, new Float64Array(block.length)).subarray(this.#delay, -this.#delay);
  }

  #interpolate(): Floats {
    const [filtered, start, first] = [this.#filtered, this.#filteredStart, this.#outputCount];
    const step = (this.sampleRate * this.#upsamplingFactor) / SAMPLE_RATE;
    const end = Math.floor((start + filtered.length - TAP_COUNT) / step);
    const output = new Float32Array(Math.max(end - first, 0));
    for (let n = 0; n < output.length; n++) {
      const position = (first + n) * step;
      const phase = (position - Math.floor(position)) * PHASE_COUNT;
      const row = Math.floor(phase) * TAP_COUNT;
      const offset = Math.floor(position) - start - (INTERPOLATOR.halfWidth - 1);
      let lower = 0;
      let upper = 0;
      for (let tap = 0; tap < TAP_COUNT; tap++) {
        lower += filtered[offset + tap] * POLYPHASE_TAPS[row + tap];
        upper += filtered[offset + tap] * POLYPHASE_TAPS[row + TAP_COUNT + tap];
      }
      const value = lower + (upper - lower) * (phase - Math.floor(phase));
      output[n] = Math.abs(value) < NOISE_FLOOR ? 0 : value;
    }
    this.#outputCount += output.length;
    const consumed = Math.min(Math.floor(this.#outputCount * step) - TAP_COUNT - start, filtered.length);
    this.#filtered = filtered.subarray(consumed);
    this.#filteredStart += consumed;
    return output;
  }
}

function computeKaiserSinc(time: number, { cutoff, halfWidth, beta }: typeof LOW_PASS): number {
  if (Math.abs(time) >= halfWidth) return 0;
  const window = computeBesselI0(beta * Math.sqrt(1 - (time / halfWidth) ** 2)) / computeBesselI0(beta);
  return window * (time ? Math.sin(Math.PI * cutoff * time) / (Math.PI * time) : cutoff);
}

function computeBesselI0(x: number): number {
  let total = 1;
  for (let k = 1, term = 1; term > 1e-12 * total; k++) total += term *= (x / (2 * k)) ** 2;
  return total;
}
