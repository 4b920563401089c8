"""Batch personalization, from the store or a directory of profiles to the store or ONNX files."""

from cloud_trainer.batch.job import UserResult, run_batch
from cloud_trainer.batch.sinks import DirectorySink, StoreSink
from cloud_trainer.batch.sources import BatchError, DirectorySource, StoreSource, write_profile, write_user_profile

__all__ = [
    "BatchError",
    "DirectorySink",
    "DirectorySource",
    "StoreSink",
    "StoreSource",
    "UserResult",
    "run_batch",
    "write_profile",
    "write_user_profile",
]
