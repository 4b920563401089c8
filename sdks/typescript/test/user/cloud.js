import assert from "node:assert/strict";
import { test } from "node:test";
import { CloudClient, CloudError, createRecognizer, EnrolmentError, ModelError } from "voicekin";
import { platform } from "voicekin/platform";
import { Head } from "../../dist/model/head.js";
import {
  assertClose,
  cloud,
  createUserDirectory,
  EARLY,
  ENROLMENT,
  FULL_ENROLMENT,
  listRecordFiles,
  makeMemo,
  openUser,
  recognizer,
  startMockServer,
} from "./support.js";

test("a URL that would leak the profile, and invalid options, are rejected before any call", () => {
  for (const url of ["http://voice.example", "http://localhost.example", "localhost:50051", ""]) {
    assert.throws(() => new CloudClient(url), CloudError);
  }
  assert.throws(() => new CloudClient("https://voice.example", { token: "two\nlines" }), /printable ASCII/);
  assert.throws(() => new CloudClient("https://voice.example", { timeoutSeconds: NaN }), /must be positive/);
  assert.equal(new CloudClient("http://voice.example/", { insecure: true }).url, "http://voice.example");
});

test("a busy server is tried four times with the token, a silent one times out, and no redirect is followed", async (t) => {
  const headers = [];
  const respondBusy = (request, response) =>
    headers.push(request.headers.authorization) && response.writeHead(503).end();
  const busy = await startMockServer(t, respondBusy, { token: "abc" });
  await assert.rejects(busy.describeStore(), { code: "unavailable" });
  const redirect = (_, response) => response.writeHead(307, { location: busy.url }).end();
  await assert.rejects((await startMockServer(t, redirect, { timeoutSeconds: 0.3 })).describeStore(), CloudError);
  assert.deepEqual(headers, Array(4).fill("Bearer abc"));
  const silent = await startMockServer(t, () => {}, { timeoutSeconds: 0.2 });
  await assert.rejects(silent.describeStore(), { code: "deadline_exceeded", message: /within 0.2 s/ });
});

test("an HTTP status becomes the error's code", async (t) => {
  for (const [status, code] of Object.entries({ 401: "unauthenticated", 404: "unimplemented", 500: "unknown" })) {
    const client = await startMockServer(t, (_, response) => response.writeHead(Number(status)).end());
    await assert.rejects(client.describeStore(), { name: "CloudError", code });
  }
});

test("any positive timeout works", async () => {
  for (const timeoutSeconds of [10 / 3, 1e9, Infinity]) {
    assert.ok((await new CloudClient(cloud.url, { timeoutSeconds }).describeStore()).storeId);
  }
});

test("a downloaded model loads, and a head of another bundle or a corrupt one is rejected", async () => {
  const [files, manifest] = [await cloud.downloadModel(), await recognizer.describeModel()];
  assert.deepEqual(await (await createRecognizer({ model: files })).describeModel(), manifest);
  await assert.rejects(Head.load(platform.runtime, files["head.onnx"], "another"), /made for bundle/);
  for (const data of [files["space.onnx"], files["head.onnx"].subarray(0, 499)]) {
    await assert.rejects(Head.load(platform.runtime, data, manifest.bundle_id), ModelError);
  }
});

test("a personal head scores in every open user, until useBaseModel", async () => {
  const directory = createUserDirectory();
  const user = await openUser({ directory, enrolment: makeMemo(5, { scores: [0.6, 0, 0] }) });
  const other = await openUser({ directory });
  const base = await other.predict(makeMemo(1));
  await assert.rejects(user.personalize(cloud), /10 s of 200 s of speech are enrolled/);
  const { uploadedBytes, profile, newerBundle } = await user.personalize(cloud, EARLY);
  assert.ok(uploadedBytes - 2 * profile.length < 50 && !newerBundle);
  const [personal] = await other.rescore(base);
  assert.ok(personal.scoredBy === "personal" && personal.valence < -0.03, String(personal.valence));
  await assert.rejects(user.fetchHead(cloud), EnrolmentError);
  await user.useBaseModel();
  assert.deepEqual(await other.rescore(base), base);
});

test("the upload changes only after 100 s of new speech, with noise, and the head is then stale", async () => {
  const user = await openUser({ enrolment: makeMemo(1) });
  await assert.rejects(user.personalize(cloud, EARLY), /needs 5 segments of speech, and has 1/);
  await user.enroll(ENROLMENT);
  const { profile } = await user.personalize(cloud, EARLY);
  await user.enroll(makeMemo(11, { durationS: 9 }));
  assertClose(await user.status(), { headIsStale: false, canPersonalize: false, newSegments: 11, newSeconds: 99 }, 0);
  assert.deepEqual((await user.personalize(cloud, EARLY)).profile, profile);
  await user.enroll(FULL_ENROLMENT);
  assertClose(await user.status(), { headIsStale: true, canPersonalize: true }, 0);
  const twin = await openUser();
  await twin.importRecords(await user.exportRecords());
  const changed = (await user.personalize(cloud)).profile;
  assert.notDeepEqual((await twin.personalize(cloud)).profile, changed);
  assert.deepEqual((await user.personalize(cloud)).profile, changed);
  assert.equal((await user.status()).headIsStale, false);
  await user.resetEnrolment();
  assertClose(await user.status(), { head: "personal", headIsStale: true, canPersonalize: false }, 0);
});

test("an upload that fails midway is reported once, and is repeated byte for byte", async (t) => {
  const [user, uploads] = [await openUser({ enrolment: ENROLMENT }), []];
  const broken = await startMockServer(t, (request) => request.once("data", () => request.socket.destroy()), {
    timeoutSeconds: 0.4,
  });
  await assert.rejects(user.personalize(broken, { ...EARLY, onUpload: (upload) => uploads.push(upload) }), CloudError);
  await user.enroll(makeMemo(6));
  const { profile, uploadedBytes } = await user.personalize(cloud, EARLY);
  assert.deepEqual(uploads, [{ profile, uploadedBytes }]);
});

test("forget does not wait for a hanging personalize, which is not retried", async (t) => {
  const [directory, responses, arrival] = [createUserDirectory(), [], Promise.withResolvers()];
  const user = await openUser({ directory, enrolment: ENROLMENT });
  const hanging = await startMockServer(t, (_, response) => arrival.resolve(responses.push(response)));
  const rejection = assert.rejects(user.personalize(hanging, EARLY), /was forgotten/);
  await arrival.promise;
  await user.forget();
  assert.deepEqual(listRecordFiles(directory), []);
  responses[0].writeHead(503).end();
  await rejection;
  assert.deepEqual([responses.length, listRecordFiles(directory)], [1, []]);
});

test("forget during a storing upload erases the device at once, and the record after it has arrived", async (t) => {
  const directory = createUserDirectory();
  const [user, client] = [await openUser({ directory, enrolment: ENROLMENT }), new CloudClient(cloud.url)];
  let secret, forgetting;
  t.mock.method(client, "personalize", async (request) => {
    [secret, forgetting] = [request.secret, user.forget(cloud)];
    while (listRecordFiles(directory).length > 1) await new Promise(setImmediate);
    return cloud.personalize(request);
  });
  await assert.rejects(user.personalize(client, { ...EARLY, store: true }), /was forgotten/);
  await forgetting;
  assert.deepEqual([listRecordFiles(directory), (await cloud.describeStore(secret)).holdsRecord], [[], false]);
});

test("a stored record can be fetched, and its secret is kept until its store confirms the deletion", async (t) => {
  const directory = createUserDirectory();
  const user = await openUser({ directory, enrolment: ENROLMENT });
  const unavailable = await startMockServer(t, (request) => request.destroy(), { timeoutSeconds: 0.3 });
  const personalize = t.mock.method(cloud, "personalize");
  await assert.rejects(user.personalize(unavailable, { ...EARLY, store: true }), CloudError);
  const { headBytes } = await user.personalize(cloud, { ...EARLY, store: true });
  const { secret } = personalize.mock.calls[0].arguments[0];
  assert.equal((await user.fetchHead(cloud)).headBytes, headBytes);
  await assert.rejects(user.personalize(unavailable, EARLY), CloudError);
  assertClose(await user.status(), { head: "personal", headIsStale: false }, 0);

  await assert.rejects(user.forget(unavailable), /voice data on this device is erased, but not the record/);
  const { progress, storedAt } = await user.status();
  assert.deepEqual(
    [progress.segments, storedAt, (await cloud.describeStore(secret)).holdsRecord],
    [0, [cloud.url], true],
  );
  await user.forget([unavailable, cloud]);
  assert.deepEqual([listRecordFiles(directory), (await cloud.describeStore(secret)).holdsRecord], [[], false]);
});

test("a record can be abandoned", async () => {
  const directory = createUserDirectory();
  const user = await openUser({ directory, enrolment: ENROLMENT });
  await user.personalize(cloud, { ...EARLY, store: true });
  await user.forget([], { abandonRecord: true });
  assert.deepEqual(listRecordFiles(directory), []);
});
