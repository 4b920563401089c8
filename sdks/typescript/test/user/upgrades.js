import assert from "node:assert/strict";
import { cpSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { encode, ExtData } from "@msgpack/msgpack";
import { CloudClient, createRecognizer } from "voicekin";
import { hashFeatures } from "../../dist/user/schema.js";
import { recognizer as packagedRecognizer } from "../support.js";
import {
  assertClose,
  atDay,
  cloud,
  createUserDirectory,
  EARLY,
  ENROLMENT,
  FULL_ENROLMENT,
  getDailyValues,
  interceptStorage,
  listRecordFiles,
  makeMemo,
  makeUtterance,
  openUser,
  RATE,
  recognizer,
  upgradedRecognizer,
} from "./support.js";

/** Its bundle has the second encoder, and scores everything 0.2 higher. */
const upgradedCloud = new CloudClient(process.env.VOICEKIN_TEST_UPGRADED_SERVER);
const getDailyValence = (user) => getDailyValues(user, (day) => day.valence?.mean ?? null);

test("another encoder keeps the trend, the enrolment, the corrections and the speaker reference", async () => {
  const directory = createUserDirectory();
  const before = await openUser({ directory, enrolment: ENROLMENT });
  const segments = await before.predict(makeMemo(2, { scores: [0.5, 0, 0] }), atDay(1));
  await before.predict(makeMemo(1, { speaker: 1 }), atDay(2));
  await before.correct(segments[0], { valence: -0.5 });
  const trend = await before.trend();
  const after = await openUser({ directory, model: upgradedRecognizer });
  assertClose(await after.trend(), trend, 1e-6);
  assertClose(
    await after.status(),
    { voiceKnown: true, carriedSeconds: 10, corrections: 1, history: 2, otherEncoder: false },
    0,
  );
  for (const speaker of [0, 1]) assert.equal((await after.score(makeMemo(1, { speaker }))).isUser, speaker === 0);
  const rescored = await after.rescore(segments);
  assertClose(rescored, [{ valence: -0.5, isUser: true }, { valence: 0.5 }], 0.02);
  assertClose(await after.correct(rescored[1], { valence: 0.9 }), { valence: 0.9 }, 1e-6);
  assertClose((await getDailyValence(after))[0], 0.2, 1e-6);
  assert.equal(await after.removeSegments(rescored), 2);
});

test("new speech replaces the carried enrolment, and the first encoder still has its own", async () => {
  const [directory, memo] = [createUserDirectory(), makeMemo(1)];
  await (await openUser({ directory, enrolment: ENROLMENT })).enroll(memo);
  const after = await openUser({ directory, model: upgradedRecognizer, enrolment: memo });
  assertClose(await after.status(), { carriedSeconds: 10, progress: { seconds: 12 } }, 0);
  await after.enroll(FULL_ENROLMENT);
  assertClose(await after.status(), { carriedSeconds: 0, progress: { ready: true } }, 0);
  assertClose(await (await openUser({ directory })).status(), { otherEncoder: true, progress: { seconds: 10 } }, 0);
});

test("updateModel switches the model and the head together, and the trend shows no jump", async () => {
  const user = await openUser({ enrolment: ENROLMENT });
  await user.personalize(cloud, EARLY);
  await user.predict(makeMemo(2, { scores: [0.3, 0, 0] }), atDay(1));
  const [[valence], stream] = [await getDailyValence(user), await user.stream(RATE)];
  const { encoder_id: oldEncoderId } = await recognizer.describeModel();
  await assert.rejects(user.updateModel(upgradedCloud, { onModel: () => assert.fail("disk full") }), /disk full/);
  assertClose(
    await user.score(makeMemo(1, { scores: [0.3, 0, 0] }), atDay(1)),
    { encoderId: oldEncoderId, scoredBy: "personal" },
    0,
  );

  assert.ok("manifest.json" in (await user.updateModel(upgradedCloud)));
  assertClose(await getDailyValence(user), [valence], 0.005);
  const [segment] = await user.predict(makeMemo(1, { scores: [0.3, 0, 0] }), atDay(2));
  assert.ok(segment.scoredBy === "personal" && segment.encoderId !== oldEncoderId && segment.valence > valence + 0.1);
  const [first, second] = await getDailyValence(user);
  assertClose(second, first, 0.01);
  const streamed = await Promise.all([stream.push(makeUtterance()), stream.flush()]);
  assertClose(streamed.flat(), [{ isUser: true, scoredBy: "personal" }], 0);
});

test("updateModel uploads nothing for a user who never personalized, or whose record the server has", async () => {
  const user = await openUser({ enrolment: ENROLMENT });
  await user.updateModel(cloud, { onUpload: assert.fail });
  assert.equal((await user.status()).head, "base");
  await user.personalize(cloud, { ...EARLY, store: true });
  await user.updateModel(cloud, { onUpload: assert.fail });
  assertClose(await user.status(), { head: "personal", headIsStale: false }, 0);
});

/** Writes a user as format 2 stored one, from five stub segments. The first is corrected, and the last unverified. */
async function writeFormat2User({ corruptFeatures = false } = {}) {
  const [directory, manifest] = [createUserDirectory(), await recognizer.describeModel()];
  const toFloats = (values) => new ExtData(0, new Uint8Array(Float32Array.from(values).buffer));
  const rows = (await recognizer.predict(makeMemo(5, { scores: [0.4, 0, 0] }))).map(({ features, voice }) => {
    return {
      values: new Float32Array(features),
      voice: toFloats(new Float32Array(voice)),
      fingerprint: hashFeatures(features),
    };
  });
  const enrolment = {
    segments: rows.map(({ values }, index) => ({
      features: toFloats(corruptFeatures && !index ? values.with(0, NaN) : values),
      seconds: 2,
      sketch: [],
    })),
    fingerprints: rows.map((row) => row.fingerprint),
    voice: { seconds: 10, mean: rows[0].voice },
  };
  const entries = rows.map(({ fingerprint, voice }, day) => ({
    fingerprint,
    time: day,
    day,
    seconds: 2,
    voice: day === 4 ? voice : null,
  }));
  const id = manifest.encoder_id;
  const records = {
    [`enrolment-${id}`]: enrolment,
    [`sent-${id}`]: enrolment,
    [`corrections-${id}`]: [
      { labels: toFloats([-0.4, NaN, NaN]), features: toFloats(rows[0].values), fingerprint: rows[0].fingerprint },
    ],
    [`head-${manifest.bundle_id}`]: (await cloud.downloadModel())["head.onnx"],
    [`history-${id}-page-0`]: { spaceId: manifest.space_id, entries },
    [`history-${id}-features-0`]: Object.fromEntries(
      rows.map((row) => [row.fingerprint, new Uint8Array(Float16Array.from(row.values).buffer)]),
    ),
    "permit-0123": null,
    receipts: [{ url: cloud.url, secret: new Uint8Array(32), storeId: "store", answered: true }],
  };
  mkdirSync(directory);
  for (const [name, value] of Object.entries(records))
    writeFileSync(join(directory, `voicekin-record-${name}`), encode([1, value]));
  return directory;
}

test("a migration from format 2 that stops after any storage operation loses nothing", async () => {
  const original = await writeFormat2User();
  let remainingOperations, expectedValence;
  const model = await interceptStorage(() => assert.ok(remainingOperations-- > 0));
  for (let limit = 0, isDone = false; !isDone; limit++) {
    const directory = createUserDirectory();
    cpSync(original, directory, { recursive: true });
    remainingOperations = limit;
    isDone = await (await openUser({ directory, model })).status().catch(() => false);
    const user = await openUser({ directory, model: limit % 2 ? upgradedRecognizer : recognizer });
    const expected = { history: 5, corrections: 1, voiceKnown: true, newSegments: 0, storedAt: [cloud.url] };
    assertClose(
      await user.status(),
      { ...expected, head: limit % 2 ? "other bundle" : "personal", progress: { seconds: 10 } },
      0,
    );
    assertClose(await getDailyValence(user), (expectedValence ??= await getDailyValence(user)), 0.002);
    assert.deepEqual(
      listRecordFiles(directory).filter((name) => !/-(table-|root$|receipts$)/.test(name)),
      [],
    );
  }
  // As in format 2, the single correction also lowers distant segments.
  assertClose(expectedValence[0], -0.4, 1e-6);
  assert.ok(
    expectedValence.slice(1).every((valence) => valence > 0 && valence < 0.395),
    String(expectedValence),
  );
});

test("a model that was retrained on the same encoder shows format 2's past unchanged, with no jump", async () => {
  const [directory, model] = [
    await writeFormat2User(),
    await createRecognizer({ model: process.env.VOICEKIN_TEST_RETRAINED_MODEL }),
  ];
  const copy = createUserDirectory();
  cpSync(directory, copy, { recursive: true });
  const [user, expected] = [
    await openUser({ directory, model }),
    await getDailyValence(await openUser({ directory: copy })),
  ];
  assertClose(await getDailyValence(user), expected, 0.002);
  const [segment] = await user.predict(makeMemo(1, { durationS: 0.3, scores: [0, 0, 0] }), atDay(1));
  const dominance = await getDailyValues(user, (day) => day.dominance.mean);
  assertClose([segment.dominance, dominance.at(-1) - dominance[1]], [0.2, 0], 0.01);
});

test("a corrupt record or segment of format 2 is reported, and the rest migrates", async (t) => {
  const [warn, directory] = [
    t.mock.method(console, "warn", () => {}),
    await writeFormat2User({ corruptFeatures: true }),
  ];
  const name = listRecordFiles(directory).find((each) => each.includes("corrections"));
  writeFileSync(join(directory, name), "truncated");
  assertClose(
    await (await openUser({ directory })).status(),
    { history: 5, corrections: 0, progress: { segments: 4 } },
    0,
  );
  assert.ok(listRecordFiles(directory).includes(name));
  assert.match(
    warn.mock.calls.map((call) => call.arguments).join(),
    /corrections-\w+ was not migrated.*corrupt segment/,
  );
});

test(
  "the released Node user opens under the packaged model with the same days, counts and means",
  { skip: !process.env.VOICEKIN_RELEASED },
  async () => {
    const [released, directory] = [join(process.env.VOICEKIN_RELEASED, "format-2"), createUserDirectory()];
    const { trend, segments, history, corrections } = JSON.parse(
      readFileSync(join(released, "expected.json")),
    ).node_user;
    mkdirSync(directory);
    for (const name of listRecordFiles(join(released, "node-user")))
      writeFileSync(join(directory, name), readFileSync(join(released, "node-user", name)));
    const user = await openUser({ directory, model: packagedRecognizer });
    assertClose(await user.status(), { history, corrections, voiceKnown: true, progress: { segments } }, 0);
    assert.deepEqual(Object.keys(await user.trend()), Object.keys(trend));
    const days = await getDailyValues(user, (day) => [
      day.segments,
      day.valence.mean,
      day.arousal.mean,
      day.dominance.mean,
    ]);
    assertClose(days, Object.values(trend), 0.05);
  },
);
