"""Reads CSV files as spreadsheets save them: with any common separator, title rows and empty rows."""

import csv
import io
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Final

from cloud_trainer.corpora.validation import ManifestError, ValidationErrors, format_list

MAX_FILE_BYTES: Final = 1 << 30
_SEPARATORS: Final = ",;\t|"
_MAX_TITLE_LINES: Final = 100


@dataclass(frozen=True)
class CsvTable:
    """The requested columns of a CSV file."""

    path: Path
    separator: str
    rows: dict[int, dict[str, str]]
    """Stripped cells by column name, keyed by the 1-based row number that a spreadsheet shows."""


def read_text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise ManifestError(f"{path}: larger than the limit of {MAX_FILE_BYTES >> 30} GiB")
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise ManifestError(f"{path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise ManifestError(f"{path}: not UTF-8 text; in a spreadsheet, save it as 'CSV UTF-8'") from error


def read_csv(
    path: Path,
    errors: ValidationErrors,
    *,
    required: Sequence[str],
    one_of: Sequence[str] = (),
    optional: Sequence[str] = (),
) -> CsvTable:
    """Read the columns with these lower-case names. A missing optional column yields empty cells.

    An invalid header raises `ManifestError`. Invalid rows are added to `errors`.
    """
    expected_columns = [*required, *one_of, *optional]
    lines = io.StringIO(read_text(path))
    header_row, separator, header = _find_header(list(islice(lines, _MAX_TITLE_LINES)), expected_columns)
    _validate_header(path, header, required, one_of, expected_columns)
    column_indices = {name: header.index(name) for name in expected_columns if name in header}
    empty_cells = dict.fromkeys(expected_columns, "")

    lines.seek(0)
    rows: dict[int, dict[str, str]] = {}
    row = header_row
    record: list[str] = []
    # The appended empty line is the last record, unless it becomes part of an unterminated quoted cell.
    records = csv.reader(chain(islice(lines, header_row, None), ["\n"]), delimiter=separator, skipinitialspace=True)
    try:
        for row, record in enumerate(records, header_row + 1):
            if any(cell.strip() for cell in record[len(header) :]):
                errors.add(path, f"more cells than the header has; quote a cell that contains {separator!r}", row)
                continue
            cells = {name: record[index].strip() for name, index in column_indices.items() if index < len(record)}
            repeats_header = all(name == cell.lower() for name, cell in cells.items())
            if any(cells.values()) and not repeats_header:
                rows[row] = empty_cells | cells
    except csv.Error as error:
        raise ManifestError(f"{path}: row {row + 1} has an unterminated quote ({error})") from error
    if record:
        errors.add(path, "unterminated quote", row)
    return CsvTable(path, separator, rows)


def _find_header(lines: Sequence[str], expected_columns: Collection[str]) -> tuple[int, str, list[str]]:
    """Return the row number, separator and column names of the first line that matches the most `expected_columns`."""
    candidates = [
        (row, separator, _parse_header(line, separator))
        for row, line in enumerate(lines, 1)
        for separator in _SEPARATORS
    ]
    return max(
        candidates, key=lambda candidate: sum(name in candidate[2] for name in expected_columns), default=(0, ",", [])
    )


def _parse_header(line: str, separator: str) -> list[str]:
    cells = next(csv.reader([line[: csv.field_size_limit()]], delimiter=separator, skipinitialspace=True))
    return [cell.strip().lower() for cell in cells]


def _validate_header(
    path: Path, header: list[str], required: Sequence[str], one_of: Sequence[str], expected_columns: Sequence[str]
) -> None:
    missing = [f"no column '{name}'" for name in required if name not in header]
    if one_of and not set(one_of) & set(header):
        missing.append("none of the columns " + ", ".join(map(repr, one_of)))
    if missing:
        actual_columns = format_list([repr(name[:60]) for name in header if name]) or "nothing"
        raise ManifestError(f"{path}: {' and '.join(missing)}; the header has {actual_columns}")
    if duplicates := [repr(name) for name in expected_columns if header.count(name) > 1]:
        raise ManifestError(f"{path}: duplicate column {format_list(duplicates)}")
