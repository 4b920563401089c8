// The exports that all entry points share.

export type { AudioOptions, ChannelChoice, Samples } from "./audio/convert.js";
export type { Audio } from "./audio/reader.js";
export { CloudClient, type CloudOptions } from "./cloud/client.js";
export { AudioError, CloudError, CorrectionError, EnrolmentError, ModelError, VoicekinError } from "./errors.js";
export type { Manifest, Scale } from "./model/manifest.js";
export type { AudioFile, Block, ModelFiles, Platform, Runtime, UserStorage } from "./platform.js";
export type { Recognizer } from "./recognizer.js";
export type { PredictOptions } from "./scorer.js";
export type { Segment } from "./segment.js";
export type { QualityWarning } from "./quality.js";
export type { Chunks, Stream, StreamOptions } from "./stream.js";
export { type Mean, summarise, type Summary } from "./summary.js";
export type { Turn, Turns } from "./turns.js";
export type { Correction } from "./user/corrections.js";
export type { Group, GroupPredictOptions, GroupStreamOptions } from "./user/group.js";
export type { PersonalizeOptions } from "./user/personalization.js";
export type { Period } from "./user/trend.js";
export type { Personalization, Progress, Skipped, Status, Upload } from "./user/results.js";
export type {
  EnrollOptions,
  UpdateModelOptions,
  User,
  UserOptions,
  UserPredictOptions,
  UserStreamOptions,
} from "./user/user.js";
