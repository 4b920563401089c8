import assert from "node:assert/strict";
import { test } from "node:test";
import { createRecognizer } from "voicekin";
import { concatenateClips, makeSimilarSpeaker, makeUtterance, makeUtterances, recognizer } from "./stub.js";
import { assertClose, createUserDirectory, RATE, splitChunks } from "./support.js";

/** Returns the group of ana (speaker 0) and ben (speaker 1), with 12 s enrolled each. */
async function createHousehold() {
  const members = {};
  for (const [speaker, name] of ["ana", "ben"].entries()) {
    members[name] = await recognizer.user(createUserDirectory(), { history: true });
    await members[name].enroll(concatenateClips(makeUtterances(3, { speaker })), RATE);
  }
  return { ...members, group: await recognizer.createGroup(members) };
}

const conversation = concatenateClips(
  [0, 1, 2, 0].map((speaker, seed) => makeUtterance({ speaker, seed, durationS: 3 })),
);
const getSpeakers = (segments) => segments.map((each) => each.speaker);

test("a group names each member, and stores their speech in their own history only", async () => {
  const { ana, ben, group } = await createHousehold();
  const segments = await group.predict(conversation, RATE);
  assert.deepEqual(getSpeakers(segments), ["ana", "ben", null, "ana"]);
  assert.deepEqual(
    segments.map((each) => each.isUser),
    [true, true, false, true],
  );
  assert.ok(segments.every((each) => each.speakerProbability > 0.9));
  assertClose(
    [await ana.status(), await ben.status()],
    [2, 1].map((history) => ({ history, excludedSeconds: 0 })),
    0,
  );
});

test("a voice that resembles two members equally gets a probability of about a half", async () => {
  const { group } = await createHousehold();
  const segment = await group.score(makeUtterance({ speaker: makeSimilarSpeaker(0, Math.SQRT1_2, 1) }), RATE);
  assertClose(segment, { isUser: true, speakerProbability: 0.5 }, 0.1);
});

test("a member's corrections apply to that member only", async () => {
  const { ben, group } = await createHousehold();
  const segments = await group.predict(conversation, RATE);
  await ben.correct(segments[1], { valence: -0.8 });
  assertClose(
    (await group.rescore(segments)).map((each) => each.valence),
    [0, -0.8, 0, 0],
    0.01,
  );
});

test("a group's stream enrols final segments for their speaker, and never an interim reading", async () => {
  const { ana, ben, group } = await createHousehold();
  const events = [];
  const onProgress = (name, { seconds }) => events.push([name, seconds]);
  const options = { ...RATE, enroll: true, interimIntervalS: 1, onProgress };
  const segments = await Array.fromAsync(group.predictAsync(splitChunks(conversation), options));
  assertClose(segments[0], { speaker: "ana", isFinal: false }, 0);
  assertClose(events, [["ana", 15], ["ben", 15], ["ana", 18]], 0.01); // prettier-ignore
  assertClose([await ana.status(), await ben.status()], [{ history: 2 }, { history: 1 }], 0);
});

test("a turn's label replaces identification", async () => {
  const { group } = await createHousehold();
  const segments = await group.predict(conversation, { ...RATE, turns: [[0, 3, "ben"], [3, 7, "visitor"]] }); // prettier-ignore
  assert.deepEqual(getSpeakers(segments), ["ben", "visitor", null, "ana"]);
  assert.deepEqual(
    segments.map((each) => each.isUser),
    [true, false, false, true],
  );
});

test("a forgotten member becomes a guest, and nothing more is stored for them", async () => {
  const { ben, group } = await createHousehold();
  await ben.forget();
  assert.deepEqual(getSpeakers(await group.predict(conversation, RATE)), ["ana", null, null, "ana"]);
  assert.deepEqual(await ben.exportRecords(), {});
});

test("invalid members are rejected with their cause", async () => {
  const directory = createUserDirectory();
  const ana = await recognizer.user(directory);
  await ana.enroll(concatenateClips(makeUtterances(3)), RATE);
  const upgraded = await createRecognizer({ model: process.env.VOICEKIN_TEST_UPGRADED_MODEL });
  const cases = [
    [{}, /at least one member/],
    [[ana], /maps names to/],
    [new Map([["ana", ana]]), /maps names to/],
    [{ "": ana }, /must be a non-empty string/],
    [{ " ": ana }, /must be a non-empty string/],
    [{ [Symbol("ana")]: ana }, /must be a non-empty string/],
    [{ ana, cy: await recognizer.user(createUserDirectory()) }, /member "cy" cannot be identified: enrol at least 8 s/],
    [{ ana, anna: await recognizer.user(`${directory}/.`) }, /"ana" and "anna" have the same enrolment/],
    [{ ana: await upgraded.user(directory) }, /member "ana" uses another encoder/],
  ];
  for (const [members, message] of cases) await assert.rejects(recognizer.createGroup(members), { message });
});
