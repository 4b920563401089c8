// Compact visualizations of scores and emotions.

import type { JSX } from "preact";
import type { Scale } from "voicekin";
import type { Sentence } from "../database.js";
import { formatScore, SCALES } from "../format.js";

/** Returns a style that sets `--emotion-color`. With null, which marks another speaker, the color is grey. */
export function getEmotionStyle(emotion: string | null): Record<string, string> {
  return { "--emotion-color": `var(--${emotion ?? "line"}, var(--neutral))` };
}

/** Shows each scale as a bar that starts at 0, in the middle. */
export function ScoreBars({ getScore }: { getScore: (scale: Scale) => number | null | undefined }): JSX.Element {
  return (
    <dl class="score-bars">
      {SCALES.map(({ scale, name }) => {
        const score = getScore(scale);
        if (typeof score !== "number") return null;
        return (
          <div>
            <dt>{name}</dt>
            <dd data-score={score}>
              {formatScore(score)}
              <span class="track">
                <i style={{ left: `${50 + 50 * Math.min(score, 0)}%`, width: `${50 * Math.abs(score)}%` }} />
              </span>
            </dd>
          </div>
        );
      })}
    </dl>
  );
}

/** Shows one bar per sentence, colored by emotion and proportional to its duration. */
export function Timeline({ sentences }: { sentences: Sentence[] }): JSX.Element {
  return (
    <div class="timeline" style={{ gap: sentences.length > 40 ? "0" : undefined }} aria-hidden>
      {sentences.map(({ segment: { seconds, isUser, emotion } }) => (
        <i style={{ flexGrow: seconds, ...getEmotionStyle(isUser === false ? null : emotion) }} />
      ))}
    </div>
  );
}
