// End-to-end tests of the packaged model.

import assert from "node:assert/strict";
import { test } from "node:test";
import { fileURLToPath } from "node:url";
import * as wasmRuntime from "onnxruntime-web";
import { createRecognizer, ModelError } from "voicekin";
import { platform } from "voicekin/platform";
import { assertClose, getScores, getVectorPath, RATE, recognizer, speech } from "./support.js";

const sentence = speech.subarray(91_200, 168_000);
const expected = await recognizer.predict(sentence, RATE);

test("a sentence scores the same at a lower level and between silences", async () => {
  assert.ok(expected.length > 0);
  const padded = Float32Array.from([...new Float32Array(33_333), ...sentence, ...new Float32Array(16_000)]);
  for (const audio of [Float64Array.from(sentence, (sample) => 0.03 * sample), padded]) {
    assertClose(getScores(await recognizer.predict(audio, RATE)), getScores(expected), 0.02);
  }
});

test("silence, a tone and a few samples give no segment", async () => {
  const tone = new Float32Array(32_000).map((_, i) => 0.3 * Math.sin(i / 10));
  for (const audio of [new Float32Array(), sentence.subarray(16_000, 16_399), new Float32Array(32_000), tone]) {
    assert.equal(await recognizer.score(audio, RATE), null);
  }
});

test("the default runtime is native, and WebAssembly gives the same scores", async () => {
  assert.equal(platform.runtime.InferenceSession, (await import("onnxruntime-node")).InferenceSession);
  wasmRuntime.env.wasm.numThreads = 1;
  const wasmRecognizer = await createRecognizer({ runtime: wasmRuntime });
  assertClose(getScores(await wasmRecognizer.predict(sentence, RATE)), getScores(expected), 0.03);
});

test("a model loads from a directory, and a missing, corrupt or obsolete one is rejected", async () => {
  const directory = fileURLToPath(new URL("../../../edge_sdk/default_model", import.meta.url));
  assert.deepEqual(await (await createRecognizer({ model: directory })).predict(sentence, RATE), expected);
  const files = await platform.model();
  const cases = [
    [getVectorPath("missing"), /cannot be read/],
    [{ ...files, "space.onnx": files["space.onnx"].subarray(1) }, /space.onnx is corrupt/],
    [{ "manifest.json": files["manifest.json"] }, /lacks/],
    [{ "manifest.json": Buffer.from("<html>") }, /not voicekin's/],
    [{ "manifest.json": Buffer.from('{"kind": "device model", "format": 1}') }, /has format 1/],
  ];
  for (const [model, message] of cases)
    await assert.rejects(createRecognizer({ model }), { name: ModelError.name, message });
});
