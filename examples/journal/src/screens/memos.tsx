import { ChevronRight } from "lucide-preact";
import type { JSX } from "preact";
import { useState } from "preact/hooks";
import { CaptureButtons } from "../components/capture.js";
import { EnrolmentProgress } from "../components/enrolment.js";
import { Timeline } from "../components/scores.js";
import { isStorageEvictable } from "../consent.js";
import { readMemos, readSetting } from "../database.js";
import { formatCount, formatDay, formatHeadline, formatTime, formatTimestamp } from "../format.js";
import { getStatus, readScoredMemo, type ScoredMemo } from "../journal.js";
import { useQuery } from "../state.js";

const PAGE_SIZE = 20;
const BACKUP_REMINDER_MS = 7 * 24 * 60 * 60 * 1000;

export function MemosScreen(): JSX.Element {
  const [limit, setLimit] = useState(PAGE_SIZE);
  const [status, showsBackupReminder] = [useQuery(getStatus), useQuery(needsBackup)];
  const memos = useQuery(async () => Promise.all((await readMemos()).slice(0, limit + 1).map(readScoredMemo)), limit);
  const hasMemos = Boolean(memos?.length);
  return (
    <main class="memos">
      <h1>Journal</h1>
      {memos?.length === 0 && (
        <div class="empty">
          <div class="levels" aria-hidden>
            {[20, 45, 80, 55, 100, 65, 35, 70, 40, 20].map((height) => (
              <i style={{ height: `${height}%` }} />
            ))}
          </div>
          <h2>How was your day?</h2>
          <p class="muted">
            Say a few sentences about it. Be alone for this first memo, as it teaches the journal your voice.
          </p>
          <a class="caption" href="#voice">
            I have a backup
          </a>
        </div>
      )}
      {hasMemos && status && (status.headIsStale || !status.personalized || !status.progress.ready) && (
        <a class="card row tinted" href="#voice">
          <EnrolmentProgress status={status} />
          <ChevronRight />
        </a>
      )}
      {hasMemos && showsBackupReminder && (
        <a class="card row" href="#voice">
          <p class="muted">
            <b>This browser may delete your journal.</b> Install it, or export a backup.
          </p>
          <ChevronRight />
        </a>
      )}
      {memos?.slice(0, limit).map((memo, index) => (
        <>
          {(!index || formatDay(memos[index - 1].at) !== formatDay(memo.at)) && <h4>{formatDay(memo.at)}</h4>}
          <MemoCard memo={memo} />
        </>
      ))}
      {memos && memos.length > limit && <button onClick={() => setLimit(limit + PAGE_SIZE)}>Show earlier memos</button>}
      <CaptureButtons />
    </main>
  );
}

async function needsBackup(): Promise<boolean> {
  const backupAgeMs = Date.now() - ((await readSetting("lastBackup"))?.getTime() ?? 0);
  return backupAgeMs > BACKUP_REMINDER_MS && isStorageEvictable();
}

function MemoCard({ memo }: { memo: ScoredMemo }): JSX.Element {
  const details = [
    formatTimestamp(memo.sentences.at(-1)?.segment.end ?? 0),
    formatCount(memo.sentences.length, "sentence"),
    memo.state === "interrupted" && (memo.needsScoring ? "waiting" : "cut short"),
    memo.file?.name,
  ];
  return (
    <a class="card memo" href={`#memo/${memo.id}`}>
      <div class="row">
        <h3>{formatHeadline(memo)}</h3>
        <time class="muted">{formatTime(memo.at)}</time>
      </div>
      <Timeline sentences={memo.sentences} />
      <p class="caption file-name">{details.filter(Boolean).join(" · ")}</p>
    </a>
  );
}
