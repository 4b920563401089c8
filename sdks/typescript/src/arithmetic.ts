// Array operations that JavaScript lacks.

import { fft } from "fourier-transform";

export const SAMPLE_RATE = 16_000;

export type Floats = Float32Array<ArrayBuffer>;
type Numbers = ArrayLike<number>;

export function sum(values: Numbers): number {
  let total = 0;
  for (let i = 0; i < values.length; i++) total += values[i];
  return total;
}

/** Returns the dot product over the length of `values`. `others` may be longer. */
export function dot(values: Numbers, others: Numbers): number {
  let total = 0;
  for (let i = 0; i < values.length; i++) total += values[i] * others[i];
  return total;
}

export function clamp(value: number, low: number, high: number): number {
  return Math.min(Math.max(value, low), high);
}

/** Returns the first index of the maximum. */
export function argmax(values: Numbers): number {
  let index = 0;
  for (let i = 1; i < values.length; i++) if (values[i] > values[index]) index = i;
  return index;
}

/** `Map.groupBy`, which Safari has only from 17.4. */
export function groupBy<Item, Key>(items: Iterable<Item>, getKey: (item: Item) => Key): Map<Key, Item[]> {
  const groups = new Map<Key, Item[]>();
  for (const item of items) {
    const key = getKey(item);
    if (!groups.get(key)?.push(item)) groups.set(key, [item]);
  }
  return groups;
}

export function computeMedian(values: readonly number[]): number {
  const [sorted, middle] = [values.toSorted((a, b) => a - b), (values.length - 1) / 2];
  return (sorted[Math.floor(middle)] + sorted[Math.ceil(middle)]) / 2;
}

/** Returns the weighted mean of each column. The default `weights` are equal. */
export function averageRows(rows: readonly Numbers[], weights: Numbers = rows.map(() => 1)): Float64Array {
  const [mean, total] = [new Float64Array(rows[0].length), sum(weights)];
  rows.forEach((row, index) => {
    for (let i = 0; i < mean.length; i++) mean[i] += row[i] * weights[index];
  });
  return mean.map((value) => value / total);
}

/** Returns `vector` scaled to unit length. */
export function normalize(vector: Numbers): Floats {
  const norm = Math.sqrt(dot(vector, vector)) || 1;
  return Float32Array.from(vector, (value) => value / norm);
}

export function concat(parts: readonly Numbers[]): Floats {
  const result = new Float32Array(sum(parts.map((part) => part.length)));
  let offset = 0;
  for (const part of parts) {
    result.set(part, offset);
    offset += part.length;
  }
  return result;
}

/** Joins consecutive chunks, each of which has an array for each channel. */
export function concatChannels(chunks: readonly (readonly Floats[])[]): Floats[] {
  return chunks[0].map((_, channel) => concat(chunks.map((chunk) => chunk[channel])));
}

/** Returns views of `values` as `rowCount` rows of equal length. */
export function splitRows(values: Floats, rowCount: number): Floats[] {
  const width = values.length / rowCount;
  return Array.from({ length: rowCount }, (_, row) => values.subarray(row * width, (row + 1) * width));
}

export function toDecibels(power: number): number {
  return 10 * Math.log10(Math.max(power, 1e-20));
}

/** Returns a function that computes the Hann-windowed power spectrum of the first `length` samples, less `dcOffset`. */
export function createPowerSpectrum(length: number): (frame: Floats, dcOffset?: number) => Float64Array {
  const window = Float64Array.from({ length }, (_, i) => 0.5 - 0.5 * Math.cos((2 * Math.PI * i) / (length - 1)));
  const windowed = new Float64Array(length);
  return (frame, dcOffset = 0) => {
    for (let i = 0; i < length; i++) windowed[i] = (frame[i] - dcOffset) * window[i];
    const [real, imaginary] = fft(windowed);
    const power = new Float64Array(real.length);
    for (let i = 0; i < power.length; i++) power[i] = real[i] ** 2 + imaginary[i] ** 2;
    return power;
  };
}
