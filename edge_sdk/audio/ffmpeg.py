"""Decodes with FFmpeg, from the `av` extra."""

from collections.abc import Iterator
from itertools import groupby
from typing import IO, Final

import av
import numpy as np
from av.container import InputContainer

from edge_sdk.audio.convert import BLOCK_FRAMES, TIME_TOLERANCE_S, Block
from edge_sdk.errors import AudioError

_OPTIONS: Final = {
    # Playlists are excluded, because FFmpeg would open the files and URLs that they list.
    "format_whitelist": "aac,amr,asf,avi,caf,flac,matroska,mov,mp3,mpegts,ogg,wav",
    "protocol_whitelist": "none",
}
# The other formats store no timestamps, so FFmpeg estimates them.
_TIMED_FORMATS: Final = ("asf", "avi", "matroska", "mov", "mpegts", "ogg")
_MAX_GAP_S: Final = 12 * 3600


def decode_with_ffmpeg(file: IO[bytes], *, stream_index: int = 0, ignore_wav_length: bool = False) -> Iterator[Block]:
    """Yield one of the decodable audio streams from its start, with silence for the gaps in its timestamps."""
    options = _OPTIONS | {"ignore_length": str(int(ignore_wav_length))}
    try:
        with av.open(file, "r", options=options) as container:
            if not container.streams.audio:
                raise AudioError("the file has no audio track")
            if not (streams := _list_decodable_streams(container)):
                raise AudioError("cannot be decoded as audio: FFmpeg does not support its codec")
            has_timestamps = container.format.name.startswith(_TIMED_FORMATS)
            origin_s = None if container.start_time is None else container.start_time / av.time_base
            frames = _convert_to_float(_decode_frames(container, streams[stream_index]))
            yield from _fill_timestamp_gaps(frames, origin_s, has_timestamps=has_timestamps)
    except av.FFmpegError as error:
        raise AudioError(f"cannot be decoded as audio: {error.strerror}") from error


def count_decodable_streams(file: IO[bytes]) -> int:
    try:
        with av.open(file, "r", options=_OPTIONS) as container:
            return len(_list_decodable_streams(container))
    except av.FFmpegError:  # a format that only libsndfile reads
        return 1


def _list_decodable_streams(container: InputContainer) -> list[av.AudioStream]:
    return [stream for stream in container.streams.audio if stream.codec_context is not None]


def _decode_frames(container: InputContainer, stream: av.AudioStream) -> Iterator[av.AudioFrame]:
    failure = None
    for packet in container.demux(stream):
        if failure and packet.size:  # only the last frame may be truncated
            raise AudioError(f"the file is corrupt: {failure.strerror}") from failure
        try:
            yield from packet.decode()
        except av.FFmpegError as error:
            is_tag = bytes(packet).startswith((b"TAG", b"APETAGEX"))  # between concatenated MP3s
            # Some Android recorders store the AAC configuration as a packet too.
            is_configuration = (stream.codec_context.extradata or b"").startswith(bytes(packet))
            if not (is_tag or is_configuration):
                failure = error


def _convert_to_float(frames: Iterator[av.AudioFrame]) -> Iterator[tuple[av.AudioFrame, float | None]]:
    """Yield each frame as interleaved floats, with its timestamp. A resampler accepts only one input format."""
    for _, same_format in groupby(frames, lambda frame: (frame.format.name, frame.layout.name, frame.sample_rate)):
        resampler = av.AudioResampler(format="flt")
        for frame in same_format:
            for floats in resampler.resample(frame):
                yield floats, frame.time


def _fill_timestamp_gaps(
    frames: Iterator[tuple[av.AudioFrame, float | None]], origin_s: float | None, *, has_timestamps: bool
) -> Iterator[Block]:
    clock_s, previous_s = 0.0, None
    for frame, timestamp_s in frames:
        rate, channels = frame.sample_rate, len(frame.layout.channels)
        if has_timestamps and timestamp_s is not None:
            has_restarted = previous_s is not None and timestamp_s < previous_s - TIME_TOLERANCE_S
            if origin_s is None or has_restarted:
                origin_s = timestamp_s - clock_s
            previous_s, gap_s = timestamp_s, timestamp_s - origin_s - clock_s
            if gap_s > _MAX_GAP_S:
                raise AudioError(
                    f"the file is corrupt: its timestamps jump by {gap_s / 3600:.0f} hours at {clock_s:.0f} s"
                )
            for remaining in range(round(gap_s * rate) if gap_s > TIME_TOLERANCE_S else 0, 0, -BLOCK_FRAMES):
                yield (block := Block(np.zeros((min(remaining, BLOCK_FRAMES), channels), np.float32), rate, clock_s))
                clock_s = block.end_s
        yield (block := Block(frame.to_ndarray().reshape(-1, channels), rate, clock_s))
        clock_s = block.end_s
    if not clock_s:
        raise AudioError("the file's audio track is empty")
