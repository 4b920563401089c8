// The shared test vectors, which the Python SDK computed. docs/porting.md describes them.

import assert from "node:assert/strict";
import { test } from "node:test";
import { summarise } from "voicekin";
import { platform } from "voicekin/platform";
import { SincResampler } from "../dist/audio/resampler.js";
import { DeviceModel } from "../dist/model/device.js";
import { decodeFloat16 } from "../dist/model/float16.js";
import { findSpeakerChanges } from "../dist/speaker-changes.js";
import { VadStream } from "../dist/vad/model.js";
import { assertClose, getVectorPath, RATE, readSamples, recognizer, speech, splitChunks, vectors } from "./support.js";

const model = await DeviceModel.load(platform);
const { manifest } = model;
const segments = vectors.segments.map(({ seconds, features }) => ({
  ...{ start: 0, end: seconds, seconds, warnings: [], voice: null, encoderId: manifest.encoder_id },
  features: Float32Array.from(features).buffer,
}));

test("the vectors belong to the packaged model", () => assert.equal(manifest.bundle_id, vectors.bundle_id));

test("vectors: resampling", () => {
  for (const { sample_rate: sampleRate, hertz, length, samples_from_800 } of vectors.resampling) {
    const resampler = new SincResampler(sampleRate);
    const tone = Float32Array.from({ length: sampleRate / 10 }, (_, i) =>
      Math.sin((2 * Math.PI * hertz * i) / sampleRate),
    );
    const samples = [...resampler.push(tone), ...resampler.flush()];
    assert.equal(samples.length, length);
    assertClose(samples.slice(800, 832), samples_from_800, 0.001);
  }
});

test("vectors: VAD probabilities", async () => {
  const frames = speech.subarray(speech.findIndex(Boolean)).subarray(0, 32 * 512);
  assertClose(
    await new VadStream(model.vad, manifest.segmenter).computeProbabilities(frames),
    vectors.probabilities,
    0.001,
  );
});

test("vectors: scores, emotions and summary", async () => {
  const scored = await recognizer.rescore(segments);
  assertClose(scored, vectors.answers, 0.001);
  assertClose(summarise(scored), vectors.summary, 0.001);
});

test("vectors: profile", async () => {
  const { coordinates, bytes } = vectors.profile;
  const projection = await model.project(segments.map((each) => new Float32Array(each.features)));
  assertClose(projection.coordinates, coordinates, 0.001);
  const actual = decodeFloat16(
    await model.computeProfile(
      coordinates,
      segments.map((each) => each.seconds),
    ),
  );
  const expected = decodeFloat16(Buffer.from(bytes, "hex"));
  assert.equal(actual.length, expected.length);
  expected.forEach((value, index) => assertClose(actual[index], value, Math.abs(value) / 1024 + 2 ** -24));
});

test("vectors: speaker changes", () => {
  for (const { degrees, amplitudes, change_samples: expected } of vectors.speaker_changes) {
    const embeddings = degrees.map((angle) =>
      Float32Array.from([Math.cos, Math.sin], (wave) => wave((angle * Math.PI) / 180)),
    );
    const samples = new Float32Array(1280 * degrees.length).map((_, i) => (-1) ** i * amplitudes[Math.floor(i / 1280)]);
    assert.deepEqual(findSpeakerChanges(samples, embeddings, manifest.diarization), expected);
  }
});

test("vectors: turns", async () => {
  const { turns, gives: expected } = vectors.turns;
  assertClose(await recognizer.predict(getVectorPath("speech.flac"), { turns }), expected, 0.02);
});

test("vectors: call detection and crosstalk", async () => {
  const [farSpeech, turnSamples] = [await readSamples("other-voice.flac"), 6 * RATE.sampleRate];
  const parties = [0, 1].map(() => new Float32Array(2 * turnSamples + farSpeech.length));
  parties[0].set(speech.subarray(0, turnSamples));
  parties[1].set(farSpeech, turnSamples);
  parties[0].set(speech.subarray(turnSamples, 2 * turnSamples), turnSamples + farSpeech.length);
  for (const { gain_db: gainDb, delay_samples: delay, one_way: isOneWay, ...expected } of vectors.crosstalk) {
    const call = parties.map((own, index) => {
      const gain = index && isOneWay ? 0 : 10 ** (gainDb / 20);
      return own.map((sample, i) => sample + Math.fround(gain * (parties[1 - index][i - delay] ?? 0)));
    });
    const [left, right] = call.map((samples) => splitChunks(samples));
    const actual = {
      default: await recognizer.predict(call, RATE),
      each: await recognizer.predict(call, { ...RATE, channel: "each" }),
      stream: await Array.fromAsync(
        recognizer.predictAsync(
          left.map((chunk, index) => [chunk, right[index]]),
          RATE,
        ),
      ),
    };
    assertClose(actual, expected, 0.02, `crosstalk at ${gainDb} dB`);
  }
});
