"""The projection that all speakers share: standardize the features, clip them, and apply one linear map."""

from collections.abc import Mapping
from typing import Final, NamedTuple, Self

import numpy as np

from edge_sdk.model.gmm import DiagonalGmm
from edge_sdk.model.manifest import Manifest, compute_checksum, compute_content_id
from edge_sdk.runtime import Session
from edge_sdk.types import Floats

PROJECTION_FILE: Final = "space.onnx"
UBM_FILE: Final = "background.json"


class ProjectedFeatures(NamedTuple):
    """The outputs of the projection graph, with one row per segment. A head's input name selects one of them."""

    coordinates: Floats
    standardised: Floats


class FeatureProjection:
    """The projection graph, and the universal background model (UBM) over its first coordinates.

    `id` is the `space_id` of the protocol. For a new projection it is a hash of `encoder_id` and both files.
    """

    def __init__(self, encoder_id: str, files: Mapping[str, bytes], *, space_id: str = "") -> None:
        self.files = {name: files[name] for name in (PROJECTION_FILE, UBM_FILE)}
        self.encoder_id = encoder_id
        self.id = space_id or compute_content_id(encoder_id, *map(compute_checksum, self.files.values()))
        self.ubm = DiagonalGmm.from_json(files[UBM_FILE])
        self._session = Session(files[PROJECTION_FILE])
        self.feature_count = self._session.input_widths["features"]
        self.dimensions = self.project(np.zeros((1, self.feature_count), np.float32)).coordinates.shape[1]

    @classmethod
    def from_manifest(cls, manifest: Manifest, files: Mapping[str, bytes]) -> Self:
        """Load a stored model's projection. Its id outlives an encoder change that leaves the features the same."""
        return cls(manifest.encoder_id, files, space_id=manifest.space_id)

    def project(self, features: Floats) -> ProjectedFeatures:
        """Project `features` of shape (segments, feature_count)."""
        return ProjectedFeatures(*self._session(features=np.asarray(features, np.float32)))
