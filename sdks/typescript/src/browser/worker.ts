// The worker that runs a page's recognizers.

import { expose } from "comlink";
import type { WholeFileDecoder } from "../audio/container.js";
import { decodeFile } from "../audio/decode.js";
import { readModelDirectory } from "../model/manifest.js";
import type { ModelFiles, Platform } from "../platform.js";
import { createRecognizer, type Recognizer } from "../recognizer.js";
import { fetchBytes, platform } from "./platform.js";
import { exposeObject, type Port } from "./remote.js";

export interface Loader {
  /** A string is the URL of a model directory, with a trailing slash. */
  load(model?: string | ModelFiles): Promise<Recognizer>;
}

export function connect(decodeOnPage: WholeFileDecoder): Port {
  const decode: Platform["decode"] = (file, trackIndex) => decodeFile(file, trackIndex, decodeOnPage);
  return exposeObject({
    load(model) {
      const read = async (): Promise<ModelFiles> =>
        typeof model === "string"
          ? readModelDirectory((path) => fetchBytes(new URL(path, model)))
          : (model ?? platform.model());
      return createRecognizer({ ...platform, decode, model: read });
    },
  } satisfies Loader);
}

expose(connect);
