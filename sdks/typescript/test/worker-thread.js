import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { test } from "node:test";
import { createRecognizer } from "voicekin";
import { platform } from "voicekin/platform";
import { RATE, recognizer, speech, splitChunks } from "./support.js";

/** Runs `program` in a new process, after it has loaded `recognizer`. */
function runProgram(program) {
  const source = `const recognizer = await (await import("voicekin")).createRecognizer(); ${program}`;
  const options = { cwd: import.meta.dirname, encoding: "utf8", timeout: 120_000 };
  const { status, stderr } = spawnSync(process.execPath, ["--input-type=module", "--eval", source], options);
  return { status, stderr };
}

test("predictAsync runs no inference on the calling thread, unless the caller passes a runtime", async (context) => {
  const sameThreadRecognizer = await createRecognizer({ runtime: platform.runtime });
  const { mock } = context.mock.method(platform.runtime.InferenceSession.prototype, "run");
  const chunks = splitChunks(speech.subarray(91_200, 168_000));
  const segments = await Array.fromAsync(recognizer.predictAsync(chunks, RATE));
  assert.ok(segments.length > 0);
  assert.equal(mock.callCount(), 0);
  assert.deepEqual(await Array.fromAsync(sameThreadRecognizer.predictAsync(chunks, RATE)), segments);
  assert.ok(mock.callCount() > 0);
});

test("an idle worker does not keep the process alive", () => {
  assert.deepEqual(runProgram("process.exitCode = 3;"), { status: 3, stderr: "" });
});

test("process.exit() during inference keeps its exit code", () => {
  const program = `
    for (let i = 0; i < 100; i++) recognizer.model.encode(new Float32Array(480_000));
    setTimeout(() => process.exit(3), 20);
  `;
  assert.deepEqual(runProgram(program), { status: 3, stderr: "" });
});
