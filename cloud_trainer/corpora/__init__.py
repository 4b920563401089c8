"""Corpus manifests: reading and validation, assignment of folds and parts, and importers of published corpora."""

from cloud_trainer.corpora.clips import Clip, Corpus
from cloud_trainer.corpora.manifest import read_manifests
from cloud_trainer.corpora.partition import assign_folds, assign_parts
from cloud_trainer.corpora.validation import ManifestError

__all__ = ["Clip", "Corpus", "ManifestError", "assign_folds", "assign_parts", "read_manifests"]
