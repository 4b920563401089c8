import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { test } from "node:test";
import { createRecognizer } from "voicekin";
import { createRecognizer as createOnPlatform, readModelDirectory } from "voicekin/core";
import { platform } from "voicekin/platform";
import { concatenateClips, encodeWav, makeUtterance, recognizer, STUB_MODEL } from "./stub.js";
import { assertClose, getScores, getVectorPath, RATE } from "./support.js";

const SCORES = [0.5, -0.25, 0.125];
const utterance = makeUtterance({ scores: SCORES });
const readStubModel = () => readModelDirectory((path) => readFile(join(STUB_MODEL, path)));

test("an utterance scores the same in every form", async () => {
  const wav = encodeWav(utterance);
  const forms = [
    [Int16Array.from(utterance, (sample) => 32768 * sample), RATE],
    [Float64Array.from(utterance), RATE],
    [[utterance, utterance.map((sample) => -sample)], RATE],
    [[new Float32Array(utterance.length), utterance], RATE],
    [Float32Array.from([...utterance].flatMap((sample) => [0, sample])), { ...RATE, channels: 2, channel: 1 }],
    [wav],
    [wav, { sampleRate: 8_000 }],
    [wav.buffer],
    [new Blob([wav])],
  ];
  for (const [audio, options] of forms)
    assertClose(getScores(await recognizer.predict(audio, options)), [SCORES], 0.01);
});

test("invalid audio is rejected with its cause", async () => {
  const cases = [
    [utterance, {}, /pass sampleRate/],
    [utterance, { sampleRate: 16 }, /4000 to 768000 Hz/],
    [utterance.map((sample) => 32768 * sample), RATE, /divide 16-bit ones by 32768/],
    [Float32Array.of(Infinity), RATE, /NaN or infinity/],
    [utterance, { ...RATE, channel: 1 }, /no channel 1/],
    [utterance, { ...RATE, channel: "left" }, /an index, a list of indices, "each" or "mix"/],
    [[utterance, utterance.subarray(1)], RATE, /2 channels of equal length/],
    [encodeWav(utterance).subarray(44), RATE, /pass raw PCM as an Int16Array/],
    [[0.1, 0.2], RATE, /audio must be a File/],
    [undefined, {}, /audio must be a File/],
    [new Blob([]), {}, /not audio/],
    [new Blob(["fLaC"]), {}, /corrupt/],
    [new File(["some notes"], "notes.wav"), {}, /^notes.wav: the file is not audio/],
    ["missing.wav", {}, /^missing.wav: .*no such file/],
    [getVectorPath(""), {}, /not a file/],
    [readFileSync(getVectorPath("speech.flac")).subarray(0, 60), {}, /corrupt/],
  ];
  for (const [audio, options, message] of cases) {
    await assert.rejects(recognizer.predict(audio, options), { name: "AudioError", message });
  }
});

test("the JSON of a segment has its predictions and none of its vectors", async () => {
  const { features, voice, emotion, confidence, probabilities } = JSON.parse(
    JSON.stringify(await recognizer.score(utterance, RATE)),
  );
  assert.deepEqual([features, voice], [{}, {}]);
  assert.equal(probabilities[emotion], confidence);
});

test("pool weights segments by duration, and keeps them as its parts", async () => {
  const clips = [makeUtterance({ scores: [0.8, 0, 0], durationS: 3 }), makeUtterance({ durationS: 1 })];
  const segments = await recognizer.predict(concatenateClips(clips), RATE);
  const pooled = await recognizer.pool(segments);
  assertClose(pooled, { start: 0, end: 4.5, seconds: 4, valence: 0.6 }, 0.01);
  assert.deepEqual(pooled.parts, segments);
});

test("a change of speaker ends a segment, without a pause", async () => {
  const clips = [0, 1, 0].map((speaker, index) =>
    makeUtterance({ speaker, scores: [index / 4, 0, 0], durationS: 2.4 }),
  );
  const segments = await recognizer.predict(concatenateClips(clips, 0), RATE);
  const expected = clips.map((_, index) => ({ start: 2.4 * index, end: 2.4 * (index + 1), valence: index / 4 }));
  assertClose(segments, expected, 0.09);
});

test("segments of an earlier encoder are rescored through the model's migration", async () => {
  const upgraded = await createRecognizer({ model: process.env.VOICEKIN_TEST_UPGRADED_MODEL });
  const rescored = await upgraded.rescore(await recognizer.predict(utterance, RATE));
  assertClose(getScores(rescored), [SCORES], 0.02);
  await assert.rejects(recognizer.rescore(rescored), { name: "ModelError", message: /another encoder/ });
});

test("a platform without a decoder scores samples, and rejects files", async () => {
  const bare = await createOnPlatform({ runtime: platform.runtime, model: readStubModel, storage: assert.fail });
  assertClose(getScores(await bare.predict(utterance, RATE)), [SCORES], 0.01);
  await assert.rejects(bare.predict(new Blob([])), /no decoder/);
});

test("a runtime that ignores byteOffset, as React Native's does, gets the right audio", async () => {
  const { InferenceSession, Tensor } = platform.runtime;
  const runtime = {
    InferenceSession: { create: (data, options) => InferenceSession.create(new Uint8Array(data.buffer), options) },
    Tensor: function (values, shape) {
      return new Tensor(new Float32Array(values.buffer, 0, values.length), shape);
    },
  };
  const toView = (data) => Buffer.concat([Buffer.alloc(8), data]).subarray(8);
  const model = Object.fromEntries(Object.entries(await readStubModel()).map(([name, data]) => [name, toView(data)]));
  const audio = concatenateClips([makeUtterance({ speaker: 1, durationS: 2.4 }), utterance], 0);
  const actual = await (await createRecognizer({ runtime, model })).predict(audio, RATE);
  assert.equal(actual.length, 2);
  assert.deepEqual(actual, await recognizer.predict(audio, RATE));
});
