"""A segment's emotion class and its probabilities."""

import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge_sdk import CorrectionError, Recognizer, summarise
from edge_sdk.model import DeviceModel
from tests.support import make_utterance

RATE = 16_000
LABELS = "neutral", "happy", "sad", "angry", "fearful", "disgusted", "surprised"
NEGATIVE_LABELS = "sad", "angry", "fearful", "disgusted"
ANY_SCORES = st.tuples(*[st.floats(-1, 1, width=32)] * 3)


@pytest.fixture
def user(stub_recognizer, tmp_path):
    return stub_recognizer.user(tmp_path / "alice")


def classify_scores(recognizer, scores, duration_s=5.0):
    probabilities = recognizer.model.emotion_classifier(np.float32([scores]), np.float32([duration_s]))[0]
    return dict(zip(LABELS, probabilities, strict=True))


def get_top_label(probabilities):
    return max(probabilities, key=probabilities.get)


def test_each_segment_has_an_emotion_and_its_probability(stub_recognizer):
    segment = stub_recognizer.score(make_utterance(scores=(0.8, 0.5, 0.5)), sample_rate=RATE)
    assert (tuple(segment.probabilities), segment.emotion) == (LABELS, "happy")
    assert sum(segment.probabilities.values()) == pytest.approx(1, abs=1e-5)
    assert segment.probabilities["happy"] == segment.confidence
    assert (segment.is_user, segment.scored_by, segment.channel, segment.speaker) == (None, "base", None, None)


@given(scores=ANY_SCORES, duration_s=st.floats(0.25, 60))
def test_the_emotion_agrees_with_the_scores_at_any_duration(packaged_recognizer, scores, duration_s):
    label = get_top_label(classify_scores(packaged_recognizer, scores, duration_s))
    valence, arousal, _ = scores
    assert not (label == "happy" and valence < 0)
    assert not (label in NEGATIVE_LABELS and valence > 0)
    assert not (label in ("angry", "fearful", "surprised") and arousal < 0)
    long_probabilities = classify_scores(packaged_recognizer, scores)
    assert long_probabilities[label] == pytest.approx(max(long_probabilities.values()), abs=1e-5)


@given(scores=ANY_SCORES)
def test_a_short_segment_has_low_confidence(packaged_recognizer, scores):
    assert max(classify_scores(packaged_recognizer, scores, duration_s=0.6).values()) < 0.65


@pytest.mark.parametrize(
    ("scores", "expected"),
    [((0, 0, 0), "neutral"), ((0.8, 0.5, 0.5), "happy"), ((-0.7, -0.4, -0.4), "sad"), ((-0.6, 0.8, 0.6), "angry")],
)
def test_prototypical_scores_get_their_emotion(packaged_recognizer, scores, expected):
    assert get_top_label(classify_scores(packaged_recognizer, scores)) == expected


def test_the_probabilities_follow_a_correction(stub_recognizer, user):
    corrected = user.correct(user.score(make_utterance(), sample_rate=RATE), valence=-1, arousal=1)
    expected = classify_scores(stub_recognizer, (-1, 1, corrected.dominance), corrected.seconds)
    assert corrected.probabilities == pytest.approx(expected, abs=1e-3)


def test_a_scale_without_training_labels_is_none(stub_bundle, target_clips, tmp_path):
    manifest, files = stub_bundle.export_device_model()
    recognizer = Recognizer(DeviceModel(replace(manifest, scales=("arousal",)), files))
    user = recognizer.user(tmp_path / "alice", history=True)
    user.enroll(target_clips[:6], sample_rate=RATE)
    segment = user.score(target_clips[0], sample_rate=RATE)
    for result in segment, summarise([segment]), *user.trend().values():
        assert (result.valence, result.dominance) == (None, None)
        assert result.arousal is not None
    assert json.loads(json.dumps(segment.to_dict()))["valence"] is None
    assert user.sounds_upset(segment) is None
    with pytest.raises(CorrectionError, match="arousal"):
        user.correct(segment, valence=0.5)
