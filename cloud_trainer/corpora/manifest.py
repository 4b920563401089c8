"""Reads manifests, and validates them individually and against each other before any long job starts."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Final

from cloud_trainer.corpora.checks import (
    check_ambiguous_scale,
    check_disjoint,
    check_duplicates,
    check_spans,
    check_speakers,
    has_published_labels,
)
from cloud_trainer.corpora.clips import UNIT_SCALE, Corpus, Scale, is_valid_scale
from cloud_trainer.corpora.csv_reader import read_csv
from cloud_trainer.corpora.emotions import EMOTION_LABELS, get_emotion_label
from cloud_trainer.corpora.metadata import NOT_STATED, infer_metadata, read_metadata
from cloud_trainer.corpora.rows import OPTIONAL_COLUMNS, is_known_speaker, parse_clips
from cloud_trainer.corpora.validation import ManifestError, ValidationErrors, format_list
from edge_sdk.types import SCALES

MANIFEST_NAME: Final = "manifest.csv"


def read_manifests(
    paths: Sequence[Path], *, scale: Scale | None = None, rated: bool = True, allow_emotion_only: bool = False
) -> list[Corpus]:
    """Read one corpus from each manifest.

    Args:
        paths: CSV files, or directories that contain a manifest.csv.
        scale: The rating scale, such as (1, 7), of every manifest whose metadata file specifies none. If None, ratings
            must lie in -1..1, and some must be negative.
        rated: If False, rating columns are neither required nor read, and all labels are NaN.
        allow_emotion_only: If True, a manifest with an `emotion` column needs no ratings. Its labels are then NaN.

    Returns:
        The corpora in the order of `paths`, with their labels mapped to -1..1.

    Raises:
        ManifestError: The message lists every error of every manifest, with row numbers.
    """
    if scale and not is_valid_scale(*scale):
        raise ManifestError(f"scale must be (low, high) with low < high, not {scale}")
    manifests = [path / MANIFEST_NAME if path.is_dir() else path for path in map(Path, paths)]
    if len({manifest.resolve() for manifest in manifests}) < len(manifests):
        raise ManifestError(f"the same manifest is given twice among {format_list([str(path) for path in paths])}")

    errors = ValidationErrors()
    corpora: dict[Path, Corpus] = {}
    for manifest, name in zip(manifests, _generate_unique_names(manifests), strict=True):
        try:
            corpora[manifest] = _read_corpus(
                manifest, name, errors, scale=scale, rated=rated, allow_emotion_only=allow_emotion_only
            )
        except ManifestError as error:
            errors.add_exception(error)
    check_disjoint(corpora, errors)
    errors.raise_if_any()
    return list(corpora.values())


def _get_corpus_name(manifest: Path) -> str:
    return manifest.parent.resolve().name if manifest.name.lower() == MANIFEST_NAME else manifest.stem


def _generate_unique_names(manifests: Sequence[Path]) -> Iterator[str]:
    names = [_get_corpus_name(manifest) for manifest in manifests]
    used_names = set(names)
    for index, name in enumerate(names):
        if name in names[:index]:
            name = next(numbered for number in count(2) if (numbered := f"{name}-{number}") not in used_names)
            used_names.add(name)
        yield name


def _read_corpus(
    manifest: Path, name: str, errors: ValidationErrors, *, scale: Scale | None, rated: bool, allow_emotion_only: bool
) -> Corpus:
    label_columns = () if not rated else (*SCALES, "emotion") if allow_emotion_only else SCALES
    optional_columns = [column for column in OPTIONAL_COLUMNS if column not in label_columns]
    table = read_csv(manifest, errors, required=("file", "speaker"), one_of=label_columns, optional=optional_columns)
    if not rated:
        table = replace(table, rows={row: cells | dict.fromkeys(SCALES, "") for row, cells in table.rows.items()})
    speakers = set(filter(is_known_speaker, {cells["speaker"] for cells in table.rows.values()}))
    defaults = infer_metadata(_get_corpus_name(manifest), speakers)
    # A `scale` meant for the user's own manifest must not rescale the labels of a published corpus read with it.
    if NOT_STATED not in defaults.licence and has_published_labels(table, scale):
        scale = UNIT_SCALE
    metadata = read_metadata(manifest, defaults)
    scale = metadata.scale or scale
    if not scale:
        check_ambiguous_scale(table, errors)
    clips = parse_clips(table, errors, corpus=name, scale=scale, rated=rated)
    if not errors.has_errors_for(manifest):
        if not clips:
            errors.add(manifest, "no rows below the header")
        elif rated and all(math.isnan(label) for clip in clips.values() for label in clip.labels):
            if not allow_emotion_only:
                errors.add(manifest, "no row has a rating")
            elif not any(map(get_emotion_label, clips.values())):
                errors.add(manifest, f"no row has a rating, or an emotion among {', '.join(EMOTION_LABELS)}")
    check_duplicates(manifest, clips, errors)
    check_speakers(manifest, clips, errors)
    check_spans(manifest, clips, errors)
    return Corpus(name, tuple(clips.values()), metadata.licence, metadata.credit)
