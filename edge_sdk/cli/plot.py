"""Plots the scores over time, with one panel per file and speaker."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Final

from matplotlib.figure import Figure

from edge_sdk.cli.formatters import Row
from edge_sdk.cli.output import escape_control_characters
from edge_sdk.types import SCALES

_COLOURS: Final = ("#0072b2", "#d55e00", "#009e73")  # from the colour-blind-safe Okabe-Ito palette


def draw_timelines(timelines: Mapping[str, Sequence[Row]], path: Path) -> None:
    figure = Figure(figsize=(10, 0.6 + 2.6 * len(timelines)), dpi=130, layout="constrained")
    for index, (name, rows) in enumerate(timelines.items()):
        axes = figure.add_subplot(len(timelines), 1, index + 1)
        starts, ends = ([row[time] for row in rows] for time in ("start", "end"))
        midpoints = [(start + end) / 2 for start, end in zip(starts, ends, strict=True)]
        axes.axhline(0, color="0.8", linewidth=0.8)
        for scale, colour in zip(SCALES, _COLOURS, strict=True):
            if rows[0][scale] is None:
                continue
            scores = [row[scale] for row in rows]
            axes.plot(midpoints, scores, color=colour, linewidth=0.8, alpha=0.35)
            axes.hlines(scores, starts, ends, color=colour, linewidth=3, label="" if index else scale)
        axes.set(xlim=(0, ends[-1] * 1.02), ylim=(-1.05, 1.05), yticks=(-1, 0, 1), xlabel="seconds")
        axes.set_title(escape_control_characters(name), loc="left", fontsize="medium", parse_math=False)
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper right", ncols=len(SCALES), frameon=False)
    figure.savefig(path)
