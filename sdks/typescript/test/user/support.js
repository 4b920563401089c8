import { spawn } from "node:child_process";
import { once } from "node:events";
import { readdirSync } from "node:fs";
import { createServer } from "node:http";
import { CloudClient, createRecognizer } from "voicekin";
import { platform } from "voicekin/platform";
import { concatenateClips, encodeWav, makeUtterances, recognizer } from "../stub.js";
import { createUserDirectory } from "../support.js";

export * from "../stub.js";
export { assertClose, createUserDirectory, getScores, RATE } from "../support.js";

export const EARLY = { early: true };
export const upgradedRecognizer = await createRecognizer({ model: process.env.VOICEKIN_TEST_UPGRADED_MODEL });
/** A server of the stub bundle, with a store. */
export const cloud = new CloudClient(process.env.VOICEKIN_TEST_SERVER);

let nextSeed = 0;

/** Returns a WAV file of `count` utterances, 2 s long by default, that no other call returns. */
export function makeMemo(count, options = {}) {
  return encodeWav(concatenateClips(makeUtterances(count, { durationS: 2, seed: `memo ${nextSeed++}`, ...options })));
}

/** Ten seconds of speaker 0 in five segments: enough for verification and for early personalization. */
export const ENROLMENT = makeMemo(5);
/** 207 s of speaker 0, in 23 segments. */
export const FULL_ENROLMENT = makeMemo(23, { durationS: 9 });

export async function openUser({ directory = createUserDirectory(), enrolment, model = recognizer, ...options } = {}) {
  const user = await model.user(directory, { history: true, ...options });
  if (enrolment) await user.enroll(enrolment);
  return user;
}

export const atDay = (day) => ({ at: `2027-01-${String(day).padStart(2, "0")}T12:00` });
export const getDailyValues = async (user, select) => Object.values(await user.trend()).map(select);
export const listRecordFiles = (directory) => readdirSync(directory).filter((name) => !name.endsWith(".lock"));

/** Returns a recognizer whose storage calls `intercept(method, name)` before each write and removal. */
export function interceptStorage(intercept, model = process.env.VOICEKIN_TEST_MODEL) {
  const storage = (directory) => {
    const inner = platform.storage(directory);
    const wrap = (method) => async (name, data) => {
      await intercept(method, name);
      return inner[method](name, data);
    };
    const [list, read, locked] = ["list", "read", "locked"].map((method) => inner[method].bind(inner));
    return { list, read, locked, write: wrap("write"), remove: wrap("remove") };
  };
  return createRecognizer({ model, storage });
}

/** Returns a client of a loopback server that responds with `handle`. */
export async function startMockServer(context, handle, options) {
  const server = createServer(handle).listen(0, "127.0.0.1");
  await once(server, "listening");
  context.after(() => server.close().closeAllConnections());
  return new CloudClient(`http://127.0.0.1:${server.address().port}`, options);
}

/** Starts a process that holds the write lock of `directory` until it is killed, and resolves once it does. */
export async function startLockHolder(context, directory) {
  const program = `
    import { DirectoryStorage } from "${import.meta.resolve("../../dist/node/storage.js")}";
    await new DirectoryStorage(process.argv[1]).locked("write", () => new Promise(() => {
      console.log("locked");
      setInterval(() => {}, 1000);
    }));`;
  const child = spawn(process.execPath, ["-e", program, directory], { stdio: ["ignore", "pipe", "inherit"] });
  context.after(() => child.kill("SIGKILL"));
  await once(child.stdout, "data");
  return child;
}
