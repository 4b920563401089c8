"""Functionals of contours' values and trends. Each maps shape (contours, frames) to named arrays (contours,)."""

from typing import Final

import numpy as np

from edge_sdk.acoustic.frames import Array, NamedArrays, divide_or_zero
from edge_sdk.types import Floats

_PERCENTILES: Final = np.array([1, 25, 50, 75, 99])
_LEVEL_PERCENTS: Final = (25, 50, 75, 90)
_PREDICTOR_ORDER: Final = 5


def compute_common_functionals(contours: Floats) -> NamedArrays:
    """Return the extrema, percentiles, moments, up-level times and linear prediction coefficients."""
    frame_count = contours.shape[1]
    sorted_values = np.sort(contours, axis=1)
    minimum, value_range = sorted_values[:, 0], sorted_values[:, -1] - sorted_values[:, 0]
    # np.percentile returns the same values, at several times the cost of one sort.
    lower_index, weight = np.divmod(_PERCENTILES * (frame_count - 1), 100)
    lower, upper = sorted_values[:, lower_index], sorted_values[:, np.minimum(lower_index + 1, frame_count - 1)]
    p1, q1, q2, q3, p99 = (lower + (upper - lower) * weight / 100).T

    # After min-max scaling, powers neither overflow nor underflow, and a constant contour is exactly 0.
    scaled = divide_or_zero(contours - minimum[:, None], value_range[:, None])
    centered = (scaled - scaled.mean(axis=1, keepdims=True)).astype(np.float32, copy=False)
    squares = centered**2
    variance = squares.mean(axis=1)
    differences = np.diff(contours)
    gain, coefficients = _fit_linear_predictor(centered)
    return {
        "range": value_range,
        "max_position": contours.argmax(axis=1) / max(frame_count - 1, 1),
        "min_position": contours.argmin(axis=1) / max(frame_count - 1, 1),
        "quartile_1": q1,
        "quartile_2": q2,
        "quartile_3": q3,
        "quartile_range_1_2": q2 - q1,
        "quartile_range_2_3": q3 - q2,
        "quartile_range_1_3": q3 - q1,
        "percentile_1": p1,
        "percentile_99": p99,
        "percentile_range_1_99": p99 - p1,
        "deviation": value_range * np.sqrt(variance),
        # One click can raise a third or fourth moment a hundredfold, so both are compressed.
        "skewness": np.arcsinh(divide_or_zero(_compute_mean_product(squares, centered), variance**1.5)),
        "kurtosis": np.log1p(divide_or_zero(_compute_mean_product(squares, squares), variance**2)),
        **{f"share_above_{percent}": _compute_fraction(scaled > percent / 100) for percent in _LEVEL_PERCENTS},
        "share_rising": _compute_fraction(differences > 0),
        "share_convex": _compute_fraction(differences[:, 1:] > differences[:, :-1]),
        "predictor_gain": value_range * gain,
        **{f"predictor_{lag}": values for lag, values in enumerate(coefficients, start=1)},
    }


def compute_mean(contours: Floats) -> NamedArrays:
    """Return the arithmetic mean. Most deltas omit it, because their mean only compares the last and first frame."""
    return {"mean": contours.mean(axis=1)}


def compute_positive_mean(contours: Floats) -> NamedArrays:
    """Return the mean of the values above 0."""
    return {"positive_mean": divide_or_zero(np.maximum(contours, 0).mean(axis=1), _compute_fraction(contours > 0))}


def compute_magnitude_means(contours: Floats) -> NamedArrays:
    """Return the root mean square, and flatness: the geometric mean of the magnitudes over their arithmetic mean."""
    magnitudes = np.abs(contours)
    relative = divide_or_zero(magnitudes, magnitudes.mean(axis=1, keepdims=True))
    return {
        "root_mean_square": np.sqrt(_compute_mean_product(contours, contours)),
        # The floor prevents a single zero from zeroing the geometric mean.
        "flatness": np.exp(np.log(np.maximum(relative, 1e-3)).mean(axis=1)),
    }


def fit_polynomials(contours: Floats) -> NamedArrays:
    """Return the linear and quadratic least-squares fits and the temporal centroid, with time scaled to [0, 1]."""
    time = np.linspace(0, 1, contours.shape[1])
    # 1, `linear` and `quadratic` are orthogonal, so each coefficient is one projection and the line is a partial sum.
    linear = time - time.mean()
    time_variance = np.mean(linear**2)
    quadratic = linear**2 - time_variance
    mean = contours.mean(axis=1, dtype=np.float64)
    centered = contours - mean[:, None]
    slope = divide_or_zero(centered @ linear, linear @ linear)
    curvature = divide_or_zero(centered @ quadratic, quadratic @ quadratic)
    line_error = _compute_mean_product(centered, centered) - slope**2 * time_variance
    parabola_error = line_error - curvature**2 * np.mean(quadratic**2)
    magnitudes = np.abs(contours)
    return {
        "line_slope": slope,
        "line_offset": mean - slope / 2,
        "line_error": np.sqrt(np.maximum(line_error, 0)),
        "parabola_a": curvature,
        "parabola_b": slope - curvature,
        "parabola_c": mean - slope / 2 + curvature * (1 / 4 - time_variance),
        "parabola_error": np.sqrt(np.maximum(parabola_error, 0)),
        "temporal_centroid": 1 / 2 + divide_or_zero(magnitudes @ linear, magnitudes.sum(axis=1)),
    }


def _fit_linear_predictor(centered: Floats) -> tuple[Array, Array]:
    """Solve the Yule-Walker equations. Return the residual's standard deviation and the coefficient of each lag."""
    frame_count = centered.shape[1]
    padded = np.pad(centered, [(0, 0), (0, _PREDICTOR_ORDER)])
    lags = np.arange(_PREDICTOR_ORDER + 1)
    correlation = np.column_stack([_compute_mean_product(centered, padded[:, lag : lag + frame_count]) for lag in lags])
    normalized = divide_or_zero(correlation, correlation[:, :1]).astype(np.float64)
    # Diagonal loading keeps the equations solvable for constant and very smooth contours.
    normalized[:, 0] = 1 + 1e-4
    toeplitz = normalized[:, np.abs(lags[:-1, None] - lags[:-1])]
    weights = np.linalg.solve(toeplitz, normalized[:, 1:, None])[:, :, 0]
    residual_fraction = np.maximum(1 - np.sum(weights * normalized[:, 1:], axis=1), 0)
    return np.sqrt(correlation[:, 0] * residual_fraction), weights.T


def _compute_mean_product(first: Array, second: Array) -> Array:
    mean: Array = np.einsum("ij,ij->i", first, second) / first.shape[1]
    return mean


def _compute_fraction(mask: Array) -> Array:
    fraction: Array = mask.sum(axis=1, dtype=np.float32) / max(mask.shape[1], 1)
    return fraction
