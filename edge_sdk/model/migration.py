"""Converts features and speaker embeddings that another encoder produced to those of the loaded model."""

from collections.abc import Mapping

import numpy as np

from edge_sdk.model.head import Head
from edge_sdk.model.manifest import MigrationEntry
from edge_sdk.model.projection import ProjectedFeatures
from edge_sdk.runtime import Session
from edge_sdk.types import Floats


class SourceModel:
    """The projection and base head of an earlier model. They reproduce the scores of features stored under it."""

    def __init__(self, entry: MigrationEntry, files: Mapping[str, bytes]) -> None:
        self.space_id, self.bundle_id = entry.space_id, entry.bundle_id
        self.head = Head(files[entry.head], entry.bundle_id)
        self._projection = Session(files[entry.projection])

    def project(self, features: Floats) -> ProjectedFeatures:
        return ProjectedFeatures(*self._projection(features=np.asarray(features, np.float32)))


class EncoderMigration:
    """Linear regressions from a source encoder's outputs to the loaded encoder's. The results are approximate."""

    def __init__(self, entry: MigrationEntry, files: Mapping[str, bytes]) -> None:
        self.source = SourceModel(entry, files) if entry.head else None
        self._feature_map = Session(files[entry.feature_map])
        self._speaker_map = Session(files[entry.speaker_map]) if entry.speaker_map else None

    def map_features(self, features: Floats) -> Floats:
        """Convert `features` of shape (segments, source width) to shape (segments, target width)."""
        return self._feature_map(source=np.asarray(features, np.float32))[0]

    def map_speaker_embeddings(self, embeddings: Floats) -> Floats | None:
        """Convert unit-length `embeddings` row by row. Return None if either encoder has no speaker embedding."""
        return self._speaker_map(source=np.asarray(embeddings, np.float32))[0] if self._speaker_map else None
