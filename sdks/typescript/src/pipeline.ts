// From 16 kHz tracks to encoded segments: VAD, splitting by speaker, and the encoder. Files and streams share it.

import { SAMPLE_RATE } from "./arithmetic.js";
import type { Tracks } from "./audio/tracks.js";
import type { DeviceModel, EncoderOutput } from "./model/device.js";
import { findSpeakerChanges } from "./speaker-changes.js";
import type { Timeline } from "./turns.js";
import { FRAME_SAMPLES } from "./vad/model.js";
import { cropSegment, Segmenter, type SpeechSegment } from "./vad/segmenter.js";

export interface EncodedSegment extends SpeechSegment, Omit<EncoderOutput, "speakerFrames"> {
  /** Null for the mix. */
  channel: number | null;
  /** The label of the caller's turn that contains the segment. */
  speaker: string | null;
  isFinal: boolean;
}

/**
 * One segmenter for each track, on a common clock. Segments are encoded lazily, as the caller iterates.
 *
 * With a `timeline`, segments are split at its boundaries, and speaker change detection is off.
 */
export class SegmentPipeline {
  #segmenters = new Map<number | null, Segmenter>();
  #sampleCount = 0;

  constructor(
    private readonly model: DeviceModel,
    private readonly timeline?: Timeline,
  ) {}

  /** The duration of all input so far. */
  get elapsedS(): number {
    return this.#sampleCount / SAMPLE_RATE;
  }

  /** Yields the segments that `tracks` complete. */
  async *push(tracks: Tracks): AsyncGenerator<EncodedSegment> {
    if (tracks.size !== this.#segmenters.size || [...tracks.keys()].some((key) => !this.#segmenters.has(key))) {
      yield* this.flush();
      const { vad, manifest } = this.model;
      const createSegmenter = (): Segmenter => new Segmenter(vad, manifest.segmenter, this.#sampleCount);
      this.#segmenters = new Map([...tracks.keys()].map((channel) => [channel, createSegmenter()]));
    }
    this.#sampleCount += [...tracks.values()][0].length;
    for (const [channel, samples] of tracks)
      yield* this.#encodeAll(this.#segmenters.get(channel)?.push(samples), channel);
  }

  /** Yields the remaining segments. */
  async *flush(): AsyncGenerator<EncodedSegment> {
    for (const [channel, segmenter] of this.#segmenters) yield* this.#encodeAll(await segmenter.flush(), channel);
  }

  /** Yields any completed segments, then a non-final one for the current speaker of each track's open segment. */
  async *encodeInterim(): AsyncGenerator<EncodedSegment> {
    for (const [channel, segmenter] of this.#segmenters)
      yield* this.#encodeAll(await segmenter.processBuffer(), channel);
    for (const [channel, segmenter] of this.#segmenters) {
      const speech = segmenter.getOpenSegment();
      if (speech) yield* this.#encodeBySpeaker(speech, { channel, speaker: null, isFinal: false });
    }
  }

  /** Yields the segments of a whole recording, ordered by start time. */
  async *encodeRecording(recording: AsyncIterable<Tracks>): AsyncGenerator<EncodedSegment> {
    const { longest: maxSpeechFrames, pause: minSilenceFrames } = this.model.manifest.segmenter;
    const maxLatencyS = ((maxSpeechFrames + 2 * minSilenceFrames) * FRAME_SAMPLES) / SAMPLE_RATE;
    const pending: EncodedSegment[] = [];
    for await (const tracks of recording) {
      for await (const segment of this.push(tracks)) {
        if (tracks.size === 1 && !pending.length) yield segment;
        else pending.push(segment);
      }
      // A segment is held back until no other channel can produce one that starts earlier.
      pending.sort((a, b) => a.start - b.start);
      yield* pending.splice(0, pending.filter((segment) => segment.start < this.elapsedS - maxLatencyS).length);
    }
    for await (const segment of this.flush()) pending.push(segment);
    yield* pending.sort((a, b) => a.start - b.start);
    this.timeline?.checkDuration(this.elapsedS);
  }

  async *#encodeAll(
    segments: AsyncIterable<SpeechSegment> | SpeechSegment[] = [],
    channel: number | null,
  ): AsyncGenerator<EncodedSegment> {
    for await (const speech of segments) {
      if (!this.timeline) yield* this.#encodeBySpeaker(speech, { channel, speaker: null, isFinal: true });
      for (const [part, speaker] of this.timeline?.split(speech) ?? []) {
        const output = await this.model.encode(part.samples);
        if (output) yield { ...part, ...output, channel, speaker, isFinal: true };
      }
    }
  }

  /** Encodes `speech` once. Only if its speaker changes, it encodes each speaker's part again. */
  async *#encodeBySpeaker(
    speech: SpeechSegment,
    fields: Pick<EncodedSegment, "channel" | "speaker" | "isFinal">,
  ): AsyncGenerator<EncodedSegment> {
    const output = await this.model.encode(speech.samples);
    const changes = output?.speakerFrames
      ? findSpeakerChanges(speech.samples, output.speakerFrames, this.model.manifest.diarization)
      : [];
    const starts = [0, ...changes].slice(fields.isFinal ? 0 : -1);
    for (const [index, start] of starts.entries()) {
      const part = cropSegment(speech, start, starts.at(index + 1) ?? Infinity);
      const partOutput = changes.length && part ? await this.model.encode(part.samples) : output;
      if (part && partOutput) yield { ...part, ...partOutput, ...fields };
    }
  }
}
