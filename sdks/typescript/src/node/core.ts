// `voicekin/core` in Node, where the caller may pass onnxruntime-node. The first import turns its telemetry off.

import "./runtime.js";

export * from "../core.js";
