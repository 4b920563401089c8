"""Encodes 16 kHz samples in the formats, and with the defects, that real files have."""

import io
from fractions import Fraction

import av
import numpy as np
import soundfile
import soxr


def encode_with_sndfile(samples, sample_rate, container, subtype=None):
    resampled = soxr.resample(samples, 16_000, sample_rate)
    soundfile.write(file := io.BytesIO(), resampled, sample_rate, subtype, format=container)
    return file.getvalue()


def encode_with_ffmpeg(tracks, container, codec, *, config_packet_first=False, options=None):
    """Each of `tracks` maps start times in seconds to samples."""
    with av.open(file := io.BytesIO(), "w", format=container, options=options) as output:
        streams = [output.add_stream(codec, rate=48_000, layout="mono") for _ in tracks]
        output.start_encoding()
        for stream, track in zip(streams, tracks, strict=True):
            packets = []
            for start_s, samples in track.items():
                frame = av.AudioFrame.from_ndarray(soxr.resample(samples, 16_000, 48_000)[None], "fltp", "mono")
                frame.sample_rate, frame.time_base, frame.pts = 48_000, Fraction(1, 48_000), start_s * 48_000
                packets += stream.encode(frame)
            if config_packet_first:
                config = av.Packet(stream.codec_context.extradata)
                config.stream, config.time_base = stream, packets[0].time_base
                config.pts = config.dts = packets[0].pts - 1
                packets.insert(0, config)
            output.mux([*packets, *stream.encode(None)])
    return file.getvalue()


def encode_valid_files(speech):
    """Return the contents of files by name. `speech` has two sentences of 4.8 s."""
    first, second = np.split(speech, [76_800])
    padded, tone = np.pad(speech, 8_000), 0.3 * np.sin(np.arange(len(speech), dtype=np.float32) / 5)
    wav, flac = encode_with_sndfile(speech, 16_000, "WAV"), encode_with_sndfile(speech, 16_000, "FLAC")
    cover_art = b"ID3\3\0\0\0\x08\0\0" + b"\xff\xfb" * 2**16 + bytes(99)
    mp3s = encode_with_sndfile(first, 44_100, "MP3") + encode_with_sndfile(second, 22_050, "MP3")
    fragmented = {"movflags": "frag_keyframe+empty_moov", "frag_duration": "1000000"}
    return {
        **{f"{rate}.wav": encode_with_sndfile(padded, rate, "WAV") for rate in (8_000, 22_050, 44_100, 48_000)},
        "44100.mp3": encode_with_sndfile(padded, 44_100, "MP3"),
        "16000.opus": encode_with_sndfile(padded, 16_000, "OGG", "OPUS"),
        "48000.opus": encode_with_sndfile(padded, 48_000, "OGG", "OPUS"),
        "tagged.wav": wav + b"LIST\4\0\0\0INFO",
        "unfinished.wav": wav[:40] + (2048).to_bytes(4, "little") + wav[44:-1001],
        "truncated.flac": flac[:-1001],
        "joined.wav": encode_with_sndfile(first, 16_000, "WAV") + encode_with_sndfile(second, 44_100, "WAV", "PCM_24"),
        "joined.flac": encode_with_sndfile(first, 16_000, "FLAC") + encode_with_sndfile(second, 44_100, "FLAC"),
        "joined.ogg": encode_with_sndfile(first, 22_050, "OGG") + encode_with_sndfile(second, 48_000, "OGG", "OPUS"),
        "joined.mp3": cover_art + mp3s,
        "joined-without-headers.mp3": mp3s.replace(b"Xing", bytes(4)),
        "live.webm": encode_with_ffmpeg([{0: speech}], "webm", "libopus", options={"live": "1"}),
        "paused.webm": encode_with_ffmpeg([{0: first, 25: second}], "webm", "libopus"),
        "paused.opus": encode_with_ffmpeg([{0: first, 25: second}], "ogg", "libopus"),
        "second-track.webm": encode_with_ffmpeg([{0: tone}, {0: speech}], "webm", "libopus"),
        "second-track.opus": encode_with_ffmpeg([{0: tone}, {0: speech}], "ogg", "libopus"),
        "phone.m4a": encode_with_ffmpeg([{0: speech}], "mp4", "aac"),
        "fragmented.m4a": encode_with_ffmpeg([{0: speech}], "mp4", "aac", options=fragmented),
        "second-track.m4a": encode_with_ffmpeg([{0: tone}, {0: speech}], "mp4", "aac"),
        "config-packet-first.m4a": encode_with_ffmpeg([{0: speech}], "mp4", "aac", config_packet_first=True),
    }


def encode_corrupt_files(speech):
    """Return the contents of files whose middle third is overwritten with zeros or with random bytes, by name."""
    originals = {
        "flac": encode_with_sndfile(speech, 16_000, "FLAC"),
        "mp3": encode_with_sndfile(speech, 16_000, "MP3"),
        "ogg": encode_with_sndfile(speech, 16_000, "OGG"),
        "opus": encode_with_sndfile(speech, 16_000, "OGG", "OPUS"),
        "webm": encode_with_ffmpeg([{0: speech}], "webm", "libopus"),
        "m4a": encode_with_ffmpeg([{0: speech}], "mp4", "aac"),
    }
    return {
        f"{kind}.{suffix}": data[: len(data) // 3] + make_bytes(len(data) // 3) + data[len(data) // 3 * 2 :]
        for suffix, data in originals.items()
        for kind, make_bytes in (("zeroed", bytes), ("random", np.random.default_rng(0).bytes))
    }


def encode_speex_header():
    """Return the first page of an Ogg Speex file."""
    page, crc = b"OggS\0\2" + bytes(20) + b"\1\x50" + b"Speex   1.2.1".ljust(80, b"\0"), 0
    for byte in page:
        crc ^= byte << 24
        for _ in range(8):
            crc = crc << 1 ^ (0x104C11DB7 if crc >> 31 else 0)
    return page[:22] + crc.to_bytes(4, "little") + page[26:]
