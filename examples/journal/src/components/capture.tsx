// The controls at the bottom of the screen that start a memo and show its progress.

import { FolderOpen, LoaderCircle, Mic } from "lucide-preact";
import type { ComponentChildren, JSX } from "preact";
import type { Microphone } from "voicekin";
import { fileProgress, importFiles, recording, recordMemo } from "../capture.js";
import { formatTimestamp } from "../format.js";
import { runAction } from "../state.js";

interface FileButtonProps {
  label: string;
  multiple?: boolean;
  onFiles: (files: File[]) => void;
  children: ComponentChildren;
}

/** A file picker. It has no `accept` attribute, because iOS maps `audio/*` to videos and disables audio files. */
export function FileButton({ label, multiple, onFiles, children }: FileButtonProps): JSX.Element {
  const onChange = (input: HTMLInputElement): void => {
    const files = [...(input.files ?? [])];
    input.value = "";
    if (files.length) onFiles(files);
  };
  return (
    <label class="button">
      {children}
      <input type="file" multiple={multiple} aria-label={label} onChange={(event) => onChange(event.currentTarget)} />
    </label>
  );
}

export function CaptureButtons(): JSX.Element | null {
  if (recording.value || fileProgress.value) return null;
  return (
    <div class="capture-buttons">
      <button class="primary" onClick={(event) => event.detail < 2 && void runAction(recordMemo)}>
        <Mic /> Record
      </button>
      <FileButton label="Add a recording" multiple onFiles={(files) => void runAction(() => importFiles(files))}>
        <FolderOpen /> File
      </FileButton>
    </div>
  );
}

export function FileProgressBar({ name, seconds }: { name: string; seconds: number }): JSX.Element {
  return (
    <div class="file-progress" role="status">
      <LoaderCircle class="spin" />
      <span class="file-name">Adding {name}</span>
      <time>{formatTimestamp(seconds)}</time>
    </div>
  );
}

export function RecordingBar(props: { seconds: number; levels: number[]; microphone: Microphone }): JSX.Element {
  const { seconds, levels, microphone } = props;
  return (
    <div class="bottom-bar recording">
      <time>{formatTimestamp(seconds)}</time>

      <div class="levels" aria-hidden>
        {levels.map((level) => (
          <i style={{ height: `${100 * Math.min(Math.sqrt(level), 1)}%` }} />
        ))}
      </div>
      <button class="stop" aria-label="Stop" onClick={() => microphone.stop()} />
    </div>
  );
}
