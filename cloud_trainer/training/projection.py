"""Fits the feature projection (principal components, then supervised axes) and its universal background model."""

from collections.abc import Set
from typing import Final

import numpy as np
from sklearn.mixture import GaussianMixture
from sklearn.utils.extmath import randomized_svd

from cloud_trainer.features import Dataset
from cloud_trainer.training.recipe import Recipe
from cloud_trainer.training.supervised_projection import fit_supervised_axes
from edge_sdk.model import DiagonalGmm, FeatureProjection
from edge_sdk.model.projection import PROJECTION_FILE, UBM_FILE
from edge_sdk.types import Floats
from export.projection import CLIP_STD, build_projection_graph

_UBM_DIMENSIONS: Final = 10
_UBM_COMPONENTS: Final = 10
_MAX_PCA_ROWS: Final = 16_000
_SUPERVISED_STD: Final = 2.0
_MAJOR_COMPONENTS: Final = 16
_MINOR_COMPONENT_GAIN: Final = 0.4
"""Beside the supervised axes, the minor components mostly add noise."""


def fit_projection(
    dataset: Dataset, recipe: Recipe, *, everyday: Dataset | None = None, held_out: Set[str], seed: int
) -> FeatureProjection:
    """Fit the projection on clips whose originals have speech. The labels of the `held_out` speakers are not used."""
    utterances = (*dataset.utterances, *(everyday.utterances if everyday else ()))
    spoken = [each for copies in utterances for each in copies if each.has_speech]
    indices = np.random.default_rng(seed).permutation(len(spoken))[:_MAX_PCA_ROWS]
    rows = np.array([spoken[index].pooled for index in indices])
    mean, std = rows.mean(axis=0), rows.std(axis=0)
    std[std <= 1e-6 * np.abs(mean)] = np.inf  # maps a constant feature to 0

    def standardise(features: Floats) -> Floats:
        standardised: Floats = ((features - mean) / std).clip(-CLIP_STD, CLIP_STD)
        return standardised

    def normalize_rms(axes: Floats) -> Floats:
        """Apply one factor to all axes. Whitening would amplify the noise in minor components."""
        return axes / float(np.sqrt(np.mean((rows @ axes) ** 2)))

    rows = standardise(rows)
    axes = normalize_rms(randomized_svd(rows, min(recipe.dimensions, len(rows) - 1), n_iter=3, random_state=seed)[2].T)
    if recipe.mood_axes:
        training = dataset.filter_clips(lambda clip: clip.speaker not in held_out)
        nuisance = standardise(np.array([each.pooled for each in everyday.originals])) if everyday else None
        supervised = fit_supervised_axes(training.clips, lambda i: standardise(training.stack_features(i)), nuisance)
        supervised = supervised[:, : axes.shape[1] - _UBM_DIMENSIONS]
        axes[:, _MAJOR_COMPONENTS:] *= _MINOR_COMPONENT_GAIN
        axes[:, axes.shape[1] - supervised.shape[1] :] = _SUPERVISED_STD * supervised / (rows @ supervised).std(axis=0)
        axes = normalize_rms(axes)

    gmm = GaussianMixture(_UBM_COMPONENTS, covariance_type="diag", reg_covar=1e-2, random_state=seed)
    gmm.fit((rows @ axes[:, :_UBM_DIMENSIONS]).astype(np.float64))
    ubm = DiagonalGmm(*(part.astype(np.float32) for part in (gmm.weights_, gmm.means_, gmm.covariances_)))
    files = {PROJECTION_FILE: build_projection_graph(mean, std, axes), UBM_FILE: ubm.to_json()}
    return FeatureProjection(dataset.encoder.id, files)
