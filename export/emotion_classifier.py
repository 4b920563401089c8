"""The emotion classifier graph, from scores to class probabilities."""

from collections.abc import Sequence
from typing import Final

import numpy as np

from edge_sdk.types import SCALES, Floats
from export.graph import add_constant, add_input, add_output, create_graph, serialize_graph

_REQUIRED_SIGNS: Final = {
    "valence": {"happy": 1, "sad": -1, "angry": -1, "fearful": -1, "disgusted": -1},
    "arousal": {"angry": 1, "fearful": 1, "surprised": 1},
}
"""The sign that a score must have for a class to be more probable than neutral."""
_CAP_SLOPE: Final = 30.0
_MIN_CAP: Final = -0.5
"""The cap on a class's relative logit when a sign is wrong. It is mild, because the score itself may be wrong."""
_NO_CAP: Final = 1e3
# These two were set on held-out speakers, so that 80% of their everyday speech is classified as neutral and the
# confidence on their acted clips is calibrated.
NEUTRAL_LOGIT_BIAS: Final = -1.1
INVERSE_TEMPERATURE: Final = 1.3
_MIN_SMOOTHING_WEIGHT: Final = 0.25
_MIN_UNSMOOTHED_DURATION_S: Final = 1.5
"""For shorter segments the probabilities are mixed with the uniform distribution, which preserves their order."""


def build_emotion_classifier_graph(
    labels: Sequence[str], weights: Floats, bias: Floats, *, scales: Sequence[str]
) -> bytes:
    """Return a graph from `scores` and `seconds` to the probabilities `words`.

    `weights` and `bias` define the logits of `labels`, the first of which is neutral. Only `scales` affect the result.
    """
    graph = create_graph("emotion_classifier")
    op = graph.op
    scores, seconds = add_input(graph, "scores", ["segments", len(SCALES)]), add_input(graph, "seconds", ["segments"])
    relative_weights = (weights - weights[:, :1]) * np.array([[scale in scales] for scale in SCALES])
    relative_bias = np.pad(bias[1:] - bias[0] - NEUTRAL_LOGIT_BIAS, (1, 0))
    relative_logits = op.Gemm(scores, add_constant(graph, relative_weights), add_constant(graph, relative_bias))
    for scale in (scale for scale in _REQUIRED_SIGNS if scale in scales):
        slopes = np.zeros_like(weights)
        slopes[SCALES.index(scale)] = [_CAP_SLOPE * _REQUIRED_SIGNS[scale].get(label, 0) for label in labels]
        intercepts = np.where(slopes.any(axis=0), 0, _NO_CAP)
        caps = op.Gemm(scores, add_constant(graph, slopes), add_constant(graph, intercepts))
        relative_logits = op.Min(relative_logits, op.Max(caps, _MIN_CAP))
    probabilities, uniform = op.Softmax(op.Mul(relative_logits, INVERSE_TEMPERATURE)), 1 / len(labels)
    ramp = op.Mul(op.Unsqueeze(seconds, [1]), (1 - _MIN_SMOOTHING_WEIGHT) / _MIN_UNSMOOTHED_DURATION_S)
    smoothing_weight = op.Min(op.Add(ramp, _MIN_SMOOTHING_WEIGHT), 1.0)
    smoothed = op.Add(op.Mul(op.Sub(probabilities, uniform), smoothing_weight), uniform)
    add_output(graph, "words", smoothed, ["segments", len(labels)])
    return serialize_graph(graph)
