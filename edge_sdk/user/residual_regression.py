"""Robust Gaussian-process regression on the residuals between a user's corrections and a head's scores."""

from dataclasses import dataclass
from typing import Final

import numpy as np
from numpy.typing import NDArray

from edge_sdk.model import KernelConfig
from edge_sdk.types import Floats

type _Doubles = NDArray[np.float64]

_SAME_SEGMENT_DISTANCE: Final = 1e-4
"""Coordinates whose mean squared difference is below this belong to one segment, up to rounding."""


class Kernel:
    """The covariance between the head's residual on any segment and its residuals on the corrected segments.

    The linear terms are centred on the corrected segments. With fewer than `config.full_bandwidth_count` of those, the
    global terms and the RBF bandwidth shrink, because a few labels say little about dissimilar speech.
    """

    def __init__(self, coordinates: Floats, scores: Floats, config: KernelConfig) -> None:
        self._config = config
        self._extent = min(len(coordinates) / config.full_bandwidth_count, 1)
        self._means = coordinates.mean(axis=0, dtype=np.float64), scores.mean(axis=0, dtype=np.float64)
        self._training_inputs = self._centre_inputs(coordinates, scores)

    def __call__(self, coordinates: Floats, scores: Floats) -> tuple[_Doubles, _Doubles]:
        """Return the covariances and the mean squared distances, with one column per corrected segment."""
        (rows, scores_centred), config = self._centre_inputs(coordinates, scores), self._config
        training_rows, training_scores = self._training_inputs
        products = rows @ training_rows.T
        distances = np.vecdot(rows, rows)[:, None] + np.vecdot(training_rows, training_rows) - 2 * products
        linear = config.score_variance * scores_centred @ training_scores.T + config.coordinate_variance * products
        rbf = config.rbf_variance * np.exp(distances / (-config.rbf_bandwidth * self._extent))
        return self._extent * (config.offset_variance + linear) + rbf, distances

    def _centre_inputs(self, coordinates: Floats, scores: Floats) -> tuple[_Doubles, _Doubles]:
        return (coordinates - self._means[0]) / coordinates.shape[1] ** 0.5, scores - self._means[1]


@dataclass(frozen=True, eq=False)
class ResidualRegressor:
    """A fitted regression. `weights` and `labels` have one row per corrected segment."""

    kernel: Kernel
    weights: _Doubles
    labels: Floats

    def __call__(self, coordinates: Floats, scores: Floats) -> Floats:
        """Return the corrected `scores`. A corrected segment gets exactly its labels, on the scales that have one."""
        covariances, distances = self.kernel(coordinates, scores)
        corrected: Floats = (scores + covariances @ self.weights).clip(-1, 1).astype(np.float32)
        for row, column in np.argwhere(distances < _SAME_SEGMENT_DISTANCE):
            corrected[row] = np.where(np.isnan(self.labels[column]), corrected[row], self.labels[column])
        return corrected


def fit_residuals(coordinates: Floats, scores: Floats, labels: Floats, config: KernelConfig) -> ResidualRegressor:
    """Fit the corrected segments, given in the order of correction. A NaN label omits its row from that scale."""
    kernel = Kernel(coordinates, scores, config)
    covariance = kernel(coordinates, scores)[0] + config.noise_variance * np.eye(len(labels))
    weights = np.zeros(labels.shape)
    scales_by_mask: dict[bytes, list[int]] = {}  # scales with the same labelled rows share a factorization
    for scale, is_labelled in enumerate(~np.isnan(labels.T)):
        scales_by_mask.setdefault(is_labelled.tobytes(), []).append(scale)
    for mask, scales in scales_by_mask.items():
        rows = np.flatnonzero(np.frombuffer(mask, bool))
        cells = rows[:, None], scales
        mean = labels[cells].sum(axis=0) / max(len(rows), 1)
        residuals = mean + config.label_scale * (labels[cells] - mean) - scores[cells]
        weights[cells] = _solve_huber(covariance[rows[:, None], rows], residuals, config.huber_delta)
    return ResidualRegressor(kernel, weights, labels)


def _solve_huber(covariance: _Doubles, residuals: Floats, delta: float) -> _Doubles:
    """Solve `covariance @ weights = residuals` by Cholesky, clipping each standardized innovation to about `delta`."""
    factor = np.linalg.cholesky(covariance)
    innovations = np.zeros(residuals.shape)
    limit = delta * len(residuals) / (len(residuals) + 1)  # lower while few other labels can outweigh an outlier
    for row, residual, std, innovation in zip(factor, residuals, factor.diagonal(), innovations, strict=True):
        innovation[:] = np.minimum(np.maximum((residual - row @ innovations) / std, -limit), limit)
    return np.linalg.solve(factor.T, innovations)
