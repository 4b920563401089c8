// Derives segment boundaries from frame-level speech probabilities. All lengths are in frames of 32 ms.

import { argmax } from "../arithmetic.js";
import type { VadOptions } from "../model/manifest.js";

/** The first frame, and the frame after the last. */
export type Span = [number, number];

/** Converts probabilities to padded, non-overlapping spans, with hysteresis. */
export class Endpointer {
  #frameCount = 0;
  #previousEnd = 0;
  /** The probabilities since the start of the open span. */
  #openProbabilities: number[] = [];
  #speechFrames = 0;
  #silenceFrames = 0;

  constructor(private readonly options: VadOptions) {}

  /** The minimum number of further frames before silence can end a span. */
  get framesUntilEndpoint(): number {
    return this.options.pause + (this.#openProbabilities.length ? -this.#silenceFrames : this.options.min_speech);
  }

  /** The earliest frame that a later span can contain. */
  get firstPendingFrame(): number {
    if (this.#openProbabilities.length) return this.#frameCount - this.#openProbabilities.length;
    return Math.max(this.#frameCount - this.options.pad_before, this.#previousEnd);
  }

  /** The span that `close` would output now, or null if it has too little speech. */
  get openSpan(): Span | null {
    if (this.#speechFrames < this.options.min_speech) return null;
    return [this.firstPendingFrame, this.#frameCount - Math.max(this.#silenceFrames - this.options.pad_after, 0)];
  }

  /** Yields the spans that these frames complete. */
  *push(probabilities: Iterable<number>): Generator<Span> {
    const { onset: onsetThreshold, sustain: offsetThreshold, long: softMaxFrames, longest: maxFrames } = this.options;
    const { pause: minSilenceFrames, breath: minSilenceFramesAfterSoftMax } = this.options;
    for (const probability of probabilities) {
      if (!this.#openProbabilities.length) {
        if (probability < onsetThreshold) {
          this.#frameCount++;
          continue;
        }
        this.#openProbabilities = new Array<number>(this.#frameCount - this.firstPendingFrame).fill(0);
      }
      this.#frameCount++;
      const length = this.#openProbabilities.push(probability);
      if (probability >= onsetThreshold) this.#speechFrames++;
      this.#silenceFrames = probability < offsetThreshold ? this.#silenceFrames + 1 : 0;
      const minSilence = length < softMaxFrames ? minSilenceFrames : minSilenceFramesAfterSoftMax;
      if (this.#silenceFrames >= minSilence) yield* this.close();
      else if (length === maxFrames) yield this.#splitOpenSpan();
    }
  }

  /** Ends the open span, and yields it if it has enough speech. */
  *close(): Generator<Span> {
    const span = this.openSpan;
    if (span) {
      this.#previousEnd = span[1];
      yield span;
    }
    [this.#openProbabilities, this.#speechFrames, this.#silenceFrames] = [[], 0, 0];
  }

  /** Splits continuous speech at the frame with the lowest probability. */
  #splitOpenSpan(): Span {
    const { cut_from: searchStart, cut_before: searchEnd } = this.options;
    const length = searchStart + argmax(this.#openProbabilities.slice(searchStart, searchEnd).map((value) => -value));
    const start = this.firstPendingFrame;
    this.#openProbabilities.splice(0, length);
    this.#previousEnd = start + length;
    return [start, this.#previousEnd];
  }
}
