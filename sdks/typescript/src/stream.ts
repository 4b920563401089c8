// Scoring of live audio.

import type { AudioOptions, Samples } from "./audio/convert.js";
import type { TrackConverter, Tracks } from "./audio/tracks.js";
import { AudioError } from "./errors.js";
import type { EncodedSegment, SegmentPipeline } from "./pipeline.js";
import { Queue } from "./queue.js";
import type { Segment } from "./segment.js";

const MIN_INTERIM_INTERVAL_S = 0.1;

export interface StreamOptions extends AudioOptions {
  sampleRate: number;
  /** Also return the utterance so far at this interval, with `isFinal: false`. */
  interimIntervalS?: number;
  /** Receives the failures that do not stop the scoring. The default is `console.warn`. */
  onWarning?: (message: string) => unknown;
}

export type Chunks = AsyncIterable<Samples> | Iterable<Samples>;

/**
 * One source of audio, in chunks of any size. Its final segments are those of `predict` on the same audio.
 *
 * Calls are processed in order, so a caller need not await one before the next. A stream needs no closing.
 */
export class Stream {
  readonly #queue = new Queue();
  readonly #interimIntervalS: number;
  #nextInterimS: number;

  constructor(
    private readonly converter: TrackConverter,
    private readonly pipeline: SegmentPipeline,
    private readonly score: (encoded: EncodedSegment) => Promise<Segment>,
    interimIntervalS: number,
  ) {
    if (!(interimIntervalS >= MIN_INTERIM_INTERVAL_S)) {
      throw new AudioError(`interimIntervalS must be at least ${MIN_INTERIM_INTERVAL_S}, not ${interimIntervalS}`);
    }
    this.#interimIntervalS = this.#nextInterimS = interimIntervalS;
  }

  /**
   * Processes the next audio.
   *
   * @param chunk Samples of any length. The caller may reuse the array immediately.
   * @returns The segments that `chunk` completes, usually none, followed by an interim reading if one is due.
   * @throws {AudioError} The samples have invalid values, or lack the channel. The stream is unchanged.
   */
  async push(chunk: Samples): Promise<Segment[]> {
    const converted = this.converter.push(chunk);
    const elapsedS = this.converter.elapsedS + 1e-6; // rounding can leave it just short of a multiple of the interval
    if (elapsedS < this.#nextInterimS) return this.#process(converted);
    this.#nextInterimS = (Math.floor(elapsedS / this.#interimIntervalS) + 1) * this.#interimIntervalS;
    return this.#process(converted, this.pipeline.encodeInterim());
  }

  /** Returns the remaining segments. The stream and its clock can continue afterwards. */
  async flush(): Promise<Segment[]> {
    return this.#process(this.converter.flush(), this.pipeline.flush());
  }

  /** Returns the duration of all input so far. Segment times are on this clock. */
  secondsHeard(): Promise<number> {
    return Promise.resolve(this.converter.elapsedS);
  }

  /** Scoring starts after the pipeline has finished, so that an error from `score` leaves the pipeline consistent. */
  #process(converted: Tracks[], lastStep?: AsyncIterable<EncodedSegment>): Promise<Segment[]> {
    return this.#queue.run(async () => {
      const encoded: EncodedSegment[] = [];
      for (const step of [...converted.map((tracks) => this.pipeline.push(tracks)), lastStep ?? []]) {
        for await (const segment of step) encoded.push(segment);
      }
      const segments: Segment[] = [];
      for (const segment of encoded) segments.push(await this.score(segment));
      return segments;
    });
  }
}

/** Yields the segments of `chunks`. It requests a chunk only after the previous one's segments are consumed. */
export async function* scoreChunks(openStream: () => Promise<Stream>, chunks: Chunks): AsyncGenerator<Segment> {
  const stream = await openStream();
  try {
    for await (const chunk of chunks) yield* await stream.push(chunk);
  } catch (error) {
    yield* await stream.flush(); // the speech before an interruption is still valid
    throw error;
  }
  yield* await stream.flush();
}

export async function emitWarning({ onWarning }: Pick<StreamOptions, "onWarning">, message: string): Promise<void> {
  if (onWarning) await onWarning(message);
  else console.warn(`voicekin: ${message}`);
}
