// The entry point for Vite and webpack.

import * as voicekin from "voicekin";

globalThis.voicekin = voicekin;
