"""Fits the linear maps that carry users' stored features and speaker embeddings over to another encoder."""

from collections.abc import Mapping, Sequence
from typing import Final, NamedTuple

import numpy as np
from sklearn.linear_model import Ridge, ridge_regression
from sklearn.model_selection import GroupShuffleSplit

from cloud_trainer.bundle import Bundle
from cloud_trainer.features import Utterance
from edge_sdk.errors import ModelError
from edge_sdk.model import Head, Manifest, pool_features, pool_speaker_embeddings
from edge_sdk.model.head import HEAD_FILE
from edge_sdk.model.projection import PROJECTION_FILE
from edge_sdk.types import Floats
from export.migration import IdentityMap, LinearMap, VectorMap, add_migration

FEATURE_RANK: Final = 32
MIN_CLIPS: Final = 50
MIN_SPEAKERS: Final = 5
MAX_SOURCE_MODEL_BYTES: Final = 2**18
"""A source model's projection and base head are included in the migration if they total at most this size."""

_SPEAKER_RANK: Final = 64
_PENALTIES: Final = (0.01, 0.1, 0.3, 1.0, 3.0, 10.0)
"""Candidate ridge penalties, per standardized input dimension."""
_VALIDATION_FRACTION: Final = 0.2

type ModelFiles = tuple[Manifest, Mapping[str, bytes]]


class MigrationResult(NamedTuple):
    bundle: Bundle
    score_rmse: float
    """On held-out speakers, the RMS difference between the base head's scores on mapped and on native features."""
    speaker_cosine: float | None
    """On held-out speakers, the mean cosine between mapped and native speaker embeddings."""


def fit_migration(
    bundle: Bundle,
    source: ModelFiles,
    source_utterances: Sequence[Utterance],
    target_utterances: Sequence[Utterance],
    speakers: Sequence[str],
    *,
    rank: int = FEATURE_RANK,
) -> MigrationResult:
    """Return `bundle` with a migration from the encoder of `source`. The bundle's ids do not change.

    Args:
        bundle: The bundle whose encoder is the target.
        source: The manifest and files of the earlier device model.
        source_utterances: The outputs of the source encoder for some clips.
        target_utterances: The outputs of the bundle's encoder for the same clips.
        speakers: The speaker of each clip. The ridge penalty is selected on held-out speakers.
        rank: The rank of the feature map.
    """
    rows = [i for i, pair in enumerate(zip(source_utterances, target_utterances, strict=True)) if _has_speech(pair)]
    groups = [speakers[row] for row in rows]
    if len(rows) < MIN_CLIPS or len(set(groups)) < MIN_SPEAKERS:
        raise ModelError(
            f"a migration needs at least {MIN_CLIPS} clips with speech from {MIN_SPEAKERS} speakers, "
            f"and got {len(rows)} from {len(set(groups))}"
        )
    training, validation = next(
        GroupShuffleSplit(test_size=_VALIDATION_FRACTION, random_state=0).split(rows, groups=groups)
    )
    source_features, source_embeddings = _pool_utterances([source_utterances[row] for row in rows])
    features, embeddings = _pool_utterances([target_utterances[row] for row in rows])

    # The rank is spent where it matters: on the projected features and, with equal total variance, on the scores.
    head, projected = Head(bundle.export_base_head(), bundle.manifest.bundle_id), bundle.space.project(features)
    scores = head(projected)
    objective = np.hstack([part / np.sqrt(part.var(axis=0).sum() + 1e-12) for part in (projected.coordinates, scores)])
    feature_map, mapped = _fit_map(source_features, features, objective, rank, training, validation)
    score_rmse = float(np.sqrt(np.mean((head(bundle.space.project(mapped)) - scores[validation]) ** 2)))

    speaker_map, speaker_cosine = None, None
    if source_embeddings is not None and embeddings is not None:
        speaker_map, mapped = _fit_map(source_embeddings, embeddings, embeddings, _SPEAKER_RANK, training, validation)
        speaker_cosine = float(np.mean(np.vecdot(mapped, embeddings[validation]) / np.linalg.norm(mapped, axis=1)))

    source_manifest, source_files = source
    is_small = len(source_files[PROJECTION_FILE]) + len(source_files[HEAD_FILE]) <= MAX_SOURCE_MODEL_BYTES
    manifest, files = add_migration(
        bundle.manifest,
        bundle.files,
        source_manifest.encoder_id,
        feature_map=feature_map,
        speaker_map=speaker_map,
        source=source if is_small else None,
    )
    return MigrationResult(Bundle(manifest, files), score_rmse, speaker_cosine)


def _has_speech(utterances: Sequence[Utterance]) -> bool:
    return all(utterance.has_speech for utterance in utterances)


def _pool_utterances(utterances: Sequence[Utterance]) -> tuple[Floats, Floats | None]:
    """Return one row of features and one speaker embedding per clip, because two VADs may segment it differently."""
    embeddings = [
        pool_speaker_embeddings(each.speaker_embeddings, each.seconds)
        for each in utterances
        if each.speaker_embeddings is not None
    ]
    features = np.array([pool_features(each.features, each.seconds) for each in utterances])
    return features, np.array(embeddings) if embeddings else None


def _fit_map(
    inputs: Floats, targets: Floats, objective: Floats, rank: int, training: Sequence[int], validation: Sequence[int]
) -> tuple[VectorMap, Floats]:
    """Return the map fitted on all rows, and the `validation` predictions of one that was fitted on `training` alone.

    Where two encoders share an output, only differences in segmentation separate the rows, and the map is the identity.
    """
    if inputs.shape == targets.shape and np.isclose(inputs, targets, atol=1e-4).all(axis=1).mean() > 0.5:
        return IdentityMap(inputs.shape[1]), inputs[validation]
    std = np.maximum(inputs.std(axis=0), 1e-6)
    standardized = ((inputs - inputs.mean(axis=0)) / std).astype(np.float64)

    def compute_validation_error(penalty: float) -> float:
        ridge = Ridge(penalty).fit(standardized[training], objective[training])
        return float(np.mean((ridge.predict(standardized[validation]) - objective[validation]) ** 2))

    penalty = min((factor * len(std) for factor in _PENALTIES), key=compute_validation_error)

    def fit_reduced_rank(rows: Sequence[int]) -> LinearMap:
        """Keep the leading directions of the ridge predictions of `objective`, and regress `targets` on those."""
        centered, bias = standardized[rows] - standardized[rows].mean(axis=0), targets[rows].mean(axis=0)
        weights = ridge_regression(centered, objective[rows] - objective[rows].mean(axis=0), penalty).T
        down = weights @ np.linalg.svd(centered @ weights, full_matrices=False).Vh[:rank].T
        down /= np.maximum((centered @ down).std(axis=0), 1e-12)
        up = np.linalg.lstsq(centered @ down, targets[rows] - bias, rcond=1e-6)[0]
        return LinearMap(inputs[rows].mean(axis=0), down / std[:, None], up.astype(np.float32), bias)

    mean, down, up, bias = fit_reduced_rank(training)
    return fit_reduced_rank(range(len(inputs))), ((inputs[validation] - mean) @ down @ up + bias).astype(np.float32)
