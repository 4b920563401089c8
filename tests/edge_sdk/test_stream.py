import io

import numpy as np
import pytest
import soxr
from hypothesis import given, settings
from hypothesis import strategies as st

from edge_sdk import AudioError
from tests.support import concatenate_clips, make_utterance, make_utterances

RATE = 16_000
WAVEFORM = concatenate_clips(make_utterances(3, scores=(0.4, 0, 0), duration_s=2.3), 0.9)


def push_in_20_ms_chunks(stream, waveform):
    """Return each segment with the stream's time at which it was returned."""
    chunks = np.split(waveform, range(320, len(waveform), 320))
    return [(stream.seconds_heard, segment) for chunk in chunks for segment in stream.push(chunk)]


@settings(max_examples=12)
@given(
    first_sizes=st.lists(st.sampled_from([0, 1, 2, 77, 960, 9_601, 3_000_000]), max_size=12),
    size=st.integers(500, 9_999),
    interval_s=st.sampled_from([None, 0.5]),
)
def test_final_segments_equal_those_of_predict(packaged_recognizer, speech_waveform, first_sizes, size, interval_s):
    pcm = (30_000 * soxr.resample(speech_waveform[: 7 * RATE], RATE, 48_000)).astype("<i2")
    data, stream = (
        io.BytesIO(pcm.tobytes()),
        packaged_recognizer.stream(sample_rate=48_000, interim_interval_s=interval_s),
    )
    segments = [segment for first_size in first_sizes for segment in stream.push(data.read(first_size))]
    while chunk := data.read(size):
        segments += stream.push(chunk)
    final_segments = [segment for segment in segments + stream.flush() if segment.is_final]
    assert final_segments == packaged_recognizer.predict(pcm, sample_rate=48_000) != []
    assert stream.seconds_heard == 7


def test_bytes_and_arrays_can_alternate(stub_recognizer):
    stream, chunks = stub_recognizer.stream(sample_rate=RATE), np.array_split((WAVEFORM * 32768).astype("<i2"), 301)
    segments = [
        each for index, chunk in enumerate(chunks) for each in stream.push(chunk.tobytes() if index % 3 else chunk)
    ]
    assert segments == stub_recognizer.predict(WAVEFORM, sample_rate=RATE)


def test_a_segment_is_returned_within_half_a_second(stub_recognizer):
    results = push_in_20_ms_chunks(stub_recognizer.stream(sample_rate=RATE), WAVEFORM)
    assert [time_s - segment.end < 0.5 for time_s, segment in results] == [True] * 3


def test_interleaved_streams_are_independent(stub_recognizer):
    waveforms = WAVEFORM, WAVEFORM[RATE:]
    streams, results = [stub_recognizer.stream(sample_rate=RATE) for _ in waveforms], [[], []]
    for start in range(0, len(WAVEFORM), 1_000):
        for waveform, stream, segments in zip(waveforms, streams, results, strict=True):
            segments += stream.push(waveform[start : start + 1_000])
    assert results == [stub_recognizer.predict(waveform, sample_rate=RATE) for waveform in waveforms]


@pytest.mark.parametrize(("value", "cause"), [(np.nan, "NaN"), (-np.inf, "infinity"), (20_000, "32768")])
def test_invalid_samples_leave_the_stream_and_the_enrolment_unchanged(stub_recognizer, value, cause, tmp_path):
    user, invalid = stub_recognizer.user(tmp_path / "alice"), np.append(WAVEFORM, np.float32(value))
    with pytest.raises(AudioError, match=cause):
        user.enroll(invalid, sample_rate=RATE)
    assert user.status().progress.seconds == 0
    stream = user.stream(sample_rate=RATE)
    segments = stream.push(WAVEFORM[:30_000])
    with pytest.raises(AudioError, match=cause):
        stream.push(invalid)
    assert segments + stream.push(WAVEFORM[30_000:]) + stream.flush() == user.predict(WAVEFORM, sample_rate=RATE)


def test_interim_readings_cover_the_utterance_so_far(stub_recognizer):
    waveform = np.pad(make_utterance(scores=(0.4, 0, 0), duration_s=2.3), (round(1.15 * RATE), 2 * RATE))
    *interim, (_, final) = push_in_20_ms_chunks(
        stub_recognizer.stream(sample_rate=RATE, interim_interval_s=0.5), waveform
    )
    assert [time_s for time_s, _ in interim] == [1.5, 2.0, 2.5, 3.0, 3.5]
    for time_s, segment in interim:
        assert (segment.is_final, segment.start) == (False, final.start)
        assert (segment.end, segment.valence) == pytest.approx((min(time_s, final.end), 0.4), abs=0.04)


def test_an_interim_reading_covers_only_the_current_speaker(stub_recognizer):
    waveform = concatenate_clips([make_utterance(0, (0.5, 0, 0), 2), make_utterance(1, (-0.5, 0, 0), 2)], 0)
    (segment,) = stub_recognizer.stream(sample_rate=RATE, interim_interval_s=0.5).push(waveform)
    assert (segment.start, segment.valence) == pytest.approx((2, -0.5), abs=0.1)


def test_interim_readings_are_not_stored(stub_recognizer, tmp_path):
    user = stub_recognizer.user(tmp_path / "alice", history=True)
    assert len(push_in_20_ms_chunks(user.stream(sample_rate=RATE, enroll=True, interim_interval_s=0.5), WAVEFORM)) > 10
    assert (user.status().history, user.status().progress.segments) == (3, 3)


@pytest.mark.parametrize("interval_s", [0, -1, 0.01, np.nan])
def test_an_invalid_interim_interval_raises(stub_recognizer, interval_s):
    with pytest.raises(AudioError, match=r"interim_interval_s must be at least 0\.1"):
        stub_recognizer.stream(sample_rate=RATE, interim_interval_s=interval_s)
