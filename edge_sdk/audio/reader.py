"""Reads a path, a file object, encoded bytes or an array as 16 kHz samples, and lists the recordings in a directory."""

import io
import math
import os
import shutil
import tempfile
from collections.abc import Generator, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from itertools import groupby
from numbers import Number
from pathlib import Path
from typing import IO, Any, Final, cast

import numpy as np
import soundfile
from numpy.typing import NDArray

from edge_sdk.audio.convert import BLOCK_FRAMES, Block, Buffer, Converter, check_sample_rate, reshape_to_frames
from edge_sdk.audio.decode import decode
from edge_sdk.audio.tracks import ChannelChoice, Tracks, convert_tracks
from edge_sdk.errors import AudioError
from edge_sdk.types import Floats

type Audio = str | os.PathLike[str] | IO[bytes] | bytes | NDArray[Any]
"""A path, a binary file object, the bytes of an encoded file, or samples."""

_SPOOL_BYTES: Final = 16 << 20
_SEEK_TO_END_S: Final = 1e9


def read_blocks(audio: Audio, *, sample_rate: int | None = None, channel: int | None = None) -> Iterator[Floats]:
    """Yield audio of any length in blocks of bounded size.

    An array needs `sample_rate`, and a file has its own. `channel` selects one by index, and by default all are mixed.
    """
    return _read_span(audio, sample_rate, channel, 0.0, None)


def read_tracks(
    audio: Audio, *, sample_rate: int | None = None, channel: ChannelChoice = None, stream_index: int = 0
) -> Iterator[Tracks]:
    """Yield audio as `read_blocks` does, but by default with one track per party of a call.

    `stream_index` selects among a container's audio streams.
    """
    with open_audio(audio) as source, closing(_decode_blocks(source, sample_rate, 0.0, stream_index)) as blocks:
        for (rate, channels), same_format in groupby(blocks, _get_format):
            yield from convert_tracks(same_format, rate, channels, channel)


def read(
    audio: Audio,
    *,
    sample_rate: int | None = None,
    channel: int | None = None,
    start_s: float | None = None,
    end_s: float | None = None,
) -> Floats:
    """Return a whole clip as 16 kHz mono, or its intersection with the span from `start_s` to `end_s`.

    The other arguments are those of `read_blocks`. Audio that cannot be read raises `AudioError`.
    """
    start_s = start_s or 0.0
    if not 0 <= start_s <= (start_s if end_s is None else end_s) < math.inf:
        raise AudioError(f"a span needs finite times with 0 <= start <= end, not {start_s} s to {end_s} s")
    return np.concatenate([np.empty(0, np.float32), *_read_span(audio, sample_rate, channel, start_s, end_s)])


def duration_s(path: Path) -> float:
    """Return the decoded duration of a recording, which can differ from its header, or raise `AudioError`.

    If the format is seekable, only its end is decoded.
    """
    with open_audio(path) as file:
        last_sample_s = end_s = 0.0
        for block in _decode_blocks(file, None, _SEEK_TO_END_S):
            end_s = block.end_s
            last_sample_s = end_s if len(block.frames) else last_sample_s
        if math.isclose(last_sample_s, end_s):
            return end_s
        return max(block.end_s for block in _decode_blocks(file, None, 0))  # the header's length was too large


def _read_span(
    audio: Audio, sample_rate: int | None, channel: int | None, start_s: float, end_s: float | None
) -> Iterator[Floats]:
    with open_audio(audio) as source, closing(_decode_blocks(source, sample_rate, start_s)) as blocks:
        for (rate, channels), same_format in groupby(_crop_blocks(blocks, start_s, end_s), _get_format):
            converter = Converter(rate, channels=channels, channel=channel)
            for block in same_format:
                if len(samples := converter.push(block.frames)):
                    yield samples
            if len(samples := converter.flush()):
                yield samples


@contextmanager
def open_audio(audio: Audio) -> Iterator[IO[bytes] | NDArray[Any]]:
    """Yield a seekable file, or an array. Within the context, a read failure is an `AudioError` that names the file."""
    try:
        with ExitStack() as resources:
            source: Any = audio
            if isinstance(audio, str | os.PathLike):
                source = resources.enter_context(Path(audio).open("rb"))
            elif isinstance(audio, Buffer):
                source = io.BytesIO(audio)
            elif isinstance(audio, io.TextIOBase):
                raise AudioError("the file is open as text: open it with mode 'rb'")
            elif not hasattr(audio, "read"):
                source = np.asarray(audio)
            if not (isinstance(source, np.ndarray) or source.seekable()):
                copy = resources.enter_context(tempfile.SpooledTemporaryFile(_SPOOL_BYTES))
                shutil.copyfileobj(source, copy)
                source = copy
            yield source
    except (AudioError, OSError, soundfile.LibsndfileError) as error:
        cause = getattr(error, "strerror", None) or error
        raise AudioError(f"{audio}: {cause}" if isinstance(audio, str | os.PathLike) else str(cause)) from error


def _decode_blocks(
    source: IO[bytes] | NDArray[Any], sample_rate: int | None, start_s: float, stream_index: int = 0
) -> Generator[Block]:
    if isinstance(source, np.ndarray):
        frames = reshape_to_frames(source)
        if sample_rate is None:
            raise AudioError("an array of samples needs its rate: pass sample_rate")
        check_sample_rate(sample_rate)
        for start in range(0, len(frames) or 1, BLOCK_FRAMES):
            yield Block(frames[start : start + BLOCK_FRAMES], sample_rate, start / sample_rate)
        return
    try:
        yield from decode(source, start_s=start_s, stream_index=stream_index)
    except (AudioError, soundfile.LibsndfileError) as error:
        if sample_rate is None:
            raise
        raise AudioError(f"{error}. If this is raw PCM, pass an array, as in np.frombuffer(data, np.int16)") from error


def _get_format(block: Block) -> tuple[float, int]:
    return block.sample_rate, block.frames.shape[1]


def _crop_blocks(blocks: Iterator[Block], start_s: float, end_s: float | None) -> Iterator[Block]:
    for frames, rate, block_start_s in blocks:
        position = round(block_start_s * rate)
        first = max(round(start_s * rate) - position, 0)
        last = None if end_s is None else max(round(end_s * rate) - position, 0)
        yield Block(frames[first:last], rate, block_start_s + first / rate)
        if last is not None and last <= len(frames):
            return


_SUFFIXES: Final = frozenset(
    ".3gp .aac .aif .aiff .amr .au .caf .flac .m4a .mka .mkv .mov .mp3 .mp4 .oga .ogg .opus .wav .webm .wma".split()  # noqa: SIM905
)


def find_recordings(path: Path) -> list[Path]:
    """List the non-hidden audio files under the directory `path`, recursively and sorted.

    If there are none, return `[path]`, so that reading it raises the appropriate error.
    """
    files = (
        file
        for file in path.rglob("*")
        if file.suffix.lower() in _SUFFIXES
        and not any(part.startswith(".") for part in file.relative_to(path).parts)
        and file.is_file()
    )
    return sorted(files) or [path]


def iter_clips(audio: Audio | Iterable[Audio]) -> Iterator[Audio]:
    """Yield the clips in a directory, or in a list of clips and directories. Any other `audio` is yielded as is."""
    if isinstance(audio, str | os.PathLike):
        files = find_recordings(Path(audio))
        yield from [audio] if files == [Path(audio)] else files
    elif isinstance(audio, list | tuple | set | Iterator) and not hasattr(audio, "read"):
        for item in audio:
            if isinstance(item, Number):
                raise AudioError("a list is treated as several clips: pass samples as a numpy array")
            yield from iter_clips(item)
    else:
        yield cast(Audio, audio)
