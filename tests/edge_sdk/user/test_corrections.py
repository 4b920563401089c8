"""Corrections, and the regression that extends them to similar speech."""

import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge_sdk import CorrectionError
from edge_sdk.model import KernelConfig
from edge_sdk.user import corrections
from edge_sdk.user.residual_regression import fit_residuals
from tests.edge_sdk.user.helpers import MONDAY, get_scores, push_clips, record_memo, score
from tests.support import SAMPLE_RATE, make_utterance


@pytest.fixture(scope="module")
def segments(stub_recognizer):
    """Eight segments, of which each is close to the previous one."""
    return [score(stub_recognizer, make_utterance(content=index / 20)) for index in range(8)]


@pytest.fixture
def rescore(segments):
    return lambda scorer: get_scores([scorer.pool([each]) for each in segments])


def test_a_corrected_segment_shows_the_given_value_in_every_scoring_call(stub_recognizer, user):
    clips = [make_utterance(0, (0.6, 0.3, 0)), make_utterance(0, (0.2, 0, 0))]
    before, stream = record_memo(stub_recognizer.user(user.folder), clips), user.stream(sample_rate=SAMPLE_RATE)
    corrected = user.correct(before[0], valence=-0.8)
    assert (corrected.valence, corrected.arousal) == (pytest.approx(-0.8), before[0].arousal)
    after = record_memo(user, clips)
    assert after[0] == corrected
    assert push_clips(stream, clips) == after
    assert user.trend()[MONDAY.date()].valence.mean == pytest.approx(-0.3, abs=0.02)


def test_an_emotion_sets_the_scales_that_are_not_given(user, segments):
    for emotion in user.model.manifest.emotion_labels:
        assert user.correct(segments[0], emotion=emotion).emotion == emotion
    assert get_scores([user.correct(segments[0], emotion="sad", arousal=0.5)])[0] == pytest.approx([-0.63, 0.5, -0.33])


def test_a_single_correction_moves_only_close_neighbours(stub_recognizer, user, segments, target_clips):
    user.correct(segments[0], valence=-1, arousal=1, dominance=-1)
    assert user.pool(segments[1:2]).valence < -0.2
    before, after = (
        get_scores(score(scorer, clip) for clip in target_clips[:12]) for scorer in (stub_recognizer, user)
    )
    assert np.abs(after - before).max() < 0.01


def test_twenty_corrections_generalize_and_tolerate_an_outlier(user):
    """The user's true valence is the head's arousal."""
    arousals = np.random.default_rng(0).uniform(-0.8, 0.8, 36)
    segments = record_memo(user, [make_utterance(0, (0, each, 0), 1, content=0.3 * each) for each in arousals])

    def compute_error():
        return np.abs([user.pool([each]).valence for each in segments[21:]] - arousals[21:]).mean()

    before = compute_error()
    for segment, arousal in zip(segments[:20], arousals, strict=False):
        user.correct(segment, valence=arousal)
    assert compute_error() < before / 3
    user.correct(segments[20], valence=-np.sign(arousals[20]))
    assert compute_error() < before / 2


def test_undo_restores_each_earlier_state(user, segments, rescore):
    states = []
    for index, values in [(0, {"valence": 1}), (1, {"arousal": -0.5}), (0, {"valence": -1, "dominance": 0})]:
        states.append(rescore(user))
        user.correct(segments[index], **values)
        assert (rescore(user) != states[-1]).any()
    assert user.status().corrections == 3
    for state in reversed(states):
        assert user.undo_correction() == 1
        assert (rescore(user) == state).all()
    assert (user.undo_correction(), user.status().corrections) == (0, 0)


def test_repeated_corrections_of_a_segment_count_once(stub_recognizer, user, segments, rescore, tmp_path):
    reference = stub_recognizer.user(tmp_path / "once")
    reference.correct(segments[0], valence=0.9, arousal=0.1)
    for values in ({"valence": -1}, {"arousal": 0.1}, {"valence": 0.9}, {"valence": np.float32(0.9)}):
        user.correct(segments[0], **values)
    np.testing.assert_allclose(rescore(user), rescore(reference), atol=1e-5)
    user.correct(segments[1], dominance=1)
    assert (user.undo_correction(segments[2]), user.undo_correction(segments[0])) == (0, 4)
    assert (rescore(user) != rescore(stub_recognizer)).any(axis=0).tolist() == [False, False, True]


def test_corrections_are_shared_outlive_the_head_and_are_not_uploaded(
    stub_recognizer, enrolled_user, segments, cloud, rescore
):
    other = stub_recognizer.user(enrolled_user.folder)
    rescore(other)
    enrolled_user.personalize(cloud, early=True)
    enrolled_user.correct(segments[0], valence=0.9)
    assert rescore(other)[1, 0] > 0.2
    enrolled_user.use_base_model()
    assert rescore(other)[1, 0] > 0.2
    enrolled_user.personalize(cloud, early=True)
    assert cloud.profiles[0] == cloud.profiles[1]
    enrolled_user.forget()
    assert (rescore(other) == rescore(stub_recognizer)).all()


@pytest.mark.parametrize("value", [1.001, -7, math.nan, math.inf, 10**400, "0.5", True, [0.5], 0.5j])
def test_an_invalid_value_rejects_the_whole_correction(user, segments, value):
    with pytest.raises(CorrectionError, match=r"arousal .*-1 to 1"):
        user.correct(segments[0], valence=0.5, arousal=value)
    assert not user.folder.exists()


def test_a_correction_needs_a_value_and_a_segment_of_this_encoder(user, segments):
    for segment, values, cause in [
        (segments[0], {}, "at least one"),
        (segments[0], {"emotion": "bored"}, "neutral, happy"),
        (None, {"valence": 0}, "not NoneType"),
        (replace(segments[0], encoder_id="0" * 16), {"valence": 0}, "another encoder"),
        (replace(segments[0], features=segments[0].features[:9]), {"valence": 0}, "another encoder"),
        (replace(segments[0], features=segments[0].features * np.nan), {"valence": 0}, "NaN"),
    ]:
        with pytest.raises(CorrectionError, match=cause):
            user.correct(segment, **values)
    assert not user.folder.exists()


def test_at_the_limit_repeats_are_merged_before_the_oldest_are_dropped(user, segments, monkeypatch):
    monkeypatch.setattr(corrections, "MAX_CORRECTIONS", 4)
    monkeypatch.setattr(corrections, "RETAINED_CORRECTIONS", 3)
    user.correct(segments[0], valence=0.5)
    for value in np.linspace(-1, 1, 9):
        user.correct(segments[1], valence=value)
    assert user.undo_correction(segments[0]) == 1
    for segment in segments[2:]:
        user.correct(segment, valence=0.5)
    assert [user.undo_correction(segment) for segment in segments] == [0, 0, 0, 0, 1, 1, 1, 1]


def test_the_regression_matches_its_documented_formula():
    rng = np.random.default_rng(0)
    x, s, y = 0.3 * rng.standard_normal((9, 4), np.float32), *rng.uniform(-1, 1, (2, 9, 3)).astype(np.float32)
    dx, ds, extent = x - x[:6].mean(0), s - s[:6].mean(0), 6 / 10
    rbf = np.exp(-((x[:, None] - x) ** 2).mean(2) / (0.5 * extent))
    k = extent * (0.005 + 0.03 * ds @ ds.T + 0.1 * dx @ dx.T / 4) + 0.2 * rbf
    factor, steps = np.linalg.cholesky(k[:6, :6] + 0.02 * np.eye(6)), np.zeros((6, 3))
    targets, limit = 1.15 * y[:6] - 0.15 * y[:6].mean(0), 1.5 * 6 / 7
    for m in range(6):
        steps[m] = np.clip((targets[m] - s[m] - factor[m, :m] @ steps[:m]) / factor[m, m], -limit, limit)
    expected = np.vstack([y[:6], np.clip(s + k[:, :6] @ np.linalg.solve(factor.T, steps), -1, 1)[6:]])
    np.testing.assert_allclose(fit_residuals(x[:6], s[:6], y[:6], KernelConfig())(x, s), expected, atol=1e-5)


@given(st.integers(0, 2**32), st.integers(1, 30))
def test_an_outliers_influence_on_other_speech_is_bounded(seed, count):
    rng = np.random.default_rng(seed)
    coordinates = rng.standard_normal((count, 16), np.float32)
    scores, labels = rng.uniform(-1, 1, (2, count, 3)).astype(np.float32)
    labels[rng.random(labels.shape) < 0.3] = np.nan
    outlier, results = rng.integers(count), []
    for value in (1e3, 1e6):
        labels[outlier] = value
        results.append(fit_residuals(coordinates, scores, labels, KernelConfig())(coordinates + 0.1, scores))
    assert (results[0] == results[1]).all()
    assert np.abs(results[0]).max() <= 1
