import { Check } from "lucide-preact";
import type { JSX } from "preact";
import type { Status } from "voicekin";
import { formatPercent } from "../format.js";

/** The SDK computes no profile from fewer segments. */
const MIN_PROFILE_SEGMENTS = 5;

export function EnrolmentProgress({ status }: { status: Status }): JSX.Element {
  const { seconds, targetSeconds, ready } = status.progress;
  const progress = formatPercent(Math.floor((100 * seconds) / targetSeconds) / 100);
  return (
    <div class="enrolment">
      <div class="ring" style={{ "--progress": progress }} aria-hidden>
        {ready ? <Check /> : progress}
      </div>
      <div>
        <h3>{getTitle(status)}</h3>
        <p class="muted">
          {Math.min(Math.floor(seconds), targetSeconds)} of {targetSeconds} seconds heard
        </p>
      </div>
    </div>
  );
}

export function hasEnoughSpeech({ progress }: Status): boolean {
  return progress.segments >= MIN_PROFILE_SEGMENTS;
}

function getTitle(status: Status): string {
  if (status.headIsStale && hasEnoughSpeech(status)) return "Time to personalize again";
  if (status.personalized && !status.headIsStale) return "Tuned to your voice";
  return status.progress.ready ? "Ready to personalize" : "Learning your voice";
}
