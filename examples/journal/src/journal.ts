// Operations on stored memos, which keep the journal's database and the SDK's user consistent.

import { type Correction, createRecognizer, type Period, type Status, type Summary, type User } from "voicekin";
import * as database from "./database.js";
import { notifyChange } from "./state.js";

/** Held by any tab that adds or deletes memos. */
export const WRITE_LOCK = "journal";

/** The directory of an exported model to use instead of the packaged one, if index.html names one. */
const MODEL_URL = document.querySelector<HTMLMetaElement>('meta[name="voicekin-model"]')?.content;

const watchedLocks = new Set<string>();
let userPromise: Promise<User> | undefined;

/** Returns the SDK's user, and loads the model on the first call. */
export function getUser(): Promise<User> {
  userPromise ??= createRecognizer({ model: MODEL_URL }).then((recognizer) => recognizer.user("me", { history: true }));
  userPromise.catch(() => (userPromise = undefined));
  return userPromise;
}

/** Runs `job` under the write lock, or throws at once if another job holds it. */
export function withWriteLock<Result>(job: () => Promise<Result>): Promise<Result> {
  return navigator.locks.request(WRITE_LOCK, { ifAvailable: true }, (lock) => {
    if (!lock) throw new Error("a memo is still being added, here or in another tab. Try again when it is done");
    return job();
  });
}

/** Returns the name of the lock that a tab holds while it scores `memo`. The browser releases it if the tab closes. */
export function getMemoLock(memo: database.Memo): string {
  return `memo ${memo.id}`;
}

export interface ScoredMemo extends database.Memo {
  sentences: database.Sentence[];
  state: "scoring" | "interrupted" | "finished";
}

/** Returns `memo` with its sentences under the current head, corrections and attribution. */
export async function readScoredMemo(memo: database.Memo): Promise<ScoredMemo> {
  const isScoring = !memo.finished && (await isLocked(getMemoLock(memo)));
  const sentences = await database.readSentences(memo.id);
  const storedSegments = sentences.map((sentence) => sentence.segment);
  // Segments of an encoder that the model has no migration for keep their stored scores.
  const segments = await (await getUser()).rescore(storedSegments).catch(() => storedSegments);
  return {
    ...memo,
    state: memo.finished ? "finished" : isScoring ? "scoring" : "interrupted",
    sentences: sentences.map((sentence, index) => ({
      ...sentence,
      segment: { ...segments[index], ...sentence.correction },
    })),
  };
}

/** Returns true if `lockName` is held, and then refreshes the queries on its release: a closed tab sends no message. */
async function isLocked(lockName: string): Promise<boolean> {
  const { held = [] } = await navigator.locks.query();
  if (!held.some((lock) => lock.name === lockName)) return false;
  if (!watchedLocks.has(lockName)) {
    watchedLocks.add(lockName);
    void navigator.locks.request(lockName, () => watchedLocks.delete(lockName)).then(notifyChange);
  }
  return true;
}

export async function getStatus(): Promise<Status> {
  return (await getUser()).status();
}

export async function getTrend(by: Period): Promise<Record<string, Summary>> {
  return (await getUser()).trend({ by });
}

/** Applies `correction` to a sentence, or removes its corrections if `correction` is undefined. */
export async function correctSentence(sentence: database.Sentence, correction?: Correction): Promise<void> {
  const user = await getUser();
  await (correction ? user.correct(sentence.segment, correction) : user.undoCorrection(sentence.segment));
  await database.saveSentence({ ...sentence, corrected: Boolean(correction), correction });
}

export async function attributeSentences(sentences: database.Sentence[], isUser: boolean): Promise<void> {
  const segments = sentences.map((sentence) => sentence.segment);
  await (await getUser()).attributeSegments(segments, { isUser });
  for (const sentence of sentences) await database.saveSentence({ ...sentence, isUser });
}

export async function resetEnrolment(): Promise<void> {
  await (await getUser()).resetEnrolment();
}

export async function discardPersonalHead(): Promise<void> {
  await (await getUser()).useBaseModel();
}

/** Removes a memo's segments from the history, enrolment and corrections, unless another memo also contains them. */
export async function removeFromUser(memo: database.Memo): Promise<void> {
  const segments = (await database.readSentences(memo.id)).map((sentence) => sentence.segment);
  await (await getUser()).removeSegments(await database.filterUniqueSegments(memo.id, segments));
}

export async function deleteMemo(memo: database.Memo): Promise<void> {
  await removeFromUser(memo);
  await database.deleteMemo(memo.id);
}
