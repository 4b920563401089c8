"""Collects the validation errors of manifests and corpora, so that one run reports all of them."""

from collections.abc import Sequence
from itertools import groupby
from pathlib import Path
from typing import Final

from edge_sdk.errors import VoicekinError

_MAX_LISTED_ITEMS: Final = 20
_MAX_EXAMPLE_LENGTH: Final = 200


class ManifestError(VoicekinError, ValueError):
    """A manifest, or a corpus to import, is invalid. The message has one line for each kind of error."""


class ValidationErrors:
    """Errors grouped by file and message, so that one that repeats down a column takes a single line."""

    def __init__(self) -> None:
        self._examples_by_error: dict[tuple[Path, str], dict[int, str]] = {}
        self._file_errors: list[str] = []

    def add(self, path: Path, message: str, row: int | None = None, example: str = "") -> None:
        examples = self._examples_by_error.setdefault((path, message), {})
        if row is not None:
            examples[row] = example

    def add_exception(self, error: ManifestError) -> None:
        self._file_errors.append(str(error))

    def has_errors_for(self, path: Path) -> bool:
        return any(path == error_path for error_path, _ in self._examples_by_error)

    def raise_if_any(self) -> None:
        row_errors = [_format_error(*error, examples) for error, examples in self._examples_by_error.items()]
        if lines := self._file_errors + row_errors:
            raise ManifestError("\n".join(lines))


def format_list(items: Sequence[str]) -> str:
    """Join the first 20 `items` with commas, followed by a count of the rest."""
    omitted_count = len(items) - _MAX_LISTED_ITEMS
    return ", ".join(items[:_MAX_LISTED_ITEMS]) + (f" and {omitted_count:,} more" if omitted_count > 0 else "")


def _format_error(path: Path, message: str, examples: dict[int, str]) -> str:
    if not examples:
        return f"{path}: {message}"
    if len(examples) <= _MAX_LISTED_ITEMS:
        runs = [[row] for row in examples]
    else:
        runs = [[row for _, row in run] for _, run in groupby(enumerate(examples), lambda pair: pair[1] - pair[0])]
    ranges = format_list([_format_row_range(run[0], run[-1], examples[run[0]]) for run in runs])
    return f"{path}: {message}: {'row' if len(examples) == 1 else 'rows'} {ranges}"


def _format_row_range(first_row: int, last_row: int, example: str) -> str:
    text = str(first_row) if first_row == last_row else f"{first_row}-{last_row}"
    return f"{text} ({example[:_MAX_EXAMPLE_LENGTH]!r})" if example else text
