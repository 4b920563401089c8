// The stub model, which returns the scores and the speaker that an utterance was made with.

import { createRecognizer } from "voicekin";

export * from "../../../tests/support/utterances.js";

export const STUB_MODEL = process.env.VOICEKIN_TEST_MODEL;
export const recognizer = await createRecognizer({ model: STUB_MODEL });
