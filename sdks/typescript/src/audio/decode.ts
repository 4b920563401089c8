// Selects a decoder for each recording in a file by its content.

import audioType from "audio-type";
import { AudioError } from "../errors.js";
import type { Block } from "../platform.js";
import { decodeFlac, decodeMp3 } from "./codecs.js";
import { readBytes, splitConcatenated, toBinaryString } from "./container-repair.js";
import type { WholeFileDecoder } from "./container.js";
import { decodeOgg, selectTrack } from "./ogg.js";

const HEADER_BYTES = 4096;

/** Decodes audio track `trackIndex` of a `Blob` or of a file's bytes. */
export async function* decodeFile(
  file: unknown,
  trackIndex = 0,
  decodeWholeFile?: WholeFileDecoder,
): AsyncGenerator<Block> {
  if (!(file instanceof Blob || file instanceof ArrayBuffer || file instanceof Uint8Array)) {
    throw new AudioError("audio must be a File, a Blob, the bytes of a file, a Float32Array or an Int16Array");
  }
  for await (const recording of splitConcatenated(file instanceof Blob ? file : new Blob([file as BlobPart]))) {
    const header = await readBytes(recording, 0, HEADER_BYTES);
    const type = toBinaryString(header).startsWith("OggS") ? "ogg" : audioType(header);
    if (type === "ogg") yield* decodeOgg(recording, trackIndex);
    else if (type === "flac") yield* selectTrack([decodeFlac], trackIndex)(recording);
    else if (type === "mp3") yield* selectTrack([decodeMp3], trackIndex)(recording);
    else yield* (await import("./container.js")).decodeContainer(recording, trackIndex, decodeWholeFile);
  }
}
