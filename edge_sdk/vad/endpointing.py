"""Endpointing: converts frame-level speech probabilities to segment boundaries, with hysteresis."""

from collections.abc import Iterable, Iterator

import numpy as np

from edge_sdk.vad.options import VadOptions


class Endpointer:
    """Outputs padded, non-overlapping spans as (start_frame, end_frame)."""

    def __init__(self, options: VadOptions) -> None:
        self._options = options
        self._frame_count = 0
        self._previous_end = 0
        self._open_probabilities: list[float] = []
        self._speech_frames = 0
        self._silence_frames = 0

    @property
    def frames_until_endpoint(self) -> int:
        """The minimum number of further frames before `min_silence_frames` of silence can end a span."""
        if self._open_probabilities:
            return self._options.min_silence_frames - self._silence_frames
        return self._options.min_silence_frames + self._options.min_speech_frames

    @property
    def first_pending_frame(self) -> int:
        """The index of the earliest frame that a future span can contain."""
        if self._open_probabilities:
            return self._frame_count - len(self._open_probabilities)
        return max(self._frame_count - self._options.pad_before_frames, self._previous_end)

    @property
    def open_span(self) -> tuple[int, int] | None:
        """The span that `close` would output now."""
        if self._speech_frames < self._options.min_speech_frames:
            return None
        excess_silence = max(self._silence_frames - self._options.pad_after_frames, 0)
        return self.first_pending_frame, self._frame_count - excess_silence

    def push(self, probabilities: Iterable[float]) -> Iterator[tuple[int, int]]:
        """Yield the spans that these frames complete."""
        options = self._options
        for probability in probabilities:
            if not self._open_probabilities:
                if probability < options.onset_threshold:
                    self._frame_count += 1
                    continue
                self._open_probabilities = [0.0] * (self._frame_count - self.first_pending_frame)
            self._frame_count += 1
            self._open_probabilities.append(probability)
            self._speech_frames += probability >= options.onset_threshold
            self._silence_frames = self._silence_frames + 1 if probability < options.offset_threshold else 0
            length = len(self._open_probabilities)
            is_long = length >= options.soft_max_speech_frames
            min_silence = options.min_silence_frames_after_soft_max if is_long else options.min_silence_frames
            if self._silence_frames >= min_silence:
                yield from self.close()
            elif length == options.max_speech_frames:
                yield self._split_open_span()

    def close(self) -> Iterator[tuple[int, int]]:
        """End the open span, and yield it if it has at least `min_speech_frames` of speech."""
        if span := self.open_span:
            self._previous_end = span[1]
            yield span
        self._open_probabilities, self._speech_frames, self._silence_frames = [], 0, 0

    def _split_open_span(self) -> tuple[int, int]:
        candidates = self._open_probabilities[self._options.split_search_start : self._options.split_search_end]
        length = self._options.split_search_start + int(np.argmin(candidates))
        start = self.first_pending_frame
        del self._open_probabilities[:length]
        self._previous_end = start + length
        return start, self._previous_end
