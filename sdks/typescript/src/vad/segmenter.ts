// Splits a stream of samples into speech segments, in bounded memory.

import { concat, type Floats, SAMPLE_RATE } from "../arithmetic.js";
import type { Graph } from "../model/graph.js";
import type { VadOptions } from "../model/manifest.js";
import { Endpointer, type Span } from "./endpointing.js";
import { FRAME_SAMPLES, VadStream } from "./model.js";
import { isStationary } from "./stationarity.js";

const MIN_SEGMENT_SAMPLES = SAMPLE_RATE / 4;
const BLOCK_SAMPLES = 256 * FRAME_SAMPLES; // bounds the VAD's working memory

/** A segment's times in seconds from the start of the stream, and its 16 kHz samples. */
export interface SpeechSegment {
  start: number;
  end: number;
  samples: Floats;
}

/** Returns the part of `segment` between two sample indices, or null if it is shorter than 0.25 s. */
export function cropSegment(segment: SpeechSegment, startIndex: number, endIndex: number): SpeechSegment | null {
  const samples = segment.samples.subarray(startIndex, endIndex);
  if (samples.length < MIN_SEGMENT_SAMPLES) return null;
  const start = Math.round(segment.start * SAMPLE_RATE) + startIndex;
  return { start: start / SAMPLE_RATE, end: (start + samples.length) / SAMPLE_RATE, samples };
}

/**
 * Finds the speech in one stream of 16 kHz mono samples. The result is independent of the chunking.
 *
 * Digital silence resets the VAD, and its frame grid restarts at the next nonzero sample. A clip therefore gives the
 * same segments at any offset in silence, and a muted stream costs no inference.
 */
export class Segmenter {
  #region: NonSilentRegion | null = null;
  #buffer: Floats[] = [];

  /** `sampleCount` is the index of the first sample in the stream. */
  constructor(
    private readonly graph: Graph,
    private readonly options: VadOptions,
    private sampleCount = 0,
  ) {}

  /** Yields the segments that `samples` complete. The caller must not modify `samples` afterwards. */
  async *push(samples: Floats): AsyncGenerator<SpeechSegment> {
    for (let start = 0; start < samples.length; start += BLOCK_SAMPLES) {
      const block = samples.subarray(start, start + BLOCK_SAMPLES);
      this.#buffer.push(block);
      this.sampleCount += block.length;
      if (this.sampleCount >= (this.#region?.nextEndpointSample ?? 0)) yield* await this.processBuffer();
    }
  }

  /** Returns the remaining segments. The stream and its clock can continue afterwards. */
  async flush(): Promise<SpeechSegment[]> {
    const segments = [...(await this.processBuffer()), ...((await this.#region?.finish()) ?? [])];
    this.#region = null;
    return segments;
  }

  /** Returns the unfinished segment as of the last `processBuffer`, if there is one. */
  getOpenSegment(): SpeechSegment | null {
    return this.#region?.getOpenSegment() ?? null;
  }

  /** Runs the VAD on all buffered samples, and returns the segments that they complete. */
  async processBuffer(): Promise<SpeechSegment[]> {
    let samples = concat(this.#buffer.splice(0));
    const segments: SpeechSegment[] = [];
    while (samples.length) {
      if (!this.#region) {
        const firstNonzero = samples.findIndex(Boolean);
        if (firstNonzero < 0) break;
        samples = samples.subarray(firstNonzero);
        this.#region = new NonSilentRegion(this.graph, this.options, this.sampleCount - samples.length);
      }
      const [completed, remainder] = await this.#region.extend(samples);
      segments.push(...completed);
      samples = remainder;
      if (this.#region.hasEnded) this.#region = null;
    }
    return segments;
  }
}

/** The signal between two digital silences, on a frame grid that starts at sample `origin` of the stream. */
class NonSilentRegion {
  readonly #vad: VadStream;
  readonly #endpointer: Endpointer;
  readonly #minSilenceFrames: number;
  #samples = new Float32Array();
  /** The frame at which `#samples` starts. */
  #firstFrame = 0;
  #nextFrame = 0;
  #zeroFrames = 0;

  constructor(
    graph: Graph,
    options: VadOptions,
    private readonly origin: number,
  ) {
    this.#vad = new VadStream(graph, options);
    this.#endpointer = new Endpointer(options);
    this.#minSilenceFrames = options.pause;
  }

  get hasEnded(): boolean {
    return this.#zeroFrames === this.#minSilenceFrames;
  }

  /** The sample index before which no segment can end, so the VAD need not run. */
  get nextEndpointSample(): number {
    return this.origin + (this.#nextFrame + this.#endpointer.framesUntilEndpoint) * FRAME_SAMPLES;
  }

  /** Returns the segments that `samples` complete, and the samples after the end of the region. */
  async extend(samples: Floats): Promise<[SpeechSegment[], Floats]> {
    this.#samples = concat([this.#samples, samples]);
    const pending = this.#samples.subarray((this.#nextFrame - this.#firstFrame) * FRAME_SAMPLES);
    let end = 0;
    for (; end + FRAME_SAMPLES <= pending.length && !this.hasEnded; end += FRAME_SAMPLES) {
      this.#zeroFrames = pending.subarray(end, end + FRAME_SAMPLES).some(Boolean) ? 0 : this.#zeroFrames + 1;
    }
    const spans = end ? [...this.#endpointer.push(await this.#vad.computeProbabilities(pending.subarray(0, end)))] : [];
    if (this.hasEnded) spans.push(...this.#endpointer.close());
    const segments = spans.flatMap((span) => this.#extractSegment(span) ?? []);
    this.#nextFrame += end / FRAME_SAMPLES;
    this.#samples = this.#samples.subarray((this.#endpointer.firstPendingFrame - this.#firstFrame) * FRAME_SAMPLES);
    this.#firstFrame = this.#endpointer.firstPendingFrame;
    return [segments, pending.subarray(this.hasEnded ? end : pending.length)];
  }

  /** Ends the region as digital silence would. */
  async finish(): Promise<SpeechSegment[]> {
    return (await this.extend(new Float32Array((this.#minSilenceFrames + 1) * FRAME_SAMPLES)))[0];
  }

  getOpenSegment(): SpeechSegment | null {
    return this.#endpointer.openSpan && this.#extractSegment(this.#endpointer.openSpan);
  }

  #extractSegment(span: Span): SpeechSegment | null {
    const samples = this.#samples.subarray(...span.map((frame) => (frame - this.#firstFrame) * FRAME_SAMPLES));
    const [start, end] = span.map((frame) => (this.origin + frame * FRAME_SAMPLES) / SAMPLE_RATE);
    const segment = cropSegment(
      { start, end, samples },
      samples.findIndex(Boolean),
      samples.findLastIndex(Boolean) + 1,
    );
    return segment && !isStationary(segment.samples) ? segment : null;
  }
}
