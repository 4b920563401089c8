import assert from "node:assert/strict";
import { test } from "node:test";
import { CorrectionError, ModelError } from "voicekin";
import { assertClose, atDay, ENROLMENT, getScores, makeMemo, openUser, recognizer } from "./support.js";

const predictOne = async (options) => (await recognizer.predict(makeMemo(1, options)))[0];

test("a correction shows the value that was set, and moves only close neighbours", async () => {
  const user = await openUser();
  const [corrected, near, far] = await Promise.all([0.3, 0.32, 0.55].map((content) => predictOne({ content })));
  assertClose(await user.correct(corrected, { valence: -0.8 }), { valence: -0.8, arousal: corrected.arousal }, 1e-6);
  const [nearValence, farValence] = (await user.rescore([near, far])).map((segment) => segment.valence);
  assert.ok(nearValence < -0.2 && Math.abs(farValence) < 0.05, `${nearValence}, ${farValence}`);
});

test("twenty corrections teach a bias that applies to other speech", async () => {
  const user = await openUser();
  for (const segment of await recognizer.predict(makeMemo(20))) await user.correct(segment, { arousal: 0.4 });
  assert.ok((await user.score(makeMemo(5))).arousal > 0.2);
});

test("a correction rescores the past, and can be undone", async () => {
  const user = await openUser();
  const [segment] = await user.predict(makeMemo(1, { scores: [0.7, 0.5, 0.4] }), atDay(3));
  assert.equal((await user.correct(segment, { emotion: "sad" })).emotion, "sad");
  assert.equal((await user.trend({ by: "week" }))["2026-12-28"].shares.sad, 1);
  await user.correct(segment, { valence: -1 });
  assert.deepEqual(
    [await user.undoCorrection(), await user.undoCorrection(segment), await user.undoCorrection()],
    [1, 1, 0],
  );
  assertClose((await user.trend())["2027-01-03"].valence.mean, 0.7, 0.01);
});

test("a corrected segment is the user's, and its correction is inactive while it is labelled otherwise", async () => {
  const user = await openUser({ enrolment: ENROLMENT });
  const [segment] = await user.predict(makeMemo(1, { speaker: 1 }));
  assert.equal(segment.isUser, false);
  assertClose(await user.correct(segment, { valence: 0.5 }), { isUser: true, valence: 0.5 }, 1e-6);
  await user.attributeSegments([segment], { isUser: false });
  assertClose(await user.rescore([segment]), [{ isUser: false, valence: 0 }], 0.01);
  await user.attributeSegments([segment], { isUser: true });
  assertClose(await user.rescore([segment]), [{ isUser: true, valence: 0.5 }], 1e-6);
});

test("a slider that is dragged past the limit of corrections evicts no other correction", async () => {
  const [user, dragged, other] = [await openUser(), await predictOne(), await predictOne()];
  await user.correct(other, { emotion: "sad" });
  for (let step = 0; step < 125; step++) await user.correct(dragged, { valence: step / 125 });
  assert.ok((await user.status()).corrections < 120);
  assert.equal((await user.rescore([other]))[0].emotion, "sad");
});

test("an invalid correction is rejected, and changes nothing", async () => {
  const [user, segment] = [await openUser(), await predictOne()];
  const foreign = { ...segment, encoderId: "another" };
  const values = [{}, { valence: 1.5 }, { arousal: NaN }, { valence: "1" }, { valence: null }, { emotion: "smug" }];
  for (const each of values) await assert.rejects(user.correct(segment, each), CorrectionError);
  for (const each of [foreign, JSON.parse(JSON.stringify(segment)), null]) {
    await assert.rejects(user.correct(each, { valence: 0 }), CorrectionError);
  }
  await assert.rejects(user.rescore([foreign]), ModelError);
  assert.deepEqual(getScores(await user.rescore([segment])), getScores([segment]));
});
