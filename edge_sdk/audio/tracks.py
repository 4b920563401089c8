"""Converts audio to 16 kHz mono tracks: the mix, one channel, or each party of a call without crosstalk."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from edge_sdk.audio.calls import CallDetector, detect_calls
from edge_sdk.audio.convert import Block, Buffer, Converter, check_channels
from edge_sdk.audio.crosstalk import CrosstalkGate
from edge_sdk.errors import AudioError
from edge_sdk.types import Floats

type ChannelChoice = int | Sequence[int] | Literal["each", "mix"] | None
"""One unprocessed channel, several or all as separate speakers, or the mix. None mixes everything except a call."""
type Tracks = dict[int | None, Floats]
"""The next samples by channel index, or under None those of the mix. All have the same length."""


def should_split_channels(channel: ChannelChoice) -> bool:
    """Return True if `channel` requests one speaker per channel."""
    return channel == "each" or (isinstance(channel, list | tuple | range) and len(channel) > 0)


class TrackConverter:
    """Converts the chunks of one stream to tracks. The result does not depend on the chunking.

    With `channel=None` it outputs the mix until it detects a call, and one track per channel from then on.
    """

    def __init__(self, sample_rate: float, *, channels: int | None = None, channel: ChannelChoice = None) -> None:
        self._sample_rate = sample_rate
        self._single_channel = int(channel) if isinstance(channel, int | np.integer) else None
        self._parser = self._converter = Converter(sample_rate, channels=channels, channel=self._single_channel)
        self._call_detector = CallDetector(sample_rate) if channel is None else None
        self._gate: CrosstalkGate | None = None
        self._split_channels: Sequence[int] = ()
        self._buffer: list[Floats] = []
        self._unparsed_pcm = bytearray()
        self._frame_count = 0
        if should_split_channels(channel):
            if channels is None:
                raise AudioError(f"a stream with channel={channel!r} needs the channel count: pass channels")
            self._start_splitting(channels, channel if isinstance(channel, list | tuple | range) else range(channels))
        elif self._single_channel is None and channel not in (None, "mix"):
            raise AudioError(f'channel must be an index, a list of indices, "each" or "mix", not {channel!r}')

    @property
    def elapsed_s(self) -> float:
        """The duration of all input so far."""
        return (self._frame_count + len(self._unparsed_pcm) // (self._parser.pcm_frame_bytes or 1)) / self._sample_rate

    def buffer_chunk(self, chunk: Buffer | NDArray[Any]) -> None:
        """Validate `chunk`, and buffer it until `drain_buffer`. An invalid chunk leaves the state unchanged."""
        if isinstance(chunk, bytes) and self._parser.pcm_frame_bytes:
            self._unparsed_pcm += chunk
        else:
            self._parse_pcm()
            self._parse_chunk(chunk)

    def drain_buffer(self) -> list[Tracks]:
        """Convert the buffered chunks. One call for many small chunks is much faster than one for each."""
        self._parse_pcm()
        if not self._buffer:
            return []
        frames = self._buffer[0] if len(self._buffer) == 1 else np.concatenate(self._buffer)
        self._buffer = []
        channel_count = frames.shape[1]
        if channel_count == 1 or not self._call_detector:
            return [self._convert(frames)]
        if (call_start := self._call_detector.find_call_start(frames)) is None:
            return [self._convert(frames)]
        mixed: list[Tracks] = [self._convert(frames[:call_start]), {None: self._converter.flush_resampler()}]
        self._start_splitting(channel_count, range(channel_count))
        return [*mixed, self._convert(frames[call_start:])]

    def flush(self) -> list[Tracks]:
        """Return all remaining samples. The stream can continue afterwards."""
        drained, samples = self.drain_buffer(), self._converter.flush_resampler()
        self._parser.flush()
        if self._gate:
            samples = np.concatenate([self._gate.push(samples), self._gate.flush()])
        return [*drained, self._select_tracks(samples)]

    def _parse_pcm(self) -> None:
        if self._unparsed_pcm:
            self._parse_chunk(self._unparsed_pcm)
            self._unparsed_pcm = bytearray()

    def _parse_chunk(self, chunk: Buffer | NDArray[Any]) -> None:
        if len(frames := self._parser.parse_chunk(chunk)):
            self._buffer.append(frames)
            self._frame_count += len(frames)

    def _start_splitting(self, channel_count: int, indices: Sequence[int]) -> None:
        for index in indices:
            check_channels(channel_count, index)
        self._converter = Converter(self._sample_rate, channels=channel_count, keep_channels=True)
        self._call_detector, self._gate = None, CrosstalkGate(channel_count)
        self._split_channels = sorted(set(map(int, indices)))

    def _convert(self, frames: Floats) -> Tracks:
        samples = self._converter.convert(frames)
        return self._select_tracks(self._gate.push(samples) if self._gate else samples)

    def _select_tracks(self, samples: Floats) -> Tracks:
        return {index: samples[:, index] for index in self._split_channels} or {self._single_channel: samples}


def convert_tracks(
    blocks: Iterable[Block], sample_rate: float, channel_count: int, channel: ChannelChoice
) -> Iterator[Tracks]:
    """Convert a file's `blocks`, which all have this `sample_rate` and `channel_count`."""
    choices: Iterable[tuple[ChannelChoice, NDArray[Any]]]
    if channel is None and channel_count > 1:
        windows = detect_calls(blocks, sample_rate, channel_count)
        choices = (("each" if is_call else "mix", frames) for is_call, frames in windows)
    else:
        choices = (("mix" if channel is None else channel, block.frames) for block in blocks)
    for choice, group in groupby(choices, itemgetter(0)):
        converter = TrackConverter(sample_rate, channels=channel_count, channel=choice)
        for _, frames in group:
            converter.buffer_chunk(frames)
            yield from converter.drain_buffer()
        yield from converter.flush()
