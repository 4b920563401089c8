"""The paper's binary classification task and its two-stage feature selection (sections 3.1 and 3.2)."""

from collections.abc import Sequence
from typing import Final, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.feature_selection import r_regression
from sklearn.preprocessing import StandardScaler

from cloud_trainer.metrics import Float64Array
from edge_sdk.types import Floats, Ints

Z_SCORE_THRESHOLD: Final = 0.3
CANDIDATE_COUNT: Final = 500
SELECTED_COUNT: Final = 50


class BinaryDataset(NamedTuple):
    features: Floats
    classes: Float64Array
    """-1 for low and 1 for high."""
    speakers: NDArray[np.str_]

    def take(self, rows: Ints | NDArray[np.bool_]) -> BinaryDataset:
        return BinaryDataset(self.features[rows], self.classes[rows], self.speakers[rows])


def build_binary_dataset(features: Floats, labels: Sequence[float], speakers: Sequence[str]) -> BinaryDataset:
    """Standardize one corpus's features and labels, and drop the turns whose label is near the mean or missing."""
    with np.errstate(invalid="ignore"):
        z_scores = StandardScaler().fit_transform(np.array(labels)[:, None])[:, 0]
    return BinaryDataset(StandardScaler().fit_transform(features), np.sign(z_scores), np.array(speakers)).take(
        np.abs(z_scores) > Z_SCORE_THRESHOLD
    )


def select_features(
    dataset: BinaryDataset, *, candidate_count: int = CANDIDATE_COUNT, selected_count: int = SELECTED_COUNT
) -> Ints:
    """Rank by correlation with the class, then select greedily by the merit of CFS (Hall, 1999)."""
    with np.errstate(invalid="ignore"):  # a constant feature has no correlation
        relevance = np.abs(r_regression(dataset.features, dataset.classes.astype(np.float32)))
        ranked = np.argsort(-relevance, kind="stable")[:candidate_count]
        relevance = relevance[ranked]
        redundancy = np.atleast_2d(np.nan_to_num(np.abs(np.corrcoef(dataset.features[:, ranked].T))))
    selected_indices: list[int] = []
    for size in range(1, min(selected_count, len(ranked)) + 1):
        redundancy_sums = np.triu(redundancy[np.ix_(selected_indices, selected_indices)], 1).sum() + redundancy[
            selected_indices
        ].sum(axis=0)
        merits = (relevance[selected_indices].sum() + relevance) / np.sqrt(size + 2 * redundancy_sums)
        merits[selected_indices] = -1
        selected_indices.append(int(merits.argmax()))
    return ranked[selected_indices]
