import assert from "node:assert/strict";
import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { createRecognizer } from "voicekin";
import { platform } from "voicekin/platform";

const temporaryDirectory = mkdtempSync(join(tmpdir(), "voicekin-"));
process.on("exit", () => rmSync(temporaryDirectory, { recursive: true }));

export const createUserDirectory = () => join(mkdtempSync(join(temporaryDirectory, "test-")), "user");
export const getVectorPath = (name) => fileURLToPath(new URL(`../../../protos/vectors/${name}`, import.meta.url));
export const vectors = JSON.parse(readFileSync(getVectorPath("vectors.json"), "utf8"));
export const recognizer = await createRecognizer();

export async function readSamples(name) {
  const blocks = [];
  for await (const { channels } of platform.decode(getVectorPath(name))) blocks.push(...channels.slice(0, 1));
  return Float32Array.from(blocks.flatMap((block) => Array.from(block)));
}

export const speech = await readSamples("speech.flac");
export const RATE = { sampleRate: 16_000 };

/** Asserts deep equality on the keys of `expected`, in camel case, with `tolerance` for numbers. */
export function assertClose(actual, expected, tolerance, path = "value") {
  if (typeof expected === "number" && typeof actual === "number") {
    assert.ok(Math.abs(actual - expected) <= tolerance, `${path} is ${actual}, not ${expected}`);
  } else if (expected && typeof expected === "object") {
    if (Array.isArray(expected)) assert.equal(actual.length, expected.length, `the length of ${path}`);
    for (const [key, each] of Object.entries(expected)) {
      const name = key.replace(/_(.)/g, (_, letter) => letter.toUpperCase());
      assertClose(actual?.[name], each, tolerance, `${path}.${key}`);
    }
  } else assert.equal(actual, expected, `${path} is ${actual}, not ${expected}`);
}

export const getScores = (segments) => segments.map(({ valence, arousal, dominance }) => [valence, arousal, dominance]);

export const splitChunks = (samples, length = 1_600) =>
  Array.from({ length: Math.ceil(samples.length / length) }, (_, i) => samples.subarray(i * length, (i + 1) * length));
