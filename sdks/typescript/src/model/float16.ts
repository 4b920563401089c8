// Little-endian IEEE float16, the format of profiles and of stored features. Safari has it natively only from 18.2.

import { getFloat16, setFloat16 } from "@petamoriken/float16";
import type { Floats } from "../arithmetic.js";

/** The value of each bit pattern that has been decoded. `getFloat16` alone takes a minute for a year of history. */
const decodedValues = new Float32Array(2 ** 16);

export function encodeFloat16(values: ArrayLike<number>): Uint8Array {
  const view = new DataView(new ArrayBuffer(2 * values.length));
  for (let i = 0; i < values.length; i++) setFloat16(view, 2 * i, values[i], true);
  return new Uint8Array(view.buffer);
}

export function decodeFloat16(data: Uint8Array): Floats {
  const view = new DataView(data.buffer, data.byteOffset, data.length);
  const values = new Float32Array(data.length / 2);
  for (let i = 0; i < values.length; i++)
    values[i] = decodedValues[view.getUint16(2 * i, true)] ||= getFloat16(view, 2 * i, true);
  return values;
}
