"""Profiles and heads in the stub bundle's space."""

from dataclasses import replace
from itertools import cycle, islice

import numpy as np

from edge_sdk.model import Head, Profile, ProjectedFeatures
from tests.support.stub_model import build_stub_bundle


def make_profiles(count):
    """Return the bank's profiles in a cycle, each with a randomly shifted mean so that all their heads differ."""
    bundle, rng = build_stub_bundle(), np.random.default_rng(0)
    originals = islice(cycle(bundle.bank.profiles), count)
    shifted = (replace(profile, mean=rng.normal(profile.mean, 0.2)) for profile in originals)
    return [Profile.from_bytes(profile.to_bytes(), bundle.space) for profile in shifted]


def run_head(onnx, bundle=None):
    """Return the scores of the head `onnx` on the bank of `bundle`, which defaults to the stub bundle."""
    bundle = bundle or build_stub_bundle()
    return Head(onnx, bundle.manifest.bundle_id)(ProjectedFeatures(bundle.bank.inputs, bundle.bank.inputs))
