import { useEffect, useMemo, useState } from "preact/hooks";
import { type Memo, readAudio } from "../database.js";
import { showError } from "../state.js";

interface TimeRange {
  start: number;
  end: number;
}

export const WHOLE_MEMO: TimeRange = { start: 0, end: Infinity };

interface Player {
  /** The playback position in seconds, or null if nothing is playing. */
  position: number | null;
  isPlaying: (range: TimeRange) => boolean;
  /** Plays `range`, or stops it if it is playing. */
  toggle: (memo: Memo, range: TimeRange) => void;
}

export function usePlayer(): Player {
  const [playback, setPlayback] = useState<{ range: TimeRange; position: number } | null>(null);
  const audio = useMemo(() => new Audio(), []);
  const stop = (): void => {
    audio.ontimeupdate = null;
    audio.pause();
    URL.revokeObjectURL(audio.src);
    setPlayback(null);
  };
  useEffect(() => stop, []);

  const play = async (memo: Memo, range: TimeRange): Promise<void> => {
    setPlayback({ range, position: range.start });
    const onTimeUpdate = (): void =>
      audio.currentTime >= range.end || audio.ended ? stop() : setPlayback({ range, position: audio.currentTime });
    audio.ontimeupdate = onTimeUpdate;
    const blob = await readAudio(memo);
    if (audio.ontimeupdate !== onTimeUpdate) return; // stopped while the audio was loading
    audio.src = URL.createObjectURL(blob);
    audio.currentTime = range.start;
    await audio.play();
  };
  const isPlaying = ({ start, end }: TimeRange): boolean =>
    playback?.range.start === start && playback.range.end === end;
  const toggle = (memo: Memo, range: TimeRange): void => {
    stop();
    if (isPlaying(range)) return;
    play(memo, range).catch((error: unknown) => {
      if ((error as Error).name === "AbortError") return; // superseded by a later tap
      stop();
      showError("this browser cannot play the memo's sound");
    });
  };
  return { position: playback?.position ?? null, isPlaying, toggle };
}
