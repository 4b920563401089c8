// Summarises a user's history by day or by week.

import { groupBy } from "../arithmetic.js";
import type { DeviceModel } from "../model/device.js";
import { toPredictions } from "../scorer.js";
import { summariseWithLabels, type Summary, sumSeconds } from "../summary.js";
import type { HistoryView } from "./history-view.js";
import { DAY_MS } from "./history.js";

export type Period = "day" | "week";

/** Returns a summary for each period that has speech, under its first date. Weeks start on Monday. */
export async function buildTrend(model: DeviceModel, view: HistoryView, by: Period): Promise<Record<string, Summary>> {
  const rows = [...view.rows.values()].filter((row) => row.scores).sort((a, b) => a.time - b.time);
  const periods = groupBy(rows, ({ day }) => (by === "day" ? day : day - new Date((day - 1) * DAY_MS).getUTCDay()));
  const trend: Record<string, Summary> = {};
  for (const [day, periodRows] of [...periods].sort(([a], [b]) => a - b)) {
    const counted = periodRows.filter((row) => row.isUser !== false);
    const [scores, durationsS] = [
      counted.flatMap((row) => view.getScores(row) ?? []),
      counted.map((row) => row.seconds),
    ];
    const emotions = counted.length ? await model.classifyEmotions(scores, durationsS) : null;
    trend[new Date(day * DAY_MS).toISOString().slice(0, 10)] = summariseWithLabels(
      scores.map((row, index) => toPredictions(model.manifest, durationsS[index], row, emotions?.[index])),
      model.manifest.words,
      sumSeconds(periodRows.filter((row) => row.isUser === false)),
    );
  }
  return trend;
}
