"""Recordings and streams with one speaker per channel. Crosstalk rejection needs the harmonics of actual speech."""

import numpy as np
import pytest
import soxr
from hypothesis import given, settings
from hypothesis import strategies as st

from edge_sdk import AudioError, EnrolmentError, summarise
from edge_sdk.audio import read_tracks
from edge_sdk.vad import find_speech
from tests.support import concatenate_clips, make_utterance

RATE = 16_000


@pytest.fixture(scope="module")
def make_call(speech_clips):
    """A function that returns a stereo call in which two parties alternate, with and without the echo."""
    first = [clip[: 3 * RATE] for clip in speech_clips[:3]]
    second = [soxr.resample(clip, 0.85, 1)[: 3 * RATE] for clip in speech_clips[10:13]]

    def make(echo_db=-30, delay_s=0.0, gap_s=0.6, echo_channels=(1, 1)):
        clean, offset = np.zeros((24 * RATE, 2), np.float32), RATE // 2
        for turns in zip(first, second, strict=True):
            for channel, turn in enumerate(turns):
                clean[offset : offset + len(turn), channel] = turn * (0.05 / turn.std())
                offset += len(turn) + round(gap_s * RATE)
        echo = np.roll(clean[:, ::-1], round(delay_s * RATE), axis=0) * np.float32(echo_channels)
        clean += np.random.default_rng(0).normal(0, 1e-4, clean.shape).astype(np.float32)
        return clean + echo * np.float32(10 ** (echo_db / 20)), clean

    return make


@pytest.fixture(scope="module")
def stub_call():
    """Two stub speakers who alternate, each on their own channel."""
    turns = [
        np.outer(concatenate_clips([make_utterance(turn % 2, seed=turn)], 1.2), np.eye(2)[turn % 2])
        for turn in range(4)
    ]
    return np.vstack(turns)


@pytest.mark.parametrize(
    "options",
    [
        {"echo_db": -200},
        {"echo_db": -20},
        {"echo_db": -8},
        {"echo_db": -20, "delay_s": 0.35},
        {"echo_db": -10, "delay_s": 0.8},
        {"echo_db": -3, "delay_s": 0.003},
        {"gap_s": -1.0},
    ],
    ids=str,
)
def test_each_channel_keeps_its_own_speech_without_crosstalk(packaged_recognizer, make_call, options):
    call, clean = make_call(**options)
    vad, tracks = packaged_recognizer.model.front_end.vad, list(read_tracks(call, sample_rate=RATE, channel="each"))
    for channel in (0, 1):
        actual_s, expected_s = (
            sum(segment.duration_s for segment in find_speech(vad, blocks))
            for blocks in ([each[channel] for each in tracks], [clean[:, channel]])
        )
        assert actual_s == pytest.approx(expected_s, rel=0.1)


@pytest.mark.parametrize(
    "options", [{}, {"echo_db": -8}, {"echo_db": -3, "delay_s": 0.003, "echo_channels": (0, 1)}], ids=str
)
def test_a_call_is_detected_in_files_and_streams(packaged_recognizer, make_call, options):
    call, stream = make_call(**options)[0], packaged_recognizer.stream(sample_rate=RATE)
    for segments in packaged_recognizer.predict(call, sample_rate=RATE), stream.push(call) + stream.flush():
        assert {segment.channel for segment in segments if segment.start > 9} == {0, 1}


def test_a_call_is_split_by_default_and_mixed_on_request(stub_recognizer, stub_call, encode_file):
    expected = stub_recognizer.predict(stub_call, sample_rate=RATE, channel="each")
    assert [(segment.channel, segment.voice.argmax()) for segment in expected] == [(0, 0), (1, 1)] * 2
    for audio in stub_call, encode_file(stub_call, subtype="FLOAT"):
        actual = stub_recognizer.predict(audio, sample_rate=RATE)
        assert [segment.to_dict() for segment in actual] == [segment.to_dict() for segment in expected]
    assert {segment.channel for segment in stub_recognizer.predict(stub_call, sample_rate=RATE, channel="mix")} == {
        None
    }
    with pytest.raises(AudioError, match="different speakers"):
        stub_recognizer.score(stub_call, sample_rate=RATE)
    assert stub_recognizer.score(stub_call, sample_rate=RATE, channel="mix")


def test_a_list_selects_channels(stub_recognizer, stub_call):
    segments = stub_recognizer.predict(stub_call, sample_rate=RATE, channel="each")
    assert stub_recognizer.predict(stub_call, sample_rate=RATE, channel=[1, 0, 1]) == segments
    assert stub_recognizer.predict(stub_call, sample_rate=RATE, channel=[1]) == segments[1::2]


@pytest.mark.parametrize(("gain", "delay_samples"), [(1, 0), (0.5, 9), (0.2, 0), (-1, 0)])
def test_one_speaker_in_ordinary_stereo_is_mixed(packaged_recognizer, speech_waveform, gain, delay_samples):
    stereo = np.c_[speech_waveform, gain * np.roll(speech_waveform, delay_samples)][: 15 * RATE]
    stream = packaged_recognizer.stream(sample_rate=RATE)
    for segments in packaged_recognizer.predict(stereo, sample_rate=RATE), stream.push(stereo) + stream.flush():
        assert {segment.channel for segment in segments} == {None}


def test_each_on_mono_audio_is_channel_0(stub_recognizer):
    (segment,) = stub_recognizer.predict(make_utterance(), sample_rate=RATE, channel="each")
    assert ([segment], segment.channel) == (stub_recognizer.predict(make_utterance(), sample_rate=RATE), 0)


def test_a_call_that_starts_after_ordinary_stereo_is_split(stub_recognizer, stub_call):
    opening = np.outer(concatenate_clips([make_utterance(duration_s=9.5)] * 2), [1, 1])
    segments = stub_recognizer.predict(np.vstack([opening, stub_call]), sample_rate=RATE)
    assert [segment.channel for segment in segments] == [None, None, 0, 1, 0, 1]
    assert [segment.start for segment in segments] == pytest.approx([0, 10, 20, 25.2, 30.4, 35.6], abs=0.01)


@settings(max_examples=4)
@given(chunk_bytes=st.integers(999, 99_999), channel=st.sampled_from(["each", None]))
def test_a_streamed_call_is_invariant_to_chunk_size(packaged_recognizer, make_call, chunk_bytes, channel):
    pcm = (soxr.resample(make_call(-20, 0.35)[0][: 16 * RATE], RATE, 24_000) * 32768).astype("<i2")
    whole, chunked = (packaged_recognizer.stream(sample_rate=24_000, channels=2, channel=channel) for _ in range(2))
    data = pcm.tobytes()
    segments = [
        each for start in range(0, len(data), chunk_bytes) for each in chunked.push(data[start : start + chunk_bytes])
    ]
    expected = set(whole.push(pcm) + whole.flush())
    assert set(segments + chunked.flush()) == expected != set()
    assert chunked.seconds_heard == 16
    if channel:
        assert set(packaged_recognizer.predict(pcm, sample_rate=24_000, channel=channel)) == expected


def test_a_flush_keeps_the_channels_aligned(stub_recognizer, stub_call):
    stream = stub_recognizer.stream(sample_rate=RATE, channels=2, channel="each")
    first, second = (stream.push(stub_call[:-7]) + stream.flush() for _ in range(2))
    duration_s = (len(stub_call) - 7) / RATE
    assert [segment.start - duration_s for segment in second] == pytest.approx([each.start for each in first], abs=0.01)


def test_only_a_known_speaker_is_enrolled_from_a_call(stub_recognizer, stub_call, target_clips, tmp_path):
    user = stub_recognizer.user(tmp_path / "alice")
    with pytest.raises(AudioError, match="channel"):
        user.enroll(stub_call, sample_rate=RATE)
    with pytest.raises(EnrolmentError, match="channel"):
        user.stream(sample_rate=RATE, channels=2, channel="each", enroll=True)
    assert not user.folder.exists()
    user.enroll(target_clips[:3], sample_rate=RATE)
    segments = user.predict(stub_call, sample_rate=RATE)
    assert [segment.is_user for segment in segments] == [True, False] * 2
    assert user.enroll(stub_call, sample_rate=RATE).added_seconds == pytest.approx(summarise(segments[::2]).seconds)


@pytest.mark.parametrize(
    ("channel", "cause"),
    [("left", '"each" or "mix"'), ([], '"each" or "mix"'), (0.5, '"each" or "mix"'), ([0, 2], "no channel 2")],
)
def test_an_invalid_channel_raises(stub_recognizer, stub_call, channel, cause):
    with pytest.raises(AudioError, match=cause):
        stub_recognizer.predict(stub_call, sample_rate=RATE, channel=channel)


def test_a_stream_of_each_channel_needs_the_channel_count(stub_recognizer):
    with pytest.raises(AudioError, match="pass channels"):
        stub_recognizer.stream(sample_rate=RATE, channel="each")
