// Runs on the audio thread. It buffers the microphone's samples, and posts them to the page.

declare class AudioWorkletProcessor {
  readonly port: MessagePort;
}
declare function registerProcessor(name: string, processor: new () => AudioWorkletProcessor): void;

const CHUNK_FRAMES = 4096;

registerProcessor(
  "voicekin-microphone",
  class extends AudioWorkletProcessor {
    readonly #chunk = new Float32Array(CHUNK_FRAMES);
    #length = 0;

    process([channels]: Float32Array[][]): boolean {
      for (const sample of channels.at(0) ?? []) {
        this.#chunk[this.#length++] = sample;
        if (this.#length < CHUNK_FRAMES) continue;
        this.port.postMessage(this.#chunk);
        this.#length = 0;
      }
      return true;
    }
  },
);
