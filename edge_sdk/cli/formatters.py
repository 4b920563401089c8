"""Formats segments and summaries as table rows and as CSV rows."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Final

type Row = Mapping[str, Any]

_SCALES: Final = ("valence", "arousal", "dominance")  # `edge_sdk.types` would import numpy
_BAR_WIDTH: Final = 5  # characters on each side of 0


@dataclass(frozen=True)
class RowFormatter:
    """The output format of one kind of result."""

    csv_columns: Mapping[str, Sequence[str]]
    """Each CSV column, with the key path of its value in a row."""
    table_columns: Mapping[str, str]
    """Each table heading, with the format spec of its cells."""
    format_cells: Callable[[Row], Mapping[str, str]]
    """Returns a row's text under each table heading."""


def create_segment_formatter(
    emotion_labels: Sequence[str], *, has_files: bool, has_speakers: bool, has_interim: bool = False
) -> RowFormatter:
    names = [*["file"] * has_files, "start", "end", *_SCALES]
    names += ["emotion", "confidence", "is_user", "scored_by", "channel", "warnings"]
    names += ["speaker", "speaker_probability"] * has_speakers + ["is_final"] * has_interim
    columns = {name: [name] for name in names} | {f"p_{label}": ["probabilities", label] for label in emotion_labels}
    table_columns = {"start": ">8", "end": ">7", **dict.fromkeys(_SCALES, f"<{2 * _BAR_WIDTH + 7}"), "emotion": "<14"}
    return RowFormatter(columns, table_columns | ({"speaker": "<12"} if has_speakers else {}), _format_segment)


def create_summary_formatter(emotion_labels: Sequence[str], *, has_speakers: bool) -> RowFormatter:
    names = "file", "channel", *["speaker"] * has_speakers, "is_user", "seconds", "segments"
    columns = {name: [name] for name in names}
    for scale in _SCALES:
        columns |= {scale: [scale, "mean"], f"{scale}_low": [scale, "low"], f"{scale}_high": [scale, "high"]}
    columns |= {f"share_{label}": ["shares", label] for label in emotion_labels}
    table_columns = {"seconds": ">8", **dict.fromkeys(_SCALES, "<22"), "emotions": "<28"}
    return RowFormatter(columns, ({"speaker": "<12"} if has_speakers else {}) | table_columns, _format_summary)


def format_annotations(row: Row) -> str:
    """Return the text after a table row's file name: the channel, speaker verification, the head and the warnings."""
    annotations = [
        *["interim"] * (row.get("is_final") is False),
        *[f"channel {row['channel']}"] * (row["channel"] is not None),
        *["another voice"] * (row["is_user"] is False),
        *["personal"] * (row.get("scored_by") == "personal"),
        *row.get("warnings", ()),
    ]
    return f"({', '.join(annotations)})" if annotations else ""


def _format_segment(row: Row) -> dict[str, str]:
    cells = {name: f"{row[name]:.2f}" for name in ("start", "end")}
    for scale in _SCALES:
        if row[scale] is not None:
            length = round(row[scale] * _BAR_WIDTH)
            cells[scale] = f"{row[scale]:+.2f} {'#' * -length:>{_BAR_WIDTH}}|{'#' * length:<{_BAR_WIDTH}}"
    if row["emotion"]:
        cells["emotion"] = f"{row['emotion']} {row['confidence']:.0%}"
    if row["speaker"] is not None:
        probability = row["speaker_probability"]
        cells["speaker"] = row["speaker"] + ("" if probability is None else f" {probability:.0%}")
    return cells


def _format_summary(row: Row) -> dict[str, str]:
    cells = {scale: "{mean:+.2f} ({low:+.2f} to {high:+.2f})".format(**row[scale]) for scale in _SCALES if row[scale]}
    if row["shares"]:
        fractions = sorted(row["shares"].items(), key=lambda item: -item[1])
        cells["emotions"] = ", ".join(f"{label} {fraction:.0%}" for label, fraction in fractions if fraction)
    if row["speaker"] is not None:
        cells["speaker"] = row["speaker"]
    return cells | {"seconds": f"{row['seconds']:.1f}"}
