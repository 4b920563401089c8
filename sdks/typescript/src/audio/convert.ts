// Validation, scaling, downmixing and resampling, shared by files and streams.

import { type Floats, SAMPLE_RATE } from "../arithmetic.js";
import { AudioError } from "../errors.js";
import { SincResampler } from "./resampler.js";

const [MIN_SAMPLE_RATE, MAX_SAMPLE_RATE] = [4_000, 768_000];
const MAX_CHANNELS = 32;
const MAX_PEAK = 8; // decoders and effects overshoot 1, but a peak 18 dB above it means another scale

/** Floats from -1 to 1, or 16-bit integers. */
export type Channel = Float32Array | Float64Array | Int16Array;
/** One array, in which any channels are interleaved, or an array for each channel. */
export type Samples = Channel | readonly Channel[];
export type ChannelChoice = number | readonly number[] | "each" | "mix";

export interface AudioOptions {
  /** The sample rate of raw samples, in Hz. A file has its own. */
  sampleRate?: number;
  /** The number of channels that one array interleaves. The default is 1. */
  channels?: number;
  /**
   * A channel index, or "mix". With "each" or a list of indices, each channel is scored separately and crosstalk is
   * removed. By default, channels are mixed unless they contain different speakers.
   */
  channel?: ChannelChoice;
}

export function checkSampleRate(sampleRate: number | undefined): number {
  if (sampleRate === undefined) throw new AudioError("raw samples need their rate: pass sampleRate");
  if (sampleRate >= MIN_SAMPLE_RATE && sampleRate <= MAX_SAMPLE_RATE) return sampleRate;
  throw new AudioError(`sampleRate must be ${MIN_SAMPLE_RATE} to ${MAX_SAMPLE_RATE} Hz, not ${sampleRate}`);
}

export function isSamples(value: unknown): value is Samples {
  return Array.isArray(value) ? value.length > 0 && value.every(isChannel) : isChannel(value);
}

function isChannel(value: unknown): value is Channel {
  return value instanceof Float32Array || value instanceof Float64Array || value instanceof Int16Array;
}

/** Validates `samples`, and returns each channel as floats. It always copies, because callers reuse their buffers. */
export function toChannels(samples: Samples, interleavedCount = 1): Floats[] {
  if (!isSamples(samples)) {
    throw new AudioError("samples must be a Float32Array or an Int16Array, or a list with one for each channel");
  }
  const count = isChannel(samples) ? interleavedCount : samples.length;
  if (!(Number.isInteger(count) && count >= 1 && count <= MAX_CHANNELS)) {
    throw new AudioError(`audio must have 1 to ${MAX_CHANNELS} channels, not ${count}`);
  }
  if (isChannel(samples) ? samples.length % count : samples.some((each) => each.length !== samples[0].length)) {
    throw new AudioError(`the samples do not form ${count} channels of equal length`);
  }
  if (!isChannel(samples)) return samples.map((each) => toUnitScale(each, 1));
  return Array.from({ length: count }, (_, channel) => toUnitScale(samples.subarray(channel), count));
}

function toUnitScale(samples: Channel, stride: number): Floats {
  const floats = new Float32Array(Math.ceil(samples.length / stride));
  const scale = samples instanceof Int16Array ? 2 ** -15 : 1;
  for (let i = 0; i < floats.length; i++) {
    const value = scale * samples[i * stride];
    if (!(Math.abs(value) <= MAX_PEAK)) {
      if (!Number.isFinite(value)) throw new AudioError("the samples contain NaN or infinity");
      throw new AudioError(`float samples run from -1 to 1, not to ${value.toFixed()}: divide 16-bit ones by 32768`);
    }
    floats[i] = value;
  }
  return floats;
}

/** Converts one stream to 16 kHz mono. The result is independent of the chunking. */
export class Converter {
  readonly #resampler?: SincResampler;
  #mixSurplus = 0;

  /** Without a `channel` index, all channels are mixed. */
  constructor(
    sampleRate: number,
    private readonly channel: number | null,
  ) {
    if (sampleRate !== SAMPLE_RATE) this.#resampler = new SincResampler(sampleRate);
  }

  /** Returns the samples that `channels` complete. */
  push(channels: readonly Floats[]): Floats {
    const samples = this.channel !== null || channels.length === 1 ? channels[this.channel ?? 0] : this.#mix(channels);
    return this.#resampler?.push(samples) ?? samples;
  }

  /** Returns the samples that remain in the resampler. The stream can continue afterwards. */
  flush(): Floats {
    return this.#resampler?.flush() ?? new Float32Array();
  }

  #mix(channels: readonly Floats[]): Floats {
    const [first] = channels;
    const mix = new Float32Array(first.length);
    for (const samples of channels) for (let i = 0; i < mix.length; i++) mix[i] += samples[i];
    // Channels of opposite polarity cancel. While the cumulative energy of their sum is below a quarter of the first
    // channel's, that channel replaces the mix.
    let surplus = this.#mixSurplus;
    for (let i = 0; i < mix.length; i++) {
      surplus += mix[i] ** 2 - first[i] ** 2 / 4;
      mix[i] = surplus < 0 ? first[i] : mix[i] / channels.length;
    }
    this.#mixSurplus = surplus;
    return mix;
  }
}
