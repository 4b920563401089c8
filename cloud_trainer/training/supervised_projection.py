"""Fits the supervised axes: ridge regressions from the features to the labels."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import Final

import numpy as np
from scipy.linalg import solve

from cloud_trainer.corpora import Clip
from cloud_trainer.training.labels import compute_corpus_weights, get_emotion_key, get_speaker_key
from edge_sdk.types import SCALES, Floats, Ints

_MAX_EMOTIONS: Final = 8
MAX_SUPERVISED_AXES: Final = len(SCALES) + _MAX_EMOTIONS
_RIDGE_PENALTY: Final = 1e-3
"""A fraction of the features' total variance."""
_NUISANCE_WEIGHT: Final = 0.2
_CHUNK_CLIPS: Final = 512


def fit_supervised_axes(
    clips: Sequence[Clip], get_features: Callable[[Ints], Floats], everyday_features: Floats | None
) -> Floats:
    """Fit ridge regressions to the scales and the most frequent emotions, on speaker-centred features and targets.

    Valence lies mostly in minor principal components, which a PCA alone would discard.

    Args:
        clips: Labelled clips.
        get_features: Maps indices into `clips` to standardised features, in shape (copies, clips, features).
        everyday_features: Those of unlabelled speech, with a row for each clip. Their variance is penalized, since it
            is mostly due to accent, age and microphone.

    Returns:
        An array of shape (features, axes).
    """
    emotions = [emotion for emotion, _ in Counter(map(get_emotion_key, clips)).most_common(_MAX_EMOTIONS)]
    targets = np.array([[*clip.labels, *(get_emotion_key(clip) == each for each in emotions)] for clip in clips])
    speaker_rows = defaultdict(list)
    for row, clip in enumerate(clips):
        speaker_rows[get_speaker_key(clip)].append(row)

    weights, width, total_weight = compute_corpus_weights(clips), get_features(np.arange(1)).shape[2], 0.0
    gram, cross = np.zeros((width, width), np.float32), np.zeros((width, targets.shape[1]), np.float32)
    for (corpus, _), all_rows in speaker_rows.items():
        for rows in np.array_split(all_rows, -(-len(all_rows) // _CHUNK_CLIPS)):
            features, masked = get_features(rows), np.ma.masked_invalid(targets[rows])
            centred = (features - features.mean(axis=1, keepdims=True)).reshape(-1, width)
            gram += weights[corpus] * (centred.T @ centred)
            cross += weights[corpus] * centred.T @ np.tile((masked - masked.mean(axis=0)).filled(0), (len(features), 1))
            total_weight += weights[corpus] * len(centred)
    if everyday_features is not None:
        gram += _NUISANCE_WEIGHT * total_weight * np.cov(everyday_features, rowvar=False, bias=True, dtype=np.float32)
    gram[np.diag_indices(width)] += _RIDGE_PENALTY * width * total_weight
    axes: Floats = solve(gram, cross[:, cross.any(axis=0)], assume_a="pos")
    return axes
