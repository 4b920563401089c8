import assert from "node:assert/strict";
import { test } from "node:test";
import { platform } from "voicekin/platform";
import { pruneFeatures } from "../../dist/user/history.js";
import { Records } from "../../dist/user/records.js";
import { Store } from "../../dist/user/store.js";
import {
  assertClose,
  atDay,
  concatenateClips,
  createUserDirectory,
  getDailyValues,
  listRecordFiles,
  makeMemo,
  makeUtterances,
  openUser,
  RATE,
  recognizer,
  upgradedRecognizer,
} from "./support.js";

/** Four segments more than a page holds. */
const LONG_MEMO = makeMemo(260, { durationS: 0.3, scores: [0.5, 0, 0] });

const getDates = async (user) => Object.keys(await user.trend());

test("a recording keeps its own UTC offset, and an explicit time moves it unless keepDate is set", async () => {
  const [user, memo] = [await openUser(), makeMemo(2)];
  await user.predict(memo, { at: "2027-01-04T00:30+14:00" });
  await user.predict(makeMemo(1), { at: "2027-01-04T23:30-09:30" });
  assert.deepEqual(await getDates(user), ["2027-01-04"]);
  await user.predict(memo);
  await user.predict(memo, { at: new Date(2027, 0, 1, 12), keepDate: true });
  assert.deepEqual(await getDates(user), ["2027-01-04"]);
  await user.predict(memo, { at: "2027-01-01T23:59:58Z" });
  assert.deepEqual(await getDates(user), ["2027-01-01", "2027-01-02", "2027-01-04"]);
  for (const at of [new Date(NaN), "yesterday", "2027-01-04", "2027-02-30T12:00", 0]) {
    await assert.rejects(user.predict(memo, { at }), /at must be a valid Date/);
  }
});

test("a re-encoded copy is reported and not counted, and removing it keeps the original", async () => {
  const [user, clips, duplicates] = [await openUser(), makeUtterances(4, { durationS: 2 }), []];
  await user.predict(concatenateClips(clips), { ...RATE, ...atDay(1) });
  // The copy is delayed and quantized to 8 bits, and one of its segments is shorter.
  const edited = concatenateClips([new Float32Array(0), ...clips.with(3, clips[3].subarray(0, 20_000))]);
  const onDuplicate = (segment) => duplicates.push(segment);
  const copy = await user.predict(
    edited.map((x) => Math.round(x * 128) / 128),
    { ...RATE, ...atDay(2), onDuplicate },
  );
  assert.deepEqual([duplicates.length, await user.removeSegments(copy)], [4, 0]);
  assert.deepEqual(await getDailyValues(user, (day) => day.segments), [4]);
  assert.deepEqual(await getDates(user), ["2027-01-01"]);
});

test("removeSegments erases a recording everywhere, and it can then be added again", async () => {
  const [directory, memo] = [createUserDirectory(), makeMemo(3)];
  const user = await openUser({ directory, enrolment: memo });
  const segments = await user.predict(memo);
  await user.correct(segments[0], { valence: 1 });
  await user.attributeSegments(segments, { isUser: true });
  assert.equal(await user.removeSegments([await user.score(memo)]), 3);
  assert.deepEqual(listRecordFiles(directory), ["voicekin-record-root"]);
  await Promise.all([user.predict(memo), user.enroll(memo)]);
  await user.removeFromHistory(segments.slice(1));
  assertClose(await user.status(), { history: 1, progress: { segments: 3 } }, 0);
  await user.clearHistory();
  assertClose(await user.status(), { history: 0, progress: { segments: 3 } }, 0);
});

test("a long recording spans pages, and is stored before onSegment reports it", async () => {
  const [user, storedCounts] = [await openUser(), []];
  const segments = await user.predict(LONG_MEMO, atDay(1));
  await user.removeSegments(segments.filter((_, index) => index % 2));
  await user.correct(segments[258], { arousal: 1 });
  assertClose(await getDailyValues(user, (day) => [day.segments, day.valence.mean]), [[130, 0.5]], 0.01);
  const onSegment = async () => storedCounts.push((await user.status()).history - 130);
  await user.predict(makeMemo(18, { durationS: 0.6 }), { onSegment });
  assert.deepEqual(storedCounts, [...Array(8).fill(8), ...Array(10).fill(18)]);
  await assert.rejects(user.trend({ by: "month" }), RangeError);
});

test("old pages keep only their coordinates, and are still rescored, extended and migrated", async () => {
  const directory = createUserDirectory();
  const user = await openUser({ directory });
  const segments = await user.predict(LONG_MEMO, atDay(1));
  const { space_id: spaceId } = await recognizer.describeModel();
  // At this size of a row, the second page alone fills the budget for features.
  await new Store(new Records(platform.storage(directory)), async () => {}).write((transaction) =>
    pruneFeatures(transaction, spaceId, 3e6),
  );
  assert.equal(listRecordFiles(directory).filter((name) => name.includes("features")).length, 1);
  await user.removeSegments(segments.slice(256));
  await user.correct(segments[0], { arousal: 1 });
  await user.predict(makeMemo(1, { scores: [-0.5, 0, 0] }), atDay(2));
  const trend = await user.trend();
  assertClose(
    Object.values(trend).map((day) => [day.segments, day.valence.mean]),
    [
      [256, 0.5],
      [1, -0.5],
    ],
    0.01,
  );
  assertClose(await (await openUser({ directory, model: upgradedRecognizer })).trend(), trend, 1e-6);
});
