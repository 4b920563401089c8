// Measures the TypeScript SDK's trend and storage for a year of history: `node benchmarks/history.js [MODEL]`.

import { mkdtempSync, readdirSync, rmSync, statSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createRecognizer } from "voicekin";
import { platform } from "voicekin/platform";
import { encodeFloat16 } from "../sdks/typescript/dist/model/float16.js";
import { appendToHistory, DAY_MS, pruneFeatures, quantizeEmbedding } from "../sdks/typescript/dist/user/history.js";
import { Records } from "../sdks/typescript/dist/user/records.js";
import { createId, Store } from "../sdks/typescript/dist/user/store.js";

const [DAY_COUNT, SEGMENTS_PER_DAY, SEGMENTS_PER_RECORDING] = [365, 200, 20];
const SPEECH = join(import.meta.dirname, "../protos/vectors/speech.flac");

/** Fills the history with copies of `segments` under new hashes, which is far faster than scoring a year of audio. */
async function fillHistory(directory, model, segments) {
  const spaceId = model.manifest.space_id;
  const { coordinates } = await model.project(segments.map((segment) => new Float32Array(segment.features)));
  const templates = segments.map(({ features, voice, seconds, encoderId }, index) => ({
    row: {
      encoderId,
      spaceId,
      seconds,
      embedding: quantizeEmbedding(new Float32Array(voice)),
      start: 0,
      channel: null,
    },
    features: encodeFloat16(new Float32Array(features)),
    coordinates: encodeFloat16(coordinates[index]),
    fingerprints: new Uint8Array(192),
  }));
  const entries = Array.from({ length: DAY_COUNT * SEGMENTS_PER_DAY }, (_, index) => {
    const [template, day] = [templates[index % templates.length], 20_000 + Math.floor(index / SEGMENTS_PER_DAY)];
    const recordingId = String(Math.floor(index / SEGMENTS_PER_RECORDING)).padStart(16);
    const row = { ...template.row, hash: createId(), recordingId, day, time: day * DAY_MS + index };
    return { ...template, row: { ...row, isUser: null, excludedSince: null, scores: null, scoredWith: "" } };
  });
  await new Store(new Records(platform.storage(directory)), async () => {}).write(async (transaction) => {
    await appendToHistory(transaction, entries);
    await pruneFeatures(transaction, spaceId, entries[0].features.length);
  });
}

async function printCpuTime(label, run) {
  const start = process.cpuUsage();
  await run();
  const { user, system } = process.cpuUsage(start);
  console.log(`${label}: ${((user + system) / 1e6).toFixed(2)} s of CPU time`);
}

const directory = mkdtempSync(join(tmpdir(), "voicekin-"));
try {
  const recognizer = await createRecognizer({ model: process.argv[2] });
  const openUser = () => recognizer.user(directory, { history: true });
  await (await openUser()).enroll(SPEECH, { vouch: true });
  await fillHistory(directory, recognizer.model, await recognizer.predict(SPEECH));
  await printCpuTime("Trend after a change of head or corrections", async () => (await openUser()).trend());
  const user = await openUser();
  await printCpuTime("First trend of a session", () => user.trend());
  await printCpuTime("Repeated trend", () => user.trend());
  await printCpuTime("Scoring and storing 30 s of audio", () => user.predict(SPEECH));
  await printCpuTime("Trend after a new recording", () => user.trend());
  const sizes = readdirSync(directory).map((name) => statSync(join(directory, name)).size);
  console.log(`Storage: ${(sizes.reduce((total, size) => total + size) / 1e6).toFixed(0)} MB`);
} finally {
  rmSync(directory, { recursive: true });
}
