// The tables of a user's store. A vector is stored with the id of its encoder, and is migrated when it is read.

import type { Floats } from "../arithmetic.js";
import { computeChecksum } from "../model/manifest.js";
import type { UnscoredSegment } from "../segment.js";

export interface EmbeddingRow {
  encoderId: string;
  seconds: number;
  embedding: Floats | null;
}

export interface SegmentRow extends EmbeddingRow {
  /** Identifies the segment in every table. */
  hash: string;
  features: Floats;
}

export interface EnrolmentRow extends SegmentRow {
  /** A subsampled audio fingerprint. */
  fingerprint: number[];
  isVouched: boolean;
  /** Whether the uploaded profile describes this row. */
  isUploaded: boolean;
  /** Whether the row has left the rolling window, and remains only because `isUploaded` is set. */
  isEvicted: boolean;
}

export interface LabelRow extends Omit<SegmentRow, "features"> {
  isUser: boolean;
}

export interface CorrectionRow extends SegmentRow {
  /** NaN for a scale that was not corrected. */
  labels: Floats;
}

export interface HistoryRow extends Omit<SegmentRow, "embedding" | "features"> {
  recordingId: string;
  /** The space of the row's coordinates. Null for a row from format 2, which has features only. */
  spaceId: string | null;
  /** Milliseconds since 1970. */
  time: number;
  /** Days since 1970, in the recording's time zone. */
  day: number;
  start: number;
  channel: number | null;
  /** Quantized to int8. */
  embedding: Uint8Array | null;
  /** Derived by attribution. Null is unknown, and counts in the trend. */
  isUser: boolean | null;
  /** The time from which the row's expiry is counted. */
  excludedSince: number | null;
  /** From the user's head and corrections. Null for a migrated row that has not been scored yet. */
  scores: Floats | null;
  /** The `PersonalScorer.id` that produced `scores`. While those are null, the id of the row's space. */
  scoredWith: string;
}

export interface UploadState {
  /** Changes whenever the uploaded profile does. */
  id: string;
  /** The `id` of the last upload that a server stored. */
  storedId: string;
  /** Whether the profile shares segments with the previous one. */
  needsNoise: boolean;
  /** The uploaded bytes, by space id. */
  profiles: Partial<Record<string, Uint8Array>>;
}

/** The history is split into pages. The tables of a page have their rows in the same order. */
export interface Tables {
  enrolment: EnrolmentRow[];
  /** The hashes of the latest enrolled segments, including those that have left the window. */
  enrolledHashes: string[];
  /** The speech that has left the window. */
  centroids: EmbeddingRow[];
  labels: LabelRow[];
  corrections: CorrectionRow[];
  upload: UploadState;
  [head: `head-${string}`]: { onnx: Uint8Array; uploadId: string };
  [page: `history-${number}`]: HistoryRow[];
  /** Float16. Empty for a row from format 2. */
  [page: `coordinates-${number}`]: Uint8Array[];
  /** Float16. Only the latest pages of each space have this table. */
  [page: `features-${number}`]: Uint8Array[];
  /** The start of each subsampled audio fingerprint, as int32. Empty for a migrated row. */
  [page: `fingerprints-${number}`]: Uint8Array[];
}

export function hashFeatures(features: ArrayBuffer): string {
  return computeChecksum(new Uint8Array(features)).slice(0, 16);
}

export function toSegmentRow({ features, voice, seconds, encoderId }: UnscoredSegment): SegmentRow {
  const embedding = voice && new Float32Array(voice.slice(0));
  return { hash: hashFeatures(features), encoderId, seconds, embedding, features: new Float32Array(features.slice(0)) };
}
