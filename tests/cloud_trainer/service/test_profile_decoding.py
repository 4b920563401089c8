"""A profile is untrusted input: it is either rejected with a reason, or yields a valid head."""

from dataclasses import replace

import grpc
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cloud_trainer.personalization import Personalizer, Settings
from edge_sdk.cloud import voicekin_pb2 as messages
from edge_sdk.errors import ModelError
from edge_sdk.model import Profile
from tests.support.profiles import run_head

EXTREMES = st.sampled_from([0.0, 6e-8, 1e-4, 500.0, -500.0, 65504.0])
EDITS = st.lists(st.tuples(st.floats(0, 1), st.integers(1, 300), st.floats(width=16) | EXTREMES), max_size=3)


@pytest.fixture(scope="module")
def personalizer(stub_bundle):
    return Personalizer(stub_bundle, Settings(steps=1, learning_rate=0.002))


@settings(max_examples=150)
@given(edits=EDITS)
def test_any_values_are_rejected_or_yield_a_valid_head(stub_bundle, profiles, personalizer, edits):
    values = np.frombuffer(profiles[0].to_bytes(), "<f2").copy()
    for position, length, value in edits:
        values[int(position * len(values)) :][:length] = value
    try:
        profile = Profile.from_bytes(values.tobytes(), stub_bundle.space)
    except ModelError:
        assert values.tobytes() != profiles[0].to_bytes()
        return
    assert profile.to_bytes() == values.tobytes()
    weights, other_weights = personalizer.fit([profile, profiles[1]])
    assert np.abs(run_head(personalizer.head(weights))).max() <= 1
    assert other_weights.neighbours[0] == stub_bundle.bank.speakers[1]


@given(length=st.integers(0, 4000), seed=st.integers(0))
def test_random_bytes_are_rejected(stub_bundle, profiles, length, seed):
    for size in (length, len(profiles[0].to_bytes())):
        with pytest.raises(ModelError):
            Profile.from_bytes(np.random.default_rng(seed).bytes(size), stub_bundle.space)


def replace_gmm(profile, **changes):
    return replace(profile, gmm=replace(profile.gmm, **changes))


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda p: replace(p, mean=p.mean[1:]), "bytes, not"),
        (lambda p: replace(p, mean=p.mean * np.nan), "NaN"),
        (lambda p: replace(p, mean=p.mean + 10_000), "far outside"),
        (lambda p: replace(p, std=-p.std), "negative standard deviation"),
        (lambda p: replace_gmm(p, variances=-p.gmm.variances), "variance that is not positive"),
        (lambda p: replace_gmm(p, weights=2 * p.gmm.weights), "sum of 1"),
    ],
)
def test_server_reports_why_a_profile_is_invalid(grpc_stub, profiles, bundle_id, corrupt, message):
    profile = corrupt(profiles[0])
    request = messages.PersonalizeRequest(bundle_id=bundle_id, space_id=profile.space_id, profile=profile.to_bytes())
    with pytest.raises(grpc.RpcError, match=message) as raised:
        list(grpc_stub.Personalize(request))
    assert raised.value.code() == grpc.StatusCode.INVALID_ARGUMENT
