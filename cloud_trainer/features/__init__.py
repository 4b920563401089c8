"""Parallel, cached feature extraction with the device's own front end."""

from cloud_trainer.features.augmentation import Augmentation
from cloud_trainer.features.dataset import Dataset, load_dataset
from cloud_trainer.features.extraction import extract_features
from cloud_trainer.features.utterance import Utterance

__all__ = ["Augmentation", "Dataset", "Utterance", "extract_features", "load_dataset"]
