import assert from "node:assert/strict";
import { test } from "node:test";
import {
  assertClose,
  concatenateClips,
  encodeWav,
  ENROLMENT,
  FULL_ENROLMENT,
  makeMemo,
  makeSimilarSpeaker,
  makeUtterance,
  makeUtterances,
  openUser,
  RATE,
  recognizer,
} from "./support.js";

const getReasons = (progress) => progress.skipped.map((each) => each.reason);

test("each clip that is not enrolled is reported, and the others count", async () => {
  const [user, addedS, samples] = [await openUser(), [], makeUtterance()];
  const clips = [[samples], "missing.wav", [new Float32Array(16_000)], [samples], [samples.map((x) => x / 3)]];
  const progress = await user.enroll(clips, { ...RATE, onProgress: (each) => addedS.push(each.addedSeconds) });
  assert.deepEqual(getReasons(progress), ["unreadable", "no speech", "already counted", "already counted"]);
  assert.deepEqual([addedS, progress.addedSeconds], [[4, 0, 0, 0, 0], 4]);
  await assert.rejects(user.enroll("missing.wav"), /no such file/);
});

test("a clip that early clips locked out is enrolled once later ones have widened the reference", async () => {
  const user = await openUser();
  const [distant, bridge] = [0.35, 0.75].map((cosine) => ({ speaker: makeSimilarSpeaker(0, cosine) }));
  const progress = await user.enroll([
    ENROLMENT,
    makeMemo(1, distant),
    makeMemo(1, { speaker: 1 }),
    makeMemo(8, bridge),
  ]);
  assert.deepEqual([progress.segments, progress.addedSeconds, getReasons(progress)], [14, 28, ["another voice"]]);
});

test("one false acceptance in a stream does not admit that speaker's neighbours", async () => {
  const user = await openUser();
  const stream = await user.stream({ ...RATE, enroll: true });
  const makeClips = (count, cosine) => makeUtterances(count, { speaker: makeSimilarSpeaker(0, cosine), durationS: 4 });
  await stream.push(concatenateClips([...makeClips(10, 1), ...makeClips(2, 0.56), ...makeClips(2, -0.1)]));
  await stream.flush();
  assert.equal((await user.status()).progress.segments, 12);
});

test("a full enrolment takes a new microphone with vouch, and still recognizes the old one", async () => {
  const [user, microphone] = [await openUser({ enrolment: FULL_ENROLMENT }), { speaker: 1, durationS: 9 }];
  assert.deepEqual(getReasons(await user.enroll(makeMemo(1))), ["enrolment full"]);
  const progress = await user.enroll(makeMemo(24, microphone), { vouch: true });
  assertClose(progress, { ready: true, segments: 23, addedSeconds: 207, skipped: [{ reason: "enrolment full" }] }, 0);
  for (const speaker of [0, 1, 2]) assert.equal((await user.score(makeMemo(1, { speaker }))).isUser, speaker < 2);
});

test("a rolling enrolment keeps the latest 200 s", async () => {
  const user = await openUser({ enrolment: FULL_ENROLMENT, rolling: true });
  assertClose(await user.enroll(makeMemo(5)), { seconds: 200, segments: 27, addedSeconds: 10, skipped: [] }, 0);
});

test("a call with two parties is enrolled only once the user's channel can be recognized", async () => {
  const [user, silence] = [await openUser(), new Float32Array(64_000)];
  const [own, other] = [0, 1].map((speaker) => makeUtterances(2, { speaker }));
  const call = [
    [own[0], silence, own[1], silence],
    [silence, other[0], silence, other[1]],
  ].map((clips) => concatenateClips(clips));
  await assert.rejects(user.enroll(call, RATE), /choose the user's channel/);
  await user.enroll(ENROLMENT);
  assertClose(await user.enroll(call, RATE), { segments: 7, skipped: [{ reason: "another voice" }] }, 0);
});

test("only speech that is far more aroused and less pleasant than the enrolment sounds upset", async () => {
  const user = await openUser();
  const score = (options) => user.score(encodeWav(makeUtterance(options)));
  assert.equal(await user.soundsUpset(await score()), null);
  await user.enroll(ENROLMENT);
  const cases = [
    [-0.4, 0.4, 0],
    [-0.1, 0.1, 0],
    [0.1, 0.9, 0],
    [-0.9, -0.1, 0],
  ];
  const results = await Promise.all(cases.map(async (scores) => user.soundsUpset(await score({ scores }))));
  assert.deepEqual(results, [true, false, false, false]);
  assert.equal(await user.soundsUpset(await score({ speaker: 1, scores: cases[0] })), null);
});

test("pool attributes another user's single segment again", async () => {
  const [segment] = await (await openUser({ enrolment: ENROLMENT })).predict(makeMemo(1));
  const other = await openUser({ enrolment: makeMemo(5, { speaker: 1 }) });
  assert.deepEqual(
    [segment.isUser, (await other.pool([segment])).isUser, (await recognizer.pool([segment])).isUser],
    [true, false, null],
  );
});
