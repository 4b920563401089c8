"""Scoring of live audio."""

import math
from collections.abc import Callable
from threading import RLock
from typing import Any, Final

from numpy.typing import NDArray

from edge_sdk.audio.convert import Buffer
from edge_sdk.audio.tracks import TrackConverter
from edge_sdk.errors import AudioError
from edge_sdk.pipeline import EncodedSegment, SegmentPipeline
from edge_sdk.segment import Segment

type Chunk = Buffer | NDArray[Any]
"""An array of samples, or bytes of 16-bit little-endian PCM, of any length."""

MIN_INTERIM_INTERVAL_S: Final = 0.1


class Stream:
    """One source of audio, in chunks of any size. Its final segments are those of `predict` on the same audio.

    All work happens inside `push` and `flush`: a stream has no thread, and needs no closing.
    """

    def __init__(
        self,
        converter: TrackConverter,
        pipeline: SegmentPipeline,
        score: Callable[[EncodedSegment], Segment],
        interim_interval_s: float | None,
    ) -> None:
        if interim_interval_s is not None and not interim_interval_s >= MIN_INTERIM_INTERVAL_S:
            raise AudioError(f"interim_interval_s must be at least {MIN_INTERIM_INTERVAL_S}, not {interim_interval_s}")
        self._converter = converter
        self._pipeline = pipeline
        self._score = score
        self._interim_interval_s = self._next_interim_s = interim_interval_s or math.inf
        self._next_result_s = 0.0  # until then, input is only buffered
        self._lock = RLock()  # apps push from an audio thread, and flush from another

    @property
    def seconds_heard(self) -> float:
        """The duration of all input so far. Segment times are on this clock."""
        return self._converter.elapsed_s

    def push(self, chunk: Chunk) -> list[Segment]:
        """Process the next audio.

        Args:
            chunk: An array of samples, or bytes of 16-bit little-endian PCM, of any length.

        Returns:
            The segments that `chunk` completes, usually none, followed by an interim reading if one is due.

        Raises:
            AudioError: The samples have invalid values or the wrong shape. The stream is unchanged.
        """
        with self._lock:
            return list(map(self._score, self._encode_chunk(chunk)))

    def flush(self) -> list[Segment]:
        """Return the remaining segments. The stream and its clock can continue afterwards."""
        with self._lock:
            encoded = [segment for tracks in self._converter.flush() for segment in self._pipeline.push(tracks)]
            self._next_result_s = 0.0
            return list(map(self._score, [*encoded, *self._pipeline.flush()]))

    def _encode_chunk(self, chunk: Chunk) -> list[EncodedSegment]:
        self._converter.buffer_chunk(chunk)
        elapsed_s = self._converter.elapsed_s + 1e-6  # so that rounding cannot delay a result by a chunk
        if elapsed_s < self._next_result_s:
            return []
        encoded = [segment for tracks in self._converter.drain_buffer() for segment in self._pipeline.push(tracks)]
        if elapsed_s >= self._next_interim_s:
            encoded += sorted(self._pipeline.encode_interim(), key=lambda segment: not segment.is_final)
            self._next_interim_s = (elapsed_s // self._interim_interval_s + 1) * self._interim_interval_s
        self._next_result_s = min(
            self._converter.elapsed_s + self._pipeline.seconds_until_endpoint, self._next_interim_s
        )
        return encoded
