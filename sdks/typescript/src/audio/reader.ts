// Reads a file or raw samples as 16 kHz tracks, in constant memory.

import { concatChannels, type Floats } from "../arithmetic.js";
import { AudioError, getErrorMessage } from "../errors.js";
import type { AudioFile, Block, Platform } from "../platform.js";
import { isCallWindow } from "./calls.js";
import {
  type AudioOptions,
  type ChannelChoice,
  checkSampleRate,
  isSamples,
  type Samples,
  toChannels,
} from "./convert.js";
import { TrackConverter, type Tracks } from "./tracks.js";

/** The bytes of an encoded file, a path in Node, or samples. */
export type Audio = AudioFile | Samples;

/** The tolerance of a file's timestamps, which covers jitter and codec padding. */
export const TIME_TOLERANCE_S = 0.1;

const BLOCK_FRAMES = 1 << 16;
const MAX_GAP_HOURS = 12;
const [LOOK_AHEAD_S, LOOK_AHEAD_SAMPLES] = [20, 1 << 21];

/** Returns a file's path or name, or null if `audio` has none. */
export function getSourceName(audio: Audio): string | null {
  return typeof audio === "string" ? audio : ((audio as Partial<File> | null)?.name ?? null);
}

/** Yields a reader for each audio track of the file. The next one exists once the previous one has been read. */
export function* readTracks(
  platform: Platform,
  audio: Audio,
  options: AudioOptions,
): Generator<AsyncGenerator<Tracks>> {
  let trackCount = 1;
  async function* readBlocks(trackIndex: number): AsyncGenerator<Block> {
    if (isSamples(audio)) {
      yield { channels: toChannels(audio, options.channels), sampleRate: checkSampleRate(options.sampleRate) };
      return;
    }
    if (!platform.decode) throw new AudioError("this platform has no decoder, so audio must be passed as samples");
    for await (const block of platform.decode(audio, trackIndex)) {
      trackCount = block.trackCount ?? 1;
      yield block;
    }
  }
  async function* read(trackIndex: number): AsyncGenerator<Tracks> {
    try {
      yield* convertWindows(splitWindows(fillGaps(readBlocks(trackIndex))), options.channel);
    } catch (cause) {
      const mayBeRaw = options.sampleRate !== undefined && !isSamples(audio);
      const hint = mayBeRaw && "sampleRate does not apply to bytes or files: pass raw PCM as an Int16Array";
      const parts = [getSourceName(audio), trackIndex && `audio track ${trackIndex + 1}`, getErrorMessage(cause), hint];
      throw new AudioError(parts.filter(Boolean).join(": "), { cause });
    }
  }
  for (let trackIndex = 0; trackIndex < trackCount; trackIndex++) yield read(trackIndex);
}

async function* fillGaps(blocks: AsyncIterable<Block>): AsyncGenerator<Block> {
  for await (const { channels, sampleRate, gapSeconds = 0 } of blocks) {
    if (gapSeconds > 3600 * MAX_GAP_HOURS) {
      throw new AudioError(`the file is corrupt: its timestamps jump by more than ${MAX_GAP_HOURS} hours`);
    }
    const gapFrames = gapSeconds > TIME_TOLERANCE_S ? Math.round(gapSeconds * sampleRate) : 0;
    for (let remaining = gapFrames; remaining > 0; remaining -= BLOCK_FRAMES) {
      yield { channels: channels.map(() => new Float32Array(Math.min(remaining, BLOCK_FRAMES))), sampleRate };
    }
    yield { channels, sampleRate };
  }
}

/** Regroups `blocks` into look-ahead windows, each with one sample rate and one channel count. */
async function* splitWindows(blocks: AsyncIterable<Block>): AsyncGenerator<{ channels: Floats[]; sampleRate: number }> {
  let [buffer, bufferedFrames, sampleRate] = [new Array<Floats[]>(), 0, 0];
  const drainBuffer = (): { channels: Floats[]; sampleRate: number }[] => {
    const windows = bufferedFrames ? [{ channels: concatChannels(buffer), sampleRate }] : [];
    [buffer, bufferedFrames] = [[], 0];
    return windows;
  };
  for await (const { channels, sampleRate: blockRate } of blocks) {
    if (blockRate !== sampleRate || channels.length !== buffer.at(0)?.length) yield* drainBuffer();
    sampleRate = checkSampleRate(blockRate);
    const lookAheadFrames = Math.floor(Math.min(LOOK_AHEAD_S * sampleRate, LOOK_AHEAD_SAMPLES / channels.length));
    const windowFrames = channels.length > 1 ? lookAheadFrames : BLOCK_FRAMES;
    for (let start = 0; start < channels[0].length;) {
      const part = toChannels(channels.map((each) => each.subarray(start, start + windowFrames - bufferedFrames)));
      buffer.push(part);
      start += part[0].length;
      bufferedFrames += part[0].length;
      if (bufferedFrames === windowFrames) yield* drainBuffer();
    }
  }
  yield* drainBuffer();
}

/** A file can change its sample rate or its channel count midway, and can be a call in some windows only. */
async function* convertWindows(
  windows: ReturnType<typeof splitWindows>,
  channel?: ChannelChoice,
): AsyncGenerator<Tracks> {
  let converter: TrackConverter | undefined;
  let [currentLayout, isCall] = ["", false];
  for await (const { channels, sampleRate } of windows) {
    isCall = channel === undefined && channels.length > 1 && isCallWindow(channels, sampleRate, isCall);
    const layout = [channels.length, sampleRate, isCall].join();
    if (!converter || layout !== currentLayout) {
      yield* converter?.flush() ?? [];
      converter = new TrackConverter({ sampleRate, channel: channel ?? (isCall ? "each" : "mix") });
      currentLayout = layout;
    }
    yield* converter.push(channels);
  }
  yield* converter?.flush() ?? [];
}
