"""Converts time-continuous ratings (traces) to one label per turn, for SEMAINE and RECOLA."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean

import numpy as np
from numpy.typing import NDArray

from cloud_trainer.corpora.csv_reader import read_text
from cloud_trainer.corpora.importers.corpus_directory import CorpusDirectory, ManifestRow
from cloud_trainer.corpora.validation import ManifestError
from edge_sdk.audio import duration_s
from edge_sdk.errors import AudioError
from edge_sdk.types import SCALES

DEFAULT_DELAY_S = 2.0
"""The raters' reaction delay, by which traces lag the audio."""

Span = tuple[float, float]
UNRATED = (math.nan, math.nan, math.nan)
# A trace may start or stop this far inside a turn. It is RECOLA's sampling period.
_COVERAGE_TOLERANCE_S = 0.04


@dataclass(frozen=True)
class Trace:
    """One rater's ratings on one scale, sorted by time."""

    times_s: NDArray[np.float64]
    ratings: NDArray[np.float64]

    def compute_mean(self, start: float, end: float) -> float:
        """Return the mean rating from `start` to `end`, or NaN unless the trace covers that whole span."""
        if start < self.times_s[0] - _COVERAGE_TOLERANCE_S or end > self.times_s[-1] + _COVERAGE_TOLERANCE_S:
            return math.nan
        first, last = np.searchsorted(self.times_s, (start, end))
        return float(self.ratings[first:last].mean()) if last > first else math.nan


def read_numbers(corpus: CorpusDirectory, path: Path, separator: str | None) -> NDArray[np.float64]:
    """Return the numeric rows of `path`, skipping a header, ARFF declarations and a first cell equal to its stem."""
    name = f"{path.stem}{separator or ' '}"
    stripped = (line.strip().removeprefix(name).rstrip(separator) for line in read_text(path).splitlines())
    lines = [line for line in stripped if line and line[0] not in "@%"]
    if lines and lines[0].lstrip('"')[:1].isalpha():
        del lines[0]
    try:
        if lines and (numbers := np.loadtxt(lines, delimiter=separator, ndmin=2)).shape[1] > 1:
            return numbers
        if lines:
            corpus.errors.add(path, "has one column, expected at least two")
    except ValueError as error:
        corpus.errors.add(path, f"is not a table of numbers ({error})")
    return np.empty((0, 2))


def read_traces(corpus: CorpusDirectory, path: Path, separator: str | None) -> list[Trace]:
    """Return one trace for each column after the first, which is the time in seconds."""
    numbers = read_numbers(corpus, path, separator)
    times_s, *raters = numbers[np.argsort(numbers[:, 0], kind="stable")].T
    return [
        Trace(times_s[rated], ratings[rated]) for ratings in raters if (rated := ~np.isnan(times_s + ratings)).any()
    ]


def read_duration_s(audio: Path) -> float:
    try:
        return duration_s(audio)
    except AudioError as error:
        raise ManifestError(str(error)) from error


def label_turns(
    corpus: CorpusDirectory,
    recording: ManifestRow,
    turns: Iterable[Span],
    traces: Mapping[str, Sequence[Trace]],
    *,
    delay_s: float,
) -> Iterator[ManifestRow]:
    """Yield a copy of `recording` for each turn, labelled with the raters' mean over the turn shifted by `delay_s`."""
    duration = read_duration_s(recording.file)
    for start, end in turns:
        if not 0 <= start < end <= duration:
            corpus.skipped_counts["the turn is empty or runs past the audio"] += 1
            continue
        ratings = [
            _compute_nanmean(trace.compute_mean(start + delay_s, end + delay_s) for trace in traces.get(scale, ()))
            for scale in SCALES
        ]
        yield replace(recording, labels=corpus.parse_labels(ratings, recording.file), start=start, end=end)


def _compute_nanmean(values: Iterable[float]) -> float:
    valid_values = [value for value in values if not math.isnan(value)]
    return fmean(valid_values) if valid_values else math.nan
