"""The profile that a device uploads: statistics of a speaker's projected features."""

from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Final, Self

import numpy as np

from edge_sdk.errors import ModelError
from edge_sdk.model.gmm import DiagonalGmm
from edge_sdk.model.projection import FeatureProjection
from edge_sdk.runtime import Session
from edge_sdk.types import Floats

PROFILE_FILE: Final = "profile.onnx"
TARGET_SECONDS: Final = 200.0
MIN_SEGMENTS: Final = 5
MIN_VARIANCE: Final = 1e-4

_FLOAT16: Final = np.dtype("<f2")
_MAX_COORDINATE: Final = 500.0  # the coordinates of the training segments have an RMS of 1


@dataclass(frozen=True, eq=False)
class Profile:
    space_id: str
    mean: Floats
    std: Floats
    gmm: DiagonalGmm

    def to_bytes(self) -> bytes:
        """Return little-endian float16 values: mean, std, then the GMM's weights, means and variances, row-major."""
        arrays = (self.mean, self.std, self.gmm.weights, self.gmm.means, self.gmm.variances)
        return np.concatenate([array.ravel() for array in arrays]).astype(_FLOAT16).tobytes()

    @classmethod
    def from_bytes(cls, data: bytes, projection: FeatureProjection) -> Self:
        """Decode untrusted `data`. Raise `ModelError` unless it is a valid profile for `projection`."""
        shape, dimensions = projection.ubm.means.shape, projection.dimensions
        ends = np.cumsum([dimensions, dimensions, shape[0], shape[0] * shape[1], shape[0] * shape[1]])
        if len(data) != ends[-1] * _FLOAT16.itemsize:
            raise ModelError(f"a profile for this model has {ends[-1] * _FLOAT16.itemsize} bytes, not {len(data)}")
        values = np.frombuffer(data, _FLOAT16).astype(np.float32)
        if not np.isfinite(values).all():
            raise ModelError("the profile contains NaN or infinity")
        mean, std, weights, means, variances = np.split(values, ends[:-1])
        if std.min() < 0 or variances.min() <= 0:
            raise ModelError("the profile contains a negative standard deviation, or a variance that is not positive")
        if weights.min() <= 0 or abs(weights.sum() - 1) > 0.01:
            raise ModelError("the profile's mixture weights are not positive with a sum of 1")
        if np.abs(values[: ends[-2]]).max() > _MAX_COORDINATE or variances.min() < MIN_VARIANCE / 2:
            raise ModelError("the profile contains values far outside the range of the model's projection")
        return cls(projection.id, mean, std, DiagonalGmm(weights, means.reshape(shape), variances.reshape(shape)))


def compute_profile(projection: FeatureProjection, coordinates: Floats, seconds: Floats) -> Profile:
    """Return the profile of segments with these `coordinates` and durations, exactly as the server will decode it."""
    inputs = {"coordinates": coordinates, "seconds": seconds, **vars(projection.ubm)}
    (data,) = _get_profile_session()(**{name: np.asarray(array, np.float32) for name, array in inputs.items()})
    return Profile.from_bytes(data.tobytes(), projection)


def read_profile_graph() -> bytes:
    """Return the SDK's own profile graph, which `export.profile` builds and which suits every model.

    The SDK never runs a model's copy: older models have none, and a server must not control what a device uploads.
    """
    return files(__package__).joinpath(PROFILE_FILE).read_bytes()


@cache
def _get_profile_session() -> Session:
    return Session(read_profile_graph())
