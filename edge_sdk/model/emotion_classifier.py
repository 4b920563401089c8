"""The classifier from valence, arousal and dominance to emotion probabilities."""

from typing import Final

import numpy as np

from edge_sdk.runtime import Session
from edge_sdk.types import Floats

EMOTION_CLASSIFIER_FILE: Final = "words.onnx"


class EmotionClassifier:
    """Takes the final scores as input, so its probabilities reflect personalization and corrections."""

    def __init__(self, graph: bytes) -> None:
        self._session = Session(graph)

    def __call__(self, scores: Floats, seconds: Floats) -> Floats:
        """Return probabilities of shape (segments, labels), in the order of the manifest's `emotion_labels`."""
        return self._session(scores=scores, seconds=np.asarray(seconds, np.float32))[0]
