import type { JSX } from "preact";
import type { Mean } from "voicekin";
import { formatScore } from "../format.js";

const [WIDTH, HEIGHT, MARGIN] = [320, 132, 14];
/** The y axis spans at least this far from 0, so that small differences are not magnified. */
const MIN_AXIS_LIMIT = 0.5;

export interface ChartPoint extends Mean {
  /** The period's first date. */
  key: string;
  name: string;
  /** The number of periods since the chart's first. Only points with consecutive indices are joined by a line. */
  index: number;
}

interface ChartProps {
  points: ChartPoint[];
  lastIndex: number;
  selectedKey: string;
  onSelect: (key: string) => void;
  label: string;
  low: string;
  high: string;
}

/** Plots each period's mean with its confidence interval. A tap or an arrow key selects a period. */
export function Chart({ points, lastIndex, selectedKey, onSelect, label, low, high }: ChartProps): JSX.Element {
  const axisLimit = Math.max(MIN_AXIS_LIMIT, ...points.flatMap((point) => [point.high, -point.low]));
  const toX = ({ index }: ChartPoint): number => MARGIN + (lastIndex ? index / lastIndex : 0.5) * (WIDTH - 2 * MARGIN);
  const toY = (score: number): number => HEIGHT / 2 - (score / axisLimit) * (HEIGHT / 2 - 22);
  const line = points.map(
    (point, i) => `${i && points[i - 1].index === point.index - 1 ? "L" : "M"}${toX(point)} ${toY(point.mean)}`,
  );
  const selectNearest = (bounds: DOMRect, clientX: number): void => {
    const distances = points.map((point) => Math.abs(toX(point) - (WIDTH * (clientX - bounds.left)) / bounds.width));
    onSelect(points[distances.indexOf(Math.min(...distances))].key);
  };
  const selectAdjacent = ({ key }: KeyboardEvent): void => {
    const step = Number(key === "ArrowRight") - Number(key === "ArrowLeft");
    const index = points.findIndex((point) => point.key === selectedKey) + step;
    if (index in points) onSelect(points[index].key);
  };
  return (
    <svg
      class="chart"
      viewBox={`0 0 ${WIDTH} ${HEIGHT}`}
      role="img"
      tabindex={0}
      aria-label={`${label}. ${points.map((point) => `${point.name}: ${formatScore(point.mean)}`).join(", ")}`}
      onClick={({ currentTarget, clientX }) => selectNearest(currentTarget.getBoundingClientRect(), clientX)}
      onKeyDown={selectAdjacent}
    >
      <text y={10}>↑ {high}</text>
      <text y={HEIGHT - 2}>↓ {low}</text>
      <path class="zero" d={`M0 ${toY(0)}H${WIDTH}`} />
      {points.map((point) => (
        <path class="interval" d={`M${toX(point)} ${toY(point.low)}V${toY(point.high)}`} />
      ))}
      <path class="line" d={line.join("")} />
      {points.map((point) => (
        <circle
          class={point.key === selectedKey ? "selected" : ""}
          cx={toX(point)}
          cy={toY(point.mean)}
          r={point.key === selectedKey ? 5.5 : 4}
        />
      ))}
    </svg>
  );
}
