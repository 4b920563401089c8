import io
import sys
import tracemalloc

import av
import numpy as np
import pytest
import soundfile
import soxr

from edge_sdk.audio import read, read_blocks
from edge_sdk.errors import AudioError
from tests.support import make_utterance


class Pipe(io.BytesIO):
    def seekable(self):
        return False

    def seek(self, *_):
        raise io.UnsupportedOperation("seek")


def encode_with_ffmpeg(samples, rate, container, codec, **options):
    file = io.BytesIO()
    with av.open(file, "w", format=container, options=options) as output:
        output.metadata["title"] = "memo"
        track = output.add_stream(codec, rate=rate, layout="stereo")
        frame = av.AudioFrame.from_ndarray(np.stack([samples, samples]), format="fltp", layout="stereo")
        frame.sample_rate, frame.pts = rate, 0
        output.mux([*track.encode(frame), *track.encode(None)])
    return file.getvalue()


def compute_relative_error(decoded, original):
    return np.linalg.norm(decoded[: len(original)] - original) / np.linalg.norm(original)


@pytest.mark.parametrize(
    ("container", "subtype", "rate", "tolerance"),
    [
        ("WAV", "PCM_16", 16_000, 1e-4),
        ("WAV", "PCM_24", 48_000, 1e-4),
        ("WAV", "FLOAT", 22_050, 1e-4),
        ("WAV", "PCM_U8", 16_000, 0.03),
        ("WAV", "ULAW", 8_000, 0.03),
        ("WAV", "ALAW", 8_000, 0.03),
        ("AIFF", "PCM_16", 44_100, 1e-4),
        ("FLAC", "PCM_16", 24_000, 1e-4),
        ("OGG", "VORBIS", 44_100, 0.05),
        ("OGG", "OPUS", 48_000, 0.05),
        ("MP3", "MPEG_LAYER_III", 44_100, 0.05),
    ],
)
@pytest.mark.parametrize("name", ["clip.wav", "clip.raw"])
def test_a_file_is_decoded_by_its_content(tmp_path, make_sweep, encode_file, container, subtype, rate, tolerance, name):
    (tmp_path / name).write_bytes(encode_file(make_sweep(rate), rate, container, subtype))
    decoded = read(tmp_path / name)
    assert len(decoded) == 32_000
    assert compute_relative_error(decoded, make_sweep()) < tolerance


@pytest.mark.parametrize(
    ("container", "codec", "rate", "options"),
    [("ipod", "aac", 44_100, {}), ("webm", "libopus", 48_000, {"live": "1"})],
    ids=["m4a from a phone", "WebM from a browser, with no duration"],
)
def test_ffmpeg_decodes_other_formats(tmp_path, make_sweep, container, codec, rate, options):
    data = encode_with_ffmpeg(make_sweep(rate), rate, container, codec, **options)
    (tmp_path / "clip.wav").write_bytes(data)
    decoded = read(tmp_path / "clip.wav")
    assert len(decoded) == pytest.approx(32_000, abs=400)
    assert compute_relative_error(decoded, make_sweep()) < 0.05
    np.testing.assert_array_equal(read(Pipe(data)), decoded)
    np.testing.assert_allclose(read(data, start_s=0.5, end_s=1.5)[200:-200], decoded[8_200:23_800], atol=1e-3)


def test_a_truncated_webm_returns_its_remaining_audio(make_sweep):
    data = encode_with_ffmpeg(make_sweep(48_000), 48_000, "webm", "libopus", live="1")
    assert compute_relative_error(read(data[: len(data) * 3 // 4]), make_sweep()[:16_000]) < 0.05


def test_a_latin_1_title_is_ignored(make_sweep):
    data = encode_with_ffmpeg(make_sweep(44_100), 44_100, "ipod", "aac")
    assert b"memo" in data
    np.testing.assert_array_equal(read(data.replace(b"memo", "mémo".encode("latin-1"))), read(data))


def test_without_pyav_the_error_names_the_extra(monkeypatch, make_sweep):
    data = encode_with_ffmpeg(make_sweep(44_100), 44_100, "ipod", "aac")
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(AudioError, match=r"voicekin\[av\]"):
        read(data)


def test_a_playlist_is_not_followed(tmp_path, monkeypatch, make_sweep, encode_file):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "other.wav").write_bytes(encode_file(make_sweep()))
    with pytest.raises(AudioError, match="cannot be decoded"):
        read(b"ffconcat version 1.0\nfile other.wav\n")


def test_every_source_type_returns_the_same_samples(tmp_path, make_sweep, encode_file):
    data, path = encode_file(make_sweep(), subtype="FLOAT"), tmp_path / "grüße 1.wav"
    path.write_bytes(data)
    with path.open("rb") as file:
        for source in (path, str(path), file, data, bytearray(data), io.BytesIO(data), Pipe(data)):
            np.testing.assert_array_equal(read(source), make_sweep())
        assert not file.closed


@pytest.mark.parametrize("size", [b"\0\0\0\0", b"\xff\xff\xff\xff"])
@pytest.mark.parametrize("fields", [(4,), (40,), (4, 40)], ids=["riff", "data", "both"])
def test_a_wav_header_with_a_wrong_size(make_sweep, encode_file, size, fields):
    data = encode_file(np.stack([make_sweep(), make_sweep()], axis=1))
    corrupt = bytearray(data)
    for offset in fields:
        corrupt[offset : offset + 4] = size
    np.testing.assert_array_equal(read(bytes(corrupt)), read(data))


@pytest.mark.parametrize(("container", "min_samples"), [("WAV", 31_990), ("FLAC", 24_000), ("MP3", 28_000)])
def test_a_truncated_last_frame_is_dropped(make_sweep, encode_file, container, min_samples):
    data = encode_file(make_sweep(), container=container)
    decoded = read(data[:-7])
    assert len(decoded) >= min_samples
    np.testing.assert_allclose(decoded, read(data)[: len(decoded)], atol=1e-6)


def test_a_wav_without_samples_is_empty(encode_file):
    assert len(read(encode_file(np.empty(0)))) == 0


def test_a_long_mp3_has_no_click_between_blocks(make_sweep, encode_file):
    data = encode_file(np.tile(make_sweep(), 5), container="MP3")
    np.testing.assert_allclose(read(data), soundfile.read(io.BytesIO(data))[0], atol=1e-5)


@pytest.mark.parametrize(("start_s", "end_s"), [(0.5, 1.25), (None, 0.5), (1.5, None), (1.5, 9), (5, 6), (1, 1)])
def test_a_span_is_sample_accurate(make_sweep, encode_file, start_s, end_s):
    expected = make_sweep()[int((start_s or 0) * 16_000) : int((end_s or 2) * 16_000)]
    for source in (encode_file(make_sweep(), subtype="FLOAT"), make_sweep()):
        np.testing.assert_array_equal(read(source, sample_rate=16_000, start_s=start_s, end_s=end_s), expected)


@pytest.mark.parametrize(("start_s", "end_s"), [(-1, 1), (2, 1), (np.nan, 1), (0, np.inf)])
def test_an_invalid_span_is_rejected(make_sweep, encode_file, start_s, end_s):
    with pytest.raises(AudioError, match="0 <= start <= end"):
        read(encode_file(make_sweep()), start_s=start_s, end_s=end_s)


@pytest.mark.parametrize(
    ("content", "cause"), [(None, "No such file"), (b"", "empty"), (b"file,speaker\n" * 99, "cannot be decoded")]
)
def test_an_error_names_the_file_and_the_cause(tmp_path, content, cause):
    if content is not None:
        (tmp_path / "bad.wav").write_bytes(content)
    with pytest.raises(AudioError, match=rf"bad\.wav: .*{cause}"):
        read(tmp_path / "bad.wav")


def test_corruption_is_not_treated_as_end_of_file(make_sweep, encode_file):
    data = bytearray(encode_file(np.tile(make_sweep(), 10), container="FLAC"))
    data[len(data) // 3 : len(data) // 3 + 500] = bytes(500)
    with pytest.raises(AudioError, match="corrupt"):
        read(bytes(data))


def test_a_file_opened_as_text_is_rejected():
    with pytest.raises(AudioError, match="'rb'"):
        read(io.StringIO("RIFF"))


def test_three_hours_are_read_in_constant_memory(tmp_path, encode_file):
    path, seconds = tmp_path / "long.wav", 3 * 3600
    with path.open("wb") as file:
        file.write(encode_file(np.empty(0))[:40] + b"\xff\xff\xff\xff")
        file.truncate(44 + seconds * 32_000)  # sparse
    tracemalloc.start()
    length = sum(map(len, read_blocks(path)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert length == seconds * 16_000
    assert peak < 5e6


def test_raw_pcm_with_a_sample_rate_gets_a_hint(make_sweep):
    data = (make_sweep() * 32767).astype("<i2").tobytes()
    with pytest.raises(AudioError, match=r"raw PCM.*np\.frombuffer"):
        read(data, sample_rate=16_000)


def test_a_first_packet_with_the_aac_configuration_is_skipped(make_sweep):
    with av.open(file := io.BytesIO(), "w", format="ipod") as output:
        stream = output.add_stream("aac", rate=44_100, layout="mono")
        frame = av.AudioFrame.from_ndarray(make_sweep(44_100)[None], format="fltp", layout="mono")
        frame.sample_rate, frame.pts = 44_100, 1_025
        packets = [*stream.encode(frame), *stream.encode(None)]
        configuration = av.Packet(stream.codec_context.extradata[:2])
        configuration.stream, configuration.time_base = stream, packets[0].time_base
        configuration.pts = configuration.dts = 0
        output.mux([configuration, *packets])
    assert np.linalg.norm(read(file.getvalue())) == pytest.approx(np.linalg.norm(make_sweep()), rel=0.05)


@pytest.mark.parametrize(("container", "codec"), [("ipod", "aac"), ("webm", "libopus"), ("ogg", "libopus")])
@pytest.mark.parametrize("speech_tracks", [(0, 1), (2,), ()])
def test_the_first_audio_track_with_speech_is_scored(stub_recognizer, container, codec, speech_tracks):
    tone = np.sin(np.arange(96_000, dtype=np.float32) / 20) / 4
    with av.open(file := io.BytesIO(), "w", format=container) as output:
        streams = [output.add_stream(codec, rate=48_000, layout="mono", options={"b": "128k"}) for _ in range(3)]
        for index, stream in enumerate(streams):
            samples = soxr.resample(make_utterance(index, duration_s=2), 1, 3) if index in speech_tracks else tone
            frame = av.AudioFrame.from_ndarray(samples[None], format="fltp", layout="mono")
            frame.sample_rate, frame.pts = 48_000, 0
            output.mux([*stream.encode(frame), *stream.encode(None)])
    for source in (file.getvalue(), Pipe(file.getvalue())):
        speakers = [segment.voice.argmax() for segment in stub_recognizer.predict(source)]
        assert speakers == list(speech_tracks[:1])
