"""The weights of a bundle's emotion classifier."""

from collections.abc import Mapping, Sequence
from typing import Final, NamedTuple

import numpy as np
from torch import Tensor

from edge_sdk.model import EmotionClassifier
from export.emotion_classifier import build_emotion_classifier_graph

_GRID_STEPS: Final = 41
_MIN_PROTOTYPE_ODDS: Final = 1.1
"""A prototype's emotion must be this many times as probable as the runner-up."""


class EmotionClassifierWeights(NamedTuple):
    """A multinomial logistic regression from the three scores to the emotions in `labels`."""

    labels: tuple[str, ...]
    weights: Tensor
    bias: Tensor

    def export_graph(self, scales: Sequence[str]) -> bytes:
        """Return the ONNX file for a model that was trained on `scales`."""
        return build_emotion_classifier_graph(self.labels, self.weights.numpy(), self.bias.numpy(), scales=scales)

    def find_prototypes(self, norms: Mapping[str, Sequence[float]], scales: Sequence[str]) -> dict[str, list[float]]:
        """Return, for each emotion, the scores nearest to its entry in `norms` that are classified as that emotion.

        An emotion that never reaches `_MIN_PROTOTYPE_ODDS` gets the scores with its best odds.
        """
        axis = np.linspace(-1, 1, _GRID_STEPS).round(2)
        grid = np.stack(np.meshgrid(axis, axis, axis), axis=-1).reshape(-1, 3)
        points = np.vstack([[norms[label] for label in self.labels], grid])
        classifier = EmotionClassifier(self.export_graph(scales))
        probabilities = classifier(points.astype(np.float32), np.full(len(points), 10.0))
        prototypes = {}
        for column, label in enumerate(self.labels):
            odds = probabilities[:, column] / np.delete(probabilities, column, axis=1).max(axis=1)
            candidates = points[odds >= min(_MIN_PROTOTYPE_ODDS, float(odds.max()))]
            prototypes[label] = candidates[np.linalg.norm(candidates - norms[label], axis=1).argmin()].tolist()
        return prototypes
