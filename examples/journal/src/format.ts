// User-facing labels and formats for scales, times and results.

import { type QualityWarning, type Scale, summarise, type Summary } from "voicekin";
import type { ScoredMemo } from "./journal.js";

export const SCALES: readonly { scale: Scale; name: string; low: string; high: string }[] = [
  { scale: "valence", name: "Mood", low: "Negative", high: "Positive" },
  { scale: "arousal", name: "Energy", low: "Calm", high: "Lively" },
  { scale: "dominance", name: "Assertiveness", low: "Hesitant", high: "Assertive" },
];

export const WARNING_LABELS: Record<QualityWarning, string> = {
  clipped: "too loud",
  narrowband: "muffled",
  short: "very short",
};

export function formatScore(score: number): string {
  const digits = Math.abs(score).toFixed(2);
  return Number(digits) ? (score > 0 ? "+" : "−") + digits : digits;
}

export function formatPercent(fraction: number): string {
  return `${Math.round(100 * fraction)}%`;
}

export function formatTimestamp(seconds: number): string {
  return `${Math.floor(seconds / 60)}:${String(Math.floor(seconds % 60)).padStart(2, "0")}`;
}

export function formatDuration(seconds: number): string {
  return seconds < 90 ? `${Math.round(seconds)} s` : `${Math.round(seconds / 60).toLocaleString()} min`;
}

export function formatCount(count: number, noun: string): string {
  return `${count.toLocaleString()} ${noun}${count === 1 ? "" : "s"}`;
}

export function formatTime(date: Date): string {
  return date.toLocaleTimeString([], { hour: "numeric", minute: "2-digit" });
}

export function formatDay(date: Date): string {
  const today = new Date();
  const yesterday = new Date(today.getFullYear(), today.getMonth(), today.getDate() - 1);
  if (date.toDateString() === today.toDateString()) return "Today";
  if (date.toDateString() === yesterday.toDateString()) return "Yesterday";
  const year = date.getFullYear() === today.getFullYear() ? undefined : "numeric";
  return date.toLocaleDateString([], { weekday: "short", day: "numeric", month: "short", year });
}

/** Returns the emotions that occur, each with its fraction of the speech, in descending order. */
export function rankEmotions({ shares }: Pick<Summary, "shares">): [string, number][] {
  const occurring = Object.entries(shares ?? {}).filter(([, fraction]) => fraction > 0);
  return occurring.sort(([, a], [, b]) => b - a);
}

/** Summarizes a memo, without the segments that are attributed to other speakers. */
export function summarizeMemo({ sentences }: ScoredMemo): Summary {
  return summarise(sentences.map(({ segment }) => segment).filter((segment) => segment.isUser !== false));
}

export function formatHeadline(memo: ScoredMemo): string {
  if (memo.state === "scoring") return "Listening…";
  const ranked = rankEmotions(summarizeMemo(memo));
  if (!ranked.length) return memo.sentences.length ? "Another voice" : "No speech was heard";
  const [emotion, fraction] = ranked[0];
  if (ranked.length === 1) return `Sounded ${emotion}`;
  return fraction > 0.5 ? `Mostly ${emotion}` : `Part ${emotion}, part ${ranked[1][0]}`;
}
