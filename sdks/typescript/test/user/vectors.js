// The shared test vectors that concern a user. They come from the Python SDK, on the packaged model.

import assert from "node:assert/strict";
import { test } from "node:test";
import { countWindowRows } from "../../dist/user/enrolment.js";
import {
  computeDirection,
  mergeCentroids,
  poolLinkedEmbeddings,
  SpeakerReference,
} from "../../dist/user/speaker-verification.js";
import { assertClose, createUserDirectory, getVectorPath, recognizer, vectors } from "../support.js";

const { answers: config, encoder_id: encoderId } = await recognizer.describeModel();
const toEmbedding = (degrees) => Float32Array.from([Math.cos, Math.sin], (wave) => wave((degrees * Math.PI) / 180));

test("each correction moves the scores as in the vectors", async () => {
  const user = await recognizer.user(createUserDirectory());
  const segments = vectors.segments.map(({ seconds, features }) => {
    return {
      start: 0,
      end: seconds,
      seconds,
      warnings: [],
      voice: null,
      encoderId,
      features: Float32Array.from(features).buffer,
    };
  });
  for (const { segment, values, gives: expected } of vectors.corrections) {
    await user.correct(segments[segment], values);
    assertClose(await user.rescore(segments), expected, 0.001);
  }
});

test("a centroid grows and verifies as in the vectors", () => {
  const probes = Array.from({ length: 360 }, (_, index) => toEmbedding(index - 179.5));
  let centroids = [];
  for (const { degrees, seconds, mean, matching_degrees: counts } of vectors.voice) {
    centroids = mergeCentroids(centroids, [{ embedding: toEmbedding(degrees), seconds }], config, -Infinity);
    assertClose(centroids[0].embedding, mean, 0.001);
    const reference = new SpeakerReference(config, [computeDirection(centroids[0], config)], []);
    for (const [durationS, expected] of Object.entries(counts)) {
      const matches = probes.filter((embedding) => reference.verify({ embedding, seconds: Number(durationS) }));
      assert.equal(centroids[0].seconds < config.voice_known_s ? null : matches.length, expected);
    }
  }
});

test("linked embeddings are pooled as in the vectors", () => {
  const { degrees, seconds, tracks, embeddings, total_seconds: totalsS } = vectors.pooling;
  const segments = degrees.map((each, i) => ({
    embedding: toEmbedding(each),
    seconds: seconds[i],
    channel: tracks[i],
  }));
  const expected = embeddings.map((embedding, i) => ({ embedding, seconds: totalsS[i] }));
  assertClose(poolLinkedEmbeddings(segments, config), expected, 0.001);
});

test("the rolling window has the sizes in the vectors", () => {
  const rows = vectors.window.seconds.map((seconds) => ({ seconds }));
  assert.deepEqual(
    rows.map((_, index) => countWindowRows(rows.slice(0, index + 1))),
    vectors.window.segments,
  );
});

test("a user's calls return the results in the vectors", async () => {
  const user = await recognizer.user(createUserDirectory(), { history: true });
  const predictBase = (step) => recognizer.predict(getVectorPath(step.recording));
  const calls = {
    predict: (step) => user.predict(getVectorPath(step.recording), { at: step.at }),
    score: async (step) => [await user.score(getVectorPath(step.recording))],
    enroll: async (step) => {
      const progress = await user.enroll(getVectorPath(step.recording), { vouch: step.vouch });
      return { ...progress, reasons: progress.skipped.map((each) => each.reason) };
    },
    trend: async (step) => {
      const trend = await user.trend(step);
      assert.deepEqual(Object.keys(trend), Object.keys(step.gives));
      return trend;
    },
    status: () => user.status(),
    attribute_segments: async (step) => user.attributeSegments(await predictBase(step), { isUser: step.is_user }),
    remove_segments: async (step) => user.removeSegments(await predictBase(step)),
    reset_enrolment: () => user.resetEnrolment(),
    clear_history: () => user.clearHistory(),
  };
  for (const [index, step] of vectors.calls.entries()) {
    assertClose((await calls[step.call](step)) ?? null, step.gives, 0.02, `calls[${index}]`);
  }
});
