"""The concordance correlation coefficient (CCC) as a metric and as a loss. A NaN label masks its row on that scale."""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike, NDArray

if TYPE_CHECKING:
    from torch import Tensor  # the examples compute metrics where torch is not installed

Float64Array = NDArray[np.float64]


def compute_moments(predictions: ArrayLike, labels: ArrayLike) -> Float64Array:
    """Return the row count and the sums of x, y, x², y² and xy. These sufficient statistics add up across groups."""
    x, y = np.asarray(predictions, np.float64), np.asarray(labels, np.float64)
    is_labelled = ~np.isnan(y)
    x, y = np.where(is_labelled, x, 0), np.where(is_labelled, y, 0)
    return np.stack([term.sum(axis=0) for term in (is_labelled, x, y, x * x, y * y, x * y)])


def compute_ccc_and_pearson(moments: Float64Array) -> tuple[Float64Array, Float64Array]:
    """Return CCC (Lin, 1989) and Pearson's r. Both are NaN without labels, and 0 for constant predictions."""
    with np.errstate(invalid="ignore"):
        x, y, xx, yy, xy = moments[1:] / moments[0]
    var_x, var_y, covariance = np.maximum(xx - x * x, 0), np.maximum(yy - y * y, 0), xy - x * y
    return (
        2 * covariance / np.maximum(var_x + var_y + (x - y) ** 2, 1e-12),
        covariance / np.maximum(np.sqrt(var_x * var_y), 1e-9),
    )


def compute_ccc(predictions: ArrayLike, labels: ArrayLike) -> Float64Array:
    """Return the CCC of each column: 1 for identical values, and 0 for uncorrelated ones."""
    return compute_ccc_and_pearson(compute_moments(predictions, labels))[0]


def compute_ccc_loss(scores: Tensor, labels: Tensor, weights: Tensor | None = None) -> Tensor:
    """Return 1 - CCC for each scale, in shape (..., scales).

    `scores` and `labels` have shape (..., rows, scales), and the sample `weights` have shape (..., rows).
    """
    mass = (~labels.isnan()).to(scores.dtype)
    if weights is not None:
        mass = mass * weights[..., None]
    mass = mass / mass.sum(-2, keepdim=True).clamp(min=1e-12)
    labels = labels.nan_to_num()
    score_mean, label_mean = (mass * scores).sum(-2, keepdim=True), (mass * labels).sum(-2, keepdim=True)
    covariance = (mass * (scores - score_mean) * (labels - label_mean)).sum(-2)
    error = (mass * (scores - labels) ** 2).sum(-2)
    return error / (error + 2 * covariance + 1e-8)  # Lin's denominator is the squared error plus twice the covariance
