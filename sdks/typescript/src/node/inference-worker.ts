// The worker thread that holds the ONNX sessions. It replies to each request with `{ result }` or `{ error }`.

import { parentPort, workerData } from "node:worker_threads";
import type { InferenceSession } from "onnxruntime-common";
import { loadRuntime } from "./runtime.js";

interface PlainTensor {
  data: Float32Array;
  dims: readonly number[];
}

const { InferenceSession: sessionFactory, Tensor } = loadRuntime();
const sessions = new Map<number, InferenceSession>();

const handlers = {
  async createSession(sessionId: number, graph: Uint8Array, options: InferenceSession.SessionOptions) {
    const session = await sessionFactory.create(graph, options);
    sessions.set(sessionId, session);
    return session.inputMetadata;
  },
  async runSession(sessionId: number, inputs: Record<string, PlainTensor>, outputNames: readonly string[]) {
    const feeds = Object.entries(inputs).map(([name, { data, dims }]) => [name, new Tensor(data, dims)] as const);
    const session = sessions.get(sessionId);
    if (!session) throw new Error(`session ${sessionId} is not loaded: create the recognizer again`);
    const outputs = await session.run(Object.fromEntries(feeds), outputNames);
    return Object.fromEntries(Object.entries(outputs).map(([name, { data }]) => [name, { data }]));
  },
  async releaseSession(sessionId: number) {
    await sessions.get(sessionId)?.release();
    sessions.delete(sessionId);
  },
};

export type Method = keyof typeof handlers;

parentPort?.on("message", ([method, ...values]: [Method, ...never[]]) => {
  (handlers as Record<Method, (...values: never[]) => Promise<unknown>>)[method](...values).then(
    (result) => sendReply({ result }),
    (error: unknown) => sendReply({ error }),
  );
});

function sendReply(reply: object): void {
  const busyFlag = workerData as Int32Array;
  Atomics.store(busyFlag, 0, 0);
  Atomics.notify(busyFlag, 0);
  parentPort?.postMessage(reply);
}
