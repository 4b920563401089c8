// The scoring methods that `Recognizer`, `User` and `Group` share.

import { argmax, averageRows, clamp, type Floats, normalize } from "./arithmetic.js";
import type { AudioOptions } from "./audio/convert.js";
import { type Audio, getSourceName, readTracks } from "./audio/reader.js";
import { TrackConverter } from "./audio/tracks.js";
import { AudioError, ModelError } from "./errors.js";
import type { DeviceModel } from "./model/device.js";
import { type Manifest, type Scale, SCALES } from "./model/manifest.js";
import { type EncodedSegment, SegmentPipeline } from "./pipeline.js";
import type { Platform } from "./platform.js";
import { checkAudioQuality, QUALITY_WARNINGS } from "./quality.js";
import { getTurnLabel, isInterim, type Segment, type UnscoredSegment } from "./segment.js";
import { type Chunks, scoreChunks, Stream, type StreamOptions } from "./stream.js";
import { type Predictions, sumSeconds } from "./summary.js";
import { loadTimeline, type Turns } from "./turns.js";

export interface PredictOptions extends AudioOptions {
  /** A diarizer's output. Segments end at its boundaries, and `speaker` is its label. `channel` defaults to "mix". */
  turns?: Turns;
  /** Receives each segment as soon as it is scored, for progress through a long recording. */
  onSegment?: (segment: Segment) => unknown;
}

/** One segment's scores, with the head that was used and the result of speaker verification or identification. */
export interface HeadOutput
  extends Pick<Segment, "isUser" | "scoredBy">, Partial<Pick<Segment, "speaker" | "speakerProbability">> {
  scores: Floats;
}

/** Scores audio with the base head. Subclasses select another head. Calls may run concurrently. */
export abstract class Scorer<Options extends PredictOptions = PredictOptions> {
  constructor(
    protected model: DeviceModel,
    protected readonly platform: Platform,
  ) {}

  /**
   * Finds the speech in a recording, and scores each segment.
   *
   * @param audio A `File`, a `Blob`, the bytes of a file, a path in Node, or samples with their `sampleRate`.
   * @returns The segments, ordered by start time. The list is empty for audio without speech.
   * @throws {AudioError} The audio cannot be read or lacks `channel`, or `turns` is invalid for it.
   */
  async predict(audio: Audio, options?: Options): Promise<Segment[]> {
    const segments: Segment[] = [];
    for await (const encoded of this.encodeSegments(audio, options)) {
      const segment = await this.scoreEncoded(encoded);
      segments.push(segment);
      await options?.onSegment?.(segment);
    }
    return segments;
  }

  /**
   * Yields the segments of live audio. If `chunks` throws, the remaining segments come before the error.
   *
   * @param chunks The audio, as for `Stream.push`. No chunk is read ahead of the consumer.
   * @param options The options of `stream`.
   */
  predictAsync(chunks: Chunks, options: Parameters<this["stream"]>[0]): AsyncGenerator<Segment> {
    return scoreChunks(() => this.stream(options), chunks);
  }

  /**
   * Scores a recording as one utterance. The arguments are those of `predict`, and it has the errors of `pool` too.
   *
   * @returns One segment from the first speech to the last, or null if there is no speech.
   */
  async score(audio: Audio, options?: Options): Promise<Segment | null> {
    return this.pool(await this.predict(audio, options));
  }

  /**
   * Scores `segments` as one utterance, with this object's head, whichever object produced them.
   *
   * @param segments Segments of one recording or stream, in order.
   * @returns One segment, scored from their duration-weighted mean features, or null if `segments` is empty.
   * @throws {AudioError} The segments have different channels, or different turn labels.
   * @throws {ModelError} A segment comes from an encoder that this model cannot convert from.
   */
  async pool(segments: readonly Segment[]): Promise<Segment | null> {
    if (segments.length < 2) return (await this.rescore(segments)).at(0) ?? null;
    const parts = await Promise.all(segments.map((segment) => this.migrateSegment(segment)));
    const channels = [...new Set(parts.flatMap((each) => each.channel ?? []))];
    const labels = [...new Set(parts.flatMap((each) => getTurnLabel(each) ?? []))];
    if (channels.length > 1) {
      throw new AudioError('cannot pool channels that contain different speakers: choose a channel, or "mix"');
    }
    if (labels.length > 1) throw new AudioError(`cannot pool turns of different speakers: ${labels.join(", ")}`);
    const [durationsS, seconds] = [parts.map((each) => each.seconds), sumSeconds(parts)];
    const average = (vectors: ArrayBuffer[]): Float64Array => {
      const rows = vectors.map((vector) => new Float32Array(vector));
      return averageRows(rows, durationsS);
    };
    const embeddings = parts.flatMap((each) => each.voice ?? []);
    const applies = {
      clipped: parts.some((each) => each.warnings.includes("clipped")),
      narrowband: sumSeconds(parts.filter((each) => each.warnings.includes("narrowband"))) > seconds / 2,
      short: seconds < this.model.manifest.answers.short_s,
    };
    return this.scoreSegment({
      start: parts[0].start,
      end: parts[parts.length - 1].end,
      seconds,
      features: Float32Array.from(average(parts.map((each) => each.features))).buffer,
      voice: embeddings.length === parts.length ? normalize(average(embeddings)).buffer : null,
      encoderId: parts[0].encoderId,
      warnings: QUALITY_WARNINGS.filter((warning) => applies[warning]),
      channel: channels.at(0),
      speaker: labels.at(0),
      isFinal: !parts.some(isInterim),
      parts: segments.flatMap((each) => each.parts ?? each),
    });
  }

  /**
   * Scores stored segments again without their audio, for example after personalization or a correction.
   *
   * @throws {ModelError} A segment comes from an encoder that this model cannot convert from.
   */
  async rescore(segments: readonly Segment[]): Promise<Segment[]> {
    const rescored: Segment[] = [];
    for (const segment of segments) rescored.push(await this.scoreSegment(await this.migrateSegment(segment)));
    return rescored;
  }

  /**
   * Opens a stream that scores live audio. It has no look-ahead, so by default the channels are mixed until two of
   * them have each been dominant for a second, and are scored separately from then on.
   *
   * @throws {AudioError} An option is outside its limits.
   */
  stream(options: StreamOptions): Promise<Stream> {
    return this.openStream(options, (encoded) => this.scoreEncoded(encoded));
  }

  /** Returns the model's manifest, with its emotion classes, its ids, and the attributions of its training data. */
  describeModel(): Promise<Manifest> {
    return Promise.resolve(this.model.manifest);
  }

  /** Scores one segment. `User` adds speaker verification, the personal head and corrections. */
  protected async runHead({ features }: UnscoredSegment): Promise<HeadOutput> {
    const [scores] = await this.model.head.score(await this.model.project([new Float32Array(features)]));
    return { scores, isUser: null, scoredBy: "base" };
  }

  /** Yields the segments of the first audio track that has speech. */
  protected async *encodeSegments(audio: Audio, options: PredictOptions = {}): AsyncGenerator<EncodedSegment> {
    const { turns, channel = turns === undefined ? undefined : "mix" } = options;
    const timeline = turns === undefined ? undefined : await loadTimeline(this.platform, turns, getSourceName(audio));
    for (const recording of readTracks(this.platform, audio, { ...options, channel })) {
      let hasSpeech = false;
      for await (const encoded of new SegmentPipeline(this.model, timeline).encodeRecording(recording)) {
        hasSpeech = true;
        yield encoded;
      }
      if (hasSpeech) return;
    }
  }

  /** Opens a stream that passes its final segments to `score`, which may store them. Interim ones bypass it. */
  protected openStream(options: StreamOptions, score: (encoded: EncodedSegment) => Promise<Segment>): Promise<Stream> {
    const scoreAny: typeof score = (encoded) => (encoded.isFinal ? score(encoded) : this.scoreEncoded(encoded));
    const [pipeline, intervalS] = [new SegmentPipeline(this.model), options.interimIntervalS ?? Infinity];
    return new Promise((resolve) => resolve(new Stream(new TrackConverter(options), pipeline, scoreAny, intervalS)));
  }

  protected async scoreEncoded(encoded: EncodedSegment): Promise<Segment> {
    // A stream keeps the encoder that it was opened with, also after a model update.
    return this.scoreSegment(await this.migrateSegment(this.toUnscoredSegment(encoded)));
  }

  protected toUnscoredSegment({ samples, features, speakerEmbedding, ...fields }: EncodedSegment): UnscoredSegment {
    const vectors = { features: features.slice().buffer, voice: speakerEmbedding?.slice().buffer ?? null };
    const warnings = checkAudioQuality(samples, this.model.manifest.answers);
    return { ...fields, ...vectors, seconds: fields.end - fields.start, warnings };
  }

  protected async scoreSegment(segment: UnscoredSegment, headOutput?: HeadOutput): Promise<Segment> {
    const { manifest } = this.model;
    const { start, end, seconds, warnings, channel = null, isFinal = true, features, voice, encoderId } = segment;
    const output = headOutput ?? (await this.runHead(segment));
    const { scores, isUser, scoredBy, speaker = getTurnLabel(segment), speakerProbability = null } = output;
    const emotions = (await this.model.classifyEmotions([scores], [seconds]))?.[0];
    return {
      start,
      end,
      ...toPredictions(manifest, seconds, scores, emotions),
      confidence: emotions ? Math.max(...emotions) : null,
      probabilities: emotions ? Object.fromEntries(manifest.words.map((label, i) => [label, emotions[i]])) : null,
      ...{ isUser, scoredBy, warnings, channel, speaker, speakerProbability, isFinal, features, voice, encoderId },
      ...(segment.parts && { parts: segment.parts }),
    };
  }

  /** Returns `segment` with its vectors mapped to this model's encoder, if another encoder produced them. */
  protected async migrateSegment<Stored extends UnscoredSegment>(segment: Stored): Promise<Stored> {
    const encoderId = this.model.manifest.encoder_id;
    if (segment.encoderId === encoderId) return segment;
    const migration = await this.model.loadMigration(segment.encoderId);
    if (!migration) throw new ModelError("a segment comes from another encoder: score its audio with this model");
    const [features] = await migration.mapFeatures([new Float32Array(segment.features)]);
    const embeddings = segment.voice && (await migration.mapSpeakerEmbeddings([new Float32Array(segment.voice)]));
    return { ...segment, features: features.slice().buffer, voice: embeddings?.[0].slice().buffer ?? null, encoderId };
  }
}

/** Converts a row of scores and a row of emotion probabilities to named fields. */
export function toPredictions(manifest: Manifest, seconds: number, scores: Floats, emotions?: Floats): Predictions {
  const getScore = (scale: Scale): number | null =>
    manifest.scales.includes(scale) ? clamp(scores[SCALES.indexOf(scale)], -1, 1) : null;
  const emotion = emotions ? manifest.words[argmax(emotions)] : null;
  return {
    seconds,
    valence: getScore("valence"),
    arousal: getScore("arousal"),
    dominance: getScore("dominance"),
    emotion,
  };
}
