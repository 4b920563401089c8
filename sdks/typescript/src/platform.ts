// The interfaces that the SDK needs from its host. The package implements them for browsers and for Node.

import type { InferenceSessionFactory, TensorConstructor } from "onnxruntime-common";

/** The module `onnxruntime-web`, `onnxruntime-node` or `onnxruntime-react-native`. */
export interface Runtime {
  InferenceSession: InferenceSessionFactory;
  Tensor: TensorConstructor;
}

/** The content of a device model's files, each under its name in the manifest, and `manifest.json` itself. */
export type ModelFiles = Readonly<Record<string, Uint8Array>>;

/** One user's named records. Several tabs or processes may have the same ones open. */
export interface UserStorage {
  /** Returns the names that start with `prefix`, as a set or as the keys of a map. */
  list(prefix: string): Promise<ReadonlySet<string> | ReadonlyMap<string, unknown>>;
  read(name: string): Promise<Uint8Array | undefined>;
  /** Replaces the record atomically, and resolves once the write is durable. */
  write(name: string, data: Uint8Array): Promise<void>;
  remove(name: string): Promise<void>;
  /** Runs `job` under the exclusive lock of this name. Every write and removal is made under a lock. */
  locked<Result>(lock: string, job: () => Promise<Result>): Promise<Result>;
}

/** A part of a decoded recording, with an array of samples for each channel. */
export interface Block {
  channels: readonly Float32Array[];
  sampleRate: number;
  /** The timestamp gap before the block, as when a recorder was paused. */
  gapSeconds?: number;
  /** The number of audio tracks in the file. The default is 1. */
  trackCount?: number;
}

/** An encoded recording. A string is a path, which only Node can open. */
export type AudioFile = Blob | ArrayBuffer | Uint8Array | string;

export interface Platform {
  runtime: Runtime;
  /** Opens the records of the user with this name. */
  storage: (user: string) => UserStorage;
  /** Returns the files of the device model. */
  model: () => Promise<ModelFiles>;
  /** Decodes one audio track of a file. Without it, audio must be passed as samples. */
  decode?: (file: AudioFile, trackIndex?: number) => AsyncIterable<Block>;
  /** Opens the file at `path`. Without it, an RTTM file must be passed as a `Blob`. */
  openFile?: (path: string) => Promise<Blob>;
}
