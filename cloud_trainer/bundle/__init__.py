"""The output of training: an encoder, the feature projection, the speaker bank and the heads."""

from cloud_trainer.bundle.bank import Bank, build_bank
from cloud_trainer.bundle.bundle import STARTER, Bundle, resolve_bundle_directory
from cloud_trainer.bundle.network import Layer, Network

__all__ = ["STARTER", "Bank", "Bundle", "Layer", "Network", "build_bank", "resolve_bundle_directory"]
