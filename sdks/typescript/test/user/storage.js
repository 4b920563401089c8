import assert from "node:assert/strict";
import { cpSync, existsSync, mkdirSync, readFileSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { setTimeout } from "node:timers/promises";
import { EnrolmentError } from "voicekin";
import {
  assertClose,
  atDay,
  cloud,
  createUserDirectory,
  EARLY,
  ENROLMENT,
  interceptStorage,
  listRecordFiles,
  makeMemo,
  makeUtterance,
  openUser,
  RATE,
  recognizer,
  startLockHolder,
} from "./support.js";

const MEMO = makeMemo(1);
const [SEGMENT] = await recognizer.predict(MEMO);

const pushUtterance = async (stream, seed) =>
  (await Promise.all([stream.push(makeUtterance({ seed })), stream.flush()])).flat();

test("scoring stores nothing unless a history is requested", async () => {
  const directory = createUserDirectory();
  const user = await recognizer.user(directory);
  assert.deepEqual(await user.predict(MEMO), [SEGMENT]);
  await Promise.all([
    user.status(),
    user.trend(),
    user.undoCorrection(),
    user.clearHistory(),
    user.resetEnrolment(),
    user.removeSegments([SEGMENT]),
    user.exportRecords(),
    user.forget(),
  ]);
  assert.equal(existsSync(directory), false);
});

test("concurrent writers lose nothing, and count nothing twice", async () => {
  const [directory, memo] = [createUserDirectory(), makeMemo(1)];
  const users = [await openUser({ directory }), await openUser({ directory })];
  await Promise.all([
    ...users.flatMap((user) => [
      user.enroll(MEMO),
      user.predict(MEMO),
      user.correct(SEGMENT, { valence: 0 }),
      user.trend(),
    ]),
    users[0].enroll(memo),
    users[1].predict(memo),
  ]);
  assertClose(await users[0].status(), { progress: { segments: 2 }, history: 2, corrections: 2 }, 0);
});

test("the records are private, and forget erases them but not the app's files", async () => {
  const directory = createUserDirectory();
  const user = await openUser({ directory, enrolment: ENROLMENT });
  await Promise.all([user.predict(MEMO), user.correct(SEGMENT, { emotion: "sad" })]);
  for (const name of ["", ...listRecordFiles(directory)]) assert.equal(statSync(join(directory, name)).mode & 0o077, 0);
  for (const name of ["voicekin.json", "voicekin-record-table-temporary"]) writeFileSync(join(directory, name), "");
  await user.forget();
  assert.deepEqual(listRecordFiles(directory), ["voicekin.json"]);
  assert.deepEqual(await user.predict(MEMO), [SEGMENT]);
});

test("a running stream or call does not recreate a forgotten user", async () => {
  const [directory, warnings] = [createUserDirectory(), []];
  const [user, other] = [await openUser({ directory }), await openUser({ directory })];
  const stream = await user.stream({ ...RATE, enroll: true, onWarning: (message) => warnings.push(message) });
  await pushUtterance(stream, 0);
  assertClose(await user.status(), { progress: { segments: 1 }, history: 1 }, 0);
  await assert.rejects(
    user.predict(makeMemo(17, { durationS: 0.5 }), { onSegment: () => other.forget() }),
    /was forgotten/,
  );
  for (const seed of [1, 2]) assert.equal((await pushUtterance(stream, seed)).length, 1);
  assert.deepEqual(
    warnings.map((message) => message.includes("was forgotten")),
    [true],
  );
  assert.deepEqual(listRecordFiles(directory), []);
});

test("a suspended writer keeps its lock, and a killed one releases it", async (t) => {
  const directory = createUserDirectory();
  const user = await openUser({ directory, enrolment: MEMO });
  const writer = await startLockHolder(t, directory);
  writer.kill("SIGSTOP");
  const forgetting = user.forget();
  assert.equal(await Promise.race([forgetting, setTimeout(200, "waiting")]), "waiting");
  writer.kill("SIGKILL");
  await forgetting;
  assert.deepEqual(listRecordFiles(directory), []);
});

test("a transaction that stops after any storage operation changes everything or nothing", async () => {
  const original = createUserDirectory();
  const user = await openUser({ directory: original, enrolment: ENROLMENT });
  const segments = await user.predict(ENROLMENT);
  await user.correct(segments[0], { valence: 1 });
  let remainingOperations;
  const model = await interceptStorage(() => assert.ok(remainingOperations-- > 0));
  const outcomes = new Set();
  for (let limit = 0, isDone = false; !isDone; limit++) {
    const directory = createUserDirectory();
    cpSync(original, directory, { recursive: true });
    remainingOperations = limit;
    isDone = await (await openUser({ directory, model })).removeSegments(segments.slice(0, 2)).catch(() => false);
    const { history, progress, corrections } = await (await openUser({ directory })).status();
    outcomes.add([history, progress.segments, corrections].join());
  }
  assert.deepEqual([...outcomes], ["5,5,1", "3,3,0"]);
});

test("a full storage costs no scores, no trend and no stored data", async () => {
  let isFull = false;
  const model = await interceptStorage((method) => {
    if (isFull && method === "write") throw Object.assign(new Error("no space left on device"), { code: "ENOSPC" });
  });
  const [user, warnings] = [await openUser({ model, enrolment: MEMO }), []];
  const onWarning = (message) => warnings.push(message);
  await user.correct((await user.predict(MEMO, atDay(1)))[0], { valence: 0.5 });
  isFull = true;
  await assert.rejects(user.enroll(ENROLMENT), new EnrolmentError("the user's storage is full"));
  assert.equal((await user.predict(ENROLMENT, { onWarning })).length, 5);
  assert.equal((await pushUtterance(await user.stream({ ...RATE, onWarning }), 0)).length, 1);
  assert.deepEqual(warnings, Array(2).fill("speech was scored but not stored: the user's storage is full"));
  assertClose(await user.trend(), { "2027-01-01": { segments: 1, valence: { mean: 0.5 } } }, 1e-6);
  isFull = false;
  assert.equal((await user.enroll(ENROLMENT)).segments, 6);
});

test("a corrupt enrolment is never uploaded, scoring continues, and a reset keeps the history", async (t) => {
  const [warn, directory] = [t.mock.method(console, "warn", () => {}), createUserDirectory()];
  await (await openUser({ directory, enrolment: ENROLMENT })).predict(makeMemo(2));
  const path = join(
    directory,
    listRecordFiles(directory).find((name) => name.includes("-enrolment-")),
  );
  writeFileSync(path, readFileSync(path).fill(0xff, 300, 308));
  const user = await openUser({ directory });
  await assert.rejects(user.personalize(cloud, { ...EARLY, onUpload: assert.fail }), /table-enrolment-\w+ is corrupt/);
  assert.deepEqual(await user.predict(MEMO), [SEGMENT]);
  assert.ok(warn.mock.callCount());
  await user.resetEnrolment();
  assertClose(await user.status(), { history: 3, progress: { segments: 0 } }, 0);
});

test("a directory of the Python SDK is rejected, since forget would leave its files", async () => {
  for (const name of ["voicekin-user.json", "voicekin-user.sqlite"]) {
    const directory = createUserDirectory();
    mkdirSync(directory);
    writeFileSync(join(directory, name), "");
    await assert.rejects(recognizer.user(directory), /user of the Python SDK/);
  }
});

test("an import replaces the user with the export, and an invalid one changes nothing", async () => {
  const [source, target] = [await openUser({ enrolment: ENROLMENT }), await openUser({ enrolment: MEMO })];
  await source.correct((await source.predict(makeMemo(3), atDay(1)))[0], { emotion: "sad" });
  await source.personalize(cloud, { ...EARLY, store: true });
  const [records, status] = [await source.exportRecords(), await target.status()];
  for (const name of Object.keys(records)) {
    await assert.rejects(target.importRecords({ ...records, [name]: records[name].slice(0, -1) }), /is corrupt/);
  }
  await assert.rejects(target.importRecords({ root: records.root }), /corrupt or missing/);
  assert.deepEqual(await target.status(), status);
  await target.importRecords(records);
  assert.deepEqual([await target.status(), await target.trend()], [await source.status(), await source.trend()]);
  assert.ok((await target.fetchHead(cloud)).headBytes);
});
