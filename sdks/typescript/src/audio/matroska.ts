// Validates the structure of WebM and Matroska. The demuxer skips corrupt data, which then looks like a pause.

import { readBytes } from "./container-repair.js";

const READ_BYTES = 1 << 20;
const MAX_HEADER_BYTES = 12;
const [SEGMENT_ID, CLUSTER_ID] = [0x18538067, 0x1f43b675];
/** The elements that a segment or a cluster can contain (RFC 9559). */
const CHILD_IDS = [
  ...[0x1a45dfa3, 0x114d9b74, 0x1549a966, 0x1654ae6b, 0x1c53bb6b, 0x1941a469, 0x1043a770, 0x1254c367],
  ...[0xe7, 0x5854, 0xa7, 0xab, 0xa3, 0xa0, 0xaf, 0xec, 0xbf],
];

/** Returns the offset of the first invalid element, or null if the elements are valid or only zeros follow them. */
export async function findCorruptOffset(file: Blob): Promise<number | null> {
  let corruptOffset: number | null = null;
  for (let start = 0; start < file.size - MAX_HEADER_BYTES;) {
    const data = await readBytes(file, start, READ_BYTES);
    let offset = 0;
    while (corruptOffset === null && offset < data.length - MAX_HEADER_BYTES) {
      const id = readVariableInteger(data, offset);
      const size = readVariableInteger(data, offset + id.length);
      const marked = id.value + 2 ** (7 * id.length);
      if (marked === SEGMENT_ID || marked === CLUSTER_ID) offset += id.length + size.length;
      else if (CHILD_IDS.includes(marked) && size.length <= 8) offset += id.length + size.length + size.value;
      else corruptOffset = start + offset;
    }
    if (corruptOffset !== null && data.subarray(offset).some(Boolean)) return corruptOffset;
    start += corruptOffset === null ? offset : data.length;
  }
  return null;
}

/** The number of leading zero bits gives the length, and the bits after the first 1 give the value. */
function readVariableInteger(data: Uint8Array, offset: number): { length: number; value: number } {
  const length = Math.clz32(data[offset]) - 23;
  const value = data
    .subarray(offset + 1, offset + length)
    .reduce((total, byte) => 256 * total + byte, data[offset] & (0xff >> length));
  return { length, value };
}
