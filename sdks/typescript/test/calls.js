// Calls, on real speech: the crosstalk gate compares harmonics, which the stub's utterances all share.

import assert from "node:assert/strict";
import { test } from "node:test";
import { summarise } from "voicekin";
import { RATE, recognizer, speech, splitChunks } from "./support.js";

const TURN_SAMPLES = 76_800;
const sentences = speech.subarray(91_200);
const parties = [0, 1].map((index) => {
  const samples = new Float32Array(2 * TURN_SAMPLES + 48_000);
  samples.set(sentences.subarray(index * TURN_SAMPLES).subarray(0, TURN_SAMPLES), index * (TURN_SAMPLES + 24_000));
  return samples;
});

function addEcho(gainDb, delayS) {
  const [gain, delay] = [10 ** (gainDb / 20), Math.round(delayS * RATE.sampleRate)];
  return parties.map((own, index) => own.map((sample, i) => sample + gain * (parties[1 - index][i - delay] ?? 0)));
}

test("each channel has its own party's speech, and not the other's echo", async () => {
  const expected = await Promise.all(
    parties.map(async (samples) => summarise(await recognizer.predict(samples, RATE))),
  );
  for (const [gainDb, delayS, channel] of [
    [-8, 0],
    [-20, 0.35],
    [-20, 0.8],
    [-3, 0.003, "each"],
  ]) {
    // prettier-ignore
    const segments = await recognizer.predict(addEcho(gainDb, delayS), { ...RATE, channel });
    for (const [index, { seconds }] of expected.entries()) {
      const actual = summarise(segments.filter((each) => each.channel === index)).seconds;
      assert.ok(Math.abs(actual / seconds - 1) < 0.1, `${actual} s on channel ${index} at ${gainDb} dB, ${delayS} s`);
    }
  }
});

test("a stream splits a call as predict does, and by default once both parties have spoken", async () => {
  const [call, options] = [addEcho(-20, 0.35), { ...RATE, channel: "each" }];
  const [left, right] = call.map((samples) => splitChunks(samples, 1_234));
  const chunks = left.map((chunk, index) => [chunk, right[index]]);
  const streamed = await Array.fromAsync(recognizer.predictAsync(chunks, options));
  assert.deepEqual(streamed, await recognizer.predict(call, options));
  const channels = (await Array.fromAsync(recognizer.predictAsync(chunks, RATE))).map((each) => each.channel);
  assert.deepEqual([channels[0], channels.at(-1)], [null, 1]);
});

test("stereo of one speaker is mixed, and the parties of a call are never pooled", async () => {
  const getChannels = async (audio, channel) =>
    new Set((await recognizer.predict(audio, { ...RATE, channel })).map((each) => each.channel));
  assert.deepEqual(await getChannels([parties[0], parties[0].map((sample) => 0.3 * sample)]), new Set([null]));
  assert.deepEqual(await getChannels(parties, "mix"), new Set([null]));
  assert.deepEqual(await getChannels(parties, [1]), new Set([1]));
  await assert.rejects(recognizer.score(parties, RATE), { name: "AudioError", message: /different speakers/ });
});
