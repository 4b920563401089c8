"""A file decodes to the whole recording with correct times, or raises an error that names the cause."""

import io
import struct
import sys
from contextlib import suppress
from fractions import Fraction

import av
import numpy as np
import pytest
import soxr
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.signal import correlate

from edge_sdk.audio import duration_s, read
from edge_sdk.errors import AudioError

RATE = 16_000
NO_XING = {"write_xing": "0"}
VARIABLE = {"flags": "+qscale", "global_quality": "236"}
ID3V1 = b"TAG" + b"memo".ljust(125, b"\0")


@pytest.fixture(scope="module")
def speech(sample_voice):
    """Two excerpts of 6 s each. The pauses are removed, so that cross-correlation can locate every second."""
    steps = read(sample_voice, end_s=30).reshape(-1, 320)
    return np.split(steps[steps.std(axis=1) > 0.01][:600].ravel(), 2)


@pytest.fixture
def hide_av(monkeypatch):
    return lambda: monkeypatch.setitem(sys.modules, "av", None)


def resample_to(samples, rate):
    return soxr.resample(samples, RATE, rate)


def mux(pieces, container, codec, rate=48_000, layout="mono", options=None, codec_options=None):
    """Return the bytes of a file written by FFmpeg. `pieces` maps start times in seconds to samples."""
    file = io.BytesIO()
    with av.open(file, "w", format=container, options=options or {}) as output:
        track = output.add_stream(codec, rate=rate, layout=layout, options=codec_options or {})
        for start_s, samples in pieces.items():
            planes = np.stack([resample_to(samples, rate)] * (2 if layout == "stereo" else 1))
            for start in range(0, planes.shape[1], 960):
                frame = av.AudioFrame.from_ndarray(planes[:, start : start + 960].copy(), "fltp", layout)
                frame.sample_rate, frame.time_base, frame.pts = rate, Fraction(1, rate), start_s * rate + start
                output.mux(track.encode(frame))
        output.mux(track.encode(None))
    return file.getvalue()


def encode_vbr_mp3(samples, rate=44_100):
    """As `ffmpeg -q:a 2 -f mp3 -` writes it. The loud start makes the file seem shorter than it is."""
    samples = samples.copy()
    samples[:800] = np.random.default_rng(0).uniform(-0.5, 0.5, 800)
    return mux({0: samples}, "mp3", "libmp3lame", rate, options=NO_XING, codec_options=VARIABLE)


def make_id3v2_tag(picture):
    frame = b"APIC" + struct.pack(">IH", len(picture), 0) + picture
    return b"ID3\3\0\0" + bytes(len(frame) >> shift & 127 for shift in (21, 14, 7, 0)) + frame


def make_apev2_tag(value):
    item = struct.pack("<II", len(value), 2) + b"Cover\0" + value
    header, footer = (b"APETAGEX" + struct.pack("<4I8x", 2000, len(item) + 32, 1, f << 29) for f in (5, 4))
    return header + item + footer


def assert_contains(decoded, pieces, tolerance_s=0.01):
    """Assert that each piece's first and last second are at the expected time, and that the last piece is the end."""
    for start_s, samples in pieces.items():
        for offset in (1_600, len(samples) - RATE):
            second = samples[offset : offset + RATE]
            position = correlate(decoded, second, "valid").argmax()
            assert (position - offset) / RATE == pytest.approx(start_s, abs=tolerance_s)
            assert np.corrcoef(decoded[position : position + RATE], second)[0, 1] > 0.8
    assert (len(decoded) - len(samples)) / RATE == pytest.approx(start_s, abs=tolerance_s + 0.06)


def assert_spans_agree(data):
    whole = read(data)
    for start_s, end_s in ((1, 2), (1, 11), (5, 7), (8, 9), (10, 11)):
        span, expected = read(data, start_s=start_s, end_s=end_s), whole[start_s * RATE : end_s * RATE]
        assert len(span) == pytest.approx(len(expected), abs=1)
        # After a change of rate the samples may fall between those of the whole, so compare the level of each 10 ms.
        levels, expected_levels = (each[800:15_200].reshape(-1, 160).std(axis=1) for each in (span, expected))
        np.testing.assert_allclose(levels, expected_levels, rtol=0.1, atol=0.003)
    assert len(read(data, start_s=99)) == 0


def test_a_variable_bitrate_mp3_without_its_header(speech, hide_av):
    data = encode_vbr_mp3(whole := np.concatenate(speech))
    assert_contains(read(data), {0: whole}, 0.03)
    assert_spans_agree(data)
    hide_av()
    for start_s in (0, 11):
        with pytest.raises(AudioError, match=r"longer than.*voicekin\[av\]"):
            read(data, start_s=start_s)


@pytest.mark.parametrize("options", [{}, NO_XING], ids=["with Xing", "without"])
@pytest.mark.parametrize(("rate", "layout"), [(48_000, "mono"), (22_050, "mono"), (48_000, "stereo")])
@pytest.mark.parametrize(
    "tags",
    [b"", ID3V1, ID3V1 + make_id3v2_tag(np.random.default_rng(0).bytes(90_000))],
    ids=["bare", "ID3v1", "a cover"],
)
def test_two_concatenated_mp3s(speech, options, rate, layout, tags):
    options = options | {"id3v2_version": "0"}
    first = mux({0: speech[0]}, "mp3", "libmp3lame", 48_000, options=options)
    data = first + tags + mux({0: speech[1]}, "mp3", "libmp3lame", rate, layout, options)
    assert_contains(read(data), {0: speech[0], 6: speech[1]}, 0.13)  # an MP3 has silent frames at both ends
    assert_spans_agree(data)


@pytest.mark.parametrize("options", [{}, NO_XING], ids=["with Xing", "without"])
@pytest.mark.parametrize("rate", [8_000, 22_050, 44_100])
@pytest.mark.parametrize(
    "tags",
    [b"", ID3V1, make_apev2_tag(b"cover" * 9_000) + ID3V1, bytes(9_000)],
    ids=["bare", "ID3v1", "APE", "padding"],
)
def test_an_ordinary_mp3_needs_no_extra(speech, hide_av, options, rate, tags):
    data = mux({0: speech[0]}, "mp3", "libmp3lame", rate, options=options) + tags
    hide_av()
    assert_contains(read(data), {0: speech[0]}, 0.15)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (("OGG", "OPUS", 48_000), ("OGG", "OPUS", 48_000)),
        (("OGG", "OPUS", 16_000), ("OGG", "OPUS", 48_000)),
        (("OGG", "VORBIS", 44_100), ("OGG", "VORBIS", 22_050)),
        (("OGG", "VORBIS", 44_100), ("OGG", "OPUS", 24_000)),
        (("FLAC", "PCM_16", 16_000), ("FLAC", "PCM_24", 44_100)),
        (("WAV", "PCM_16", 16_000), ("WAV", "FLOAT", 44_100)),
        (("AIFF", "PCM_16", 16_000), ("AIFF", "PCM_16", 44_100)),
        (("OGG", "VORBIS", 16_000), ("FLAC", "PCM_16", 44_100)),
        (("FLAC", "PCM_16", 16_000), ("WAV", "PCM_16", 44_100)),
        (("WAV", "PCM_16", 16_000), ("OGG", "OPUS", 48_000)),
    ],
    ids=str,
)
def test_concatenated_files_need_no_extra(speech, encode_file, hide_av, first, second):
    data = b"".join(
        encode_file(resample_to(samples, rate), rate, container, subtype)
        for samples, (container, subtype, rate) in zip(speech, (first, second), strict=True)
    )
    hide_av()
    assert_contains(read(data), {0: speech[0], 6: speech[1]})
    assert_spans_agree(data)


@pytest.mark.parametrize(
    ("container", "codec", "options"),
    [
        ("ogg", "libopus", {"fflags": "+bitexact"}),  # both get the same serial number
        ("webm", "libopus", {"live": "1"}),
        ("webm", "libopus", {}),
        ("ipod", "aac", {}),
    ],
)
def test_a_long_mono_file_followed_by_a_short_stereo_one(speech, container, codec, options):
    short = speech[1][: 3 * RATE]
    data = mux({0: speech[0]}, container, codec, options=options)
    data += mux({0: short}, container, codec, 24_000, "stereo", options)
    assert_contains(read(data), {0: speech[0], 6: short}, 0.03)


@pytest.mark.parametrize(("rate", "layout"), [(22_050, "mono"), (48_000, "mono"), (44_100, "stereo")])
@pytest.mark.parametrize("container", ["adts", "mpegts"])
def test_aac_that_changes_its_rate_or_its_channels(speech, container, rate, layout):
    data = mux({0: speech[0]}, container, "aac", 44_100) + mux({0: speech[1]}, container, "aac", rate, layout)
    assert_contains(read(data), {0: speech[0], 6: speech[1]}, 0.1)
    assert_spans_agree(data)


def test_two_concatenated_wavs_without_sizes(speech, encode_file):
    files = (
        encode_file(resample_to(samples, rate), rate) for samples, rate in zip(speech, (16_000, 44_100), strict=True)
    )
    data = b"".join(file[:40] + b"\xff" * 4 + file[44:] for file in files)
    assert_contains(read(data), {0: speech[0], 6: speech[1]})


@pytest.mark.parametrize("order", [1, -1], ids=["MP3 first", "WAV first"])
def test_an_mp3_concatenated_with_a_wav(speech, encode_file, order):
    data = b"".join([mux({0: speech[0]}, "mp3", "libmp3lame"), encode_file(speech[1])][::order])
    assert_contains(read(data), dict(zip((0, 6), speech[::order], strict=True)), 0.13)


def set_data_size(data, declared_size):
    """Return a WAV or AIFF whose header declares `declared_size` bytes, as a killed recorder leaves it."""
    data, order = bytearray(data), "<" if data.startswith(b"RIFF") else ">"
    offset = data.index(b"data" if order == "<" else b"SSND") + 4
    struct.pack_into(f"{order}I", data, 4, offset - 4 + declared_size)
    struct.pack_into(f"{order}I", data, offset, declared_size)
    return bytes(data)


@pytest.mark.parametrize("declared_size", [2_048, 2_049, 100_000])
@pytest.mark.parametrize("channels", [1, 2])
@pytest.mark.parametrize(
    ("container", "subtype"),
    [("WAV", "PCM_16"), ("WAVEX", "PCM_24"), ("WAV", "FLOAT"), ("WAV", "ULAW"), ("WAV", "PCM_U8"), ("AIFF", "PCM_16")],
)
def test_a_stale_header_is_repaired(speech, encode_file, hide_av, container, subtype, channels, declared_size):
    data = encode_file(np.stack([np.concatenate(speech)] * channels, axis=1), RATE, container, subtype)
    hide_av()
    np.testing.assert_array_equal(read(killed := set_data_size(data, declared_size)), read(data))
    np.testing.assert_array_equal(read(killed, start_s=8, end_s=9), read(data, start_s=8, end_s=9))


@pytest.mark.parametrize("declared_size", [0, 2_048])
@pytest.mark.parametrize("subtype", ["IMA_ADPCM", "MS_ADPCM", "GSM610", "G721_32"])
def test_a_stale_compressed_wav_header_is_repaired(speech, encode_file, subtype, declared_size):
    data = encode_file(resample_to(speech[0], 8_000), 8_000, subtype=subtype)
    assert_contains(read(set_data_size(data, declared_size)), {0: speech[0]})


@pytest.mark.parametrize(
    "tail",
    [b"LIST\x05\0\0\0INFOx\0id3 \0\x40\0\0" + b"x" * 0x4000, make_id3v2_tag(b"cover" * 999), ID3V1],
    ids=["chunks", "ID3v2", "ID3v1"],
)
@pytest.mark.parametrize("subtype", ["PCM_16", "PCM_24", "IMA_ADPCM", "GSM610", "G721_32"])
def test_trailing_wav_tags_are_not_decoded_as_audio(speech, encode_file, hide_av, subtype, tail):
    data = encode_file(speech[0][:-1], subtype=subtype)
    hide_av()
    np.testing.assert_array_equal(read(data + tail)[: 6 * RATE - 1], read(data)[: 6 * RATE - 1])
    assert len(read(data + tail)) == pytest.approx(len(read(data)), abs=0 if "PCM_" in subtype else 320)


@pytest.mark.parametrize("subtype", ["GSM610", "G721_32", "IMA_ADPCM", "MS_ADPCM", "NMS_ADPCM_32"])
def test_a_telephone_wav(speech, encode_file, hide_av, subtype):
    data = encode_file(resample_to(whole := np.concatenate(speech), 8_000), 8_000, subtype=subtype)
    hide_av()
    assert_contains(read(data), {0: whole})
    assert_spans_agree(data)


@pytest.mark.parametrize(
    ("container", "codec"),
    [("webm", "libopus"), ("matroska", "aac"), ("ipod", "aac"), ("mpegts", "aac"), ("ogg", "libopus")],
)
def test_a_gap_in_the_timestamps_is_silence(speech, container, codec):
    data = mux(pieces := {0: speech[0], 26: speech[1]}, container, codec)
    decoded = read(data)
    assert_contains(decoded, pieces, 0.03)
    assert not decoded[8 * RATE : 24 * RATE].any()
    np.testing.assert_allclose(read(data, start_s=28, end_s=29)[200:-200], decoded[28 * RATE :][200:15_800], atol=0.05)


def test_a_recording_cut_from_a_live_stream_starts_at_zero(speech):
    assert_contains(read(mux({3_600: speech[0]}, "webm", "libopus")), {0: speech[0]}, 0.03)


def test_a_gap_of_days_is_rejected(speech):
    with pytest.raises(AudioError, match="timestamps jump by 48 hours at 6 s"):
        read(mux({0: speech[0], 48 * 3_600: speech[1]}, "webm", "libopus"))


@pytest.mark.parametrize("subtype", ["OPUS", "VORBIS"])
def test_a_lost_ogg_page_raises(speech, encode_file, subtype):
    data = bytearray(encode_file(np.concatenate(speech), RATE, "OGG", subtype))
    data[len(data) // 2 : len(data) // 2 + 50] = bytes(50)
    with pytest.raises(AudioError, match=r"corrupt.* s of it are missing"):
        read(bytes(data))


@pytest.mark.parametrize("subtype", ["OPUS", "VORBIS"])
def test_a_truncated_ogg_returns_its_complete_pages(speech, encode_file, hide_av, subtype):
    data = encode_file(np.concatenate(speech), RATE, "OGG", subtype)
    hide_av()
    decoded = read(data[:-100])
    assert len(decoded) > 10 * RATE
    np.testing.assert_array_equal(decoded, read(data)[: len(decoded)])


def test_a_flac_without_a_length(speech, encode_file, hide_av):
    data = bytearray(whole := encode_file(speech[0], container="FLAC"))
    data[22:26] = bytes(4)
    hide_av()
    np.testing.assert_array_equal(read(bytes(data)), read(whole))
    np.testing.assert_array_equal(read(bytes(data), start_s=2), read(whole, start_s=2))
    assert len(read(bytes(data), start_s=9)) == 0


def test_a_corrupt_mp3_region_raises(speech):
    data = bytearray(mux({0: np.concatenate(speech)}, "mp3", "libmp3lame", 44_100))
    data[30_000:46_000] = np.random.default_rng(0).bytes(16_000)
    with pytest.raises(AudioError, match="corrupt"):
        read(bytes(data))


@pytest.mark.parametrize("make_bytes", [bytes, np.random.default_rng(0).bytes], ids=["zeros", "random"])
@pytest.mark.parametrize(("container", "codec"), [("webm", "libopus"), ("matroska", "aac"), ("ipod", "aac")])
def test_a_corrupt_region_is_not_decoded_as_a_pause(speech, container, codec, make_bytes):
    data = bytearray(mux({0: np.concatenate(speech)}, container, codec))
    data[len(data) // 3 : len(data) // 3 * 2] = make_bytes(len(data) // 3)
    with pytest.raises(AudioError, match="corrupt"):
        read(bytes(data))


def test_trailing_zeros_of_a_webm_are_ignored(speech):
    assert_contains(read(mux({0: speech[0]}, "webm", "libopus") + bytes(9_000)), {0: speech[0]}, 0.03)


def test_a_stale_rf64_header_is_repaired(speech, encode_file):
    data = bytearray(whole := encode_file(speech[0], container="RF64"))
    struct.pack_into("<3Q", data, 20, 2_144, 2_048, 1_024)
    np.testing.assert_array_equal(read(bytes(data)), read(whole))


def test_a_wav_is_read_past_4_gib(tmp_path, speech, encode_file):
    rate, seconds = 192_000, 351
    data = encode_file(np.stack([resample_to(speech[0][:RATE], rate)] * 8, axis=1), rate, subtype="DOUBLE")
    samples = data.index(b"data") + 8
    with (tmp_path / "long.wav").open("wb") as file:
        file.write(data[: samples - 4] + b"\xff" * 4)
        file.seek(samples + seconds * rate * 64)  # sparse
        file.write(data[samples:])
    assert np.corrcoef(read(tmp_path / "long.wav", start_s=seconds), speech[0][:RATE])[0, 1] > 0.99


@pytest.fixture(scope="module")
def small_files(speech, encode_file):
    clip = speech[0][:8_000]
    files = [encode_file(clip, container=container) for container in ("WAV", "AIFF", "RF64", "FLAC", "OGG", "MP3")]
    files += [mux({0: clip}, *kind) for kind in (("webm", "libopus"), ("ipod", "aac"), ("ogg", "libopus"))]
    return [*files, ID3V1, make_id3v2_tag(b"cover"), make_apev2_tag(b"cover")]


@settings(max_examples=300)
@given(st.lists(st.tuples(st.integers(0, 11), st.none() | st.integers(0, 400)), min_size=1, max_size=3))
def test_any_concatenation_of_truncated_files_returns_samples_or_an_audio_error(small_files, pieces):
    with suppress(AudioError):
        assert np.isfinite(read(b"".join(small_files[index][:length] for index, length in pieces))).all()


def test_the_duration_ignores_a_wrong_header(tmp_path, speech, encode_file):
    mp3 = mux({0: speech[0]}, "mp3", "libmp3lame")
    quiet_start = mux({0: np.pad(speech[0], (RATE, 0))}, "mp3", "libmp3lame", options=NO_XING, codec_options=VARIABLE)
    for data in (
        encode_file(speech[0]),
        encode_file(speech[0][:0]),
        set_data_size(encode_file(speech[0]), 2_048),
        encode_file(speech[0], container="FLAC")[:50_000],
        encode_file(speech[0], RATE, "OGG", "OPUS") * 2,
        mux({0: speech[0], 26: speech[1]}, "webm", "libopus"),
        encode_vbr_mp3(speech[0]),
        mp3[:20_000],
        quiet_start,
        mp3 + quiet_start,
    ):
        (tmp_path / "clip").write_bytes(data)
        assert duration_s(tmp_path / "clip") == pytest.approx(len(read(data)) / RATE, abs=0.001)
