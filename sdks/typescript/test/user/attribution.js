import assert from "node:assert/strict";
import { test } from "node:test";
import { CorrectionError } from "voicekin";
import {
  assertClose,
  atDay,
  concatenateClips,
  ENROLMENT,
  getDailyValues,
  makeMemo,
  makeSimilarSpeaker,
  makeUtterance,
  openUser,
  RATE,
  recognizer,
} from "./support.js";

const DAY_MS = 86_400_000;
const getDecisions = (segments) => segments.map((segment) => segment.isUser);
const getDailySeconds = (user) => getDailyValues(user, (day) => [day.seconds, day.excludedSeconds]);

test("a wrong first enrolment deletes nothing, and a reset repairs it", async () => {
  const user = await openUser();
  await user.predict(makeMemo(3), atDay(1));
  await user.enroll(makeMemo(5, { speaker: 1 }));
  assert.deepEqual(await getDailySeconds(user), [[0, 6]]);
  assertClose(await user.status(), { history: 0, excludedSeconds: 6 }, 0);
  await user.resetEnrolment();
  assertClose(await user.status(), { history: 3, voiceKnown: false, progress: { segments: 0 } }, 0);
  await user.enroll(ENROLMENT);
  assert.deepEqual(await getDailySeconds(user), [[6, 0]]);
});

test("an atypical segment is pooled with later ones of its recording, and an impostor's is not", async () => {
  const user = await openUser({ enrolment: ENROLMENT });
  const atypical = makeUtterance({ speaker: makeSimilarSpeaker(0, 0.3), durationS: 2 });
  const bridges = [0, 1, 2].map((seed) => makeUtterance({ speaker: makeSimilarSpeaker(0, 0.7), durationS: 2, seed }));
  const impostor = makeUtterance({ speaker: 1, durationS: 2 });
  assert.deepEqual(getDecisions(await user.predict(atypical, RATE)), [false]);
  const segments = await user.predict(concatenateClips([atypical, impostor, ...bridges]), RATE);
  assert.deepEqual(getDecisions(segments), [true, false, true, true, true]);
});

test("the history widens the reference, and rescore agrees with the trend", async () => {
  const user = await openUser({ enrolment: ENROLMENT });
  const distant = await user.predict(makeMemo(2, { speaker: makeSimilarSpeaker(0, 0.3) }), atDay(1));
  assert.deepEqual(getDecisions(distant), [false, false]);
  await user.predict(makeMemo(5, { speaker: makeSimilarSpeaker(0, 0.7) }), atDay(2));
  assert.deepEqual(await getDailySeconds(user), [
    [4, 0],
    [10, 0],
  ]);
  assert.deepEqual(getDecisions(await user.rescore(distant)), [true, true]);
});

test("a label attributes similar speech of other days, in either direction", async () => {
  const user = await openUser({ enrolment: ENROLMENT });
  const labelled = [];
  for (const [index, speaker] of [1, makeSimilarSpeaker(0, 0.65)].entries()) {
    labelled.push(await user.predict(makeMemo(3, { speaker }), atDay(1 + 2 * index)));
    await user.predict(makeMemo(1, { speaker }), atDay(2 + 2 * index));
  }
  assert.deepEqual(await getDailySeconds(user), [
    [0, 6],
    [0, 2],
    [6, 0],
    [2, 0],
  ]);
  await user.attributeSegments(labelled[0], { isUser: true });
  await user.attributeSegments([await recognizer.pool(labelled[1])], { isUser: false });
  assert.deepEqual(await getDailySeconds(user), [
    [6, 0],
    [2, 0],
    [0, 6],
    [0, 2],
  ]);
  assert.deepEqual(getDecisions(await user.predict(makeMemo(1))), [true]);
  await assert.rejects(user.attributeSegments(labelled[0], {}), /isUser must be true or false/);
  await assert.rejects(
    user.attributeSegments(JSON.parse(JSON.stringify(labelled[0])), { isUser: true }),
    CorrectionError,
  );
});

test("a segment that is labelled as another speaker's leaves the enrolment and cannot return", async () => {
  const user = await openUser({ enrolment: ENROLMENT });
  await user.attributeSegments((await recognizer.predict(ENROLMENT)).slice(0, 1), { isUser: false });
  assertClose(
    await user.enroll(ENROLMENT, { vouch: true }),
    { segments: 4, skipped: [{ reason: "another voice" }] },
    0,
  );
});

test("other speakers expire after 90 days, once a week of the user's speech confirms the enrolment", async (t) => {
  const user = await openUser();
  await user.predict(makeMemo(1, { speaker: 1 }), atDay(1)); // it counted once, so a guess never expires it
  await user.enroll(ENROLMENT);
  await user.predict(makeMemo(2, { speaker: 2 }), atDay(1));
  await user.attributeSegments(await user.predict(makeMemo(4, { speaker: 3 }), atDay(1)), { isUser: false });
  t.mock.timers.enable({ apis: ["Date"], now: Date.now() + 89 * DAY_MS });
  assert.equal((await user.status()).excludedSeconds, 14);
  t.mock.timers.tick(2 * DAY_MS);
  assert.equal((await user.status()).excludedSeconds, 6);
  for (let day = 1; day <= 7; day++) await user.predict(makeMemo(1), atDay(day));
  assert.equal((await user.status()).excludedSeconds, 2);
});

test("a stream attributes and stores other speakers too", async () => {
  const user = await openUser({ enrolment: ENROLMENT });
  const stream = await user.stream({ ...RATE, enroll: true });
  const segments = await stream.push(concatenateClips([0, 1].map((speaker) => makeUtterance({ speaker }))));
  assert.deepEqual(getDecisions(segments), [true, false]);
  assertClose(await user.status(), { history: 1, excludedSeconds: 4, progress: { segments: 6 } }, 0);
});
