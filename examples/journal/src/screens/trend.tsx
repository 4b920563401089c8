import { ChevronLeft, ChevronRight } from "lucide-preact";
import type { JSX } from "preact";
import { useState } from "preact/hooks";
import type { Period, Summary } from "voicekin";
import { Chart } from "../components/chart.js";
import { getEmotionStyle } from "../components/scores.js";
import { formatCount, formatDuration, formatPercent, formatScore, rankEmotions, SCALES } from "../format.js";
import { getTrend } from "../journal.js";
import { useQuery } from "../state.js";

const PERIODS_PER_PAGE = 16;
const PERIOD_MS = { day: 86_400_000, week: 7 * 86_400_000 };
// A period's key is a date without a time zone, which `Date` parses as UTC.
const DATE_FORMAT = new Intl.DateTimeFormat([], { day: "numeric", month: "short", year: "numeric", timeZone: "UTC" });
const SHORT_DATE_FORMAT = new Intl.DateTimeFormat([], { day: "numeric", month: "short", timeZone: "UTC" });
const WEEKDAY_FORMAT = new Intl.DateTimeFormat([], { weekday: "short", timeZone: "UTC" });

interface PeriodSummary extends Summary {
  key: string;
  /** The period's start, in milliseconds since the epoch. */
  time: number;
}

export function TrendScreen(): JSX.Element {
  const [by, setBy] = useState<Period>("week");
  const trend = useQuery(async () => ({ by, pages: paginate(await getTrend(by), by) }), by);
  return (
    <main>
      <header class="row">
        <h1>Trend</h1>
        <div class="switch">
          <button aria-pressed={by === "day"} onClick={() => setBy("day")}>
            Days
          </button>
          <button aria-pressed={by === "week"} onClick={() => setBy("week")}>
            Weeks
          </button>
        </div>
      </header>
      {trend?.pages.length === 0 && (
        <div class="empty">
          <h2>No trend yet</h2>
          <p class="muted">Record a memo on a few different days, and see here how your voice changes.</p>
        </div>
      )}
      {trend && trend.pages.length > 0 && <TrendPages {...trend} key={trend.by} />}
    </main>
  );
}

/** Splits a trend into non-empty pages that span at most `PERIODS_PER_PAGE` periods. The newest page is first. */
function paginate(trend: Record<string, Summary>, by: Period): PeriodSummary[][] {
  const pages: PeriodSummary[][] = [];
  for (const [key, summary] of Object.entries(trend).reverse()) {
    const period = { ...summary, key, time: Date.parse(key) };
    const pageEnd = pages.at(-1)?.at(-1)?.time ?? Infinity;
    if (pageEnd - period.time < PERIODS_PER_PAGE * PERIOD_MS[by]) pages[pages.length - 1].unshift(period);
    else pages.push([period]);
  }
  return pages;
}

function TrendPages({ by, pages }: { by: Period; pages: PeriodSummary[][] }): JSX.Element {
  const [selectedKey, setSelectedKey] = useState("");
  const pageIndex = Math.max(
    pages.findIndex((page) => page.some(({ key }) => key === selectedKey)),
    0,
  );
  const periods = pages[pageIndex];
  const [first, last] = [periods[0], periods[periods.length - 1]];
  const selected = periods.find(({ key }) => key === selectedKey) ?? last;
  const selectedName = `${by === "week" ? "Week of" : WEEKDAY_FORMAT.format(selected.time)} ${DATE_FORMAT.format(selected.time)}`;
  const getIndex = ({ time }: PeriodSummary): number => (time - first.time) / PERIOD_MS[by];
  const showPage = (index: number): void => setSelectedKey(pages[index].at(-1)?.key ?? "");
  const seconds = periods.reduce((total, period) => total + period.seconds, 0);
  const excludedSeconds = periods.reduce((total, period) => total + period.excludedSeconds, 0);
  return (
    <>
      <div class="row pager">
        <button
          class="icon"
          aria-label="Earlier"
          disabled={pageIndex === pages.length - 1}
          onClick={() => showPage(pageIndex + 1)}
        >
          <ChevronLeft />
        </button>
        <b>{DATE_FORMAT.formatRange(first.time, last.time + PERIOD_MS[by] - 1)}</b>
        <button class="icon" aria-label="Later" disabled={!pageIndex} onClick={() => showPage(pageIndex - 1)}>
          <ChevronRight />
        </button>
      </div>
      <p class="muted centered">
        {formatDuration(seconds)} of your speech, from{" "}
        {formatCount(periods.filter((period) => period.seconds).length, by)}.
        {excludedSeconds > 0 && ` Left out as another voice: ${formatDuration(excludedSeconds)}.`}
      </p>
      {SCALES.map(({ scale, name, low, high }) => {
        const points = periods.flatMap((period) => {
          const mean = period[scale];
          return mean
            ? { ...mean, key: period.key, name: DATE_FORMAT.format(period.time), index: getIndex(period) }
            : [];
        });
        if (!points.length) return null;
        return (
          <section class="card">
            <div class="row">
              <h3>{name}</h3>
              <p class="caption selection">
                {selectedName} <b>{selected[scale] ? formatScore(selected[scale].mean) : "–"}</b>
              </p>
            </div>
            <Chart
              {...{ points, low, high }}
              label={`${name} for each ${by}`}
              lastIndex={getIndex(last)}
              selectedKey={selected.key}
              onSelect={setSelectedKey}
            />
            <p class="axis caption">
              {[...new Set([first, last])].map(({ time }) => (
                <span>{SHORT_DATE_FORMAT.format(time)}</span>
              ))}
            </p>
          </section>
        );
      })}
      {seconds > 0 && <EmotionFractions summaries={periods} seconds={seconds} />}
      <p class="caption">
        Tap a dot for its date. The dashed line is neutral. The bar behind a dot shows how far off it may be, and
        shrinks as you say more. Where bars overlap, a difference may be chance.
      </p>
    </>
  );
}

function EmotionFractions({ summaries, seconds }: { summaries: Summary[]; seconds: number }): JSX.Element {
  const fractions: Record<string, number> = {};
  for (const summary of summaries) {
    for (const [emotion, fraction] of rankEmotions(summary)) {
      fractions[emotion] = (fractions[emotion] ?? 0) + (fraction * summary.seconds) / seconds;
    }
  }
  return (
    <section class="card fractions">
      <h3>How you sounded</h3>
      {rankEmotions({ shares: fractions }).map(([emotion, fraction]) => (
        <p style={getEmotionStyle(emotion)}>
          <span class="emotion">{emotion}</span>
          <span class="track">
            <i style={{ width: formatPercent(fraction) }} />
          </span>
          <span class="caption">{formatPercent(fraction)}</span>
        </p>
      ))}
    </section>
  );
}
