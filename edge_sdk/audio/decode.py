"""Selects the decoder for each recording in a file: libsndfile if it can decode all of it, otherwise FFmpeg."""

import io
from collections.abc import Iterator
from importlib.util import find_spec
from itertools import pairwise
from struct import Struct
from types import SimpleNamespace
from typing import IO, Any, Final

import soundfile

from edge_sdk.audio.container_repair import ByteRange, FileSlice, read_at, split_concatenated
from edge_sdk.audio.convert import TIME_TOLERANCE_S, Block
from edge_sdk.audio.matroska import check_matroska
from edge_sdk.audio.sndfile import Mp3LengthError, SequentialSoundFile, decode_with_sndfile
from edge_sdk.errors import AudioError

_MAX_WAV_BYTES: Final = 1 << 32

_OGG_PAGE_HEADER: Final = Struct("<4s2xq12xB")
_OPUS_TICKS_PER_SECOND: Final = 48_000


def decode(file: IO[bytes], *, start_s: float, stream_index: int) -> Iterator[Block]:
    """Yield contiguous blocks of one audio stream of a seekable `file`, from `start_s` or earlier to the end."""
    size = file.seek(0, io.SEEK_END)
    if size == 0:
        raise AudioError("the file is empty")
    if stream_index:
        yield from _require_ffmpeg(_strip_filename(file), "for several audio tracks", stream_index=stream_index)
        return
    byte_ranges, offset_s = split_concatenated(file, size), 0.0
    for byte_range in byte_ranges:
        recording = file if byte_range == ByteRange(0, size) else io.BufferedReader(FileSlice(file, byte_range))
        # A recording's start time is known only after decoding the previous ones, so only the last can seek.
        seek_s = max(start_s - offset_s, 0) if byte_range is byte_ranges[-1] else 0
        for block in _decode_recording(_strip_filename(recording), byte_range.end - byte_range.start, seek_s):
            yield block._replace(start_s=offset_s + block.start_s) if offset_s else block
        offset_s += block.end_s


def count_audio_streams(file: IO[bytes]) -> int:
    """Return the number of audio streams (tracks) in a seekable `file` that can be decoded."""
    if not find_spec("av"):
        return 1
    from edge_sdk.audio.ffmpeg import count_decodable_streams

    file.seek(0)
    return count_decodable_streams(_strip_filename(file))


def _strip_filename(file: IO[bytes]) -> Any:
    """Return a proxy of `file` without a `name`, so that the format is detected from the content.

    Both libraries prefer the file extension: soundfile treats any *.raw as headerless PCM.
    """
    methods = ("read", "readinto", "seek", "seekable", "tell")
    return SimpleNamespace(**{name: getattr(file, name) for name in methods if hasattr(file, name)})


def _decode_recording(file: IO[bytes], size: int, start_s: float) -> Iterator[Block]:
    """Yield at least one block of a single recording. The last block ends at the end of the recording."""
    if _is_opus_with_gaps(file) and find_spec("av"):  # libsndfile would remove the gaps
        yield from _require_ffmpeg(file, "Ogg Opus with gaps")
        return
    check_matroska(file)
    file.seek(0)
    try:
        sound = SequentialSoundFile(file)
    except soundfile.LibsndfileError:
        yield from _require_ffmpeg(file, "not WAV, FLAC, Ogg or MP3; for m4a and WebM")
        return
    with sound:
        if size > _MAX_WAV_BYTES and sound.format in ("WAV", "WAVEX"):
            yield from _require_ffmpeg(
                file, "a WAV header cannot describe over 4 GiB; to read the rest", ignore_wav_length=True
            )
            return
        try:
            for block in decode_with_sndfile(sound, file, start_s):
                yield block
        except Mp3LengthError:
            reason = "this MP3 is longer than its header declares, as streamed and concatenated ones are; for the rest"
            for frames, rate, remainder_start_s in _require_ffmpeg(file, reason):
                overlap = max(round((block.end_s - remainder_start_s) * rate), 0)
                if overlap < len(frames):
                    yield Block(frames[overlap:], rate, remainder_start_s + overlap / rate)


def _require_ffmpeg(file: IO[bytes], reason: str, **options: Any) -> Iterator[Block]:
    if not find_spec("av"):
        raise AudioError(f"{reason}, run: pip install 'voicekin[av]'")
    from edge_sdk.audio.ffmpeg import decode_with_ffmpeg

    file.seek(0)
    return decode_with_ffmpeg(file, **options)


def _is_opus_with_gaps(file: IO[bytes]) -> bool:
    """Return True if `file` is Ogg Opus with timestamp gaps, as call recordings have.

    A page has a gap if its duration exceeds its packet count times the smallest packet duration of any page.
    """
    if read_at(file, 28, 8) != b"OpusHead":
        return False
    pages, position = [], 0
    header_size = _OGG_PAGE_HEADER.size
    while len(header := read_at(file, position, header_size)) == header_size and header.startswith(b"OggS"):
        _, time, count = _OGG_PAGE_HEADER.unpack(header)
        lengths = file.read(count)
        position += header_size + count + sum(lengths)
        if time > 0 and (packets := count - lengths.count(255)):
            pages.append((time, packets))
    steps = [(time - earlier, packets) for (earlier, _), (time, packets) in pairwise(pages)]
    packet_ticks = min((ticks / packets for ticks, packets in steps[:-1]), default=0)  # the last page is trimmed
    return packet_ticks > 0 and any(
        ticks - packet_ticks * packets > TIME_TOLERANCE_S * _OPUS_TICKS_PER_SECOND for ticks, packets in steps
    )
