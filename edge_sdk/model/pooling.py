"""Pools the encoder outputs of an utterance's segments into one vector."""

import numpy as np

from edge_sdk.types import Floats


def pool_features(features: Floats, seconds: Floats) -> Floats:
    """Return the mean of the rows of `features`, weighted by `seconds`."""
    return np.average(features, axis=0, weights=seconds).astype(np.float32)


def pool_speaker_embeddings(embeddings: Floats, seconds: Floats) -> Floats:
    """Return the mean of the rows of `embeddings`, weighted by `seconds` and normalized to unit length."""
    total: Floats = seconds.astype(np.float32) @ embeddings
    return total / np.float32(np.linalg.norm(total))
