import type { QualityWarning } from "./quality.js";

/**
 * A speech segment: its times in seconds, and its scores from -1 to 1, where 0 is neutral.
 *
 * A value that the model cannot predict is null. A segment is plain data, so IndexedDB can store it.
 */
export interface Segment {
  start: number;
  end: number;
  /** The duration of the speech. For a pooled segment, it excludes the pauses. */
  seconds: number;
  valence: number | null;
  arousal: number | null;
  dominance: number | null;
  /** The most probable emotion class. */
  emotion: string | null;
  /** The probability of `emotion`. */
  confidence: number | null;
  /** The probability of each emotion class. */
  probabilities: Record<string, number> | null;
  /** Whether the speaker is the user, or a member of the group. Null without a speaker reference. */
  isUser: boolean | null;
  /** The head that produced the scores. */
  scoredBy: "base" | "personal";
  /** The properties of the audio that make the predictions less reliable. */
  warnings: QualityWarning[];
  /** The channel index, or null for the mix. */
  channel: number | null;
  /** The name of a group's member, or the label of a turn. */
  speaker: string | null;
  /** The probability that a group's `speaker` is correct, also where that is null for a guest. Null for a turn. */
  speakerProbability: number | null;
  /** False for a stream's interim reading, which later segments supersede. */
  isFinal: boolean;
  /** The encoder's feature vector, as float32. It is personal data, so it is a buffer, which `JSON.stringify` omits. */
  features: ArrayBuffer;
  /** The speaker embedding, in the same form. It identifies the speaker, so keep it on the device. */
  voice: ArrayBuffer | null;
  /** The encoder that produced `features` and `voice`. They are not valid for any other. */
  encoderId: string;
  /** For a result of `score` or `pool`, the segments that it pools. */
  parts?: Segment[];
}

/** The fields of a segment that no head affects. Segments that earlier versions stored lack the optional ones. */
export type UnscoredSegment = Pick<
  Segment,
  "start" | "end" | "seconds" | "warnings" | "features" | "voice" | "encoderId"
> &
  Partial<Pick<Segment, "channel" | "speaker" | "speakerProbability" | "isFinal" | "parts">>;

export function isInterim(segment: UnscoredSegment): boolean {
  return segment.isFinal === false;
}

/** Returns `speaker` if it comes from the caller's turns. One from speaker identification has a probability. */
export function getTurnLabel({ speaker = null, speakerProbability = null }: UnscoredSegment): string | null {
  return speakerProbability === null ? speaker : null;
}
