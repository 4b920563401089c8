"""Cross-validation within the adaptation clips, which decides on which scales a head is adapted."""

import math
import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Final, NamedTuple

import torch
from torch import Tensor

from cloud_trainer.corpora import Clip
from cloud_trainer.metrics import compute_ccc, compute_ccc_and_pearson, compute_moments
from edge_sdk.types import SCALES

MIN_RATINGS: Final = 20

_FOLD_COUNT: Final = 3
_MAX_FOLD_FRACTION: Final = 0.75
_CRITICAL_Z: Final = 2.33
"""The one-sided 1% critical value of Pearson's r, in standard errors."""


class Folds(NamedTuple):
    indices: Tensor
    """The fold of each clip."""
    by_speaker: bool
    """Whether the folds are known to be speaker-disjoint."""


@dataclass(frozen=True)
class ValidationResult:
    """The out-of-fold CCC of one head on one scale, before and after adaptation."""

    scale: str
    clip_count: int
    before: float
    after: float
    rejection_reason: str | None
    """Why the original head is kept. None if the adapted one replaces it."""


def make_folds(clips: Sequence[Clip], *, seed: int) -> Folds:
    """Assign whole speakers to balanced folds, or single clips if one fold would leave too little to train on."""
    order = random.Random(seed).sample(range(len(clips)), len(clips))
    speaker_rows: dict[str, list[int]] = {}
    for row in order:
        speaker_rows.setdefault(clips[row].speaker, []).append(row)
    folds: list[list[int]] = [[] for _ in range(_FOLD_COUNT)]
    for rows in sorted(speaker_rows.values(), key=len, reverse=True):
        min(folds, key=len).extend(rows)
    is_balanced = max(map(len, folds)) <= _MAX_FOLD_FRACTION * len(clips)
    indices = torch.empty(len(clips), dtype=torch.int64)
    for fold, rows in enumerate(folds):
        indices[rows if is_balanced else order[fold::_FOLD_COUNT]] = fold
    return Folds(indices, by_speaker=is_balanced and all(clip.known_speaker for clip in clips))


def validate_adaptation(original_scores: Tensor, out_of_fold_scores: Tensor, labels: Tensor) -> list[ValidationResult]:
    """Return a result for each scale."""
    before = compute_ccc(original_scores, labels)
    after, correlations = compute_ccc_and_pearson(compute_moments(out_of_fold_scores, labels))
    results = []
    for index, scale in enumerate(SCALES):
        clip_count, reason = int(labels[:, index].isfinite().sum()), None
        if clip_count < MIN_RATINGS:
            reason = f"under {MIN_RATINGS} ratings" if clip_count else "no ratings"
        elif after[index] <= before[index]:
            reason = "no better"
        elif correlations[index] < _CRITICAL_Z / math.sqrt(clip_count):
            reason = "no better than chance"
        results.append(ValidationResult(scale, clip_count, float(before[index]), float(after[index]), reason))
    return results
