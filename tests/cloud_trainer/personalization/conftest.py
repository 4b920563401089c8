from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
import torch

from cloud_trainer.bundle import Bank, Bundle, Layer, Network
from edge_sdk.model import compute_profile

SPEAKER_COUNT, ROW_COUNT = 60, 40


def build_random_layers(towers, sizes):
    generator = torch.Generator().manual_seed(0)
    return tuple(
        Layer(torch.randn(towers, i, o, generator=generator) / i**0.5 / 2, torch.zeros(towers, 1, o))
        for i, o in pairwise(sizes)
    )


def assemble_bundle(template, bank, base, personal):
    parts = {"encoder": template.encoder, "space": template.space, "scales": template.manifest.scales, "corpora": ()}
    return Bundle.assemble(bank=bank, base=base, personal=personal, **parts)


@pytest.fixture(scope="package")
def speaker_rows(stub_bundle):
    rng, width = np.random.default_rng(0), stub_bundle.space.dimensions
    means, stds = rng.normal(0, 0.7, (SPEAKER_COUNT, 1, width)), rng.uniform(0.5, 1, (SPEAKER_COUNT, 1, width))
    return rng.normal(means, stds, (SPEAKER_COUNT, ROW_COUNT, width)).astype(np.float32)


@pytest.fixture(scope="package")
def profiles(stub_bundle, speaker_rows):
    """Users who have every other clip of every third bank speaker."""
    return [compute_profile(stub_bundle.space, rows[::2], np.ones(ROW_COUNT // 2)) for rows in speaker_rows[::3]]


@pytest.fixture(scope="package")
def default_bundle(stub_bundle, speaker_rows):
    """A bundle with the default preset's structure, random weights, and labels that follow the last coordinates."""
    inputs, space = np.concatenate(speaker_rows), stub_bundle.space
    seconds = np.random.default_rng(0).uniform(1, 4, (SPEAKER_COUNT, ROW_COUNT)).astype(np.float32)
    bank = Bank(
        speakers=tuple(f"speaker {index}" for index in range(SPEAKER_COUNT)),
        profiles=tuple(compute_profile(space, *pair) for pair in zip(speaker_rows, seconds, strict=True)),
        counts=np.full(SPEAKER_COUNT, ROW_COUNT),
        inputs=inputs,
        labels=np.tanh(inputs[:, -3:] / 2),
        seconds=seconds.ravel(),
    )
    base = Network("coordinates", build_random_layers(1, (space.dimensions, 128, 3)))
    return assemble_bundle(stub_bundle, bank, base, replace(base, normalizer=stub_bundle.personal.normalizer))


@pytest.fixture(scope="package")
def paper_bundle(default_bundle):
    """A bundle with the paper preset's structure: a tower for each scale, no normalizer, and development speakers."""
    network = Network("coordinates", build_random_layers(3, (default_bundle.space.dimensions, 24, 16, 1)))
    bank = replace(default_bundle.bank, development=default_bundle.bank.speakers[::10])
    return assemble_bundle(default_bundle, bank, network, network)
