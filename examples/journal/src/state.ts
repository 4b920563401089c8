// Reactive state: the route, the banner's message, and change notifications for stored data across tabs.

import { signal } from "@preact/signals";
import { useEffect, useState } from "preact/hooks";
import { describeError } from "./errors.js";

export const route = signal(location.hash.slice(1));
addEventListener("hashchange", () => {
  route.value = location.hash.slice(1);
  scrollTo(0, 0);
});

/** The banner's text. The banner is hidden while it is empty. */
export const message = signal("");

const revision = signal(0);
const tabChannel = new BroadcastChannel("journal");
tabChannel.onmessage = () => revision.value++;

/** Makes every open tab run its queries again. */
export function notifyChange(): void {
  revision.value++;
  tabChannel.postMessage(null);
}

/** Returns the result of `query`, and runs it again when the stored data or `key` changes. */
export function useQuery<Value>(query: () => Promise<Value>, key?: unknown): Value | undefined {
  const [value, setValue] = useState<Value>();
  useEffect(() => {
    let [isActive, queue] = [true, Promise.resolve()];
    const unsubscribe = revision.subscribe((requestedRevision) => {
      // Runs are serialized, and one is skipped if a later revision is already queued.
      queue = queue.then(async () => {
        if (requestedRevision !== revision.peek()) return;
        await query().then((result) => isActive && setValue(result), showError);
      });
    });
    return () => {
      isActive = false;
      unsubscribe();
    };
  }, [key]);
  return value;
}

/** Runs a user action, shows its error in the banner if it fails, and refreshes all queries. */
export async function runAction(action: () => Promise<unknown>): Promise<void> {
  message.value = "";
  await action().catch(showError);
  notifyChange();
}

export function showError(error: unknown): void {
  message.value = describeError(error);
}
