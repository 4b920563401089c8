"""Gaussian mixture models with diagonal covariances."""

import json
from dataclasses import dataclass
from typing import Self

import numpy as np

from edge_sdk.types import Floats


@dataclass(frozen=True, eq=False)
class DiagonalGmm:
    weights: Floats
    """Shape (components,)."""
    means: Floats
    """Shape (components, dimensions)."""
    variances: Floats
    """Shape (components, dimensions)."""

    def to_json(self) -> bytes:
        return json.dumps({name: array.tolist() for name, array in vars(self).items()}).encode()

    @classmethod
    def from_json(cls, data: bytes) -> Self:
        return cls(**{name: np.array(values, np.float32) for name, values in json.loads(data).items()})
