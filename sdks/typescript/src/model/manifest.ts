// A device model's manifest.json. Its keys keep their stored names, and docs/porting.md defines each of them.

import { sha256 } from "@noble/hashes/sha2.js";
import { bytesToHex } from "@noble/hashes/utils.js";
import { getErrorMessage, ModelError } from "../errors.js";
import type { ModelFiles } from "../platform.js";

export const MANIFEST_NAME = "manifest.json";
export const SCALES = ["valence", "arousal", "dominance"] as const;
export type Scale = (typeof SCALES)[number];

const FORMAT = 2;
/** The values of the keys that the manifests of earlier releases lack. */
const MANIFEST_DEFAULTS = {
  answers: { link_threshold: 0.6, cluster_threshold: 0.7, min_centroid_s: 4, carried_reliability: 1 },
  corrections: { full_bandwidth_count: 10 },
  diarization: {
    change_threshold: 0.6,
    change_window_s: 2.4,
    change_noise_s: 0.6,
    change_pause_weight: 0.5,
    min_turn_s: 0.64,
    identification_threshold: 0.425,
    identification_scale: 12,
  },
};

/** Parameters of the VAD's gain control and endpointing. Lengths are in frames of 32 ms. */
export interface VadOptions {
  remove_offset: boolean;
  target_db: number;
  headroom_db: number;
  release_db_per_row: number;
  floor_rise_db_per_row: number;
  onset: number;
  sustain: number;
  pause: number;
  min_speech: number;
  pad_before: number;
  pad_after: number;
  long: number;
  breath: number;
  longest: number;
  cut_from: number;
  cut_before: number;
  speech_threshold: number;
}

/** Emotion prototypes, and the thresholds of speaker verification, agitation and audio quality. */
export interface PostprocessingConfig {
  word_scores: Record<string, number[]>;
  voice_known_s: number;
  voice_threshold: number;
  enrolment_threshold: number;
  voice_noise_s: number;
  link_threshold: number;
  cluster_threshold: number;
  min_centroid_s: number;
  carried_reliability: number;
  upset_weights: number[];
  upset_rise: number;
  short_s: number;
  clipped_ratio: number;
  narrowband_db: number;
}

/** Hyperparameters of the kernel regression on a user's corrections. */
export interface KernelConfig {
  offset: number;
  by_scores: number;
  by_coordinates: number;
  local: number;
  noise: number;
  reach: number;
  largest_error: number;
  stretch: number;
  full_bandwidth_count: number;
}

/** Parameters of speaker change detection and speaker identification. */
export interface DiarizationConfig {
  change_threshold: number;
  change_window_s: number;
  change_noise_s: number;
  change_pause_weight: number;
  min_turn_s: number;
  identification_threshold: number;
  identification_scale: number;
}

/** The names of the graphs that migrate from one encoder, and the ids of its model. An absent one is "". */
export type MigrationFiles = Record<"features" | "voice" | "space" | "head" | "space_id" | "bundle_id", string>;

export interface Manifest {
  format: number;
  kind: string;
  encoder: string;
  /** Stored features and speaker embeddings are valid for this encoder only. */
  encoder_id: string;
  /** A profile is valid for this space only. */
  space_id: string;
  /** A personal head is valid for this bundle only. */
  bundle_id: string;
  /** The scales that training had labels for. */
  scales: Scale[];
  /** The emotion classes. */
  words: string[];
  corpora: { name: string; licence: string; credit: string }[];
  /** For each graph, the outputs to use. */
  outputs: Record<string, string[]>;
  segmenter: VadOptions;
  answers: PostprocessingConfig;
  corrections: KernelConfig;
  diarization: DiarizationConfig;
  /** By the id of the source encoder. */
  migrations?: Partial<Record<string, MigrationFiles>>;
  /** Each file's SHA-256. */
  files: Record<string, string>;
  /** Each file's name in a model directory. */
  paths: Record<string, string>;
}

export function computeChecksum(data: Uint8Array): string {
  return bytesToHex(sha256(data));
}

export function parseManifest(data: Uint8Array): Manifest {
  let manifest: Partial<Manifest> | null;
  try {
    manifest = JSON.parse(new TextDecoder().decode(data)) as typeof manifest;
  } catch (cause) {
    throw new ModelError(`${MANIFEST_NAME} is corrupt or not voicekin's`, { cause });
  }
  if (manifest?.kind !== "device model") throw new ModelError(`${MANIFEST_NAME} does not describe a device model`);
  if (manifest.format !== FORMAT) {
    throw new ModelError(`the model has format ${String(manifest.format)}, and this SDK reads format ${FORMAT}`);
  }
  const completed = (["answers", "corrections", "diarization"] as const).map((key) => [
    key,
    { ...MANIFEST_DEFAULTS[key], ...manifest[key] },
  ]);
  return { ...manifest, ...Object.fromEntries(completed) } as Manifest;
}

/** Reads the manifest of a model directory, and then the files that it lists. */
export async function readModelDirectory(read: (path: string) => Promise<Uint8Array>): Promise<ModelFiles> {
  const manifest = await read(MANIFEST_NAME);
  const files = Object.entries(parseManifest(manifest).paths).map(async ([name, path]) => [name, await read(path)]);
  return { ...(Object.fromEntries(await Promise.all(files)) as ModelFiles), [MANIFEST_NAME]: manifest };
}

/** Returns a model's manifest and files, after verifying each file's checksum. */
export async function loadVerifiedModel(read: () => Promise<ModelFiles>): Promise<[Manifest, ModelFiles]> {
  const files = await read().catch((cause: unknown) => {
    throw new ModelError(`the model cannot be read: ${getErrorMessage(cause)}`, { cause });
  });
  const manifest = parseManifest(files[MANIFEST_NAME]);
  for (const [name, expected] of Object.entries(manifest.files)) {
    if (!(name in files)) throw new ModelError(`the model lacks ${name}`);
    if (computeChecksum(files[name]) !== expected)
      throw new ModelError(`${name} is corrupt: it does not match its checksum`);
  }
  return [manifest, files];
}
