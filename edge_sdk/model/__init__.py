"""The device model: its manifest, its ONNX graphs and the formats that the device and the trainer share."""

from edge_sdk.model.config import (
    AgitationConfig,
    DiarizationConfig,
    KernelConfig,
    QualityConfig,
    SpeakerVerificationConfig,
)
from edge_sdk.model.device import DeviceModel
from edge_sdk.model.directory import check_writable, load_manifest, load_model_directory, save_model_directory
from edge_sdk.model.emotion_classifier import EmotionClassifier
from edge_sdk.model.front_end import EncoderOutput, FrontEnd
from edge_sdk.model.gmm import DiagonalGmm
from edge_sdk.model.head import Head
from edge_sdk.model.manifest import Attribution, Manifest
from edge_sdk.model.migration import EncoderMigration, SourceModel
from edge_sdk.model.pooling import pool_features, pool_speaker_embeddings
from edge_sdk.model.profile import MIN_SEGMENTS, TARGET_SECONDS, Profile, compute_profile
from edge_sdk.model.projection import FeatureProjection, ProjectedFeatures

__all__ = [
    "MIN_SEGMENTS",
    "TARGET_SECONDS",
    "AgitationConfig",
    "Attribution",
    "DeviceModel",
    "DiagonalGmm",
    "DiarizationConfig",
    "EmotionClassifier",
    "EncoderMigration",
    "EncoderOutput",
    "FeatureProjection",
    "FrontEnd",
    "Head",
    "KernelConfig",
    "Manifest",
    "Profile",
    "ProjectedFeatures",
    "QualityConfig",
    "SourceModel",
    "SpeakerVerificationConfig",
    "check_writable",
    "compute_profile",
    "load_manifest",
    "load_model_directory",
    "pool_features",
    "pool_speaker_embeddings",
    "save_model_directory",
]
