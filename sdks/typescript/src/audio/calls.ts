// Call detection: distinguishes audio with one party on each channel from ordinary stereo, by the channels' levels.

import { concatChannels, type Floats, sum, toDecibels } from "../arithmetic.js";
import { computeVariance, findLoudestOther, STEP_S } from "./levels.js";

/** Margins of a channel's power over the loudest other. In stereo of one speaker, one channel is always the louder. */
const MARGINS_DB = { weak: 2, dominant: 6, isolated: 20 };
const MIN_PARTY_S = 1;
const MIN_ISOLATED_S = 0.25;
const MIN_ISOLATED_FRACTION = 0.1;
const MIN_DOMINANT_FRACTION = 0.01;
const STREAM_WINDOW_S = 0.512;

/** For one channel: its total power, and the duration and power of the steps above each margin. */
type ChannelLevels = { totalPower: number } & Record<keyof typeof MARGINS_DB, { seconds: number; power: number }>;
/** For each channel, the seconds above each margin, or 0 if they hold at most half of its power. */
type Dominance = Record<keyof typeof MARGINS_DB, number>[];

/**
 * Returns true if one look-ahead window of a file is part of a call. `wasCall` is the result for the previous window.
 *
 * One isolated channel is enough to start a call, because the other party may not have spoken yet. A call ends with a
 * window in which almost no power comes from a dominant channel.
 */
export function isCallWindow(channels: readonly Floats[], sampleRate: number, wasCall: boolean): boolean {
  const levels = measureLevels(channels, sampleRate);
  const getTotal = (select: (each: ChannelLevels) => number): number => sum(levels.map(select));
  const totalPower = getTotal((each) => each.totalPower);
  if (wasCall) return getTotal((each) => each.dominant.power) >= MIN_DOMINANT_FRACTION * totalPower;
  const hasIsolatedChannel =
    getTotal((each) => each.isolated.power) > MIN_ISOLATED_FRACTION * totalPower &&
    getTotal((each) => each.isolated.seconds) >= MIN_ISOLATED_S;
  return hasIsolatedChannel || hasTwoParties(addDominance([], levels));
}

/** Detects a call in a stream, without look-ahead, by accumulating each channel's dominance over fixed windows. */
export class CallDetector {
  readonly #buffer: Floats[][] = [];
  #bufferedFrames = 0;
  #dominance: Dominance = [];

  constructor(private readonly sampleRate: number) {}

  /** Processes `channels`, and returns the frame index at which the stream is recognized as a call, if any. */
  findCallStart(channels: readonly Floats[]): number | undefined {
    const windowFrames = Math.round(STREAM_WINDOW_S * this.sampleRate);
    for (let start = 0; start < channels[0].length;) {
      const part = channels.map((each) => each.subarray(start, start + windowFrames - this.#bufferedFrames));
      this.#buffer.push(part);
      start += part[0].length;
      this.#bufferedFrames = (this.#bufferedFrames + part[0].length) % windowFrames;
      if (this.#bufferedFrames) continue;
      const levels = measureLevels(concatChannels(this.#buffer.splice(0)), this.sampleRate);
      this.#dominance = addDominance(this.#dominance, levels);
      if (hasTwoParties(this.#dominance)) return start;
    }
    return undefined;
  }
}

function measureLevels(channels: readonly Floats[], sampleRate: number): ChannelLevels[] {
  const stepFrames = Math.round(STEP_S * sampleRate);
  const steps = Array.from({ length: Math.floor(channels[0].length / stepFrames) }, (_, step) =>
    channels.map((samples) => computeVariance(samples.subarray(step * stepFrames, (step + 1) * stepFrames))),
  );
  return channels.map((_, channel) => {
    const powers = steps.map((step) => step[channel]);
    const marginsDb = steps.map(
      (step) => toDecibels(step[channel]) - toDecibels(step[findLoudestOther(step, channel)]),
    );
    const [weak, dominant, isolated] = Object.values(MARGINS_DB).map((marginDb) => {
      const above = powers.filter((_, step) => marginsDb[step] > marginDb);
      return { seconds: above.length * STEP_S, power: sum(above) };
    });
    return { totalPower: sum(powers), weak, dominant, isolated };
  });
}

function addDominance(dominance: Dominance, levels: readonly ChannelLevels[]): Dominance {
  return levels.map((each, channel) => {
    const add = (margin: keyof typeof MARGINS_DB): number =>
      (dominance.at(channel)?.[margin] ?? 0) + (2 * each[margin].power > each.totalPower ? each[margin].seconds : 0);
    return { weak: add("weak"), dominant: add("dominant"), isolated: add("isolated") };
  });
}

/** Returns true if two channels were dominant, or one was isolated and another weakly dominant (one-way echo). */
function hasTwoParties(dominance: Dominance): boolean {
  const count = (margin: keyof typeof MARGINS_DB): number =>
    dominance.filter((each) => each[margin] >= MIN_PARTY_S).length;
  return count("dominant") > 1 || (count("isolated") > 0 && count("weak") > 1);
}
