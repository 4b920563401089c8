// Finds the true byte range of each recording in a file, and presents it to a decoder as a file of its own.
//
// Decoders stop after the first of several concatenated files, and trust the stale length that an interrupted recorder
// leaves in a WAV header.

/* eslint-disable no-control-regex -- The patterns match bytes. */

const WAV = /RIFF....WAVE/s;
const ID3_TAG = /ID3[\x02-\x04]\0[\0\x10\x20\x40\x80\xc0][\0-\x1f][\0-\x7f]{3}/;
/** MP3 has no container, so only an ID3 tag or a Xing frame marks the start of another file. */
const MP3 = new RegExp(`${ID3_TAG.source}|\xff[\xe2-\xfb]..\0{9,32}(Xing|Info)`, "s");
/** File signatures. Each is long enough not to occur by chance in audio data. */
const SIGNATURES = [
  WAV,
  /OggS\0\x02\0{8}/,
  /fLaC[\0\x80]\0\0\x22/,
  /\x1a\x45\xdf\xa3.{1,8}\x42[\x86\x82]/s,
  /\0\0\0.ftyp[ -~]{4}/s,
];

const MIN_FILE_BYTES = 256; // a signature closer than this to the previous one opens another track of one Ogg file
const HEADER_BYTES = 4096;
const SEARCH_BYTES = 1 << 20;

/** Yields each recording in `file`. Most files hold one. */
export async function* splitConcatenated(file: Blob): AsyncGenerator<Blob> {
  let rest = await stripId3Tags(file);
  do {
    const header = await readBinaryString(rest, 0, HEADER_BYTES);
    const signature = header.startsWith("\xff") ? MP3 : SIGNATURES.find((each) => header.search(each) === 0);
    const recording = rest.slice(0, signature ? await findNextSignature(rest, signature) : rest.size);
    yield signature === WAV ? await repairWavLength(recording) : recording;
    rest = await stripId3Tags(rest.slice(recording.size));
  } while (rest.size);
}

export async function readBytes(file: Blob, start: number, length: number): Promise<Uint8Array<ArrayBuffer>> {
  return new Uint8Array(await file.slice(start, start + length).arrayBuffer());
}

/** Returns a string with one character for each byte, which a regular expression can search. */
export function toBinaryString(bytes: Uint8Array): string {
  return new TextDecoder("utf-16le").decode(new Uint16Array(bytes));
}

async function readBinaryString(file: Blob, start: number, length: number): Promise<string> {
  return toBinaryString(await readBytes(file, start, length));
}

/** Removes leading ID3 tags, whose cover art would be decoded as audio, and any zero padding after them. */
async function stripId3Tags(file: Blob): Promise<Blob> {
  for (let header; (header = await readBinaryString(file, 0, 10)).search(ID3_TAG) === 0;) {
    const length = [6, 7, 8, 9].reduce((total, index) => 128 * total + header.charCodeAt(index), 0);
    file = file.slice(length + (header[5] === "\x10" ? 20 : 10));
    file = file.slice(/^\0+(?=\xff)/.exec(await readBinaryString(file, 0, HEADER_BYTES))?.[0].length);
  }
  return file;
}

/** Returns the offset of the second match of `signature`, or the size of `file` if there is none. */
async function findNextSignature(file: Blob, signature: RegExp): Promise<number> {
  for (let start = MIN_FILE_BYTES; start < file.size; start += SEARCH_BYTES) {
    const index = (await readBinaryString(file, start, SEARCH_BYTES + MIN_FILE_BYTES)).search(signature);
    if (index >= 0) return start + index;
  }
  return file.size;
}

/** Marks the length as unknown if samples follow the declared end of the data chunk. */
async function repairWavLength(wav: Blob): Promise<Blob> {
  for (let start = 12, chunk; (chunk = await readChunkHeader(wav, start)); start = chunk.end) {
    if (chunk.name !== "data") continue;
    const isTagged = /^(TAG|ID3)/.test(await readBinaryString(wav, chunk.end, 3));
    if (chunk.end + 8 > wav.size || isTagged || (await readChunkHeader(wav, chunk.end))) break;
    const unknownLength = Uint32Array.of(0xffffffff);
    return new Blob(["RIFF", unknownLength, wav.slice(8, start + 4), unknownLength, wav.slice(start + 8)]);
  }
  return wav;
}

/** Returns the header of the RIFF chunk at `start`, or null if no complete chunk starts there. */
async function readChunkHeader(wav: Blob, start: number): Promise<{ name: string; end: number } | null> {
  const header = await readBinaryString(wav, start, 8);
  const length = [7, 6, 5, 4].reduce((total, index) => 256 * total + header.charCodeAt(index), 0);
  const isComplete = /^[\w ]{4}/.test(header) && start + 8 + length <= wav.size;
  return isComplete ? { name: header.slice(0, 4), end: start + 8 + length + (length % 2) } : null;
}
