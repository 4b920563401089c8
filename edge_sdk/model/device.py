"""A device model: the graphs that scoring and enrolment need."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Self

from edge_sdk.errors import ModelError
from edge_sdk.model.directory import load_model_directory
from edge_sdk.model.emotion_classifier import EMOTION_CLASSIFIER_FILE, EmotionClassifier
from edge_sdk.model.front_end import FrontEnd
from edge_sdk.model.head import HEAD_FILE, Head
from edge_sdk.model.large import LARGE_MODEL, build_large_model, get_large_model_directory
from edge_sdk.model.manifest import MANIFEST_NAME, Manifest
from edge_sdk.model.migration import EncoderMigration
from edge_sdk.model.projection import FeatureProjection


class DeviceModel:
    """The manifest and ONNX sessions of a model. `emotion_classifier` is None for a model without emotion labels."""

    def __init__(self, manifest: Manifest, files: Mapping[str, bytes], directory: Path | None = None) -> None:
        self.manifest = manifest
        self.directory = directory
        """The directory that the model was loaded from, if any."""
        self.front_end = FrontEnd(files, manifest.outputs, manifest.vad_options)
        self.projection = FeatureProjection.from_manifest(manifest, files)
        self.head = Head(files[HEAD_FILE], manifest.bundle_id)
        classifier = files.get(EMOTION_CLASSIFIER_FILE)
        self.emotion_classifier = EmotionClassifier(classifier) if classifier else None
        self._migration_files = {name: files[name] for name in manifest.migration_file_names}

    @classmethod
    def load(cls, source: str | os.PathLike[str]) -> Self:
        """Load the model in the directory `source`.

        The string "large" names that model unless a model directory has this relative path. It is built on first use,
        and again if its cached files are corrupt.
        """
        directory = Path(source).expanduser()
        if source == LARGE_MODEL and not (directory / MANIFEST_NAME).exists():
            directory = get_large_model_directory()
            with suppress(ModelError):
                return cls.load(directory)
            build_large_model(directory)
        return cls(*load_model_directory(directory, "device model"), directory)

    def load_migration(self, source_encoder_id: str) -> EncoderMigration | None:
        """Return the mapping from the outputs of encoder `source_encoder_id` to this model's, if the model has one."""
        entry = self.manifest.migrations.get(source_encoder_id)
        return EncoderMigration(entry, self._migration_files) if entry else None
