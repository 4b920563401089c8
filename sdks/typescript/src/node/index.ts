// The entry point for Node. It has the browser's exports too, because server-side rendering imports it.

import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { readModelDirectory } from "../model/manifest.js";
import type { ModelFiles, Platform } from "../platform.js";
import { createRecognizer as createOnPlatform, type Recognizer } from "../recognizer.js";
import { platform } from "./platform.js";
import { workerRuntime } from "./worker-runtime.js";

export { type Microphone, openMicrophone } from "../browser/microphone.js";
export * from "../shared.js";

export interface RecognizerOptions extends Partial<Omit<Platform, "model">> {
  /** A directory from `voicekin-cloud export`, or the result of `downloadModel`. The default is the packaged model. */
  model?: string | ModelFiles;
}

/**
 * Loads a model. Inference runs in a worker thread, unless `runtime` is set. The other options replace parts of the default platform.
 *
 * @throws {ModelError} The model is missing or corrupt.
 */
export function createRecognizer({ model, ...overrides }: RecognizerOptions = {}): Promise<Recognizer> {
  const read = async (): Promise<ModelFiles> =>
    typeof model === "string" ? readModelDirectory((path) => readFile(join(model, path))) : (model ?? platform.model());
  return createOnPlatform({ ...platform, runtime: workerRuntime, ...overrides, model: read });
}
