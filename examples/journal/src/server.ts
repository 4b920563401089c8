// Personalization: the server's address, the access token and the log of uploads.

import { signal } from "@preact/signals";
import { CloudClient, CloudError } from "voicekin";
import { readSetting, saveSetting, saveUploads, type Upload } from "./database.js";
import { getUser } from "./journal.js";
import { notifyChange } from "./state.js";

export const isPersonalizing = signal(false);
/** True after the server has rejected a call for a missing or wrong token. */
export const isTokenRequired = signal(false);

/** Uploads the profile and installs the personal head. `newToken` replaces the stored token unless it is empty. */
export async function personalize(newToken: string): Promise<void> {
  if (!/^[!-~]*$/.test(newToken)) throw new Error("an access token has only letters, digits and punctuation");
  isPersonalizing.value = true;
  try {
    await navigator.locks.request("journal upload", () => uploadProfile(newToken));
    isTokenRequired.value = false;
  } catch (error) {
    isTokenRequired.value ||=
      error instanceof CloudError && ["unauthenticated", "permission_denied"].includes(error.code ?? "");
    throw error;
  } finally {
    isPersonalizing.value = false;
  }
}

async function uploadProfile(newToken: string): Promise<void> {
  const { url, token: defaultToken } = await fetchServerConfig();
  if (newToken) await saveSetting("token", { url, value: newToken });
  const token = await readSetting("token");
  const client = new CloudClient(url, { token: token?.url === url ? token.value : defaultToken });
  const uploads: Upload[] = [];
  const { headBytes } = await (
    await getUser()
  ).personalize(client, {
    early: true,
    async onUpload({ profile, uploadedBytes }) {
      uploads.push({ at: new Date(), url, profile: [...profile], uploadedBytes });
      await saveUploads(uploads);
      notifyChange();
    },
  });
  await saveUploads(uploads.map((upload) => ({ ...upload, headBytes })));
}

/** Reads `server.json` from the network on every call, so that the operator can change it without a new build. */
async function fetchServerConfig(): Promise<{ url: string; token?: string }> {
  const response = await fetch("server.json", { cache: "no-store", signal: AbortSignal.timeout(30_000) }).catch(() => {
    throw new Error("the server can't be reached. Try again later. Everything else works offline");
  });
  const { url, token } = (await response.json().catch(() => ({}))) as { url?: string; token?: string };
  if (!url) throw new Error("this journal has no server set up. Tell whoever runs it");
  return { url, token };
}
