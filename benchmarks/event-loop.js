// Measures the event loop's delay while the TypeScript SDK scores the sample voice: `node benchmarks/event-loop.js`.

import { join } from "node:path";
import { monitorEventLoopDelay } from "node:perf_hooks";
import { setImmediate } from "node:timers/promises";
import { createRecognizer } from "voicekin";
import { platform } from "voicekin/platform";

const SAMPLE_VOICE = join(import.meta.dirname, "../examples/sample_voice.ogg");
const CHUNKS_PER_SECOND = 10;

const blocks = await Array.fromAsync(platform.decode(SAMPLE_VOICE));
const { sampleRate } = blocks[0];

/** Yields each chunk in its own iteration of the event loop, as a socket does. */
async function* readChunks() {
  const chunkLength = sampleRate / CHUNKS_PER_SECOND;
  for (const { channels } of blocks) {
    for (let start = 0; start < channels[0].length; start += chunkLength) {
      yield await setImmediate(channels[0].subarray(start, start + chunkLength));
    }
  }
}

async function printDelay(label, run) {
  const histogram = monitorEventLoopDelay({ resolution: 1 });
  histogram.enable();
  await run();
  histogram.disable();
  const [maxMs, p99Ms] = [histogram.max, histogram.percentile(99)].map((delayNs) => (delayNs / 1e6).toFixed(0));
  console.log(`Event loop delay, ${label}: maximum ${maxMs} ms, 99th percentile ${p99Ms} ms`);
}

for (const [label, options] of Object.entries({ worker: {}, "calling thread": { runtime: platform.runtime } })) {
  const recognizer = await createRecognizer(options);
  await printDelay(`predictAsync, ${label}`, () =>
    Array.fromAsync(recognizer.predictAsync(readChunks(), { sampleRate })),
  );
  await printDelay(`predict, ${label}`, () => recognizer.predict(SAMPLE_VOICE));
}
