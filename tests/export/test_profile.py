"""The profile graph, against a float64 reference implementation."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import hadamard
from scipy.special import softmax
from scipy.stats import norm

from edge_sdk.model.profile import read_profile_graph
from edge_sdk.runtime import Session
from export.profile import RELEVANCE_FACTOR, build_profile_graph

DIMENSIONS, COMPONENTS = 24, 4


@pytest.fixture(scope="module", params=[read_profile_graph, build_profile_graph])
def run_graph(request):
    """The graph that the SDKs ship, and the one that the source builds now."""
    session = Session(request.param())
    return lambda **inputs: session(**{key: np.float32(array) for key, array in inputs.items()})[0].view("<f2")


def make_inputs(seed, segment_count, gmm_dimensions=16):
    rng, shape = np.random.default_rng(seed), (COMPONENTS, gmm_dimensions)
    return {
        "coordinates": rng.normal(rng.normal(size=DIMENSIONS), 1, (segment_count, DIMENSIONS)),
        "seconds": rng.uniform(0.3, 10, segment_count),
        "weights": rng.dirichlet(np.full(COMPONENTS, 5)),
        "means": rng.normal(size=shape),
        "variances": rng.uniform(0.5, 2, shape),
    }


def compute_reference(coordinates, seconds, weights, means, variances):
    mean = np.average(coordinates, axis=0, weights=seconds)
    std = np.sqrt(np.average((coordinates - mean) ** 2, axis=0, weights=seconds))
    step = 2 ** np.rint(np.log2(3 * coordinates.std(axis=0) * seconds.max() / seconds.sum()))
    mean, std = (np.floor([mean, std] / step) + 0.5) * step

    columns = np.arange(means.shape[1])
    points = mean[columns] + std[columns] * hadamard(32)[:, (2 * columns + 1) % 32]
    log_joint = np.log(weights) + norm.logpdf(points[:, None], means, np.sqrt(variances)).sum(axis=2)
    responsibilities = softmax(log_joint, axis=1) * len(seconds) / len(points)
    counts = responsibilities.sum(axis=0)
    first, second = (
        (responsibilities.T @ data + RELEVANCE_FACTOR * prior) / (counts + RELEVANCE_FACTOR)[:, None]
        for data, prior in ((points, means), (points**2, variances + means**2))
    )
    new_weights = (counts + RELEVANCE_FACTOR * weights) / (len(seconds) + RELEVANCE_FACTOR)
    return np.concatenate([mean, std, new_weights, first, second - first**2], axis=None)


@pytest.mark.parametrize("gmm_dimensions", [3, 16, 20])
@pytest.mark.parametrize("segment_count", [5, 40, 400])
def test_the_profile_matches_the_reference(run_graph, segment_count, gmm_dimensions):
    inputs = make_inputs(0, segment_count, gmm_dimensions)
    np.testing.assert_allclose(run_graph(**inputs), compute_reference(**inputs), rtol=1e-3, atol=1e-5)


@given(value=st.floats(-65_504, 65_504, width=32))
def test_values_are_encoded_as_float16(run_graph, value):
    # A component of weight 0 gets no responsibility, so its mean passes through unchanged.
    inputs = make_inputs(0, 5, gmm_dimensions=1)
    inputs["weights"][0], inputs["means"][0] = 0, value
    assert run_graph(**inputs)[2 * DIMENSIONS + COMPONENTS] == np.float16(value)


@pytest.mark.parametrize("invalid", [np.nan, np.inf, 1e9])
def test_invalid_features_do_not_give_a_finite_profile(run_graph, invalid):
    inputs = make_inputs(0, 5)
    inputs["coordinates"][0, -1] = invalid
    assert not np.isfinite(run_graph(**inputs)).all()
