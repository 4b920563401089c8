import tracemalloc
from itertools import chain, pairwise, repeat

import numpy as np
import pytest
import soxr
from hypothesis import given, settings
from hypothesis import strategies as st

from edge_sdk.audio import Converter, read_blocks
from edge_sdk.vad import Endpointer, Segmenter, VadOptions, find_speech


def get_sample_spans(segments):
    return [(round(speech.start * 16_000), round(speech.end * 16_000)) for speech in segments]


def split_chunks(samples, size):
    return [samples[start : start + size] for start in range(0, len(samples), size)]


@pytest.fixture(scope="module")
def expected(vad, waveform):
    actual = get_sample_spans(find_speech(vad, [waveform]))
    assert len(actual) >= 4
    return actual


def test_a_segment_contains_the_samples_at_its_times(vad, waveform, expected):
    for speech, (start, end) in zip(find_speech(vad, split_chunks(waveform, 999)), expected, strict=True):
        np.testing.assert_array_equal(speech.samples, waveform[start:end])


@pytest.mark.parametrize("size", [3, 160, 512, 480_000])
def test_segments_are_invariant_to_chunk_size(vad, waveform, expected, size):
    assert get_sample_spans(find_speech(vad, split_chunks(waveform, size))) == expected


@settings(max_examples=25)
@given(cuts=st.lists(st.floats(0, 1), max_size=60))
def test_segments_are_invariant_to_chunk_boundaries(vad, waveform, expected, cuts):
    assert (
        get_sample_spans(find_speech(vad, np.split(waveform, sorted(int(cut * len(waveform)) for cut in cuts))))
        == expected
    )


@pytest.mark.parametrize("gain_db", [-10, -20, -30, -60])
def test_segments_are_invariant_to_gain(vad, waveform, expected, gain_db):
    assert get_sample_spans(find_speech(vad, [waveform * 10 ** (gain_db / 20)])) == expected


@pytest.mark.parametrize("offset", [-0.2, 0.01])
def test_segments_are_invariant_to_dc_offset(vad, speech_clips, offset):
    for clip in speech_clips[:8]:
        clip = np.where(clip, clip, np.float32(1e-6))  # an offset would turn digital silence into sound
        assert get_sample_spans(find_speech(vad, [clip + np.float32(offset)])) == get_sample_spans(
            find_speech(vad, [clip])
        )


@pytest.mark.parametrize("rate", [22_050, 24_000, 44_100, 48_000])
def test_resampling_shifts_boundaries_by_at_most_2_ms(vad, speech_clips, rate):
    shifts = []
    for clip in speech_clips[:12]:
        actual = get_sample_spans(find_speech(vad, read_blocks(soxr.resample(clip, 16_000, rate), sample_rate=rate)))
        original = get_sample_spans(find_speech(vad, [clip]))
        shifts.append(max(abs(actual[0][0] - original[0][0]), abs(actual[-1][1] - original[-1][1])))
    assert np.quantile(shifts, 0.9) <= 32


@pytest.mark.parametrize("silence", [1, 777, 160_000])
def test_silence_around_a_clip_only_shifts_its_segments(vad, waveform, expected, silence):
    actual = get_sample_spans(find_speech(vad, [np.pad(waveform, silence)]))
    assert [(start - silence, end - silence) for start, end in actual] == expected


def test_interleaved_streams_are_independent(vad, waveform, expected):
    first, second, actual = Segmenter(vad), Segmenter(vad), []
    for first_chunk, second_chunk in zip(
        split_chunks(waveform, 320), split_chunks(np.roll(waveform, 20_000), 320), strict=True
    ):
        actual += first.push(first_chunk)
        second.push(second_chunk)
    assert get_sample_spans(actual + first.flush()) == expected


def test_the_clock_continues_after_a_flush(vad, waveform, expected):
    segmenter = Segmenter(vad)
    _, again = (get_sample_spans(segmenter.push(waveform) + segmenter.flush()) for _ in range(2))
    assert [(start - len(waveform), end - len(waveform)) for start, end in again] == expected
    assert segmenter.elapsed_s == 2 * len(waveform) / 16_000


@pytest.mark.parametrize("rate", [8_000, 16_000, 48_000])
def test_the_endpoint_latency_is_under_half_a_second(vad, speech_clips, rate):
    delays = []
    for clip in speech_clips[:10]:
        power = np.convolve(clip**2, np.ones(160))
        spoken = clip[: np.flatnonzero(power > power.max() / 100)[-1]]
        noisy = np.pad(spoken, (0, 16_000)) + np.random.default_rng(0).normal(0, clip.std() / 50, len(spoken) + 16_000)
        converter, segmenter = Converter(rate), Segmenter(vad)
        arrivals = [
            (count / 50, speech.end)
            for count, chunk in enumerate(split_chunks(soxr.resample(noisy, 16_000, rate), rate // 50), 1)
            for speech in segmenter.push(converter.push(chunk))
        ]
        assert all(now - end < 0.5 for now, end in arrivals)
        delays.append(arrivals[-1][0] - len(spoken) / 16_000)
    assert np.quantile(delays, 0.9) < 0.5


def test_continuous_speech_is_split_without_loss(vad, speech_clips):
    spoken = np.concatenate(
        [speech.samples[2_048:-2_048] for clip in speech_clips[:10] for speech in find_speech(vad, [clip])]
    )
    lengths = [speech.end - speech.start for speech in find_speech(vad, [spoken])]
    assert 4 < max(lengths) <= 10
    assert sum(lengths) > 0.97 * len(spoken) / 16_000


def test_speech_after_long_noise_is_found_in_constant_memory(vad, speech_clips):
    noise = np.random.default_rng(0).normal(0, 0.003, 160_000).astype(np.float32)
    clip = speech_clips[0] + noise[: len(speech_clips[0])]
    tracemalloc.start()
    actual = list(find_speech(vad, chain(repeat(noise, 60), [clip])))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    alone = list(find_speech(vad, [clip]))
    assert actual[0].start - 600 == pytest.approx(alone[0].start, abs=0.2)
    assert actual[-1].end - 600 == pytest.approx(alone[-1].end, abs=0.2)
    assert peak < 5e6


@pytest.mark.parametrize(
    ("runs", "spans"),
    [
        ([(0, 20), (1, 2), (0, 20)], []),
        ([(0, 20), (1, 3), (0, 20)], [(17, 24)]),
        ([(0.17, 20), (1, 10), (0.17, 20), (0, 10)], [(17, 51)]),
        ([(1, 10), (0, 9), (1, 10)], [(0, 29)]),
        ([(1, 10), (0, 10), (1, 10)], [(0, 11), (17, 30)]),
        ([(1, 200), (0, 3), (1, 10)], [(0, 201), (201, 213)]),
        ([(1, 150), (0.5, 1), (1, 200)], [(0, 150), (150, 351)]),
    ],
    ids=["blip", "padding", "hysteresis", "gap", "silence", "soft maximum", "forced split"],
)
def test_endpointing_rules(runs, spans):
    endpointer = Endpointer(VadOptions(onset_threshold=0.2, offset_threshold=0.15))
    assert [
        *endpointer.push(value for value, frame_count in runs for _ in range(frame_count)),
        *endpointer.close(),
    ] == spans


@given(runs=st.lists(st.tuples(st.sampled_from([0, 0.17, 0.5, 1]), st.integers(1, 12) | st.integers(1, 400))))
def test_spans_are_bounded_and_never_overlap(runs):
    endpointer = Endpointer(VadOptions())
    spans = [*endpointer.push(value for value, frame_count in runs for _ in range(frame_count)), *endpointer.close()]
    assert all(0 < end - start <= 312 for start, end in spans)
    assert all(earlier[1] <= later[0] for earlier, later in pairwise(spans))
