// The entry point for browsers and web views. Inference runs in a worker, so the page stays responsive.

import { proxy, wrap } from "comlink";
import { ModelError } from "../errors.js";
import type { ModelFiles } from "../platform.js";
import type { Recognizer } from "../recognizer.js";
import { createProxy } from "./remote.js";
import { decodeWithWebAudio } from "./web-audio.js";
import type { connect, Loader } from "./worker.js";

export * from "../shared.js";
export { type Microphone, openMicrophone } from "./microphone.js";

export interface RecognizerOptions {
  /** The URL of a directory from `voicekin-cloud export`, or the result of `downloadModel`. */
  model?: string | URL | ModelFiles;
}

/** All of a page's recognizers share one worker. */
let loaderPromise: Promise<Loader> | undefined;

/**
 * Loads a model. The default is the packaged one, which the app's own site serves.
 *
 * @throws {ModelError} The model is missing or corrupt, or the worker cannot start.
 */
export async function createRecognizer({ model }: RecognizerOptions = {}): Promise<Recognizer> {
  const isUrl = typeof model === "string" || model instanceof URL;
  const loader = await (loaderPromise ??= startWorker());
  return loader.load(isUrl ? new URL(String(model).replace(/\/?$/, "/"), location.href).href : model);
}

function startWorker(): Promise<Loader> {
  const worker = new Worker(new URL("./worker.js", import.meta.url), { type: "module" });
  return new Promise((resolve, reject) => {
    worker.addEventListener("error", (cause) => {
      loaderPromise = undefined;
      reject(new ModelError("the worker that runs the model cannot start", { cause }));
    });
    wrap<typeof connect>(worker)(proxy(decodeWithWebAudio))
      .then(createProxy<Loader>)
      .then(resolve, reject);
  });
}
