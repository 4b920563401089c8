// Decodes the containers that Mediabunny demultiplexes: WAV, MP4, WebM, Matroska and ADTS.

import {
  ADTS,
  AudioSampleSink,
  BlobSource,
  BufferSource,
  BufferTarget,
  EncodedAudioPacketSource,
  type EncodedPacket,
  EncodedPacketSink,
  Input,
  type InputAudioTrack,
  MATROSKA,
  MatroskaInputFormat,
  MP4,
  Mp4OutputFormat,
  MPEG_TS,
  Output,
  QTFF,
  WAVE,
  WEBM,
} from "mediabunny";
import { AudioError } from "../errors.js";
import type { Block } from "../platform.js";
import { createCorruptionError, createOpusDecoder } from "./codecs.js";
import { findCorruptOffset } from "./matroska.js";
import { selectTrack } from "./ogg.js";

/** Decodes a whole file at `sampleRate`, and returns the samples of each channel. */
export type WholeFileDecoder = (file: ArrayBuffer, sampleRate: number) => Promise<Float32Array[]>;

const FORMATS = [WAVE, MP4, QTFF, WEBM, MATROSKA, ADTS, MPEG_TS];
/** The codecs of recorders that can pause. Their packets are at most this far apart, except across a pause. */
const [PAUSABLE_CODECS, MAX_PACKET_S] = [["aac", "opus"], 0.15];
/** A `WholeFileDecoder` holds all samples in memory. This is 30 minutes of mono at 48 kHz, or 346 MB. */
const MAX_WHOLE_FILE_SAMPLES = 30 * 60 * 48_000;

/** Decodes audio track `trackIndex`. `decodeWholeFile` serves the codecs for which WebCodecs has no decoder. */
export async function* decodeContainer(
  file: Blob,
  trackIndex: number,
  decodeWholeFile?: WholeFileDecoder,
): AsyncGenerator<Block> {
  const input = new Input({ source: new BlobSource(file), formats: FORMATS });
  try {
    if (!(await input.canRead())) throw new AudioError("the file is not audio in a known format");
    const corruptOffset =
      (await input.getFormat()) instanceof MatroskaInputFormat ? await findCorruptOffset(file) : null;
    if (corruptOffset !== null) throw new AudioError(`the file is corrupt after ${corruptOffset} bytes`);
    const tracks = await input.getAudioTracks();
    const track = selectTrack(tracks, trackIndex);
    const pauses = PAUSABLE_CODECS.includes((await track.getCodec()) ?? "") ? await findPauses(track) : [];
    let decodedS = 0;
    for await (const { channels, sampleRate } of decodeTrack(track, decodeWholeFile)) {
      const length = channels[0].length;
      for (let start = 0, end; start < length; start = end) {
        const getOffset = (): number => Math.round(((pauses.at(0)?.startS ?? Infinity) - decodedS) * sampleRate);
        let gapSeconds = 0;
        while (getOffset() <= start) gapSeconds += pauses.splice(0, 1)[0].durationS;
        const stop = (end = Math.min(getOffset(), length));
        const parts = channels.map((samples) => samples.subarray(start, stop));
        yield { channels: parts, sampleRate, gapSeconds, trackCount: tracks.length };
      }
      decodedS += length / sampleRate;
    }
  } finally {
    input.dispose();
  }
}

async function* decodeTrack(track: InputAudioTrack, decodeWholeFile?: WholeFileDecoder): AsyncGenerator<Block> {
  const [codec, config, sink] = [await track.getCodec(), await track.getDecoderConfig(), new EncodedPacketSink(track)];
  const canDecode = await track.canDecode();
  if (!(codec && config && (codec === "opus" || canDecode || decodeWholeFile))) {
    const hint = "convert the file to WAV, or in Node install and register @mediabunny/server";
    throw new AudioError(`the codec (${codec ?? "unknown"}) is not supported here: ${hint}`);
  }
  const description = (config.description ?? new Uint8Array()) as Uint8Array;
  const packet = await sink.getFirstPacket();
  // Some Android recorders write the codec configuration as the first packet.
  const hasConfigPacket = packet?.data.every((byte, index) => byte === description[index]);
  const firstPacket = packet && hasConfigPacket ? await sink.getNextPacket(packet) : packet;
  if (!firstPacket) return;
  const remux = (): Promise<ArrayBuffer> =>
    remuxToMp4(sink.packets(firstPacket), new EncodedAudioPacketSource(codec), config);
  if (codec === "opus") {
    yield* decodeOpusPackets(sink.packets(firstPacket), description);
  } else if (!canDecode && decodeWholeFile) {
    const maxMinutes = Math.floor(MAX_WHOLE_FILE_SAMPLES / config.sampleRate / config.numberOfChannels / 60);
    if ((await track.computeDuration()) > 60 * maxMinutes) {
      throw new AudioError(
        `this browser decodes at most ${maxMinutes} minutes of this codec (${codec}): split the file`,
      );
    }
    const block = { channels: await decodeWholeFile(await remux(), config.sampleRate), sampleRate: config.sampleRate };
    yield* trimPriming([block], firstPacket.timestamp);
  } else {
    const repaired = hasConfigPacket ? new Input({ source: new BufferSource(await remux()), formats: [MP4] }) : null;
    yield* trimPriming(decodeWithSink((await repaired?.getPrimaryAudioTrack()) ?? track), firstPacket.timestamp);
  }
}

async function* decodeOpusPackets(packets: AsyncIterable<EncodedPacket>, header: Uint8Array): AsyncGenerator<Block> {
  const decoder = await createOpusDecoder(header);
  let corruptPacket: EncodedPacket | undefined;
  try {
    for await (const packet of packets) {
      if (corruptPacket) throw createCorruptionError(corruptPacket.timestamp); // only the last packet may be truncated
      const { channelData, sampleRate, errors } = decoder.decode([packet.data]);
      if (errors?.length) corruptPacket = packet;
      if (channelData.length) yield { channels: channelData, sampleRate };
    }
  } finally {
    decoder.free();
  }
}

async function* decodeWithSink(track: InputAudioTrack): AsyncGenerator<Block> {
  for await (const sample of new AudioSampleSink(track).samples()) {
    const channels = Array.from({ length: sample.numberOfChannels }, () => new Float32Array(sample.numberOfFrames));
    channels.forEach((samples, planeIndex) => sample.copyTo(samples, { planeIndex, format: "f32-planar" }));
    sample.close();
    yield { channels, sampleRate: sample.sampleRate };
  }
}

/** Drops the encoder's priming samples, to which the container gives negative timestamps from `startS` on. */
async function* trimPriming(blocks: AsyncIterable<Block> | Block[], startS: number): AsyncGenerator<Block> {
  for await (const { channels, sampleRate } of blocks) {
    const start = Math.max(Math.round(-startS * sampleRate), 0);
    startS += channels[0].length / sampleRate;
    yield { channels: channels.map((samples) => samples.subarray(start)), sampleRate };
  }
}

/** Returns an MP4 file that holds only these packets, from time 0 and without gaps. */
async function remuxToMp4(
  packets: AsyncIterable<EncodedPacket>,
  source: EncodedAudioPacketSource,
  decoderConfig: AudioDecoderConfig,
): Promise<ArrayBuffer> {
  const output = new Output({ format: new Mp4OutputFormat(), target: new BufferTarget() });
  output.addAudioTrack(source);
  await output.start();
  let [timestamp, duration] = [0, 0];
  for await (const packet of packets) {
    if (packet.duration <= MAX_PACKET_S) duration = packet.duration;
    await source.add(packet.clone({ timestamp, duration }), { decoderConfig });
    timestamp += duration;
  }
  await output.finalize();
  return output.target.buffer ?? new ArrayBuffer(0);
}

/** Returns each gap between packets, which a decoder would close. `startS` counts decoded audio only. */
async function findPauses(track: InputAudioTrack): Promise<{ startS: number; durationS: number }[]> {
  const pauses = [];
  let [startS, packetS, previous]: [number, number, number?] = [0, 0];
  const packets = new EncodedPacketSink(track).packets(undefined, undefined, { metadataOnly: true });
  for await (const { timestamp } of packets) {
    const stepS = timestamp - (previous ?? timestamp);
    if (stepS <= MAX_PACKET_S) packetS = stepS;
    startS += packetS;
    if (stepS > packetS) pauses.push({ startS, durationS: stepS - packetS });
    previous = timestamp;
  }
  return pauses;
}
