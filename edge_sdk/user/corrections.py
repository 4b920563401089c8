"""A user's corrections. The labels and features are stored, so that they can be fitted again for any head."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Final

import numpy as np

from edge_sdk.errors import VoicekinError
from edge_sdk.model import DeviceModel, Head, KernelConfig, ProjectedFeatures
from edge_sdk.segment import Segment
from edge_sdk.types import SCALES, Floats
from edge_sdk.user.records import StoredSegment, hash_features, identify_segments
from edge_sdk.user.residual_regression import fit_residuals
from edge_sdk.user.store import UserStore, insert_row

MAX_CORRECTIONS: Final = 120
RETAINED_CORRECTIONS: Final = 100
"""How many corrected segments remain when the table reaches `MAX_CORRECTIONS` rows."""

_IS_ACTIVE: Final = "hash NOT IN (SELECT hash FROM labels WHERE NOT is_user)"


class CorrectionError(VoicekinError, ValueError):
    """A correction has no value, a value outside -1 to 1, an unknown emotion label, or another encoder's segment."""


@dataclass(frozen=True, eq=False)
class Correction(StoredSegment):
    features: Floats
    scores: Floats
    """The label on each scale, or NaN."""

    @property
    def is_migrated(self) -> bool:
        """True if the correction comes from format 1 or 2, which stored no duration."""
        return not self.duration_s


class CorrectedHead:
    """A head followed by the regression on `corrections`. `project` must be the projection that the head expects.

    Formats 1 and 2 applied even a single correction with the full kernel. A user who has such corrections from
    `encoder_id` keeps that behaviour, so that migration changes none of their scores.
    """

    def __init__(
        self,
        head: Head,
        project: Callable[[Floats], ProjectedFeatures],
        corrections: Iterable[Correction],
        config: KernelConfig,
        encoder_id: str,
    ) -> None:
        self.head, self.project, self._regressor = head, project, None
        if merged := _merge_latest_labels(corrections):
            if any(each.is_migrated and each.encoder_id == encoder_id for each in merged):
                config = replace(config, full_bandwidth_count=1)
            projected = project(np.array([each.features for each in merged]))
            labels = np.array([each.scores for each in merged])
            self._regressor = fit_residuals(projected.coordinates, head(projected), labels, config)

    def __call__(self, features: Floats, *, apply_corrections: bool = True) -> Floats:
        return (self.score_projected if apply_corrections else self.head)(self.project(features))

    def score_projected(self, projected: ProjectedFeatures) -> Floats:
        scores = self.head(projected)
        return self._regressor(projected.coordinates, scores) if self._regressor else scores


def load_corrections(store: UserStore, *, active_only: bool = True) -> list[Correction]:
    """Return the corrections, oldest first. One is inactive while its segment is labelled as another speaker's."""
    rows = store.query(
        "SELECT hash, encoder_id, duration_s, embedding, features, scores FROM corrections "
        f"WHERE NOT ? OR {_IS_ACTIVE} ORDER BY id",
        active_only,
    )
    return list(map(Correction.from_row, rows))


def add_correction(
    store: UserStore, model: DeviceModel, segment: Segment, values: Mapping[str, float | None], emotion: str | None
) -> None:
    """Store a correction, or raise `CorrectionError`.

    At the limit, each segment's corrections are merged before the oldest are dropped, so a slider evicts nothing.
    """
    labels = _get_prototype(model, emotion) | {scale: value for scale, value in values.items() if value is not None}
    scores, features = _validate_labels(labels, model.manifest.scales), _validate_features(segment, model)
    identity = hash_features(features), segment.encoder_id, segment.seconds, identify_segments(segment)[0].embedding
    corrections = [Correction(*identity, features, scores)]
    with store.write("corrections", "speaker") as database:
        if database.execute("SELECT count(*) FROM corrections").fetchone()[0] >= MAX_CORRECTIONS:
            corrections[:0] = _merge_latest_labels(load_corrections(store, active_only=False))[-RETAINED_CORRECTIONS:]
            database.execute("DELETE FROM corrections")
        for correction in corrections:
            insert_row(database, "corrections", **correction.to_columns())
        database.execute("DELETE FROM labels WHERE hash = ? AND NOT is_user", identity[:1])


def undo_corrections(store: UserStore, segment: Segment | None) -> int:
    """Delete all corrections of `segment`, or the latest correction if it is None. Return how many were deleted."""
    condition, parameters = f"id = (SELECT max(id) FROM corrections WHERE {_IS_ACTIVE})", []
    if segment is not None:
        condition, parameters = "hash = ?", [hash_features(_require_segment(segment).features)]
    if not store.path.exists():
        return 0
    with store.write("corrections", "speaker") as database:
        return database.execute(f"DELETE FROM corrections WHERE {condition}", parameters).rowcount


def _get_prototype(model: DeviceModel, emotion: str | None) -> dict[str, float]:
    if emotion is None:
        return {}
    if emotion not in model.manifest.emotion_labels:
        expected = ", ".join(model.manifest.emotion_labels) or "it has none"
        raise CorrectionError(f"{emotion!r} is not one of this model's emotion labels: {expected}")
    return dict(zip(SCALES, model.manifest.emotion_prototypes[emotion], strict=True))


def _validate_labels(labels: Mapping[str, float], scales: Sequence[str]) -> Floats:
    if labels.keys().isdisjoint(scales):
        raise CorrectionError(f"a correction needs an emotion, or a value for at least one of {', '.join(scales)}")
    for scale, value in labels.items():
        if isinstance(value, bool) or not isinstance(value, Real):
            raise CorrectionError(f"{scale} must be a number from -1 to 1, not {type(value).__name__}")
        if not -1 <= value <= 1:
            raise CorrectionError(f"{scale} must be from -1 to 1, not {value}")
    return np.array([labels.get(scale, math.nan) for scale in SCALES], np.float32)


def _require_segment(segment: Segment) -> Segment:
    if not isinstance(segment, Segment):
        raise CorrectionError(f"segment must be a result of scoring, not {type(segment).__name__}")
    return segment


def _validate_features(segment: Segment, model: DeviceModel) -> Floats:
    features = np.asarray(_require_segment(segment).features, np.float32)
    if segment.encoder_id != model.manifest.encoder_id or features.shape != (model.projection.feature_count,):
        raise CorrectionError("the segment comes from another encoder: score its audio with this model")
    if not np.isfinite(features).all():
        raise CorrectionError("the segment's features contain NaN or infinity")
    return features


def _merge_latest_labels(corrections: Iterable[Correction]) -> list[Correction]:
    """Return one correction per segment, with its latest label on each scale, so that repetition adds no weight."""
    merged: dict[int, Correction] = {}
    for correction in corrections:
        if earlier := merged.pop(correction.hash, None):
            scores = np.where(np.isnan(correction.scores), earlier.scores, correction.scores)
            correction = replace(correction, scores=scores)
        merged[correction.hash] = correction
    return list(merged.values())
