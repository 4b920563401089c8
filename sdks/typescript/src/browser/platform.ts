import * as runtime from "onnxruntime-web/wasm";
import { decodeFile } from "../audio/decode.js";
import { readPackagedModel } from "../model/packaged.js";
import type { Platform } from "../platform.js";
import { BrowserStorage } from "./storage.js";
import { decodeWithWebAudio } from "./web-audio.js";

runtime.env.wasm.numThreads = 1;

/** The defaults for a browser: onnxruntime as WebAssembly, IndexedDB, and the packaged model. */
export const platform: Platform = {
  runtime,
  storage: (user) => new BrowserStorage(user),
  model: () => readPackagedModel(fetchBytes),
  decode: (file, trackIndex) => decodeFile(file, trackIndex, "window" in globalThis ? decodeWithWebAudio : undefined),
};

export async function fetchBytes(url: URL): Promise<Uint8Array> {
  const response = await fetch(url);
  if (!response.ok) throw new Error(`${url.href} returned status ${response.status}`);
  return new Uint8Array(await response.arrayBuffer());
}
