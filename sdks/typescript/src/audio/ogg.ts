// Demultiplexes Ogg (RFC 3533). The decoders skip corrupt pages and close timestamp gaps, which shifts later times.

import { sum } from "../arithmetic.js";
import { AudioError } from "../errors.js";
import type { Block } from "../platform.js";
import {
  createCorruptionError,
  createFlacDecoder,
  createOpusDecoder,
  createVorbisDecoder,
  OPUS_RATE,
} from "./codecs.js";
import { readBytes, toBinaryString } from "./container-repair.js";

const HEADER_BYTES = 27;
const MAX_PAGE_BYTES = 1 << 16;
const READ_BYTES = 1 << 20;
const [FIRST_PAGE, LAST_PAGE] = [2, 4];
const CODECS = { OpusHead: "opus", "\x01vorbis": "vorbis", "\x7fFLAC": "flac", "Speex   ": "speex" } as const;
const CRC_TABLE = Int32Array.from({ length: 256 }, (_, byte) => {
  let crc = byte << 24;
  for (let bit = 0; bit < 8; bit++) crc = (crc << 1) ^ (crc < 0 ? 0x04c11db7 : 0);
  return crc;
});

interface Page {
  bytes: Uint8Array;
  flags: number;
  granulePosition: number;
  serialNumber: number;
  sequenceNumber: number;
  segmentLengths: Uint8Array;
  body: Uint8Array;
}

/** Decodes audio track `trackIndex` of an Ogg file. */
export async function* decodeOgg(file: Blob, trackIndex: number): AsyncGenerator<Block> {
  const tracks = [];
  for await (const page of readPages(file)) {
    if (!(page.flags & FIRST_PAGE)) break;
    const signature = toBinaryString(page.body);
    const codec = Object.entries(CODECS).find(([prefix]) => signature.startsWith(prefix))?.[1];
    if (codec) tracks.push({ codec, firstPage: page });
  }
  const { codec, firstPage } = selectTrack(tracks, trackIndex);
  if (codec === "speex") throw new AudioError("the codec (speex) is not supported: convert the file to WAV or Opus");
  const progress = { durationS: 0 };
  const pages = readTrackPages(file, firstPage, progress);
  const createDecoder = codec === "flac" ? createFlacDecoder : createVorbisDecoder;
  for await (const block of codec === "opus" ? decodeOpus(pages, firstPage.body) : decodePages(pages, createDecoder)) {
    progress.durationS += (block.gapSeconds ?? 0) + block.channels[0].length / block.sampleRate;
    yield { ...block, trackCount: tracks.length };
  }
  if (!progress.durationS) throw createCorruptionError(0);
}

export function selectTrack<Track>(tracks: readonly Track[], trackIndex: number): Track {
  if (!tracks.length) throw new AudioError("the file has no audio track");
  if (trackIndex in tracks) return tracks[trackIndex];
  throw new AudioError(`there is no track ${trackIndex}: the file has ${tracks.length}, counted from 0`);
}

async function* decodePages(pages: AsyncIterable<Page>, create: typeof createFlacDecoder): AsyncGenerator<Block> {
  const decoder = await create();
  const toBlocks = (output?: ReturnType<typeof decoder.decode>): Block[] =>
    output?.channelData.at(0)?.length ? [{ channels: output.channelData, sampleRate: output.sampleRate }] : [];
  try {
    for await (const page of pages) yield* toBlocks(decoder.decode(page.bytes));
    yield* toBlocks(decoder.flush?.());
  } finally {
    decoder.free();
  }
}

/** A page's granule position is the time of its end (RFC 7845), which reveals gaps and the padding of the last page. */
async function* decodeOpus(pages: AsyncIterable<Page>, header: Uint8Array): AsyncGenerator<Block> {
  const decoder = await createOpusDecoder(header, true);
  let [packetCount, packet] = [0, new Array<number>()];
  let clockS: number | undefined;
  try {
    for await (const page of pages) {
      const packets = [];
      let offset = 0;
      for (const length of page.segmentLengths) {
        packet.push(...page.body.subarray(offset, (offset += length)));
        if (length === 255) continue;
        if (packetCount++ >= 2 && packet.length) packets.push(Uint8Array.from(packet)); // after OpusHead and OpusTags
        packet = [];
      }
      const { channelData, sampleRate } = decoder.decode(packets);
      if (!channelData.length) continue;
      const [endS, durationS] = [page.granulePosition / OPUS_RATE, channelData[0].length / sampleRate];
      const gapSeconds = endS - durationS - (clockS ?? endS - durationS);
      const end =
        page.flags & LAST_PAGE && gapSeconds < 0 ? Math.round((durationS + gapSeconds) * sampleRate) : undefined;
      yield { channels: channelData.map((each) => each.subarray(0, end)), sampleRate, gapSeconds };
      clockS = endS;
    }
  } finally {
    decoder.free();
  }
}

async function* readTrackPages(file: Blob, firstPage: Page, progress: { durationS: number }): AsyncGenerator<Page> {
  let expected = firstPage.sequenceNumber;
  for await (const page of readPages(file)) {
    if (page.serialNumber !== firstPage.serialNumber) continue;
    if (page.sequenceNumber > expected) throw createCorruptionError(progress.durationS);
    expected = page.sequenceNumber + 1;
    yield page;
  }
}

/** Yields the pages whose checksum is valid. */
async function* readPages(file: Blob): AsyncGenerator<Page> {
  for (let start = 0; start < file.size;) {
    const data = await readBytes(file, start, READ_BYTES + MAX_PAGE_BYTES);
    let offset = 0;
    while (offset < Math.min(data.length, READ_BYTES)) {
      const page = data[offset] === 0x4f ? parsePage(data.subarray(offset)) : null;
      if (page) yield page;
      offset += page?.bytes.length ?? 1;
    }
    start += offset;
  }
}

function parsePage(data: Uint8Array): Page | null {
  const view = new DataView(data.buffer, data.byteOffset, data.length);
  if (data.length < HEADER_BYTES || view.getUint32(0) !== 0x4f676753) return null; // "OggS"
  const segmentLengths = data.subarray(HEADER_BYTES, HEADER_BYTES + data[26]);
  const bytes = data.subarray(0, HEADER_BYTES + data[26] + sum(segmentLengths));
  let crc = 0;
  for (let i = 0; i < bytes.length; i++)
    crc = (crc << 8) ^ CRC_TABLE[(crc >>> 24) ^ (i >= 22 && i < 26 ? 0 : bytes[i])];
  if (crc !== view.getInt32(22, true)) return null;
  return {
    bytes,
    flags: data[5],
    granulePosition: Number(view.getBigInt64(6, true)),
    serialNumber: view.getUint32(14, true),
    sequenceNumber: view.getUint32(18, true),
    segmentLengths,
    body: bytes.subarray(HEADER_BYTES + data[26]),
  };
}
