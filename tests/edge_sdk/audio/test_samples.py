from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge_sdk.audio import Converter, read
from edge_sdk.errors import AudioError


def convert_chunks(chunks, rate, **options):
    converter = Converter(rate, **options)
    return np.concatenate([*map(converter.push, chunks), converter.flush()])


@pytest.mark.parametrize(
    ("dtype", "scale"), [("i2", 2**15), (">i2", 2**15), ("i4", 2**31), ("f2", 1), ("f4", 1), ("f8", 1), ("i1", 2**7)]
)
def test_every_sample_type_has_the_same_scale(make_sweep, dtype, scale):
    exact = np.round(make_sweep() * 128) / 128
    converted = read((exact * scale).astype(dtype), sample_rate=16_000)
    np.testing.assert_array_equal(converted, exact, strict=True)


def test_unsigned_bytes_are_centred():
    assert read(np.array([0, 128, 192], np.uint8), sample_rate=16_000).tolist() == [-1, 0, 0.5]


def test_floats_slightly_over_one_are_accepted(make_sweep):
    np.testing.assert_array_equal(read(make_sweep() * 3, sample_rate=16_000), make_sweep() * 3)


@pytest.mark.parametrize("length", [0, 1, 2, 399])
def test_a_tiny_clip_keeps_its_length(length):
    assert len(read(np.full(length, 0.1), sample_rate=16_000)) == length
    assert len(read(np.full(length, 0.1), sample_rate=48_000)) == round(length / 3)


@pytest.mark.parametrize("rate", [8_000, 22_050, 24_000, 44_100, np.int64(48_000), 96_000])
def test_every_sample_rate_returns_the_same_samples(make_sweep, rate):
    np.testing.assert_allclose(read(make_sweep(rate), sample_rate=rate), make_sweep(), atol=1e-4)


def test_sound_above_8_khz_does_not_alias():
    whistle = np.sin(2 * np.pi * 11_000 * np.arange(48_000) / 48_000)
    assert np.abs(read(whistle, sample_rate=48_000)[500:-500]).max() < 1e-4


@pytest.mark.parametrize(("rate", "cause"), [(None, "pass sample_rate"), *((r, "Hz") for r in (0, 16, np.nan, "8000"))])
def test_an_array_needs_a_valid_sample_rate(make_sweep, rate, cause):
    with pytest.raises(AudioError, match=cause):
        read(make_sweep(), sample_rate=rate)


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize(
    ("gains", "mixed"),
    [([1], 1), ([1, 1], 1), ([1, 0], 0.5), ([0, 1], 0.5), ([1, -1], 1), ([1, -0.9], 1), ([0, 0, 1, 0], 0.25)],
)
def test_no_channel_layout_cancels_in_the_downmix(make_sweep, axis, gains, mixed):
    samples = np.stack([gain * make_sweep() for gain in gains], axis=axis)
    np.testing.assert_allclose(read(samples, sample_rate=16_000), mixed * make_sweep(), atol=1e-6)


def test_channels_can_be_mixed_or_selected(make_sweep, encode_file):
    left, right = np.pad(make_sweep(), (0, 32_000)), np.pad(make_sweep(), (32_000, 0))
    call = encode_file(np.stack([left, right], axis=1), subtype="FLOAT")
    np.testing.assert_array_equal(read(call), (left + right) / 2)
    np.testing.assert_array_equal(read(call, channel=0), left)
    np.testing.assert_array_equal(read(call, channel=1), right)
    with pytest.raises(AudioError, match="no channel 2"):
        read(call, channel=2)


@pytest.mark.parametrize(
    ("chunk", "cause"),
    [
        (np.array([0.1, 12_000.0]), "32768"),
        (np.array([0.1, np.nan]), "NaN"),
        (np.array([0.1, -np.inf]), "infinity"),
        (np.array([1, 2], np.int64), "int64"),
        (np.zeros((2, 3, 4)), "shape"),
        (np.zeros((100, 100)), "channel"),
    ],
)
def test_an_invalid_chunk_raises_and_leaves_the_stream_unchanged(make_sweep, chunk, cause):
    samples, converter, parts = make_sweep(48_000), Converter(48_000), []
    for half in np.split(samples, 2):
        with pytest.raises(AudioError, match=cause):
            converter.push(chunk)
        parts.append(converter.push(half))
    np.testing.assert_array_equal(np.concatenate([*parts, converter.flush()]), convert_chunks([samples], 48_000))


@given(
    rate=st.sampled_from([8_000, 16_000, 44_100, 48_000]),
    channels=st.integers(1, 3),
    cuts=st.lists(st.integers(0, 24_000), max_size=30),
)
def test_bytes_split_anywhere_convert_like_one_array(rate, channels, cuts):
    samples = np.random.default_rng(0).integers(-9_000, 9_000, (12_000 // channels, channels), dtype=np.int16)
    data = samples.astype("<i2").tobytes()
    chunks = [data[start:end] for start, end in pairwise([0, *sorted(cuts), len(data)])]
    np.testing.assert_array_equal(convert_chunks(chunks, rate, channels=channels), read(samples, sample_rate=rate))


def test_the_caller_may_reuse_its_buffer():
    buffer = np.full(320, 0.5, np.float32)
    converted = Converter(16_000).push(buffer)
    buffer[:] = 0
    assert (converted == 0.5).all()


def test_a_stream_continues_after_a_flush(make_sweep):
    converter = Converter(44_100)
    first, second = (np.concatenate([converter.push(make_sweep(44_100)), converter.flush()]) for _ in range(2))
    np.testing.assert_array_equal(first, second)


@pytest.fixture(scope="module")
def speech(sample_voice):
    return read(sample_voice, end_s=20)


@pytest.mark.parametrize("length", [128, 320, 320_000])
@pytest.mark.parametrize("gain", [1, 0.01, 32_768])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_float_bytes_are_rejected_with_a_hint(speech, dtype, gain, length):
    samples = np.pad(speech * gain, (1_000, 0)).astype(dtype)
    converter, outputs = Converter(16_000), []
    chunks = (samples[start : start + length].tobytes() for start in range(0, len(samples), length))
    with pytest.raises(AudioError, match=rf"16-bit PCM.*np\.frombuffer\(data, np\.{dtype}\)"):
        outputs.extend(map(converter.push, chunks))
    assert len(outputs) * length < 16_000
    np.testing.assert_array_equal(converter.push(speech), speech)


@pytest.mark.parametrize("gain", [0.001, 0.1, 1, 30])
@pytest.mark.parametrize("channels", [[1], [0, 1], [1, 0], [1, -1]])
def test_pcm_is_never_mistaken_for_floats(speech, gain, channels):
    pcm = (np.outer(speech * gain, channels).clip(-1, 1) * 32_767).astype("<i2")
    for chunk in np.split(pcm, 2_500):
        assert len(Converter(16_000, channels=len(channels)).push(chunk.tobytes())) == 128
