// Maps errors to messages for the journal's user.

import { CloudError } from "voicekin";

const UNREACHABLE = "The server can't be reached. Try again later. Everything else works offline.";
const TOKEN_REJECTED = "The server needs a valid access token. Ask whoever runs it for one, and enter it below.";
const SERVER_MESSAGES: Partial<Record<string, string>> = {
  unavailable: UNREACHABLE,
  deadline_exceeded: UNREACHABLE,
  unauthenticated: TOKEN_REJECTED,
  permission_denied: TOKEN_REJECTED,
  unimplemented: "There is no personalization server at this journal's address. Tell whoever runs the journal.",
  failed_precondition: "The server has a different model from this journal. Reopen the journal later to update it.",
  resource_exhausted: "The server is busy. Try again in a few minutes.",
};

/** Returns one or two sentences, with no status code or URL for a server error. */
export function describeError(error: unknown): string {
  const text = error instanceof Error ? error.message || error.name : String(error);
  if (isQuotaError(error)) {
    return "This device has no room left. All that you see is saved. Delete a memo or free some space to go on.";
  }
  if (error instanceof CloudError) {
    return SERVER_MESSAGES[error.code ?? ""] ?? "The server had a problem. Your journal is unchanged. Try again later.";
  }
  return text.replace(/^./, (first) => first.toUpperCase()).replace(/\.?$/, ".");
}

function isQuotaError(error: unknown): boolean {
  return error instanceof Error && (error.name === "QuotaExceededError" || error.message.includes("storage is full"));
}
