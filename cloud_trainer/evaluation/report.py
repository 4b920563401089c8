"""A generic report of tables and figures, rendered as terminal text, JSON or a single HTML file."""

import base64
import io
import json
import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from importlib.resources import files
from itertools import takewhile
from typing import Any, Final, NamedTuple

import jinja2
import matplotlib
import matplotlib.figure
import numpy as np
from matplotlib.axes import Axes
from rich import box, table
from rich.console import Console
from rich.text import Text

from cloud_trainer.evaluation.statistics import Estimate

type Cell = str | float | Estimate
type Rows = list[Sequence[Cell]]


class Column(NamedTuple):
    """The heading of a table's column, and the format of its numbers."""

    name: str
    format: str = ""
    """The format specification of its numbers, such as `.3f`. Columns of text have none."""
    key: str = ""
    """Its key in the JSON, if that is not `name`."""

    def format_cell(self, cell: Cell) -> tuple[str, str]:
        """Return the text of a cell's value, and that of its interval if it has one."""
        if isinstance(cell, str):
            return _replace_control_characters(cell), ""
        value, low, high = cell if isinstance(cell, Estimate) else (cell, math.nan, math.nan)
        if math.isnan(value):
            return "-", ""
        return format(value, self.format), "" if math.isnan(low) else f"[{low:{self.format}}, {high:{self.format}}]"


@dataclass(frozen=True)
class Table:
    """A titled table, whose rows have a cell for each column."""

    name: str
    """Its key in the JSON."""
    title: str
    columns: Sequence[Column]
    rows: Rows
    _: KW_ONLY
    note: str = ""
    detail: bool = False
    """A long table, which is omitted in the terminal and collapsed in HTML."""

    def format_rows(self) -> list[list[tuple[str, str]]]:
        return [[column.format_cell(cell) for column, cell in zip(self.columns, row, strict=True)] for row in self.rows]


@dataclass(frozen=True)
class Series:
    """One line or one set of points in a plot."""

    label: str
    x: Sequence[float]
    y: Sequence[float] | Sequence[Estimate]
    """Estimates are drawn as a line in the band of their intervals, and plain numbers as points."""
    _: KW_ONLY
    names: Sequence[str] = ()
    background: bool = False


@dataclass(frozen=True)
class Plot:
    """Series on one pair of axes."""

    title: str
    x_label: str
    y_label: str
    series: Sequence[Series]
    _: KW_ONLY
    guide_slope: float | None = None
    """Draws a line through the origin: 1 is the diagonal, and 0 the x axis."""


@dataclass(frozen=True)
class Figure:
    """Plots under one title. `name` is its key in the JSON."""

    name: str
    title: str
    plots: Sequence[Plot]
    _: KW_ONLY
    note: str = ""


@dataclass(frozen=True)
class Document:
    """A whole report, before rendering."""

    title: str
    tables: Sequence[Table]
    figures: Sequence[Figure] = ()
    _: KW_ONLY
    opening: Sequence[str] = ()
    """The main results in plain sentences."""
    notes: Sequence[str] = ()
    warnings: Sequence[str] = ()


def _replace_control_characters(text: str) -> str:
    """Replace control characters, which a terminal would interpret and SVG forbids."""
    return "".join(character if character.isprintable() else "\ufffd" for character in text)


_PIPE_WIDTH: Final = 200


def print_tables(document: Document) -> None:
    """Print the report's sentences and short tables.

    Warnings come last, where a long report does not scroll them away.
    """
    console = Console(width=None if Console().is_terminal else _PIPE_WIDTH)
    if document.opening:
        console.print(Text("\n".join([*document.opening, ""]), "bold"))
    for note in document.notes:
        console.print(Text(_replace_control_characters(note)))
    for each in document.tables:
        if not each.detail:
            for index, grid in enumerate(_layout_grids(each, console.width)):
                console.print(
                    Text(f"\n{_replace_control_characters(each.title)}{', continued' if index else ''}", "bold"), grid
                )
            if each.note:
                console.print(Text(_replace_control_characters(each.note), "dim"))
    for warning in document.warnings:
        console.print(Text(f"\nWarning: {_replace_control_characters(warning)}", "bold red"))


def to_json(document: Document) -> str:
    """Return the whole report as JSON.

    Each table is a list of rows, keyed by the keys or names of its columns. NaN becomes null.
    """
    tables = {
        each.name: [
            {column.key or column.name: cell for column, cell in zip(each.columns, row, strict=True)}
            for row in each.rows
        ]
        for each in document.tables
    }
    figures = {figure.name: figure.plots for figure in document.figures}
    return json.dumps(
        _to_json_value(vars(document) | {"tables": tables, "figures": figures}), indent=1, allow_nan=False
    )


def _layout_grids(source: Table, width: int) -> Iterator[table.Table]:
    """Yield the grids that lay out `source` in `width` characters.

    Columns that do not fit continue in another grid, which repeats the leading columns of text.
    """
    lines = [[Text(_replace_control_characters(column.name)) for column in source.columns]]
    lines += (
        [Text.assemble(value, (interval and f" {interval.replace(' ', '')}", "dim")) for value, interval in row]
        for row in source.format_rows()
    )
    widths = [1 + max(cell.cell_len for cell in column) for column in zip(*lines, strict=True)]
    labels = list(takewhile(lambda index: not source.columns[index].format, range(len(widths))))
    blocks = [labels.copy()]
    for index in range(len(labels), len(widths)):
        if blocks[-1] != labels and sum(widths[each] for each in (*blocks[-1], index)) > width + 1:
            blocks.append(labels.copy())
        blocks[-1].append(index)

    for block in blocks:
        has_padding = sum(widths[index] + 1 for index in block) <= width
        grid = table.Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 0, 0, int(has_padding)))
        for index in block:
            grid.add_column(lines[0][index], justify="left" if index in labels else "right", overflow="fold")
        for line in lines[1:]:
            grid.add_row(*(line[index] for index in block))
        yield grid


def _to_json_value(value: object) -> object:
    if isinstance(value, float):
        return round(value, 6) if math.isfinite(value) else None
    if isinstance(value, str | int | None):
        return value
    if isinstance(value, Estimate):
        return _to_json_value(value._asdict())
    if isinstance(value, Sequence):
        return [_to_json_value(item) for item in value]
    return {key: _to_json_value(item) for key, item in (value if isinstance(value, Mapping) else vars(value)).items()}


_MAX_POINT_LABELS: Final = 12
_STYLE: Final[dict[Any, object]] = {
    "axes.prop_cycle": "cycler(color=['#0072b2', '#d55e00', '#009e73', '#cc79a7', '#e69f00', '#56b4e9', 'black'])",
    "axes.spines.right": False,
    "axes.spines.top": False,
    "font.size": 9,
    "svg.fonttype": "none",  # the browser draws the text, in any script
    "svg.hashsalt": "",
    "text.parse_math": False,
}


def to_html(document: Document) -> str:
    """Return the whole report as one self-contained page without scripts."""
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined)
    template = environment.from_string(files(__package__).joinpath("report.html").read_text("utf-8"))
    return template.render(document=document, image=_render_data_url)


def _render_data_url(plot: Plot) -> str:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure = matplotlib.figure.Figure((3.9, 3.5), layout="constrained")
        _draw_plot(plot, figure.add_subplot())
        figure.savefig(svg := io.BytesIO(), format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"


def _draw_plot(plot: Plot, axes: Axes) -> None:
    handles = []
    for series in plot.series:
        y = np.array(series.y)
        if y.ndim == 2:
            handles += axes.plot(series.x, y[:, 0], "o-", markersize=4)
            axes.fill_between(series.x, y[:, 1], y[:, 2], color=handles[-1].get_color(), alpha=0.15, linewidth=0)
        else:
            handles += axes.plot(series.x, y, "o", markersize=4, color="0.75" if series.background else None)
    middle = float(np.mean(axes.get_xlim()))
    named = [point for series in plot.series for point in zip(series.names, series.x, series.y, strict=False)]
    for name, x, height in named if len(named) <= _MAX_POINT_LABELS else ():
        side = "left" if x < middle else "right"
        axes.annotate(
            f" {_replace_control_characters(name)} ", (x, height), ha=side, va="bottom", size=7, in_layout=False
        )
    if (slope := plot.guide_slope) is not None:
        axes.axline((middle, middle * slope), slope=slope, color="0.5", linewidth=0.8, zorder=1)
    axes.set(title=_replace_control_characters(plot.title), xlabel=plot.x_label, ylabel=plot.y_label)
    axes.legend(
        handles, [_replace_control_characters(series.label) for series in plot.series], fontsize=8
    ).set_in_layout(False)
