// Declarations for the dependencies that ship no types.

declare module "fourier-transform" {
  /** Returns the real and imaginary parts, in arrays that the next call overwrites. */
  export function fft(samples: ArrayLike<number>): [Float64Array, Float64Array];
  export function ifft(real: Float64Array, imaginary: Float64Array, output: Float64Array): Float64Array;
}

declare module "audio-type" {
  export default function audioType(header: Uint8Array): string | undefined;
}
