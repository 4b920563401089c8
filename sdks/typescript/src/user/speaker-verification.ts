// Speaker verification by cosine similarity to centroids of speaker embeddings. It is not authentication.

import { argmax, averageRows, type Floats } from "../arithmetic.js";
import type { PostprocessingConfig as Config } from "../model/manifest.js";
import { TARGET_SECONDS } from "../model/profile.js";
import { sumSeconds } from "../summary.js";

/** A segment's embedding is pooled with those of at most this many segments on each side. */
export const CONTEXT_SEGMENTS = 8;

/** The speaker embedding of a segment, or the mean embedding of several, with the duration of their speech. */
export interface Evidence {
  embedding: Floats;
  seconds: number;
}

/** The shared `dot` is several times slower in a trend, because it is called with many array types. */
export function dotFloats(values: Floats, others: Floats): number {
  let [even, odd, i] = [0, 0, 0]; // two sums halve the chain of dependent additions
  for (; i + 1 < values.length; i += 2) {
    even += values[i] * others[i];
    odd += values[i + 1] * others[i + 1];
  }
  return even + odd + (i < values.length ? values[i] * others[i] : 0);
}

/** Returns the reciprocal of the embedding's norm and of its expected cosine to the speaker's true centroid. */
function computeGain({ embedding, seconds }: Evidence, config: Config): number {
  const cappedS = Math.min(seconds, TARGET_SECONDS);
  return Math.sqrt((cappedS + config.voice_noise_s) / cappedS / (dotFloats(embedding, embedding) || 1));
}

/** Returns the vector whose dot product with another direction estimates the cosine between the true centroids. */
export function computeDirection(evidence: Evidence, config: Config, reliability = 1): Floats {
  const gain = computeGain(evidence, config) / reliability;
  return evidence.embedding.map((value) => value * gain);
}

export function averageEvidence(items: readonly Evidence[]): Evidence {
  const [embeddings, durationsS] = [items.map((each) => each.embedding), items.map((each) => each.seconds)];
  return { embedding: new Float32Array(averageRows(embeddings, durationsS)), seconds: sumSeconds(items) };
}

/** Adds each item to the most similar centroid, or makes it a new centroid if no similarity reaches `threshold`. */
export function mergeCentroids(
  centroids: readonly Evidence[],
  items: readonly Evidence[],
  config: Config,
  threshold = config.enrolment_threshold,
): Evidence[] {
  const [merged, directions] = [[...centroids], centroids.map((each) => computeDirection(each, config))];
  for (const item of items) {
    const direction = computeDirection(item, config);
    const similarities = directions.map((each) => dotFloats(each, direction));
    const index = similarities.some((each) => each >= threshold) ? argmax(similarities) : merged.length;
    // Beyond TARGET_SECONDS, older speech decays exponentially.
    const previous = merged.at(index);
    merged[index] = averageEvidence(
      previous ? [{ ...previous, seconds: Math.min(previous.seconds, TARGET_SECONDS) }, item] : [item],
    );
    directions[index] = computeDirection(merged[index], config);
  }
  return merged;
}

/** The directions of the centroids of the user's speech, and of speech that was labelled as another speaker's. */
export class SpeakerReference {
  constructor(
    private readonly config: Config,
    readonly userDirections: readonly Floats[],
    private readonly otherDirections: readonly Floats[],
  ) {}

  /** Returns the duration-compensated cosine to the user's nearest centroid, or -1 if another speaker's is nearer. */
  computeSimilarity(evidence: Evidence): number {
    const gain = computeGain(evidence, this.config);
    const [user, other] = [this.userDirections, this.otherDirections].map(
      (directions) => gain * Math.max(...directions.map((each) => dotFloats(each, evidence.embedding))),
    );
    return other > user && other >= this.config.enrolment_threshold ? -1 : user;
  }

  verify(evidence: Evidence, threshold = this.config.voice_threshold): boolean {
    return this.computeSimilarity(evidence) >= threshold;
  }

  /**
   * Returns the reference with one more centroid: that of the `pooled` embeddings that match it closely.
   *
   * An enrolment is mostly neutral speech. This centroid also covers the emotions and microphones of daily use.
   */
  adapt(pooled: readonly PooledEvidence[]): SpeakerReference {
    const matches = pooled.filter((each) => this.verify(each, this.config.enrolment_threshold));
    const items = matches.map(({ embedding, ownSeconds }) => ({ embedding, seconds: ownSeconds }));
    if (sumSeconds(items) < this.config.voice_known_s) return this;
    const direction = computeDirection(averageEvidence(items), this.config);
    return new SpeakerReference(this.config, [...this.userDirections, direction], this.otherDirections);
  }
}

export interface PooledEvidence extends Evidence {
  /** The duration of the segment itself. */
  ownSeconds: number;
}

/**
 * Pools each segment's embedding with those of nearby segments that appear to have the same speaker.
 *
 * @param segments Consecutive segments of one recording, with embeddings of unit length.
 * @returns Embeddings of unit length, with the duration of the speech behind each.
 */
export function poolLinkedEmbeddings(
  segments: readonly (Evidence & { channel: number | null })[],
  config: Config,
): PooledEvidence[] {
  const gains = segments.map((each) => computeGain(each, config));
  const pooled = segments.map(({ embedding, seconds }) => ({
    embedding: new Float32Array(embedding.length),
    seconds: 0,
    ownSeconds: seconds,
  }));
  const accumulate = (total: Evidence, { embedding, seconds }: Evidence): void => {
    for (let i = 0, sums = total.embedding; i < embedding.length; i++) sums[i] += seconds * embedding[i];
    total.seconds += seconds;
  };
  segments.forEach((segment, i) => {
    accumulate(pooled[i], segment);
    for (let j = Math.max(i - CONTEXT_SEGMENTS, 0); j < i; j++) {
      const similarity = gains[i] * gains[j] * dotFloats(segment.embedding, segments[j].embedding);
      if (segment.channel !== segments[j].channel || similarity < config.link_threshold) continue;
      accumulate(pooled[i], segments[j]);
      accumulate(pooled[j], segment);
    }
  });
  for (const { embedding } of pooled) normalizeInPlace(embedding);
  return pooled;
}

export function normalizeInPlace(vector: Floats): Floats {
  const gain = 1 / Math.sqrt(dotFloats(vector, vector) || 1);
  for (let i = 0; i < vector.length; i++) vector[i] *= gain;
  return vector;
}
