import { Download, LoaderCircle, Sparkles, Upload as UploadIcon } from "lucide-preact";
import type { JSX } from "preact";
import { useState } from "preact/hooks";
import type { Status } from "voicekin";
import noticesUrl from "voicekin/notices.txt?url";
import { FileButton } from "../components/capture.js";
import { ConfirmDialog } from "../components/dialog.js";
import { EnrolmentProgress, hasEnoughSpeech } from "../components/enrolment.js";
import { eraseEverything, isStorageEvictable } from "../consent.js";
import { readMemos, readSetting, readUploads, type Upload } from "../database.js";
import { formatCount, formatDay, formatTime } from "../format.js";
import { discardPersonalHead, getStatus, resetEnrolment } from "../journal.js";
import { isPersonalizing, isTokenRequired, personalize } from "../server.js";
import { runAction, useQuery } from "../state.js";

export function VoiceScreen(): JSX.Element {
  const [status, uploads] = [useQuery(getStatus), useQuery(readUploads)];
  return (
    <main>
      <h1>Your voice</h1>
      {status && <PersonalizationCard status={status} />}
      {uploads && uploads.length > 0 && <UploadsCard uploads={uploads} />}
      <StorageCard correctionCount={status?.corrections ?? 0} />
      <p class="caption centered">
        Made with voicekin · <a href={noticesUrl}>Credits and licences</a>
      </p>
    </main>
  );
}

function PersonalizationCard({ status }: { status: Status }): JSX.Element {
  const [token, setToken] = useState("");
  const [isConfirming, setConfirming] = useState(false);
  const onSubmit = (event: Event): void => {
    event.preventDefault();
    void runAction(() => personalize(token.trim()));
    setToken("");
  };
  return (
    <section class="card">
      <EnrolmentProgress status={status} />
      <p class="muted">{getAdvice(status)}</p>
      {(!status.personalized || status.headIsStale) && (
        <form onSubmit={onSubmit}>
          {isTokenRequired.value && (
            <label class="caption">
              Access token
              <input
                type="password"
                autocomplete="off"
                value={token}
                onInput={(event) => setToken(event.currentTarget.value)}
              />
            </label>
          )}
          <button class="primary" disabled={isPersonalizing.value || !hasEnoughSpeech(status)}>
            {isPersonalizing.value ? <LoaderCircle class="spin" /> : <Sparkles />}
            {status.head === "base" ? "Personalize" : "Personalize again"}
          </button>
        </form>
      )}
      {status.personalized && (
        <button onClick={() => void runAction(discardPersonalHead)}>Use the standard model</button>
      )}
      {status.progress.seconds > 0 && <button onClick={() => setConfirming(true)}>Relearn my voice</button>}
      {isConfirming && (
        <ConfirmDialog
          title="Relearn your voice?"
          confirmLabel="Relearn"
          action={resetEnrolment}
          onClose={() => setConfirming(false)}
        >
          Do this if the journal keeps taking you for someone else. It forgets what it has heard of your voice, and
          learns it from your next memos, so be alone for the first. Your memos, corrections and trend stay.
        </ConfirmDialog>
      )}
    </section>
  );
}

function getAdvice(status: Status): string {
  if (status.headIsStale && hasEnoughSpeech(status)) {
    return status.personalized
      ? "What the journal has heard of you has changed since you personalized. Personalize again to bring it up to date."
      : "The journal has a new model, so it needs to be personalized again.";
  }
  if (status.personalized && !status.headIsStale) return "Your usual voice now counts as neutral, in past memos too.";
  const purpose =
    "Personalizing makes your usual voice count as neutral. It sends statistics of your voice, and no sound.";
  if (status.progress.ready) return purpose;
  return `${purpose} ${hasEnoughSpeech(status) ? "It works best once the ring is full." : "Record a few more sentences first."}`;
}

function UploadsCard({ uploads }: { uploads: Upload[] }): JSX.Element {
  return (
    <section class="card">
      <h3>What was sent</h3>
      <p class="muted">
        These numbers sum up your voice. They went with the model's name and without yours, and the server was asked to
        keep nothing.
      </p>
      {uploads.map(({ at, url, profile, uploadedBytes, headBytes }, index) => {
        const isPending = !index && isPersonalizing.value;
        return (
          <details class="upload" open={!index} key={at.getTime()}>
            <summary>
              {formatDay(at)}, {formatTime(at)}
              {!headBytes && (isPending ? " · sending" : " · failed, but may have arrived")}
            </summary>
            <p class="numbers" tabIndex={0}>
              {profile.map((value) => Number(value.toPrecision(4))).join(" ")}
            </p>
            <p class="caption">
              {formatCount(profile.length, "number")} in {formatCount(uploadedBytes, "byte")}, to {new URL(url).host}
            </p>
          </details>
        );
      })}
    </section>
  );
}

function StorageCard({ correctionCount }: { correctionCount: number }): JSX.Element {
  const [memos, isEvictable] = [useQuery(readMemos), useQuery(isStorageEvictable)];
  const lastBackup = useQuery(() => readSetting("lastBackup"));
  const [isConfirming, setConfirming] = useState(false);
  const [isBusy, setBusy] = useState(false);
  const runBackupAction = (action: (backup: typeof import("../backup.js")) => Promise<void>): void => {
    setBusy(true);
    void runAction(() => import("../backup.js").then(action)).then(() => setBusy(false));
  };
  return (
    <section class="card">
      <h3>On this device</h3>
      <p class="muted">
        {formatCount(memos?.length ?? 0, "memo")}, {formatCount(correctionCount, "correction")}, and all that the
        journal has learnt. Last backup: {lastBackup ? formatDay(lastBackup) : "none"}.
      </p>
      {isEvictable && (
        <p class="muted">
          <b>This browser may delete the journal</b> to make room, and Safari does after a week without a visit. To keep
          it, choose Add to Home Screen or Install in the browser's menu. On an iPhone the installed journal starts
          empty, so export a backup here and import it there.
        </p>
      )}
      {isBusy ? (
        <button disabled>
          <LoaderCircle class="spin" /> Working…
        </button>
      ) : (
        <div class="buttons">
          <button disabled={!memos?.length} onClick={() => runBackupAction((backup) => backup.exportBackup())}>
            <Download /> Export
          </button>
          <FileButton
            label="Import a backup"
            onFiles={([file]) => runBackupAction((backup) => backup.importBackup(file))}
          >
            <UploadIcon /> Import
          </FileButton>
        </div>
      )}
      <p class="caption">A backup holds your recordings and is not encrypted, so keep it somewhere private.</p>
      <button class="warning" onClick={() => setConfirming(true)}>
        Erase everything
      </button>
      {isConfirming && (
        <ConfirmDialog
          title="Erase everything?"
          confirmLabel="Erase"
          action={eraseEverything}
          onClose={() => setConfirming(false)}
        >
          All memos, results and corrections will be erased, with all that the journal has learnt about your voice. This
          cannot be undone. Backups that you exported are not erased.
        </ConfirmDialog>
      )}
    </section>
  );
}
