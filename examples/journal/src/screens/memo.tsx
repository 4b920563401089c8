import { useComputed } from "@preact/signals";
import { ChevronLeft, Pencil, Play, Square, Trash2 } from "lucide-preact";
import type { JSX } from "preact";
import { useEffect, useState } from "preact/hooks";
import { recording } from "../capture.js";
import { CorrectionDialog } from "../components/correction.js";
import { ConfirmDialog } from "../components/dialog.js";
import { usePlayer, WHOLE_MEMO } from "../components/player.js";
import { getEmotionStyle, ScoreBars, Timeline } from "../components/scores.js";
import { readMemo, type Sentence } from "../database.js";
import * as format from "../format.js";
import { attributeSentences, deleteMemo, readScoredMemo, withWriteLock } from "../journal.js";
import { runAction, useQuery } from "../state.js";

export function MemoScreen({ id }: { id: string }): JSX.Element | null {
  const memo = useQuery(async () => {
    const stored = await readMemo(id);
    if (!stored && location.hash.endsWith(id)) location.replace("#");
    return stored && readScoredMemo(stored);
  });
  const [dialog, setDialog] = useState<Sentence | "delete" | null>(null);
  const player = usePlayer();
  const isRecording = useComputed(() => recording.value !== null).value;
  useEffect(() => {
    if (isRecording && memo?.state === "scoring") scrollTo({ top: document.body.scrollHeight, behavior: "smooth" });
  }, [memo?.sentences.length]);
  if (!memo) return null;

  const { sentences, state } = memo;
  const summary = format.summarizeMemo(memo);
  const attribute = (isUser: boolean): void => void runAction(() => attributeSentences(sentences, isUser));
  return (
    <main>
      <header class="row toolbar">
        <a class="button icon" href="#" aria-label="Back">
          <ChevronLeft />
        </a>
        <p class="muted">
          {format.formatDay(memo.at)}, {format.formatTime(memo.at)}
        </p>
        <button
          class="icon"
          aria-label="Delete memo"
          disabled={state === "scoring"}
          onClick={() => setDialog("delete")}
        >
          <Trash2 />
        </button>
      </header>
      <h1>{format.formatHeadline(memo)}</h1>
      {memo.file && <p class="caption file-name">{memo.file.name}</p>}
      {state === "scoring" && !sentences.length && <p class="muted">Each sentence appears here when it ends.</p>}
      {state === "interrupted" && (
        <p class="card tinted">This memo was cut short. Every sentence that you saw has been kept.</p>
      )}
      {sentences.length > 0 && (
        <section class="overview">
          <Timeline sentences={sentences} />
          <ScoreBars getScore={(scale) => summary[scale]?.mean} />
        </section>
      )}
      {state !== "scoring" && (
        <div class="memo-actions">
          <button disabled={isRecording} onClick={() => player.toggle(memo, WHOLE_MEMO)}>
            {player.isPlaying(WHOLE_MEMO) ? (
              <>
                <Square /> Stop <time>{format.formatTimestamp(player.position ?? 0)}</time>
              </>
            ) : (
              <>
                <Play /> Play memo
              </>
            )}
          </button>
          {summary.segments < sentences.length && <button onClick={() => attribute(true)}>This is me</button>}
          {summary.segments > 0 && <button onClick={() => attribute(false)}>This is not me</button>}
        </div>
      )}
      <ol>
        {sentences.map((sentence) => (
          <SentenceCard
            sentence={sentence}
            isPlaying={player.isPlaying(sentence.segment)}
            onPlay={isRecording ? undefined : () => player.toggle(memo, sentence.segment)}
            onCorrect={() => setDialog(sentence)}
          />
        ))}
      </ol>
      {dialog === "delete" ? (
        <ConfirmDialog
          title="Delete this memo?"
          confirmLabel="Delete"
          action={() => withWriteLock(() => deleteMemo(memo))}
          onClose={() => setDialog(null)}
        >
          Its sound, results and corrections will be erased. It will no longer count in your trend or in what the
          journal has heard of your voice.
        </ConfirmDialog>
      ) : (
        dialog && <CorrectionDialog sentence={dialog} onClose={() => setDialog(null)} />
      )}
    </main>
  );
}

interface SentenceCardProps {
  sentence: Sentence;
  isPlaying: boolean;
  onPlay?: () => void;
  onCorrect: () => void;
}

function SentenceCard({ sentence, isPlaying, onPlay, onCorrect }: SentenceCardProps): JSX.Element {
  const { segment, corrected } = sentence;
  const isUser = segment.isUser !== false;
  const confidence = corrected
    ? "corrected by you"
    : segment.confidence && `${format.formatPercent(segment.confidence)} sure`;
  const warnings = segment.warnings.map((warning) => format.WARNING_LABELS[warning]);
  const details = [format.formatTimestamp(segment.start), isUser && confidence, ...warnings];
  return (
    <li class="card sentence" style={getEmotionStyle(isUser ? segment.emotion : null)}>
      <div class="row">
        <button class="play" aria-label={isPlaying ? "Stop playing" : "Play"} disabled={!onPlay} onClick={onPlay}>
          {isPlaying ? <Square /> : <Play />}
        </button>
        <div>
          <h3>{isUser ? (segment.emotion ?? "Sentence") : "Another voice"}</h3>
          <p class="caption">{details.filter(Boolean).join(" · ")}</p>
        </div>
        {isUser ? (
          <button key="correct" class="icon" aria-label="Correct" onClick={onCorrect}>
            <Pencil />
          </button>
        ) : (
          <button
            key="attribute"
            class="compact"
            onClick={() => void runAction(() => attributeSentences([sentence], true))}
          >
            This is me
          </button>
        )}
      </div>
      {isUser && <ScoreBars getScore={(scale) => segment[scale]} />}
    </li>
  );
}
