// WebAssembly decoders for the royalty-free codecs. They give the same samples on every platform, and load on demand.

import type { OpusOptions } from "@audio/decode-opus/core";
import { AudioError } from "../errors.js";
import type { Block } from "../platform.js";
import { readBytes } from "./container-repair.js";

interface DecoderOutput {
  channelData: Float32Array[];
  sampleRate: number;
  errors?: unknown[];
}

export interface Decoder<Input = Uint8Array> {
  decode(data: Input): DecoderOutput;
  flush?(): DecoderOutput;
  free(): void;
}

export const OPUS_RATE = 48_000;

const OPUS_DECODER_RATES = [8_000, 12_000, 16_000, 24_000, OPUS_RATE] as const;
const READ_BYTES = 1 << 16;
/** The decoder reports one rate for each call, and concatenated MP3s can change rate at any frame. */
const MP3_CHUNK_BYTES = 256;
const MP3_MAX_STALL_BYTES = 3_200; // two frames of the largest size
const FLAC_CHUNK_BYTES = 2_048;
const FLAC_HEADER_BYTES = 42;

export const createFlacDecoder = async (): Promise<Decoder> => (await import("@audio/decode-flac")).decoder();
export const createVorbisDecoder = async (): Promise<Decoder> => (await import("@audio/decode-vorbis")).decoder();

/**
 * Returns a decoder of Opus packets that is configured by the OpusHead `header`.
 *
 * With `useInputRate` it decodes at the rate of the encoder's input, as libsndfile does for the Python SDK.
 */
export async function createOpusDecoder(header: Uint8Array, useInputRate = false): Promise<Decoder<Uint8Array[]>> {
  const view = new DataView(header.buffer, header.byteOffset, header.length);
  const sampleRate = OPUS_DECODER_RATES.find((rate) => useInputRate && rate >= view.getUint32(12, true)) ?? OPUS_RATE;
  const preSkip = Math.floor((view.getUint16(10, true) * sampleRate) / OPUS_RATE);
  const options: OpusOptions = { sampleRate, channels: header[9], preSkip, outputGain: view.getInt16(16, true) };
  const channelMappingTable = header.subarray(21, 21 + header[9]);
  const mapping = header[18] ? { streamCount: header[19], coupledStreamCount: header[20], channelMappingTable } : {};
  const decoder = await (await import("@audio/decode-opus/core")).createOpusDecoder();
  decoder.configure({ ...options, ...mapping });
  return { decode: (packets) => decoder.decodeFrames(packets), free: () => decoder.free() };
}

export async function* decodeMp3(file: Blob): AsyncGenerator<Block> {
  const decoder = await (await import("@audio/decode-mp3")).decoder();
  yield* decodeFrames(file, decoder, MP3_CHUNK_BYTES, MP3_MAX_STALL_BYTES);
}

export async function* decodeFlac(file: Blob): AsyncGenerator<Block> {
  if (file.size < FLAC_HEADER_BYTES) throw createCorruptionError(0);
  const streamInfo = new DataView((await readBytes(file, 0, FLAC_HEADER_BYTES)).buffer);
  const [maxBlockSize, fields] = [streamInfo.getUint16(10), streamInfo.getBigUint64(18)];
  const readField = (shift: number, bits: number): number => Number(BigInt.asUintN(bits, fields >> BigInt(shift)));
  const maxFrameBytes = (maxBlockSize * (readField(41, 3) + 1) * (readField(36, 5) + 2)) / 8;
  const maxStallBytes = maxFrameBytes + 2 * FLAC_CHUNK_BYTES;
  const end = yield* decodeFrames(file, await createFlacDecoder(), FLAC_CHUNK_BYTES, maxStallBytes);
  // The parser stops at a corrupt frame. A truncated file loses its last frame only.
  if (end.isStalled && end.frameCount !== readField(0, 36)) throw createCorruptionError(end.durationS);
}

export function createCorruptionError(timeS: number): AudioError {
  return new AudioError(`the file is corrupt after ${timeS.toFixed()} s`);
}

/** Decodes a bare sequence of frames. More than `maxStallBytes` without output between two frames is corruption. */
async function* decodeFrames(
  file: Blob,
  decoder: Decoder,
  chunkBytes: number,
  maxStallBytes: number,
): AsyncGenerator<Block, { durationS: number; frameCount: number; isStalled: boolean }> {
  let [durationS, frameCount, stallBytes] = [0, 0, 0];
  try {
    for await (const chunk of readChunks(file, chunkBytes)) {
      const output = chunk ? decoder.decode(chunk) : decoder.flush?.();
      stallBytes += output?.errors?.length ? Infinity : (chunk?.length ?? 0);
      if (!output?.channelData.at(0)?.length) continue;
      if (frameCount && stallBytes > maxStallBytes) throw createCorruptionError(durationS);
      yield { channels: output.channelData, sampleRate: output.sampleRate };
      frameCount += output.channelData[0].length;
      durationS += output.channelData[0].length / output.sampleRate;
      stallBytes = 0;
    }
  } finally {
    decoder.free();
  }
  if (!frameCount) throw createCorruptionError(0);
  return { durationS, frameCount, isStalled: stallBytes > maxStallBytes };
}

/** Yields the bytes of `file` in chunks of at most `length`, and then null. */
async function* readChunks(file: Blob, length: number): AsyncGenerator<Uint8Array | null> {
  for (let start = 0; start < file.size; start += READ_BYTES) {
    const data = await readBytes(file, start, READ_BYTES);
    for (let offset = 0; offset < data.length; offset += length) yield data.subarray(offset, offset + length);
  }
  yield null;
}
