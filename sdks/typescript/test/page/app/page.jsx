// The page for Next.js, which also evaluates a client component on the server.

"use client";

import { createRecognizer, openMicrophone } from "voicekin";

globalThis.voicekin = { createRecognizer, openMicrophone };

export default function Page() {
  return <input type="file" multiple />;
}
