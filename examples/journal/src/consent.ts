// Consent, erasure, and detection of storage that the browser has cleared.

import * as database from "./database.js";
import { getUser, WRITE_LOCK } from "./journal.js";
import { message, notifyChange, route } from "./state.js";

/** Duplicates the consent in localStorage, which survives the eviction of IndexedDB. Also marks a pending erasure. */
const CONSENT_KEY = "journal consent";
const STORAGE_CLEARED =
  "The browser cleared this journal's storage, so its memos are gone. Start again, and import a backup if you have one.";

export type ConsentState = "none" | "given" | "erasing";

let previousState: ConsentState = "none";

// A reload ends this tab's recording or upload, and releases its locks, when another tab starts an erasure.
addEventListener("storage", ({ key, newValue }) => key === CONSENT_KEY && newValue === "erasing" && location.reload());

/** Returns the consent state, and shows a message if the browser has cleared the storage. */
export async function readConsent(): Promise<ConsentState> {
  const marker = localStorage.getItem(CONSENT_KEY);
  if (marker === "erasing") return (previousState = "erasing");
  if (await database.readSetting("consent")) return (previousState = "given");
  if (localStorage.getItem(CONSENT_KEY) === "erasing") return (previousState = "erasing");
  if (previousState === "given") {
    // The storage was cleared under the open page, whose microphone and worker must not outlive the consent.
    location.replace("#cleared");
    location.reload();
  } else if (marker === "given" || route.value === "cleared") message.value = STORAGE_CLEARED;
  return (previousState = "none");
}

export async function giveConsent(): Promise<void> {
  location.replace("#");
  await database.saveSetting("consent", new Date());
  localStorage.setItem(CONSENT_KEY, "given");
  void navigator.storage.persist().then(notifyChange);
}

/** Erases all data. The request is stored first, so that the next page load completes an interrupted erasure. */
export async function eraseEverything(): Promise<void> {
  localStorage.setItem(CONSENT_KEY, "erasing");
  previousState = "erasing";
  location.replace("#");
  notifyChange();
  const { held = [] } = await navigator.locks.query();
  await database.deleteAll();
  // A held lock means that a recording, import or upload is running. A reload aborts it.
  if (held.length) location.reload();
  else await completeErasure();
}

/** Completes a pending erasure, if there is one. */
export async function completeErasure(): Promise<void> {
  if (localStorage.getItem(CONSENT_KEY) !== "erasing") return;
  await navigator.locks.request(WRITE_LOCK, async () => {
    if (localStorage.getItem(CONSENT_KEY) !== "erasing") return; // another tab has completed it
    await database.deleteAll();
    await (await getUser()).forget();
    localStorage.removeItem(CONSENT_KEY);
  });
}

/** Returns true if the browser may evict the storage. Safari does so after a week unused, unless the app is installed. */
export async function isStorageEvictable(): Promise<boolean> {
  return !matchMedia("(display-mode: standalone)").matches && !(await navigator.storage.persisted());
}
