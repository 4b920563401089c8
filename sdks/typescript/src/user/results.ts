// The results of a user's calls.

export type Reason = "no speech" | "already counted" | "another voice" | "enrolment full" | "unreadable";
export type HeadState = "base" | "personal" | "other bundle" | "damaged";

/** A clip that was not enrolled, or only in part. */
export interface Skipped {
  /** The file's path or name, or null for audio without one. */
  source: string | null;
  reason: Reason;
  /** One human-readable line. */
  message: string;
}

/** The progress of the enrolment, in seconds of speech. All of it is already stored. */
export interface Progress {
  seconds: number;
  targetSeconds: number;
  segments: number;
  ready: boolean;
  /** The speech that this call enrolled. */
  addedSeconds: number;
  skipped: Skipped[];
}

export interface Status {
  progress: Progress;
  /** In any state but "personal", the base head is used. */
  head: HeadState;
  personalized: boolean;
  /** Whether the user has personalized, and doing so again would give another head. */
  headIsStale: boolean;
  /** Whether an early upload would be accepted, and would differ from the last one. */
  canPersonalize: boolean;
  /** The number of enrolled segments that no upload has described. */
  newSegments: number;
  /** Their duration. The profile changes once it reaches 100 s. */
  newSeconds: number;
  corrections: number;
  /** Whether enough speech is enrolled for speaker verification. */
  voiceKnown: boolean;
  /** The number of segments that count in the trend. */
  history: number;
  /** The duration of the history's speech that is attributed to other speakers. */
  excludedSeconds: number;
  /** The part of the enrolment that was migrated from another encoder. New speech replaces it. */
  carriedSeconds: number;
  /** Whether part of the enrolment comes from an encoder that this model cannot convert from. */
  otherEncoder: boolean;
  /** The URLs of the servers that acknowledged storing a record. */
  storedAt: string[];
}

export interface Upload {
  /** The size of the request message. */
  uploadedBytes: number;
  /** Every value about the voice in the request. It is empty for `fetchHead`. */
  profile: Float32Array;
}

/** A personal head that is now in use. */
export interface Personalization extends Upload {
  headBytes: number;
  /** The pseudonyms of the training speakers that the head was fine-tuned on, nearest first. */
  neighbours: string[];
  /** Whether the server has a newer model, which `updateModel` installs. */
  newerBundle: boolean;
}
