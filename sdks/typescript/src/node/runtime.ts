// Selects the ONNX runtime for Node. onnxruntime-node is several times as fast as WebAssembly, but sends telemetry.

import { isMainThread } from "node:worker_threads";
import type { Runtime } from "../platform.js";

// The native library reads the process's environment. A worker thread has only a copy of it.
if (isMainThread) process.env.ORT_DISABLE_TELEMETRY = "1";

/** Returns onnxruntime-node if it loads here and its telemetry is off, and otherwise the WebAssembly build. */
export function loadRuntime(): Runtime {
  // Bundlers do not follow this function, so a server-rendered page does not bundle either runtime.
  const load = process.getBuiltinModule("node:module").createRequire(import.meta.url);
  // On Windows, the native library's event tracing ignores the variable.
  if (process.env.ORT_DISABLE_TELEMETRY === "1" && process.platform !== "win32") {
    try {
      return load("onnxruntime-node") as Runtime;
    } catch {
      // The dependency is optional, and has no build for musl or for Intel Macs.
    }
  }
  const runtime = load("onnxruntime-web") as typeof import("onnxruntime-web");
  runtime.env.wasm.numThreads = 1;
  return runtime;
}
