"""Prints results to standard output, row by row, and notes and progress bars to standard error."""

import csv
import io
import json
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Final

import click

from edge_sdk.cli.formatters import Row, RowFormatter, format_annotations

# Control characters, and the surrogates that represent the undecodable bytes of a file name.
_CONTROL_CHARACTERS: Final = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")
_LINE_BREAKS_AND_BIDI_CONTROLS: Final = re.compile(r"[\u2028-\u202e\u2066-\u2069]")
_FORMULA_ESCAPES: Final = {"file": "./", "speaker": "'"}
"""For each CSV column of user text, the prefix that stops a spreadsheet from evaluating a value such as =A1."""


def escape_control_characters(text: str) -> str:
    """Escape the characters with which untrusted `text`, such as a file name, could control the terminal."""
    return _escape(_LINE_BREAKS_AND_BIDI_CONTROLS, _escape(_CONTROL_CHARACTERS, text))


def prepare_stdout(encoding: str | None = None) -> None:
    """Make standard output escape the characters that its encoding lacks, instead of raising."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding=encoding, errors="backslashreplace")


def print_note(message: str) -> None:
    print(escape_control_characters(message), file=sys.stderr, flush=True)


def print_result(fields: Row, lines: Sequence[str], *, as_json: bool) -> None:
    """Print a subcommand's single result: `fields` as JSON, or `lines` as text."""
    print(json.dumps(fields) if as_json else "\n".join(map(escape_control_characters, lines)))


@contextmanager
def open_row_writer(
    formatter: RowFormatter, *, as_json: bool, as_csv: bool, live: bool = False
) -> Iterator[Callable[[Row], None]]:
    """Yield a function that prints one row. JSON is one array, or with `live` one object per line."""
    if as_json and as_csv:
        raise click.UsageError("--json and --csv are mutually exclusive")
    row_count = 0
    csv_writer = csv.writer(sys.stdout, lineterminator="\n")
    if as_csv:
        prepare_stdout("utf-8")  # Windows defaults to a legacy code page for redirected output
        csv_writer.writerow(formatter.csv_columns)

    def write_row(row: Row) -> None:
        nonlocal row_count
        if as_csv:
            csv_writer.writerow(_format_csv_cell(row, keys) for keys in formatter.csv_columns.values())
        elif as_json and live:
            print(json.dumps(_round_floats(row)))
        elif as_json:
            print(",\n " if row_count else "[", json.dumps(_round_floats(row)), sep="", end="")
        else:
            if not row_count:
                _print_table_line(formatter, {name: name for name in formatter.table_columns}, "file" * ("file" in row))
            _print_table_line(
                formatter, formatter.format_cells(row), f"{row.get('file', '')} {format_annotations(row)}"
            )
        row_count += 1
        if live:
            sys.stdout.flush()

    try:
        yield write_row
    finally:
        if as_json and not live:
            print("]" if row_count else "[]")


@contextmanager
def show_progress(total: float, *, enabled: bool = True) -> Iterator[Callable[..., None]]:
    """Yield a function that updates `completed`, `total` or `description`. The bar is shown only on a terminal."""
    if not (enabled and sys.stderr.isatty()):
        yield lambda **_: None
        return
    from rich import progress
    from rich.console import Console

    text = progress.TextColumn("{task.description}", markup=False)
    columns = progress.BarColumn(), progress.TaskProgressColumn(), text
    console = Console(stderr=True, soft_wrap=True)
    with progress.Progress(*columns, console=console, transient=True, redirect_stdout=sys.stdout.isatty()) as bar:
        task = bar.add_task("", total=total)
        yield lambda **fields: bar.update(task, **fields)


def _escape(characters: re.Pattern[str], text: str) -> str:
    return characters.sub(lambda match: ascii(match[0])[1:-1], text)


def _round_floats(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {name: _round_floats(item) for name, item in value.items()}
    return round(value, 4) if isinstance(value, float) else value


def _format_csv_cell(row: Row, keys: Sequence[str]) -> object:
    """Return the cell for the value at the key path `keys`. A missing value is an empty cell."""
    value: Any = row
    for key in keys:
        value = None if value is None else value[key]
    if keys[0] in _FORMULA_ESCAPES and value:
        text = escape_control_characters(value) if sys.stdout.isatty() else _escape(_CONTROL_CHARACTERS, value)
        is_formula = text.lstrip().startswith(("=", "+", "-", "@")) and text != "-"
        return _FORMULA_ESCAPES[keys[0]] + text if is_formula else text
    if isinstance(value, bool):
        return json.dumps(value)
    return " ".join(value) if isinstance(value, list) else _round_floats(value)


def _print_table_line(formatter: RowFormatter, cells: Mapping[str, str], suffix: str) -> None:
    aligned = (format(cells.get(name, "-"), spec) for name, spec in formatter.table_columns.items())
    print(escape_control_characters("  ".join([*aligned, suffix.strip(" ")]).rstrip(" ")))
