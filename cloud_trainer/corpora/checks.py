"""Validation across rows and manifests, for errors that would silently corrupt training or evaluation."""

import math
import unicodedata
from collections.abc import Mapping
from functools import cache
from itertools import combinations
from pathlib import Path
from typing import Final

from cloud_trainer.corpora.clips import Clip, Corpus, Scale
from cloud_trainer.corpora.csv_reader import CsvTable
from cloud_trainer.corpora.rows import parse_number
from cloud_trainer.corpora.validation import ValidationErrors, format_list
from edge_sdk.audio import duration_s
from edge_sdk.errors import AudioError
from edge_sdk.types import SCALES

_MIN_RATINGS_FOR_SIGN_CHECK: Final = 20  # fewer ratings in one column can all be positive by chance
_MIN_NEUTRAL_FRACTION: Final = (
    0.1  # with this fraction of ratings at exactly 0, 0 is the neutral value, not the minimum
)
_END_TOLERANCE_S: Final = 1.0  # allows an `end` that was rounded up to a whole second


def has_published_labels(table: CsvTable, scale: Scale | None) -> bool:
    """Return True if a published corpus still has its -1..1 labels, as opposed to new ratings on `scale`."""
    ratings = [rating for column in SCALES for rating in _parse_ratings(table, column)]
    is_zero_to_one = scale == (0, 1) and min(ratings, default=0) >= 0
    return all(abs(rating) <= 1 for rating in ratings) and not is_zero_to_one


def check_ambiguous_scale(table: CsvTable, errors: ValidationErrors) -> None:
    """Require an explicit scale if ratings may be on 0..1, where reading them as -1..1 would make neutral 0.5 high."""
    ratings_by_column = {column: _parse_ratings(table, column) for column in SCALES}
    all_ratings = [rating for ratings in ratings_by_column.values() for rating in ratings]
    if any(abs(rating) > 1 for rating in all_ratings):  # each such row already has an error that asks for the scale
        return
    if _is_non_negative(all_ratings):
        errors.add(table.path, "no rating is negative, so the scale is ambiguous: pass --scale 0-1 or --scale -1..1")
        return
    for column, ratings in ratings_by_column.items():
        has_neutral_zero = ratings.count(0) >= _MIN_NEUTRAL_FRACTION * len(ratings)
        if len(ratings) >= _MIN_RATINGS_FOR_SIGN_CHECK and _is_non_negative(ratings) and not has_neutral_zero:
            errors.add(
                table.path,
                f"{column} is never negative, though other ratings are: if it is on 0..1, convert it to their "
                "scale, and otherwise pass --scale -1..1",
            )


def _is_non_negative(ratings: list[float]) -> bool:
    """Return True if no rating is negative and at least one is positive."""
    return any(ratings) and min(ratings) >= 0


def _parse_ratings(table: CsvTable, column: str) -> list[float]:
    numbers = (parse_number(cells[column]) for cells in table.rows.values())
    return [number for number in numbers if number is not None and not math.isnan(number)]


def check_spans(manifest: Path, clips: Mapping[int, Clip], errors: ValidationErrors) -> None:
    """Reject spans past the end of their file, which would count as clips without speech."""
    get_duration_s = cache(_read_duration_s)
    for row, clip in clips.items():
        if not (clip.start or clip.end) or (file_duration_s := get_duration_s(clip.file)) is None:
            continue
        if (clip.start or 0) >= file_duration_s or (clip.end or 0) > file_duration_s + _END_TOLERANCE_S:
            span = f"{clip.start or 0:.10g} to {clip.end:.10g}" if clip.end else f"from {clip.start:.10g}"
            message = "the span runs past the end of its file; start and end are seconds, not milliseconds or samples"
            errors.add(manifest, message, row, f"{span} in {clip.file.name} of {file_duration_s:.1f} s")


def _read_duration_s(file: Path) -> float | None:
    """Return the duration of `file`, or None if it is unreadable. Feature extraction reports the cause later."""
    try:
        return duration_s(file)
    except AudioError:
        return None


def _get_audio_key(clip: Clip) -> tuple[str, float, float | None]:
    return str(clip.file), clip.start or 0.0, clip.end


def check_duplicates(manifest: Path, clips: Mapping[int, Clip], errors: ValidationErrors) -> None:
    first_rows: dict[object, int] = {}
    for row, clip in clips.items():
        if (first_row := first_rows.setdefault(_get_audio_key(clip), row)) != row:
            errors.add(manifest, "the clip is listed twice", row, f"{clip.file.name}, as in row {first_row}")


def check_speakers(manifest: Path, clips: Mapping[int, Clip], errors: ValidationErrors) -> None:
    """Reject a speaker with two spellings, folds or splits, who would be in both the training set and the test set."""
    first_values: dict[tuple[str, str], tuple[object, int]] = {}
    normalize_speaker = cache(_normalize_speaker)
    for row, clip in clips.items():
        for attribute, value in (("spelling", clip.speaker), ("fold", clip.fold), ("split", clip.split)):
            if value is None:
                continue
            first_value, first_row = first_values.setdefault((normalize_speaker(clip.speaker), attribute), (value, row))
            if value != first_value:
                example = f"{clip.speaker} has {first_value} in row {first_row}"
                errors.add(manifest, f"a speaker has more than one {attribute}", row, example)


def _normalize_speaker(speaker: str) -> str:
    """Return `speaker` in NFKC form, case-folded and without non-printing characters."""
    return "".join(filter(str.isprintable, unicodedata.normalize("NFKC", speaker).casefold()))


def check_disjoint(corpora: Mapping[Path, Corpus], errors: ValidationErrors) -> None:
    """Reject manifests that share clips or speaker names. A shared name is ambiguous: it may be one person or two."""
    if len(corpora) < 2:
        return
    speakers = {path: {clip.speaker for clip in corpus.clips} for path, corpus in corpora.items()}
    audio_keys = {path: {_get_audio_key(clip) for clip in corpus.clips} for path, corpus in corpora.items()}
    for first, second in combinations(corpora, 2):
        if names := speakers[first] & speakers[second]:
            errors.add(
                second,
                f"shares speaker names with {first}; rename them if they are different people, or else put their rows "
                f"in one manifest: {format_list([repr(name) for name in sorted(names)])}",
            )
        elif shared_keys := audio_keys[first] & audio_keys[second]:
            files = sorted({repr(Path(file).name) for file, _, _ in shared_keys})
            errors.add(second, f"shares clips with {first}: {format_list(files)}")
