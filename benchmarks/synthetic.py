"""Synthetic banks and user bases of any size, derived from a bundle's speakers. For timing only, never accuracy."""

from collections.abc import Iterator
from itertools import islice
from typing import Final

import numpy as np

from cloud_trainer.bundle import Bank, Bundle
from edge_sdk.model import Profile, compute_profile
from edge_sdk.types import Floats, Ints

MAX_UTTERANCES: Final = 32
SHIFT_FRACTION: Final = 0.5  # of the difference between two real speakers' means


def generate_speakers(bundle: Bundle, seed: int) -> Iterator[tuple[Profile, Floats, Ints]]:
    """Yield the profile, coordinates and bank rows of a real speaker's utterances, shifted by a random offset."""
    bank, rng = bundle.bank, np.random.default_rng(seed)
    ends = np.cumsum(bank.counts)
    while True:
        source, towards, away = rng.choice(len(bank.speakers), 3, replace=False)
        rows = ends[source] - 1 - rng.permutation(bank.counts[source])[:MAX_UTTERANCES]
        shifted = bank.inputs[rows] + SHIFT_FRACTION * (bank.profiles[towards].mean - bank.profiles[away].mean)
        yield compute_profile(bundle.space, shifted, bank.seconds[rows]), shifted, rows


def generate_profiles(bundle: Bundle, count: int) -> list[Profile]:
    return [profile for profile, _, _ in islice(generate_speakers(bundle, seed=1), count)]


def build_synthetic_bundle(bundle: Bundle, speaker_count: int) -> Bundle:
    profiles, inputs, sources = zip(*islice(generate_speakers(bundle, seed=0), speaker_count), strict=True)
    rows = np.concatenate(sources)
    bank = Bank(
        speakers=tuple(f"synthetic-{index}" for index in range(speaker_count)),
        profiles=profiles,
        counts=np.array([len(speaker_rows) for speaker_rows in sources]),
        inputs=np.concatenate(inputs),
        labels=bundle.bank.labels[rows],
        seconds=bundle.bank.seconds[rows],
    )
    manifest = bundle.manifest
    return Bundle.assemble(
        encoder=bundle.encoder,
        space=bundle.space,
        bank=bank,
        base=bundle.base,
        personal=bundle.personal,
        scales=manifest.scales,
        corpora=manifest.corpora,
    )
