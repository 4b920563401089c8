"""What joins an enrolment, and how it is stored."""

import stat
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from edge_sdk import AudioError, EnrolmentError
from tests.edge_sdk.user.helpers import (
    enroll,
    execute_sql,
    get_daily_counts,
    get_database_path,
    get_reasons,
    is_on_disk,
    push_clips,
    record_memo,
    score,
    simulate_full_disk,
)
from tests.support import (
    SAMPLE_RATE,
    concatenate_clips,
    encode_wav,
    make_similar_speaker,
    make_utterance,
    make_utterances,
)


def test_progress_counts_speech_and_not_silence(user, target_clips):
    progress = enroll(user, concatenate_clips(target_clips[:6], gap_s=10))
    assert progress.seconds == pytest.approx(24, abs=1)
    assert (progress.target_seconds, progress.ready, progress.segments) == (200, False, 6)


def test_the_enrolment_persists_and_counts_a_clip_once(stub_recognizer, enrolled_user, target_clips):
    progress = enroll(stub_recognizer.user(enrolled_user.folder), target_clips[5:7])
    assert (progress.seconds, progress.added_seconds, get_reasons(progress)) == (28, 4, ["already counted"])


def test_a_directory_reports_why_each_file_did_not_count(user, target_clips, tmp_path):
    (directory := tmp_path / "memos" / "old").mkdir(parents=True)
    first, second, silence = map(encode_wav, [*target_clips[:2], np.zeros(SAMPLE_RATE)])
    files = {"a.wav": b"x", "b.WAV": first, "c.wav": silence, "d.wav": first, "e.wav": second}
    for name, data in (files | {"notes.txt": b"x", "._e.wav": b"x"}).items():
        (directory / name).write_bytes(data)
    progress_events = []
    progress = user.enroll(directory.parent, on_progress=progress_events.append)
    assert [each.segments for each in progress_events] == [0, 1, 1, 1, 2]
    expected = {"a.wav": "unreadable", "c.wav": "no speech", "d.wav": "already counted"}
    assert {Path(each.source).name: each.reason for each in progress.skipped} == expected
    assert all(each.message.startswith(each.source) for each in progress.skipped)


def test_a_single_unreadable_clip_raises_and_changes_nothing(enrolled_user, tmp_path):
    before = enrolled_user.status()
    (empty := tmp_path / "empty").mkdir()
    for path, cause in ((tmp_path / "missing.wav", "No such file"), (empty, "directory")):
        with pytest.raises(AudioError, match=cause):
            enrolled_user.enroll(path)
        assert get_reasons(enrolled_user.enroll([path])) == ["unreadable"]
    with pytest.raises(AudioError, match="array"):
        enroll(enrolled_user, [0.1] * SAMPLE_RATE)
    assert enrolled_user.status() == before


@pytest.mark.parametrize("vouch", [False, True])
def test_enrolment_stops_at_its_target(user, target_clips, vouch):
    progress = enroll(user, concatenate_clips(target_clips), vouch=vouch)
    assert (progress.ready, progress.seconds, get_reasons(progress)) == (True, 200, ["enrolment full"])
    assert 200 <= progress.added_seconds < 205
    with pytest.raises(AudioError):
        user.enroll(user.folder / "missing.wav")


def test_a_rolling_enrolment_keeps_the_latest_200_s(stub_recognizer, tmp_path):
    user, clips = stub_recognizer.user(tmp_path, rolling=True), make_utterances(25, duration_s=9)
    progress = enroll(user, clips)
    assert (progress.ready, progress.segments, progress.added_seconds) == (True, 23, 225)
    assert [is_on_disk(user, score(user, clip)) for clip in clips[:3]] == [False, False, True]
    assert get_reasons(enroll(user, clips[0])) == ["already counted"]


def test_vouching_adds_a_new_microphone_to_a_full_enrolment_and_keeps_the_old_one(user):
    enroll(user, make_utterances(23, duration_s=9))
    record_memo(user, make_utterances(2))
    new_microphone = make_utterances(25, make_similar_speaker(0, 0.2), duration_s=9)
    assert score(user, new_microphone[-1]).is_user is False
    assert get_reasons(enroll(user, new_microphone[0])) == ["enrolment full"]
    assert enroll(user, new_microphone[0], vouch=True).added_seconds == 9
    assert score(user, new_microphone[-1]).is_user
    assert enroll(user, new_microphone[1:-1], vouch=True).segments == 23  # the old microphone has left the window
    assert get_daily_counts(user)[0] == 2
    assert score(user, make_utterance(speaker=1)).is_user is False


def test_other_speakers_are_rejected(enrolled_user, target_clips, impostor_clips):
    rejected = enroll(enrolled_user, impostor_clips[:3])
    assert (rejected.seconds, get_reasons(rejected)) == (24, ["another voice"] * 3)
    mixed = enroll(enrolled_user, concatenate_clips([impostor_clips[3], target_clips[7], impostor_clips[4]]))
    assert (mixed.added_seconds, get_reasons(mixed)) == (pytest.approx(4, abs=0.2), ["another voice"])


def test_early_clips_do_not_lock_out_later_ones(user, impostor_clips):
    first, distant, intermediate = (
        make_utterances(count, make_similar_speaker(0, cosine)) for count, cosine in ((3, 1), (2, 0.35), (9, 0.75))
    )
    progress_events = []
    progress = enroll(user, first + distant + impostor_clips[:1] + intermediate, on_progress=progress_events.append)
    assert sum(map(len, map(get_reasons, progress_events))) == 3
    assert (progress.segments, progress.added_seconds, get_reasons(progress)) == (14, 56, ["another voice"])


def test_one_false_acceptance_in_a_stream_does_not_admit_that_speakers_neighbours(user):
    own, borderline, neighbour = (
        make_utterances(count, make_similar_speaker(0, cosine)) for count, cosine in ((10, 1), (2, 0.56), (2, -0.1))
    )
    push_clips(user.stream(sample_rate=SAMPLE_RATE, enroll=True), own + borderline + neighbour)
    assert user.status().progress.segments == 12
    assert enroll(user, neighbour).segments == 14  # a call to enroll is trusted with the clusters too


def test_a_stream_enrols_only_the_user_and_only_on_request(user, target_clips, impostor_clips):
    progress_events = []
    stream = user.stream(sample_rate=SAMPLE_RATE, enroll=True, on_progress=progress_events.append)
    segments = push_clips(stream, target_clips[:3] + impostor_clips[:2])
    assert [each.is_user for each in segments] == [None, None, True, False, False]
    assert list(map(get_reasons, progress_events)) == [[]] * 3 + [["another voice"]] * 2
    push_clips(user.stream(sample_rate=SAMPLE_RATE), target_clips[3:5])
    assert user.status().progress.segments == 3


def test_interim_segments_are_not_stored(user, target_clips):
    stream = user.stream(sample_rate=SAMPLE_RATE, enroll=True, interim_interval_s=0.5)
    segments = [each for chunk in np.split(target_clips[0], 8) for each in stream.push(chunk)] + stream.flush()
    assert not segments[0].is_final
    assert (user.status().progress.segments, user.status().history) == (1, 1)


def test_a_call_cannot_define_the_voice_but_a_known_voice_is_selected_from_it(user, target_clips, impostor_clips):
    silence = np.zeros_like(target_clips[0])
    call = np.stack([concatenate_clips([target_clips[9], silence]), concatenate_clips([silence, impostor_clips[0]])], 1)
    with pytest.raises(AudioError, match="choose the user's channel"):
        enroll(user, call, channel="each")
    with pytest.raises(EnrolmentError, match="only a known voice"):
        user.stream(sample_rate=SAMPLE_RATE, channels=2, channel="each", enroll=True)
    assert enroll(user, target_clips[:3]).segments == 3
    progress = enroll(user, call, channel="each")
    assert (progress.segments, get_reasons(progress)) == (4, ["another voice"])


def test_a_full_disk_loses_neither_data_nor_scores(enrolled_user, target_clips, caplog):
    record_memo(enrolled_user, target_clips[6:8])
    before = enrolled_user.status(), enrolled_user.trend()
    with simulate_full_disk():
        with pytest.raises(EnrolmentError, match="disk is full"):
            enroll(enrolled_user, target_clips[8])
        assert len(record_memo(enrolled_user, target_clips[8:11])) == 3
        assert len(push_clips(enrolled_user.stream(sample_rate=SAMPLE_RATE, enroll=True), target_clips[8:9])) == 1
        assert (enrolled_user.status(), enrolled_user.trend()) == before
    assert ("not enrolled" in caplog.text, "not added to the history" in caplog.text) == (True, True)
    assert "clear" not in caplog.text


def test_concurrent_writers_lose_nothing_and_count_nothing_twice(stub_recognizer, user, target_clips):
    def write(start):
        instance = stub_recognizer.user(user.folder, history=True)
        instance.correct(score(instance, target_clips[start]), arousal=0.2)
        return enroll(instance, target_clips[start : start + 6]).added_seconds

    with ThreadPoolExecutor(4) as executor:
        assert sum(executor.map(write, (0, 0, 3, 6))) == 48
    status = user.status()
    assert (status.progress.segments, status.corrections, status.history) == (12, 4, 3)


def test_the_directory_is_private_and_holds_one_database(enrolled_user, storing_cloud):
    enrolled_user.personalize(storing_cloud, early=True, store=True)
    paths = list(enrolled_user.folder.iterdir())
    assert stat.S_IMODE(enrolled_user.folder.stat().st_mode) == 0o700
    assert {stat.S_IMODE(path.stat().st_mode) for path in paths} == {0o600}
    assert [path for path in paths if path.stat().st_size] == [get_database_path(enrolled_user)]


def test_reading_creates_nothing(stub_recognizer, target_clips, tmp_path):
    user = stub_recognizer.user(tmp_path / "odd ?#% name")
    segments = record_memo(user, target_clips[:1]) + push_clips(user.stream(sample_rate=SAMPLE_RATE), target_clips[:1])
    user.reset_enrolment()
    assert (user.trend(), user.status().history, user.undo_correction(), user.remove_segments(segments)) == (
        {},
        0,
        0,
        0,
    )
    assert not user.folder.exists()
    assert enroll(user, target_clips[0]).segments == 1


def test_a_newer_format_is_rejected(stub_recognizer, enrolled_user):
    execute_sql(enrolled_user, "PRAGMA user_version = 4")
    with pytest.raises(EnrolmentError, match=r"format 4.*upgrade"):
        stub_recognizer.user(enrolled_user.folder)


@pytest.mark.parametrize("corrupt", [lambda data: b"not a database" * 100, lambda data: data[:20_000]])
def test_a_corrupt_database_is_reported_and_costs_no_score(stub_recognizer, enrolled_user, target_clips, corrupt):
    path = get_database_path(enrolled_user)
    path.write_bytes(corrupt(path.read_bytes()))
    user = stub_recognizer.user(enrolled_user.folder, history=True)
    with pytest.raises(EnrolmentError, match="corrupt"):
        enroll(user, target_clips[9])
    assert score(user, target_clips[9]) == score(stub_recognizer, target_clips[9])
    with pytest.raises(EnrolmentError, match=r"nothing was erased.*abandon"):
        user.forget()
    user.forget(abandon_record=True)
    assert enroll(user, target_clips[9]).segments == 1


def test_a_file_is_not_a_user_directory(stub_recognizer, tmp_path):
    (tmp_path / "alice").touch()
    with pytest.raises(EnrolmentError, match="as a user's directory"):
        stub_recognizer.user(tmp_path / "alice")
