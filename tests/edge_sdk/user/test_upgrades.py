"""A new bundle or encoder keeps the enrolment, the corrections, the speaker reference and the history."""

from dataclasses import replace

import numpy as np
import pytest

from edge_sdk import EnrolmentError, Recognizer
from tests.edge_sdk.user.helpers import MONDAY, enroll, execute_sql, get_daily_counts, get_reasons, record_memo, score
from tests.support import SAMPLE_RATE, concatenate_clips, make_utterance, make_utterances
from tests.support.stub_model import save_stub_model


@pytest.fixture
def established_user(user, cloud, impostor_clips):
    """A personalized user with one correction and two days of history, including another speaker."""
    enroll(user, make_utterances(6, scores=(0.4, 0, 0)))
    user.personalize(cloud, early=True)
    segments = record_memo(user, [*make_utterances(2, scores=(-0.3, 0.2, 0), content=0.5), impostor_clips[0]])
    record_memo(user, make_utterances(3, scores=(0.5, 0, 0)), day=1)
    user.correct(segments[0], arousal=0.9)
    user.trend()
    return user


def test_a_new_encoder_keeps_everything(established_user, upgraded_recognizer, target_clips, impostor_clips):
    before, upgraded = established_user.status(), upgraded_recognizer.user(established_user.folder)
    assert upgraded.trend() == established_user.trend()
    assert upgraded.status() == replace(before, head="other bundle", head_is_stale=True, carried_seconds=24)
    assert [score(upgraded, clip).is_user for clip in (target_clips[0], impostor_clips[1])] == [True, False]
    assert score(upgraded, make_utterance(0, (-0.3, 0.2, 0), content=0.52)).arousal > 0.4
    assert established_user.status() == before  # the old model still works


def test_an_unrelated_encoder_still_shows_the_history(established_user, target_clips, cloud, tmp_path):
    recognizer = Recognizer(save_stub_model(tmp_path / "model", encoder_version=2, with_migration=False))
    upgraded = recognizer.user(established_user.folder)
    assert upgraded.trend() == established_user.trend()
    assert (upgraded.status().progress.seconds, upgraded.status().other_encoder) == (0, True)
    with pytest.raises(EnrolmentError, match="another encoder"):
        upgraded.personalize(cloud, early=True)
    assert enroll(upgraded, target_clips[:2]).segments == 2
    assert established_user.status().progress.segments == 6


def test_new_speech_replaces_the_carried_enrolment(user, upgraded_recognizer):
    old_clips, new_clips = (make_utterances(23, duration_s=9, seed=seed) for seed in (1, 2))
    enroll(user, old_clips)
    upgraded = upgraded_recognizer.user(user.folder)
    assert enroll(upgraded, old_clips[-3:]).added_seconds == 27  # the same audio replaces its own mapped features
    assert (upgraded.status().progress.segments, upgraded.status().carried_seconds) == (23, 180)
    assert get_reasons(enroll(upgraded, new_clips)) == ["enrolment full"] * 3
    assert (upgraded.status().progress.ready, upgraded.status().carried_seconds) == (True, 0)


def test_a_model_with_another_zero_causes_no_step_in_the_trend(user, tmp_path):
    record_memo(user, make_utterances(3, scores=(0.2, 0, 0)))
    model = save_stub_model(tmp_path / "model", encoder_version=2, score_offset=0.3)
    upgraded = Recognizer(model).user(user.folder, history=True)
    assert upgraded.trend()[MONDAY.date()].valence.mean == pytest.approx(0.2, abs=0.01)
    for day, valence in (1, 0.2), (2, -0.4):
        record_memo(upgraded, make_utterances(3, scores=(valence, 0, 0), seed=day), day)
    means = [summary.valence.mean for summary in upgraded.trend().values()]
    assert np.diff(means) == pytest.approx([0, -0.6], abs=0.02)


def test_the_old_encoders_speech_is_recognised_revised_and_removed(
    user, upgraded_recognizer, target_clips, impostor_clips
):
    enroll(user, impostor_clips[:3])
    first, _ = (record_memo(user, target_clips[2 * day : 2 * day + 2], day) for day in range(2))
    upgraded = upgraded_recognizer.user(user.folder, history=True)
    upgraded.reset_enrolment()
    enroll(upgraded, target_clips[10:13])
    record_memo(upgraded, target_clips[:2], day=5)
    assert get_daily_counts(upgraded) == {0: 2, 1: 2}
    assert upgraded.remove_segments(first) == 2
    assert (
        upgraded.remove_segments(upgraded.find_segments(concatenate_clips(target_clips[2:4]), sample_rate=SAMPLE_RATE))
        == 2
    )


@pytest.mark.parametrize("store", [False, True])
@pytest.mark.parametrize("newest", [{"score_offset": 0.2}, {"encoder_version": 2}], ids=["bundle", "encoder"])
def test_update_model_never_leaves_the_user_on_the_base_head(start_server, target_clips, tmp_path, newest, store):
    user = Recognizer(directory := save_stub_model(tmp_path / "model")).user(tmp_path / "alice")
    enroll(user, target_clips[:6])
    with start_server("users.db", newest=newest) as cloud:
        assert user.personalize(cloud, early=True, store=store).newer_bundle
        stream = user.stream(sample_rate=SAMPLE_RATE, interim_interval_s=1)
        update = user.update_model(cloud)
        assert (update.changed, update.folder, update.personalization.newer_bundle) == (True, directory, False)
        assert len(cloud.profiles) == (1 if store and "score_offset" in newest else 2)
        assert not user.update_model(cloud).changed
        assert len(cloud.profiles) <= 2
        assert user.status().stored_at == (cloud.address,) * store
    reopened = Recognizer(directory).user(user.folder)
    assert user.model.manifest.bundle_id == reopened.model.manifest.bundle_id == update.bundle_id
    segments = [score(user, target_clips[9]), score(reopened, target_clips[9]), *stream.push(target_clips[9])]
    assert {each.scored_by for each in segments + stream.flush()} == {"personal"}
    assert not user.status().head_is_stale


def test_a_failed_update_changes_nothing(start_server, target_clips, cloud, tmp_path):
    user = Recognizer(directory := save_stub_model(tmp_path / "model")).user(tmp_path / "alice")
    enroll(user, target_clips[:6])
    user.personalize(cloud, early=True)
    expected = score(user, target_clips[9])
    with (
        start_server(None, newest={"encoder_version": 2, "with_migration": False}) as newer,
        pytest.raises(EnrolmentError, match="another encoder"),
    ):
        user.update_model(newer)
    assert score(user, target_clips[9]) == score(Recognizer(directory).user(user.folder), target_clips[9]) == expected


def test_an_update_uploads_nothing_unasked_and_never_overwrites_the_packaged_model(cloud, stub_bundle, tmp_path):
    user, packaged_id = Recognizer().user(tmp_path / "alice"), Recognizer().model.manifest.bundle_id
    update = user.update_model(cloud)
    assert (update.bundle_id, update.folder, update.personalization) == (stub_bundle.manifest.bundle_id, None, None)
    assert (Recognizer().model.manifest.bundle_id, cloud.profiles, user.folder.exists()) == (packaged_id, [], False)


@pytest.mark.parametrize(("budget_bytes", "expected_valence"), [(10_000, 0.5), (128, 0.2)])
def test_a_new_space_rescores_history_with_stored_features(user, tmp_path, monkeypatch, budget_bytes, expected_valence):
    monkeypatch.setattr("edge_sdk.user.history.FEATURE_BUDGET_BYTES", budget_bytes)
    record_memo(user, make_utterances(3, scores=(0.2, 0, 0)))
    execute_sql(user, "UPDATE recordings SET space_id = 'an earlier space'")
    upgraded = Recognizer(save_stub_model(tmp_path / "model", score_offset=0.3)).user(user.folder, history=True)
    assert upgraded.trend()[MONDAY.date()].valence.mean == pytest.approx(expected_valence, abs=0.01)
    record_memo(upgraded, make_utterances(3, scores=(0.2, 0, 0), seed=1), day=1)
    previous, current = (summary.valence.mean for summary in upgraded.trend().values())
    assert previous == pytest.approx(current, abs=0.01)
