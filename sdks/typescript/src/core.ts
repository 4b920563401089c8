// The SDK without defaults, for a platform that provides its own runtime and storage, such as React Native.

export { readModelDirectory } from "./model/manifest.js";
export { createRecognizer } from "./recognizer.js";
export * from "./shared.js";
