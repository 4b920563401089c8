import { openAsBlob } from "node:fs";
import { readFile, stat } from "node:fs/promises";
import { decodeFile } from "../audio/decode.js";
import { AudioError } from "../errors.js";
import { readPackagedModel } from "../model/packaged.js";
import type { Platform } from "../platform.js";
import { loadRuntime } from "./runtime.js";
import { DirectoryStorage } from "./storage.js";

/** The defaults for Node: the fastest runtime without telemetry, a directory for each user, and the packaged model. */
export const platform: Platform = {
  get runtime() {
    return loadRuntime();
  },
  storage: (directory) => new DirectoryStorage(directory),
  model: () => readPackagedModel(readFile),
  async *decode(file, trackIndex) {
    yield* decodeFile(typeof file === "string" ? await openFile(file) : file, trackIndex);
  },
  openFile,
};

async function openFile(path: string): Promise<Blob> {
  if (!(await stat(path)).isFile()) throw new AudioError("the path is not a file");
  return openAsBlob(path);
}
