import assert from "node:assert/strict";
import { test } from "node:test";
import * as fc from "fast-check";
import { AudioError, summarise } from "voicekin";
import { concatenateClips, makeUtterance, recognizer } from "./stub.js";
import { assertClose, RATE, splitChunks } from "./support.js";

const audio = concatenateClips([0.5, -0.5].map((valence) => makeUtterance({ scores: [valence, 0, 0], durationS: 2 })));
const expected = await recognizer.predict(audio, RATE);

test("a stream gives the segments of predict for any chunking, without being awaited", async () => {
  const [samples, options] = [
    Float32Array.from([...audio].flatMap((each) => [each, each, each])),
    { sampleRate: 48_000 },
  ];
  const whole = await recognizer.predict(samples, options);
  assert.equal(whole.length, 2);
  const sizes = fc.array(fc.oneof(fc.nat(3), fc.nat(2_000), fc.nat(60_000)), { maxLength: 30, size: "max" });
  const property = fc.asyncProperty(sizes, async (lengths) => {
    const stream = await recognizer.stream(options);
    let start = 0;
    const pushes = [...lengths, samples.length].map((length) =>
      stream.push(samples.subarray(start, (start += length))),
    );
    assert.deepEqual((await Promise.all([...pushes, stream.flush()])).flat(), whole);
    assert.equal(await stream.secondsHeard(), 5);
  });
  await fc.assert(property, { seed: 1, numRuns: 10 });
});

test("concurrent calls are independent, and a rejected chunk leaves a stream unchanged", async () => {
  const stream = await recognizer.stream(RATE);
  const [first, , , whole, ...rest] = await Promise.all([
    stream.push(audio.subarray(0, 30_000)),
    assert.rejects(stream.push(Float32Array.of(0.1, NaN)), AudioError),
    assert.rejects(stream.push([audio, audio]), /has 2 channels, and the stream has 1/),
    recognizer.predict(audio, RATE),
    stream.push(audio.subarray(30_000)),
    stream.flush(),
  ]);
  assert.deepEqual([whole, [first, ...rest].flat()], [expected, expected]);
});

test("interim readings cover the utterance so far, and change no final segment", async () => {
  const segments = await Array.fromAsync(
    recognizer.predictAsync(splitChunks(audio), { ...RATE, interimIntervalS: 0.5 }),
  );
  const readings = segments.slice(
    0,
    segments.findIndex((each) => each.isFinal),
  );
  assertClose(
    readings,
    [0.5, 1, 1.5, 2].map((end) => ({ start: 0, end, valence: 0.5, isFinal: false })),
    0.04,
  );
  assert.deepEqual(
    segments.filter((each) => each.isFinal),
    expected,
  );
  assert.deepEqual(summarise(segments), summarise(expected));
  await assert.rejects(recognizer.stream({ ...RATE, interimIntervalS: 0 }), /interimIntervalS must be at least 0.1/);
});

test("an interim reading covers the current speaker only", async () => {
  const stream = await recognizer.stream({ ...RATE, interimIntervalS: 4 });
  const clips = [0, 1].map((speaker) => makeUtterance({ speaker, scores: [speaker / 2, 0, 0], durationS: 2 }));
  assertClose(await stream.push(concatenateClips(clips, 0)), [{ start: 2, valence: 0.5, isFinal: false }], 0.09);
});

test("predictAsync reads no chunk ahead, and closes its source when the consumer stops", async () => {
  const state = { readS: 0, isClosed: false };
  async function* readChunks() {
    try {
      for (const chunk of splitChunks(audio)) {
        state.readS += chunk.length / RATE.sampleRate;
        yield chunk;
      }
    } finally {
      state.isClosed = true;
    }
  }
  for await (const segment of recognizer.predictAsync(readChunks(), RATE)) {
    assert.deepEqual(segment, expected[0]);
    break;
  }
  assertClose(state, { readS: 2.4, isClosed: true }, 0.11);
});

test("predictAsync yields the open speech before its source's error", async () => {
  async function* readChunks() {
    yield audio.subarray(0, 16_000);
    throw new Error("interrupted");
  }
  const segments = recognizer.predictAsync(readChunks(), RATE);
  assertClose((await segments.next()).value, { start: 0, end: 1, isFinal: true }, 0.001);
  await assert.rejects(segments.next(), /interrupted/);
});
