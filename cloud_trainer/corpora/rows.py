"""Parses the rows of a manifest into clips, and records an error for every invalid cell."""

import math
import os
import re
import string
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from cloud_trainer.corpora.clips import UNIT_SCALE, Clip, Part, Scale, Split, normalize_rating
from cloud_trainer.corpora.csv_reader import CsvTable
from cloud_trainer.corpora.validation import ValidationErrors
from edge_sdk.types import SCALES

OPTIONAL_COLUMNS = ("emotion", "fold", "part", "sex", "start", "end", "split", "source")
UNKNOWN_SPEAKER = "unknown"
SPLITS: Mapping[str, Split] = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("development", "dev", "devel", "validation", "valid", "val"), "development"),
    **dict.fromkeys(("test", "testing", "test1", "test2"), "test"),
}

_PARTS: Mapping[str, Part] = {"a": "A", "b": "B"}
_SEXES = {"f": "female", "m": "male", UNKNOWN_SPEAKER: None}
_MISSING_VALUES = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "none", "-", "?"})
_UNKNOWN_SPEAKER_VALUES = _MISSING_VALUES | {UNKNOWN_SPEAKER}
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,2})?")
_GROUPED_NUMBER = re.compile(r"([1-9]\d{0,2})([.,'\s])(\d{3})((?!\2)[.,]\d+)")
_AMBIGUOUS_THOUSANDS = re.compile(r"[1-9]\d{0,2}([.,])\d{3}")


def parse_clips(
    table: CsvTable, errors: ValidationErrors, *, corpus: str, scale: Scale | None, rated: bool
) -> dict[int, Clip]:
    """Return the clips by row number. They are valid only if nothing was added to `errors`."""
    directory = str(table.path.parent.resolve())
    decimal_mark = _detect_decimal_mark(table)
    return {
        row: _RowParser(table.path, row, cells, errors).parse_clip(corpus, directory, scale, decimal_mark, rated=rated)
        for row, cells in table.rows.items()
    }


def is_known_speaker(speaker: str) -> bool:
    return speaker.lower() not in _UNKNOWN_SPEAKER_VALUES


def parse_number(text: str) -> float | None:
    """Parse a number with a decimal point or comma. Return NaN for a missing value, and None for invalid `text`."""
    normalized = text.replace(",", ".").replace("\N{MINUS SIGN}", "-")
    if _NUMBER.fullmatch(normalized):
        return float(normalized)
    if grouped := _GROUPED_NUMBER.fullmatch(text):
        return float(f"{grouped[1]}{grouped[3]}.{grouped[4][1:]}")
    return math.nan if text.lower() in _MISSING_VALUES else None


def _detect_decimal_mark(table: CsvTable) -> str | None:
    """Return the decimal mark of `table`, or None if it is ambiguous. It decides whether 1,234 is 1.234 or 1234."""
    marks = {
        cells[column].rstrip(string.digits)[-1:]
        for cells in table.rows.values()
        for column in (*SCALES, "start", "end")
        if column in SCALES or not _AMBIGUOUS_THOUSANDS.fullmatch(cells[column])
    } & {".", ","}
    if not marks:
        return None if table.separator == ";" else "."
    return marks.pop() if len(marks) == 1 else None


@dataclass(slots=True)
class _RowParser:
    manifest: Path
    row: int
    cells: Mapping[str, str]
    errors: ValidationErrors

    def parse_clip(
        self, corpus: str, directory: str, scale: Scale | None, decimal_mark: str | None, *, rated: bool
    ) -> Clip:
        file = self._resolve_file(directory)
        speaker = " ".join(unicodedata.normalize("NFC", self.cells["speaker"]).split())
        # An empty cell may be a merged one that means the speaker above. That matters only for labelled data.
        if not speaker and rated:
            self._add_error(f"no speaker; write '{UNKNOWN_SPEAKER}' if the speaker is not known")
        known_speaker = is_known_speaker(speaker)
        valence, arousal, dominance = (self._parse_rating(column, scale) for column in SCALES)
        start, end = self._parse_time("start", decimal_mark), self._parse_time("end", decimal_mark)
        if end is not None and end <= (start or 0):
            self._add_error("end is not after start", f"{start or 0} to {end}")
        sex = self._parse_text("sex")
        return Clip(
            file=file,
            speaker=speaker if known_speaker else f"{corpus}-{UNKNOWN_SPEAKER}-row-{self.row}",
            corpus=corpus,
            labels=(valence, arousal, dominance),
            emotion=self._parse_text("emotion"),
            fold=self._parse_fold(),
            part=self._parse_choice("part", _PARTS, "A or B"),
            sex=sex and _SEXES.get(sex, sex),
            start=start,
            end=end,
            split=self._parse_choice("split", SPLITS, "train, development or test"),
            source=self._parse_text("source"),
            known_speaker=known_speaker,
        )

    def _resolve_file(self, directory: str) -> Path:
        name = self.cells["file"]
        for candidate in (name, name.replace("\\", "/")):
            path = os.path.normpath(os.path.join(directory, candidate))  # noqa: PTH118 (pathlib keeps "..")
            if os.path.isfile(path):  # noqa: PTH113 (pathlib raises on a name that is too long)
                return Path(path)
        self._add_error("audio file not found relative to the manifest's directory" if name else "no file", name)
        return Path(path)

    def _parse_number(self, column: str) -> float:
        value = parse_number(self.cells[column])
        if value is None:
            self._add_error(f"{column} is not a number such as 2.5 or 2,5", self.cells[column])
        return math.nan if value is None else value

    def _parse_rating(self, column: str, scale: Scale | None) -> float:
        rating = self._parse_number(column)
        low, high = scale or UNIT_SCALE
        if rating < low or rating > high:
            hint = "" if scale else " (specify the rating scale, as in --scale 1-7)"
            self._add_error(f"{column} is outside {low:g} to {high:g}{hint}", self.cells[column])
        return rating if math.isnan(rating) else min(max(normalize_rating(rating, (low, high)), -1.0), 1.0)

    def _parse_time(self, column: str, decimal_mark: str | None) -> float | None:
        text = self.cells[column]
        if not text:
            return None
        seconds = self._parse_number(column)
        if (grouped := _AMBIGUOUS_THOUSANDS.fullmatch(text)) and grouped[1] != decimal_mark:
            self._add_error(
                f"{column} has an ambiguous decimal or thousands mark; remove it, or add a fourth decimal", text
            )
            return None
        if seconds < 0:
            self._add_error(f"{column} is negative", text)
        return None if math.isnan(seconds) else seconds

    def _parse_fold(self) -> int | None:
        if not self._parse_text("fold"):
            return None
        fold = parse_number(self.cells["fold"])
        if fold is not None and fold >= 0 and fold.is_integer():
            return int(fold)
        self._add_error("fold is not a non-negative integer", self.cells["fold"])
        return None

    def _parse_text(self, column: str) -> str | None:
        text = self.cells[column].lower()
        return None if text in _MISSING_VALUES else text

    def _parse_choice[T](self, column: str, choices: Mapping[str, T], expected: str) -> T | None:
        text = self._parse_text(column)
        if text and text not in choices:
            self._add_error(f"{column} is not {expected}", self.cells[column])
        return choices.get(text or "")

    def _add_error(self, message: str, example: str = "") -> None:
        self.errors.add(self.manifest, message, self.row, example)
