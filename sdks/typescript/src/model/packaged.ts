import type { ModelFiles } from "../platform.js";
import { listPackagedFiles } from "./generated/packaged-files.js";

/** Reads the model that is included in the package. */
export async function readPackagedModel(read: (url: URL) => Promise<Uint8Array>): Promise<ModelFiles> {
  const files = Object.entries(listPackagedFiles()).map(async ([name, url]) => [name, await read(url)] as const);
  return Object.fromEntries(await Promise.all(files));
}
