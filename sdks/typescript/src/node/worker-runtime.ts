// A runtime whose sessions are in one worker thread, because onnxruntime's `run` blocks the thread that calls it.

import { once } from "node:events";
import type { Worker } from "node:worker_threads";
import type { Runtime } from "../platform.js";
import { Queue } from "../queue.js";
import type { Method } from "./inference-worker.js";

const EXIT_TIMEOUT_MS = 5000;

const queue = new Queue();
/** Its element is 1 from a request until the worker's reply. */
const busyFlag = new Int32Array(new SharedArrayBuffer(4));
let worker: Worker | undefined;
let sessionCount = 0;

/** The subset of onnxruntime's interface that `Graph` uses. */
export const workerRuntime = {
  InferenceSession: {
    async create(graph: Uint8Array, options: unknown) {
      const sessionId = sessionCount++;
      return {
        inputMetadata: await callWorker("createSession", sessionId, graph, options),
        run: (inputs: unknown, outputNames: unknown) => callWorker("runSession", sessionId, inputs, outputNames),
        release: () => callWorker("releaseSession", sessionId),
      };
    },
  },
  Tensor: class {
    constructor(
      readonly data: Float32Array,
      readonly dims: readonly number[],
    ) {}
  },
} as unknown as Runtime;

/** Sends one request at a time. The worker keeps the process alive only while a request is pending. */
function callWorker(method: Method, ...values: unknown[]): Promise<unknown> {
  return queue.run(async () => {
    const activeWorker = (worker ??= startWorker());
    Atomics.store(busyFlag, 0, 1);
    activeWorker.postMessage([method, ...values]);
    activeWorker.ref();
    const messages = await once(activeWorker, "message").finally(() => activeWorker.unref());
    const reply = messages[0] as { result: unknown } | { error: Error };
    if ("error" in reply) throw reply.error;
    return reply.result;
  });
}

function startWorker(): Worker {
  // Bundlers do not follow these calls, so a server-rendered page does not bundle the worker.
  const { resolve } = process.getBuiltinModule("node:module").createRequire(import.meta.url);
  const threads = process.getBuiltinModule("node:worker_threads");
  // onnxruntime-node aborts the process if `process.exit()` terminates the worker during a native call.
  process.once("exit", () => Atomics.wait(busyFlag, 0, 1, EXIT_TIMEOUT_MS));
  // The process's own flags can be invalid in a worker, as `--input-type` is.
  const options = { execArgv: [], workerData: busyFlag };
  return new threads.Worker(resolve("./inference-worker.js"), options).on("error", () => {
    worker = undefined;
    Atomics.store(busyFlag, 0, 0);
  });
}
