"""Whose speech a segment is, and how that decision is revised."""

import time

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge_sdk import Recognizer
from edge_sdk.model import SpeakerVerificationConfig
from edge_sdk.user.speaker_verification import CONTEXT_SEGMENTS, normalize_rows, pool_linked_embeddings
from tests.edge_sdk.user.helpers import (
    enroll,
    get_daily_counts,
    get_reasons,
    is_on_disk,
    push_clips,
    record_memo,
    score,
)
from tests.support import SAMPLE_RATE, make_similar_speaker, make_utterance, make_utterances


@pytest.fixture
def advance_days(monkeypatch):
    def advance(days):
        now = time.time() + days * 86_400
        monkeypatch.setattr(time, "time", lambda: now)

    return advance


def test_the_first_seconds_define_the_voice(user, target_clips, impostor_clips):
    enroll(user, target_clips[0])
    assert (user.status().voice_known, score(user, impostor_clips[0]).is_user) == (False, None)
    enroll(user, target_clips[1])
    assert user.status().voice_known
    assert [score(user, clip).is_user for clip in (target_clips[2], impostor_clips[0])] == [True, False]


def test_another_speaker_gets_the_base_head_and_no_corrections(
    stub_recognizer, enrolled_user, cloud, target_clips, impostor_clips
):
    enrolled_user.personalize(cloud, early=True)
    corrected = enrolled_user.correct(score(enrolled_user, target_clips[0]), valence=0.9)
    assert (corrected.is_user, corrected.scored_by) == (True, "personal")
    actual, base = (score(scorer, impostor_clips[0]).to_dict() for scorer in (enrolled_user, stub_recognizer))
    assert actual == base | {"is_user": False}


def test_pooling_a_segment_rescores_it_for_this_user(
    stub_recognizer, enrolled_user, cloud, target_clips, impostor_clips, tmp_path
):
    enrolled_user.personalize(cloud, early=True)
    enroll(bob := stub_recognizer.user(tmp_path / "bob"), impostor_clips[:3])
    pooled = bob.pool(record_memo(enrolled_user, target_clips[9:10]))
    assert (pooled.is_user, pooled.scored_by) == (False, "base")


def test_the_other_segments_of_a_recording_decide_a_doubtful_one(enrolled_user, impostor_clips):
    doubtful = make_utterance(make_similar_speaker(0, 0.35))
    similar = make_utterances(3, make_similar_speaker(0, 0.7))
    assert (
        enrolled_user.pool(record_memo(Recognizer(enrolled_user.model).user(enrolled_user.folder), [doubtful])).is_user
        is False
    )
    segments = record_memo(enrolled_user, [doubtful, impostor_clips[0], *similar])
    assert [each.is_user for each in segments] == [True, False, True, True, True]
    assert get_daily_counts(enrolled_user) == {0: 4}


def test_later_segments_of_a_stream_revise_the_history(enrolled_user):
    clips = [make_utterance(make_similar_speaker(0, 0.35)), *make_utterances(3, make_similar_speaker(0, 0.7))]
    assert push_clips(enrolled_user.stream(sample_rate=SAMPLE_RATE), clips)[0].is_user is False
    assert enrolled_user.status().history == 4


def test_the_range_of_the_users_voice_in_the_history_widens_the_reference(enrolled_user):
    record_memo(enrolled_user, make_utterances(2, make_similar_speaker(0, 0.3)))
    assert get_daily_counts(enrolled_user) == {0: 0}
    record_memo(enrolled_user, make_utterances(3, make_similar_speaker(0, 0.75)), day=1)
    assert get_daily_counts(enrolled_user) == {0: 2, 1: 3}


def test_excluded_seconds_are_reported(enrolled_user, target_clips, impostor_clips):
    target, other = record_memo(enrolled_user, [target_clips[9], impostor_clips[0]])
    (alone,) = record_memo(enrolled_user, impostor_clips[1:2], day=1)
    first, second = enrolled_user.trend().values()
    assert (first.seconds, first.excluded_seconds) == (target.seconds, other.seconds)
    assert (second.seconds, second.valence, second.excluded_seconds) == (0, None, alone.seconds)
    status = enrolled_user.status()
    assert (status.history, status.excluded_seconds) == (1, other.seconds + alone.seconds)


@pytest.mark.parametrize("repair", ["reset", "label"])
def test_a_wrong_first_voice_is_repaired_with_nothing_lost(user, target_clips, impostor_clips, advance_days, repair):
    memos = [record_memo(user, target_clips[2 * day : 2 * day + 2], day) for day in range(10)]
    expected = user.trend()
    enroll(user, impostor_clips[:3])
    assert set(get_daily_counts(user).values()) == {0}
    advance_days(400)
    assert user.status().excluded_seconds == pytest.approx(sum(each.seconds for each in expected.values()))
    if repair == "reset":
        user.reset_enrolment()
        assert (user.trend(), user.status().voice_known) == (expected, False)
    else:
        user.attribute_segments(memos[0], is_user=True)
        user.attribute_segments(
            user.find_segments(impostor_clips[0], sample_rate=SAMPLE_RATE),
            is_user=False,
        )
    assert enroll(user, target_clips[30:33]).added_seconds == 12
    assert user.trend() == expected
    assert score(user, impostor_clips[5]).is_user is False


def test_labels_are_revisable_and_apply_to_similar_speech(enrolled_user, target_clips):
    similar_voice = make_utterances(4, make_similar_speaker(0, 0.7))
    record_memo(enrolled_user, target_clips[9:11])
    first = record_memo(enrolled_user, similar_voice[:2], day=1)
    record_memo(enrolled_user, similar_voice[2:], day=2)
    assert get_daily_counts(enrolled_user) == {0: 2, 1: 2, 2: 2}
    enrolled_user.attribute_segments(first, is_user=False)
    assert get_daily_counts(enrolled_user) == {0: 2, 1: 0, 2: 0}
    assert get_reasons(enroll(enrolled_user, similar_voice[3])) == ["another voice"]
    enrolled_user.attribute_segments(first, is_user=True)
    assert get_daily_counts(enrolled_user) == {0: 2, 1: 2, 2: 2}


def test_a_label_removes_a_segment_from_the_enrolment_and_suspends_its_correction(enrolled_user, target_clips):
    segment = enrolled_user.correct(score(enrolled_user, target_clips[0]), valence=0.9)
    enrolled_user.attribute_segments([segment], is_user=False)
    status = enrolled_user.status()
    assert (status.progress.segments, status.corrections, enrolled_user.pool([segment]).is_user) == (5, 0, False)
    enrolled_user.attribute_segments([segment], is_user=True)
    assert enrolled_user.pool([segment]) == segment


def test_a_correction_attributes_its_segment_and_similar_past_speech(enrolled_user, impostor_clips):
    segments = record_memo(enrolled_user, impostor_clips[:3])
    corrected = enrolled_user.correct(segments[0], emotion="angry")
    assert (corrected.is_user, corrected.emotion, get_daily_counts(enrolled_user)) == (True, "angry", {0: 3})
    enrolled_user.undo_correction()
    assert get_daily_counts(enrolled_user) == {0: 0}


def test_one_short_labelled_segment_does_not_admit_its_speaker(enrolled_user, impostor_clips):
    enrolled_user.attribute_segments(record_memo(enrolled_user, [make_utterance(1, duration_s=1)]), is_user=True)
    assert (get_daily_counts(enrolled_user)[0], score(enrolled_user, impostor_clips[0]).is_user) == (1, False)


@pytest.mark.parametrize(("user_days", "expires"), [(6, False), (7, True)])
def test_other_speakers_expire_once_the_reference_is_corroborated(
    enrolled_user, target_clips, impostor_clips, advance_days, user_days, expires
):
    (other,) = record_memo(enrolled_user, impostor_clips[:1])
    for day in range(user_days):
        record_memo(enrolled_user, [target_clips[10 + day]], day)
    advance_days(89)
    assert enrolled_user.status().excluded_seconds == other.seconds
    advance_days(2)
    record_memo(enrolled_user, target_clips[20:21])
    assert is_on_disk(enrolled_user, other) != expires
    assert enrolled_user.status().history == user_days + 1


def test_speech_that_once_counted_expires_only_by_a_label(user, target_clips, impostor_clips, advance_days):
    labelled, inferred = record_memo(user, [make_utterance(2), impostor_clips[0]])
    enroll(user, target_clips[:3])
    user.attribute_segments([labelled], is_user=False)
    for day in range(7):
        record_memo(user, [target_clips[10 + day]], day)
    advance_days(91)
    assert user.status().excluded_seconds == inferred.seconds
    assert (is_on_disk(user, labelled), is_on_disk(user, inferred)) == (False, True)


def test_invalid_arguments_are_rejected(user, target_clips):
    segment = score(Recognizer(user.model), target_clips[0])
    with pytest.raises(TypeError, match="is_user must be True or False"):
        user.attribute_segments([segment], is_user="no")
    with pytest.raises(TypeError, match="not str"):
        user.remove_segments("memo.wav")
    assert not user.folder.exists()


def test_sounds_upset_compares_with_the_enrolment(user, impostor_clips):
    calm, angry, excited = (make_utterance(0, scores) for scores in ((0, 0.3, 0), (-0.4, 0.8, 0), (0.1, 1, 0)))
    assert user.sounds_upset(score(user, angry)) is None
    enroll(user, make_utterances(5, scores=(0, 0.3, 0)))
    actual = [user.sounds_upset(score(user, clip)) for clip in (calm, angry, excited, impostor_clips[0])]
    assert actual == [False, True, False, None]
    assert user.sounds_upset(user.correct(score(user, calm), emotion="angry")) is True


@given(st.integers(0, 2**32), st.integers(1, 150))
def test_pooling_a_history_equals_pooling_each_segments_context(seed, count):
    rng, config = np.random.default_rng(seed), SpeakerVerificationConfig()
    embeddings, durations_s = normalize_rows(rng.normal(size=(count, 3))), rng.uniform(0.3, 10, count).astype("f")
    track_ids = np.sort(rng.integers(4, size=count))
    pooled, totals_s = pool_linked_embeddings(embeddings, durations_s, track_ids, config)
    for index in rng.integers(count, size=5):
        context = np.flatnonzero((abs(np.arange(count) - index) <= CONTEXT_SEGMENTS) & (track_ids == track_ids[index]))
        expected = pool_linked_embeddings(embeddings[context], durations_s[context], 0 * context, config)
        assert pooled[index] == pytest.approx(expected[0][index - context[0]], abs=1e-5)
        assert totals_s[index] == pytest.approx(expected[1][index - context[0]])
