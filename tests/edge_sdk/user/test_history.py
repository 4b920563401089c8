"""The history and its trend."""

from datetime import date, datetime, timedelta, timezone

import pytest

from edge_sdk import Recognizer, summarise
from tests.edge_sdk.user.helpers import (
    MONDAY,
    enroll,
    execute_sql,
    get_daily_counts,
    is_on_disk,
    push_clips,
    record_memo,
    score,
)
from tests.support import SAMPLE_RATE, concatenate_clips, make_utterance, make_utterances


def assert_summarises(summary, segments):
    """Compare within the precision of the history's float16 features."""
    expected = summarise(segments)
    assert (summary.segments, summary.seconds) == (expected.segments, pytest.approx(expected.seconds))
    assert summary.shares == pytest.approx(expected.shares)
    for scale in "valence", "arousal", "dominance":
        assert vars(getattr(summary, scale)) == pytest.approx(vars(getattr(expected, scale)), abs=0.005)


def test_nothing_is_stored_by_default(stub_recognizer, enrolled_user, target_clips):
    user = stub_recognizer.user(enrolled_user.folder)
    record_memo(user, target_clips[9:11])
    push_clips(user.stream(sample_rate=SAMPLE_RATE), target_clips[9:11])
    assert (user.trend(), user.status().history) == ({}, 0)


def test_the_trend_summarises_each_day_and_week(user):
    days = [6, 0, 7, 0, 6]  # unordered, with a Sunday next to a Monday
    segments = [
        record_memo(user, [make_utterance(0, (index / 5, -0.2, 0.1))], day + index / 1000)[0]
        for index, day in enumerate(days)
    ]
    daily, weekly = user.trend(), user.trend(by="week")
    assert (list(daily), list(weekly)) == ([date(2026, 3, d) for d in (2, 8, 9)], [date(2026, 3, 2), date(2026, 3, 9)])
    assert_summarises(daily[date(2026, 3, 8)], [segments[0], segments[4]])
    assert_summarises(weekly[date(2026, 3, 2)], [segments[index] for index in (1, 3, 0, 4)])


def test_a_segment_belongs_to_its_local_day(user, target_clips):
    at = datetime(2026, 3, 2, 23, 59, 57, tzinfo=timezone(timedelta(hours=9)))
    user.predict(concatenate_clips(target_clips[:4]), sample_rate=SAMPLE_RATE, at=at)
    first_day = date.today()
    score(user, target_clips[7])
    push_clips(user.stream(sample_rate=SAMPLE_RATE), target_clips[8:9])
    counts = {day: summary.segments for day, summary in user.trend().items()}
    assert (counts.pop(date(2026, 3, 2)), counts.pop(date(2026, 3, 3)), sum(counts.values())) == (1, 3, 2)
    assert counts.keys() <= {first_day, date.today()}


def test_a_rerun_counts_once_and_only_an_explicit_time_moves_it(user, target_clips):
    record_memo(user, clips := target_clips[:3])
    score(user, concatenate_clips(clips))
    push_clips(user.stream(sample_rate=SAMPLE_RATE), clips)
    record_memo(user, clips, day=4, keep_date=True)
    assert get_daily_counts(user) == {0: 3}
    record_memo(user, clips, day=4)
    assert get_daily_counts(user) == {4: 3}


def test_a_long_recording_is_stored_and_yielded_in_order(user, monkeypatch):
    monkeypatch.setattr("edge_sdk.user.recording.HISTORY_BATCH_SIZE", 7)
    audio = concatenate_clips(make_utterances(20, duration_s=1))
    assert list(user.iter_predict(audio, sample_rate=SAMPLE_RATE)) == Recognizer(user.model).predict(
        audio, sample_rate=SAMPLE_RATE
    )
    assert (user.status().history, execute_sql(user, "SELECT count(*) FROM recordings")) == (20, [(1,)])


def test_a_new_head_and_a_correction_rescore_the_past(user, cloud):
    enroll(user, make_utterances(6, scores=(0.4, 0, 0)))
    first = record_memo(user, clips := make_utterances(3, scores=(0.2, 0.1, 0)))[0]
    means = []
    for change in (
        lambda: None,
        lambda: user.personalize(cloud, early=True),
        lambda: user.correct(first, emotion="sad"),
        user.clear_corrections,
        user.use_base_model,
    ):
        change()
        (summary,) = user.trend().values()
        assert_summarises(summary, record_memo(user, clips))
        means.append(round(summary.valence.mean, 2))
    assert means[2] < means[1] == means[3] < means[0] == means[4]


@pytest.mark.parametrize("select", ["segments", "pooled", "audio"])
def test_removing_a_recording_erases_it_from_history_enrolment_and_corrections(enrolled_user, target_clips, select):
    user, audio = enrolled_user, concatenate_clips(target_clips[10:13])
    record_memo(user, target_clips[8:10])
    before = user.status(), user.trend()
    segments = record_memo(user, target_clips[10:13], day=1)
    enroll(user, audio)
    user.correct(segments[0], valence=1)
    selections = {
        "segments": segments,
        "pooled": [user.pool(segments)],
        "audio": user.find_segments(audio, sample_rate=SAMPLE_RATE),
    }
    assert user.remove_segments(selections[select]) == 3
    assert (user.status(), list(user.trend())) == (before[0], list(before[1]))
    assert not any(is_on_disk(user, each) for each in segments)
    assert (user.remove_segments(segments), enroll(user, audio).segments) == (0, 9)


def test_a_day_can_be_found_without_its_audio(user, target_clips):
    record_memo(user, target_clips[:2])
    record_memo(user, target_clips[2:3], day=1)
    assert user.remove_segments(user.find_segments(MONDAY.date())) == 2
    assert get_daily_counts(user) == {1: 1}


def test_clearing_the_history_keeps_the_rest(enrolled_user, target_clips):
    (segment,) = record_memo(enrolled_user, target_clips[9:10])
    enrolled_user.clear_history()
    assert (enrolled_user.trend(), enrolled_user.status().progress.segments) == ({}, 6)
    assert not is_on_disk(enrolled_user, segment)


def test_invalid_arguments_are_rejected(user, target_clips):
    with pytest.raises(ValueError, match='"day" or "week"'):
        user.trend(by="month")
    for at in "2026-03-02", date(2026, 3, 2), 1e9:
        with pytest.raises(TypeError, match="datetime"):
            user.predict(target_clips[0], sample_rate=SAMPLE_RATE, at=at)


def test_old_segments_drop_their_features_and_are_still_rescored(user, cloud, monkeypatch):
    monkeypatch.setattr("edge_sdk.user.history.FEATURE_BUDGET_BYTES", 2 * 2 * user.model.projection.feature_count)
    segments = record_memo(user, clips := make_utterances(5, scores=(0.2, 0, 0)))
    assert [is_on_disk(user, each) for each in segments] == [False, False, False, True, True]
    enroll(user, make_utterances(6, scores=(0.4, 0, 0)))
    user.personalize(cloud, early=True)
    user.correct(segments[0], valence=-1)
    assert_summarises(user.trend()[MONDAY.date()], record_memo(user, clips))
