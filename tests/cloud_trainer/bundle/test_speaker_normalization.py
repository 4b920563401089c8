from dataclasses import replace

import numpy as np
import pytest
import safetensors.torch
import torch
from hypothesis import given
from hypothesis import strategies as st

from cloud_trainer.bundle import Network
from cloud_trainer.bundle.speaker_normalization import LinearNormalizer, estimate_segment_counts
from edge_sdk.model import compute_profile


def sample_statistics(space, count, seed=0):
    coordinates = np.random.default_rng(seed).normal(
        1, np.geomspace(0.1, 3, space.dimensions), (count, space.dimensions)
    )
    profile = compute_profile(space, coordinates.astype(np.float32), np.full(count, 2, np.float32))
    return torch.from_numpy(profile.mean[None]), torch.from_numpy(profile.std[None])


@given(count=st.integers(5, 400), seed=st.integers(0, 99))
def test_the_segment_count_is_estimated_from_the_profile(stub_bundle, count, seed):
    _, stds = sample_statistics(stub_bundle.space, count, seed)
    assert estimate_segment_counts(stds).item() == pytest.approx(count, rel=0.4)


def test_a_zero_standard_deviation_has_a_finite_count():
    assert estimate_segment_counts(torch.zeros(1, 8)).item() == 1.5


@pytest.mark.parametrize(("count", "expected"), [(5, 0.5), (100, 0.95)])
def test_the_offset_of_a_short_enrolment_is_shrunk(stub_bundle, count, expected):
    unshrunk, statistics = stub_bundle.personal.normalizer, sample_statistics(stub_bundle.space, count)
    shrunk = unshrunk._replace(prior_count=torch.tensor(5.0))
    assert (shrunk(*statistics) / unshrunk(*statistics)).numpy() == pytest.approx(expected, abs=0.05)


@pytest.mark.parametrize(("count", "expected"), [(6, 0), (40, 1)])
def test_a_long_enrolment_passes_a_gate_that_rejects_a_short_one(stub_bundle, count, expected):
    ungated, statistics = stub_bundle.personal.normalizer, sample_statistics(stub_bundle.space, count)
    gated = ungated._replace(output_bias=torch.tensor(-6.0), long_enrolment_bias=torch.tensor(12.0))
    assert (gated(*statistics) / ungated(*statistics)).numpy() == pytest.approx(expected, abs=0.01)


def test_normalizers_survive_serialization(stub_bundle):
    gated = stub_bundle.personal.normalizer._replace(prior_count=torch.tensor(2.0))
    for normalizer in gated, LinearNormalizer(torch.ones(32), torch.zeros(32, 2), torch.ones(2, 32)):
        loaded = Network.from_bytes(replace(stub_bundle.personal, normalizer=normalizer).to_bytes()).normalizer
        assert type(loaded) is type(normalizer)
        torch.testing.assert_close(loaded, normalizer)


def test_a_normalizer_of_format_2_is_not_shrunk(stub_bundle):
    tensors = safetensors.torch.load(stub_bundle.personal.to_bytes())
    del tensors["baseline.prior"], tensors["baseline.long"]
    means, stds = sample_statistics(stub_bundle.space, 5)
    torch.testing.assert_close(Network.from_bytes(safetensors.torch.save(tensors)).normalizer(means, stds), means / 2)
