"""Feature names, input validation, memory use and values on real speech."""

import tracemalloc
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge_sdk.acoustic import FEATURE_NAMES, compare_features
from edge_sdk.audio import read
from edge_sdk.errors import AudioError

pytestmark = pytest.mark.filterwarnings("error")


def test_feature_counts_match_the_published_set():
    assert len(set(FEATURE_NAMES)) == len(FEATURE_NAMES) == 6373
    functional_counts = Counter(name.split(".")[0] for name in FEATURE_NAMES)
    assert Counter(functional_counts.values()) == {54: 59, 46: 59, 39: 11, 39 + 5: 1}


@pytest.mark.parametrize("length", [0, 1, 2, 159, 160, 319, 320, 399, 480, 640, 961, 3200, 20_640, 20_800])
def test_any_length_returns_finite_values(synthesize_pulse_train, length):
    for samples in (np.zeros(length), np.ones(length), synthesize_pulse_train([100] * 210)[:length]):
        features = compare_features(samples)
        assert features.shape == (6373,)
        assert features.dtype == np.float32
        assert np.isfinite(features).all()


@given(st.integers(0, 2**32 - 1), st.lists(st.tuples(st.integers(0, 3), st.integers(1, 3000), st.integers(-45, 0))))
def test_any_concatenation_of_signals_and_levels_returns_finite_values(seed, sections):
    rng = np.random.default_rng(seed)
    samples = [np.zeros(0)]
    for kind, length, exponent in sections:
        waveform = np.sin(np.arange(length) * rng.uniform(0.01, 0.3))
        samples.append(
            [waveform, np.sign(waveform), waveform > 0.999, rng.uniform(-1, 1, length)][kind] * 10.0**exponent
        )
    assert np.isfinite(compare_features(np.concatenate(samples))).all()


def test_every_form_of_a_mono_clip_returns_the_same_features(synthesize_pulse_train):
    pcm = (synthesize_pulse_train([100] * 100) * 32768).astype(np.int16)
    floats = (pcm / 32768).astype(np.float32)
    floats.flags.writeable = False
    expected = compare_features(floats)
    for form in (pcm, pcm.astype(np.int32) << 16, pcm / 32768, floats[:, None], floats[None], floats.tolist()):
        np.testing.assert_array_equal(compare_features(form), expected)


@pytest.mark.parametrize(
    ("samples", "cause"),
    [
        (np.array([0, np.nan]), "NaN"),
        (np.array([0, np.inf]), "infinity"),
        (np.full(400, 20_000.0), "32768"),
        (np.zeros((400, 2)), "shape"),
        (np.zeros((2, 400)), "shape"),
        (np.zeros((1, 1, 400)), "shape"),
        (np.zeros(400, complex), "complex"),
        ("clip.wav", "shape"),
        (None, "shape"),
        (np.broadcast_to(np.float32(0), 3600 * 16_000 + 1), "split it into segments"),
    ],
)
def test_invalid_input_raises_audio_error(samples, cause):
    with pytest.raises(AudioError, match=cause):
        compare_features(samples)


def test_memory_grows_at_most_linearly_with_duration(synthesize_pulse_train):
    def measure_peak_bytes(seconds):
        samples = np.tile(synthesize_pulse_train([100] * 160), seconds)
        tracemalloc.start()
        compare_features(samples)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    assert measure_peak_bytes(80) < 4.2 * measure_peak_bytes(20)


def test_angry_speech_has_higher_f0_and_roll_off_than_sad_speech(extract_named_features, corpora):
    for speaker, (low_hz, high_hz) in {"03": (90, 130), "16": (160, 230)}.items():  # a man and a woman
        angry, sad = (
            [extract_named_features(read(file)) for file in (corpora / "emodb/audio").glob(f"{speaker}???{emotion}*")]
            for emotion in "WT"
        )
        assert low_hz < np.mean([clip["f0_hz.quartile_2"] for clip in sad]) < high_hz
        for name in ("f0_hz.quartile_2", "roll_off_75_khz.quartile_2"):
            assert np.mean([clip[name] for clip in angry]) > 1.3 * np.mean([clip[name] for clip in sad])
