// Converts audio to tracks of 16 kHz mono: the mix, one channel, or each party of a call without crosstalk.

import type { Floats } from "../arithmetic.js";
import { AudioError } from "../errors.js";
import {
  type AudioOptions,
  type ChannelChoice,
  checkSampleRate,
  Converter,
  type Samples,
  toChannels,
} from "./convert.js";
import { CallDetector } from "./calls.js";
import { CrosstalkGate } from "./crosstalk.js";

/** The next samples of each separate channel, or under null those of the mix. All have the same length. */
export type Tracks = Map<number | null, Floats>;

/**
 * Converts the chunks of one stream to tracks. The result is independent of the chunking.
 *
 * It has no look-ahead. Without a `channel`, it mixes until it detects a call, and splits the channels from then on.
 */
export class TrackConverter {
  readonly #sampleRate: number;
  readonly #interleavedCount?: number;
  #choice: ChannelChoice;
  #detector?: CallDetector;
  #converters: Converter[] = [];
  #gate?: CrosstalkGate;
  #channelCount = 0;
  #frameCount = 0;

  constructor({ sampleRate, channels, channel }: AudioOptions) {
    [this.#sampleRate, this.#interleavedCount, this.#choice] = [
      checkSampleRate(sampleRate),
      channels,
      channel ?? "mix",
    ];
    const indices = [this.#choice].flat();
    if (this.#choice !== "mix" && this.#choice !== "each" && !(indices.length && indices.every(Number.isInteger))) {
      throw new AudioError(
        `channel must be an index, a list of indices, "each" or "mix", not ${JSON.stringify(channel)}`,
      );
    }
    if (channel === undefined) this.#detector = new CallDetector(this.#sampleRate);
  }

  /** The duration of all input so far. */
  get elapsedS(): number {
    return this.#frameCount / this.#sampleRate;
  }

  /** Returns the samples that `chunk` completes. A rejected chunk changes nothing. */
  push(chunk: Samples): Tracks[] {
    const channels = toChannels(chunk, this.#interleavedCount);
    if (!channels[0].length) return [];
    if (!this.#channelCount) this.#configure(channels.length);
    if (channels.length !== this.#channelCount) {
      throw new AudioError(`the chunk has ${channels.length} channels, and the stream has ${this.#channelCount}`);
    }
    this.#frameCount += channels[0].length;
    const splitIndex = channels.length > 1 ? this.#detector?.findCallStart(channels) : undefined;
    if (splitIndex === undefined) return [this.#convert(channels)];
    const mixed = [this.#convert(channels.map((each) => each.subarray(0, splitIndex))), ...this.flush()];
    [this.#choice, this.#detector] = ["each", undefined];
    this.#configure(channels.length);
    return [...mixed, this.#convert(channels.map((each) => each.subarray(splitIndex)))];
  }

  /** Returns all remaining samples. The stream can continue afterwards. */
  flush(): Tracks[] {
    if (!this.#channelCount) return [];
    const tails = this.#converters.map((converter) => converter.flush());
    return (this.#gate ? [this.#gate.push(tails), this.#gate.flush()] : [tails]).map((each) => this.#toTracks(each));
  }

  #configure(channelCount: number): void {
    const choice = this.#choice;
    for (const index of typeof choice === "string" ? [] : [choice].flat()) {
      if (index >= 0 && index < channelCount) continue;
      throw new AudioError(`there is no channel ${index}: the audio has ${channelCount}, counted from 0`);
    }
    this.#channelCount = channelCount;
    if (choice === "mix" || typeof choice === "number") {
      this.#converters = [new Converter(this.#sampleRate, choice === "mix" ? null : choice)];
    } else {
      this.#converters = Array.from({ length: channelCount }, (_, index) => new Converter(this.#sampleRate, index));
      if (channelCount > 1) this.#gate = new CrosstalkGate(channelCount);
    }
  }

  #convert(channels: readonly Floats[]): Tracks {
    const converted = this.#converters.map((converter) => converter.push(channels));
    return this.#toTracks(this.#gate?.push(converted) ?? converted);
  }

  #toTracks(converted: readonly Floats[]): Tracks {
    const choice = this.#choice;
    if (choice === "mix" || typeof choice === "number")
      return new Map([[choice === "mix" ? null : choice, converted[0]]]);
    return new Map([...converted.entries()].filter(([index]) => choice === "each" || choice.includes(index)));
  }
}
