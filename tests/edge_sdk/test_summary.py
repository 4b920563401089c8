import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge_sdk import summarise
from tests.support import concatenate_clips, make_utterance, make_utterances


@pytest.fixture(scope="module")
def make_segment(stub_recognizer):
    template = stub_recognizer.score(make_utterance(), sample_rate=16_000)

    def make(valence, seconds=2.0, emotion="neutral"):
        probabilities = {label: float(label == emotion) for label in template.probabilities}
        return replace(template, valence=valence, seconds=seconds, probabilities=probabilities)

    return make


def test_segments_are_weighted_by_duration(make_segment):
    summary = summarise(iter([make_segment(0.8, 3, "happy"), make_segment(-0.4, 1, "sad")]))
    assert (summary.seconds, summary.segments, summary.valence.mean) == (4, 2, pytest.approx(0.5))
    assert summary.shares == dict.fromkeys(make_segment(0).probabilities, 0) | {"happy": 0.75, "sad": 0.25}
    assert json.loads(json.dumps(summary.to_dict()))["valence"]["high"] == summary.valence.high


def test_seconds_exclude_pauses(stub_recognizer):
    recognizer, waveform = stub_recognizer, concatenate_clips(make_utterances(3))
    segments, whole = recognizer.predict(waveform, sample_rate=16_000), recognizer.score(waveform, sample_rate=16_000)
    spoken_s = sum(each.end - each.start for each in segments)
    assert summarise(segments).seconds == pytest.approx(summarise([whole]).seconds) == pytest.approx(spoken_s)


def test_no_speech_has_no_mean():
    assert summarise([]).to_dict() == dict.fromkeys(["valence", "arousal", "dominance", "shares"]) | {
        "seconds": 0,
        "segments": 0,
        "excluded_seconds": 0,
    }


@given(st.lists(st.tuples(st.floats(-1, 1, width=32), st.floats(0.25, 10)), min_size=1, max_size=30))
def test_the_interval_contains_the_mean_and_stays_in_range(make_segment, pairs):
    valence = summarise(make_segment(*pair) for pair in pairs).valence
    assert -1 <= valence.low <= valence.mean <= valence.high <= 1
    assert valence.low < valence.high


def test_the_interval_of_few_identical_segments_is_wide(make_segment):
    few, many = (summarise([make_segment(0.3)] * count).valence for count in (2, 200))
    assert few.low < 0 < 0.25 < many.low


@pytest.mark.parametrize(("count", "autocorrelation"), [(3, 0), (20, 0), (100, 0), (60, 0.6)])
def test_the_interval_covers_the_true_mean_under_autocorrelation(make_segment, count, autocorrelation):
    rng, covered = np.random.default_rng(0), []
    for _ in range(150):
        valence_offset, segments = rng.normal(0, 0.25), []
        for _ in range(count):
            valence_offset = autocorrelation * valence_offset + rng.normal(0, 0.25 * np.sqrt(1 - autocorrelation**2))
            segments.append(make_segment(0.1 + valence_offset, rng.uniform(1, 6)))
        valence = summarise(segments).valence
        covered.append(valence.low < 0.1 < valence.high)
    assert np.mean(covered) >= 0.9
    assert count < 100 or valence.high - valence.low < 0.15


def test_interim_readings_are_ignored(make_segment):
    final = make_segment(0.5)
    assert summarise([replace(make_segment(-0.5), is_final=False), final]) == summarise([final])
