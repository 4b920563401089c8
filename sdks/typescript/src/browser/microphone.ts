// Captures microphone samples through an AudioWorklet.

import { AudioError, getErrorMessage } from "../errors.js";

/** This processing changes how a voice sounds, so it is off by default. */
const DEFAULT_CONSTRAINTS = { echoCancellation: false, noiseSuppression: false, autoGainControl: false };
const ERROR_MESSAGES: Partial<Record<string, string>> = {
  NotAllowedError: "the microphone was refused: allow it for this site in the browser's settings",
  NotFoundError: "no microphone was found",
  NotReadableError: "the microphone cannot be opened, perhaps because another app is using it",
};
const WATCHDOG_INTERVAL_MS = 500;
const MAX_IDLE_INTERVALS = 6;

/**
 * An open microphone. Iteration yields mono chunks until it is stopped or unplugged.
 *
 * If the system interrupts capture for 3 s, as a phone call does, the iteration throws `AudioError` after the last chunk.
 */
export interface Microphone extends AsyncIterable<Float32Array> {
  readonly sampleRate: number;
  /** For an app that also records or displays the audio. */
  readonly mediaStream: MediaStream;
  /** Releases the microphone. The iteration ends after the buffered chunks. */
  stop(): void;
}

/**
 * Requests the microphone. Browsers allow that only after a user gesture.
 *
 * @param constraints Overrides of the defaults, such as `deviceId`, or `echoCancellation` for an app that plays audio.
 * @throws {AudioError} The microphone is denied, missing or busy, or the caller is not a page in a secure context.
 */
export async function openMicrophone(constraints: MediaTrackConstraints = {}): Promise<Microphone> {
  if (!globalThis.isSecureContext) throw new AudioError("the microphone needs a browser, and a page that uses https");
  const context = new AudioContext();
  let mediaStream: MediaStream | undefined;
  try {
    await context.audioWorklet.addModule(new URL("./worklet.js", import.meta.url));
    mediaStream = await navigator.mediaDevices.getUserMedia({ audio: { ...DEFAULT_CONSTRAINTS, ...constraints } });
    return startCapture(context, mediaStream);
  } catch (cause) {
    releaseDevice(context, mediaStream);
    const message = ERROR_MESSAGES[(cause as Error).name] ?? `the microphone failed: ${getErrorMessage(cause)}`;
    throw new AudioError(message, { cause });
  }
}

function startCapture(context: AudioContext, mediaStream: MediaStream): Microphone {
  const mono = { numberOfOutputs: 0, channelCount: 1, channelCountMode: "explicit" } as const;
  const node = new AudioWorkletNode(context, "voicekin-microphone", mono);
  const [track] = mediaStream.getAudioTracks();
  const { readable, writable } = new TransformStream<Float32Array, Float32Array>();
  const [reader, writer] = [readable.getReader(), writable.getWriter()];
  let idleIntervals = 0;
  const stop = (): void => {
    if (!node.port.onmessage) return;
    node.port.onmessage = null;
    clearInterval(watchdog);
    releaseDevice(context, mediaStream);
    void writer.close();
  };
  // WebKit can leave the context suspended after an interruption, and resume() then never settles.
  const resume = (): void => void context.resume().catch(() => undefined);
  const watchdog = setInterval(() => {
    if (++idleIntervals > MAX_IDLE_INTERVALS) stop();
    else if (context.state !== "running") resume();
  }, WATCHDOG_INTERVAL_MS);
  node.port.onmessage = ({ data }: MessageEvent<Float32Array>) => {
    if (!track.muted) idleIntervals = 0;
    void writer.write(data);
  };
  track.addEventListener("ended", stop);
  context.createMediaStreamSource(mediaStream).connect(node);
  resume();
  return {
    sampleRate: context.sampleRate,
    mediaStream,
    stop,
    async *[Symbol.asyncIterator]() {
      try {
        for (let next = await reader.read(); !next.done; next = await reader.read()) yield next.value;
      } finally {
        stop();
      }
      if (idleIntervals > MAX_IDLE_INTERVALS) {
        throw new AudioError("the microphone was interrupted, perhaps by a call or another app");
      }
    },
  };
}

function releaseDevice(context: AudioContext, mediaStream: MediaStream | undefined): void {
  for (const track of mediaStream?.getTracks() ?? []) track.stop();
  void context.close();
}
