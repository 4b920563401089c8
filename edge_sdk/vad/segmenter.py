"""Splits a stream of samples into speech segments, in bounded memory."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Final

import numpy as np

from edge_sdk.types import SAMPLE_RATE, Floats
from edge_sdk.vad.endpointing import Endpointer
from edge_sdk.vad.model import VadModel, VadStream
from edge_sdk.vad.options import FRAME_SAMPLES
from edge_sdk.vad.stationarity import is_stationary

_MIN_SEGMENT_SAMPLES: Final = SAMPLE_RATE // 4
BLOCK_SAMPLES: Final = 256 * FRAME_SAMPLES  # bounds the VAD's working memory


@dataclass(frozen=True, eq=False)
class SpeechSegment:
    """A segment's times in seconds from the start of the stream, and its unprocessed 16 kHz samples."""

    start: float
    end: float
    samples: Floats

    @property
    def duration_s(self) -> float:
        return self.end - self.start

    def crop(self, start_index: int, end_index: int) -> SpeechSegment | None:
        """Return the segment of `samples[start_index:end_index]`, or None if it is under 0.25 s."""
        if end_index - start_index < _MIN_SEGMENT_SAMPLES:
            return None
        start, end = (self.start + index / SAMPLE_RATE for index in (start_index, end_index))
        return SpeechSegment(start, end, self.samples[start_index:end_index])


class Segmenter:
    """Finds the speech in one stream of 16 kHz mono samples. The result does not depend on the chunking.

    `min_silence_frames` of digital silence reset the VAD, which restarts at the next nonzero sample. So zero padding
    does not change a clip's segments, and a muted stream never runs the network.

    Input is buffered until there are `batch_samples`, which trades latency for fewer calls of the network.
    """

    def __init__(self, model: VadModel, *, start_s: float = 0.0, batch_samples: int = 0) -> None:
        self._model, self._batch_samples = model, batch_samples
        self._region: _NonSilentRegion | None = None
        self._buffer: list[Floats] = []
        self._buffered_samples = 0
        self._sample_count = round(start_s * SAMPLE_RATE)
        self._next_endpoint_sample = 0

    @property
    def elapsed_s(self) -> float:
        """The duration of all input so far, plus `start_s`."""
        return self._sample_count / SAMPLE_RATE

    @property
    def seconds_until_endpoint(self) -> float:
        """The minimum duration of further input before a segment can end."""
        return (self._next_endpoint_sample - self._sample_count) / SAMPLE_RATE

    def push(self, samples: Floats) -> list[SpeechSegment]:
        """Return the segments that `samples` complete."""
        segments = []
        for start in range(0, len(samples), BLOCK_SAMPLES):
            self._buffer.append(np.array(samples[start : start + BLOCK_SAMPLES], np.float32))
            self._sample_count += len(self._buffer[-1])
            self._buffered_samples += len(self._buffer[-1])
            if self._sample_count >= self._next_endpoint_sample and self._buffered_samples >= self._batch_samples:
                segments += self.process_buffer()
        return segments

    def flush(self) -> list[SpeechSegment]:
        """Return the remaining segments. The stream and its clock can continue afterwards."""
        silence = np.zeros((self._model.options.min_silence_frames + 1) * FRAME_SAMPLES, np.float32)
        self._buffer.append(silence)
        self._sample_count += len(silence)
        segments = self.process_buffer()
        self._sample_count -= len(silence)
        return segments

    def get_open_segment(self) -> SpeechSegment | None:
        """Return the incomplete segment as of the last `process_buffer`. The segmenter is unchanged."""
        return self._region.get_open_segment() if self._region else None

    def process_buffer(self) -> list[SpeechSegment]:
        """Run the VAD on the input that `push` has deferred, and return the segments that it completes."""
        samples = np.concatenate([np.empty(0, np.float32), *self._buffer])
        self._buffer, self._buffered_samples = [], 0
        segments = []
        while len(samples):
            if self._region is None:
                samples = samples[_count_leading_zeros(samples) :]
                if not len(samples):
                    break
                self._region = _NonSilentRegion(self._model, start_sample=self._sample_count - len(samples))
            completed, samples = self._region.extend(samples)
            segments += completed
            if self._region.has_ended:
                self._region = None
        self._next_endpoint_sample = 0 if self._region is None else self._region.next_endpoint_sample
        return segments


class _NonSilentRegion:
    """The audio between two digital silences. Its frame grid starts at `start_sample` of the stream."""

    def __init__(self, model: VadModel, *, start_sample: int) -> None:
        self._vad = VadStream(model)
        self._endpointer = Endpointer(model.options)
        self._min_silence_frames = model.options.min_silence_frames
        self._start_sample = start_sample
        self._samples: Floats = np.empty(0, np.float32)
        self._first_frame = 0  # the frame at which `_samples` starts
        self._next_frame = 0
        self._zero_frames = 0

    @property
    def has_ended(self) -> bool:
        return self._zero_frames == self._min_silence_frames

    @property
    def next_endpoint_sample(self) -> int:
        """No segment can end before the stream has this many samples, so the VAD can be deferred until then."""
        return self._start_sample + (self._next_frame + self._endpointer.frames_until_endpoint) * FRAME_SAMPLES

    def extend(self, samples: Floats) -> tuple[list[SpeechSegment], Floats]:
        """Return the segments that `samples` complete, and the samples past the end of the region."""
        self._samples = np.concatenate([self._samples, samples]) if len(self._samples) else samples
        pending = self._samples[(self._next_frame - self._first_frame) * FRAME_SAMPLES :]
        frames = pending[: len(pending) // FRAME_SAMPLES * FRAME_SAMPLES].reshape(-1, FRAME_SAMPLES)
        for frame_count, is_nonzero in enumerate((frames != 0).any(axis=1).tolist(), 1):
            self._zero_frames = 0 if is_nonzero else self._zero_frames + 1
            if self.has_ended:
                remainder = pending[frame_count * FRAME_SAMPLES :]
                self._samples = self._samples[: len(self._samples) - len(remainder)]
                return self._run_vad(frames[:frame_count]) + self._extract_segments(self._endpointer.close()), remainder
        return self._run_vad(frames), pending[:0]

    def get_open_segment(self) -> SpeechSegment | None:
        span = self._endpointer.open_span
        return next(iter(self._extract_segments([span])), None) if span else None

    def _run_vad(self, frames: Floats) -> list[SpeechSegment]:
        if not len(frames):
            return []
        segments = self._extract_segments(self._endpointer.push(self._vad(frames).tolist()))
        self._next_frame += len(frames)
        self._samples = self._samples[(self._endpointer.first_pending_frame - self._first_frame) * FRAME_SAMPLES :]
        self._first_frame = self._endpointer.first_pending_frame
        return segments

    def _extract_segments(self, spans: Iterable[tuple[int, int]]) -> list[SpeechSegment]:
        segments = []
        for start_frame, end_frame in spans:
            offset = (start_frame - self._first_frame) * FRAME_SAMPLES
            samples = self._samples[offset : offset + (end_frame - start_frame) * FRAME_SAMPLES]
            leading_zeros = _count_leading_zeros(samples)
            samples = samples[leading_zeros : len(samples) - _count_leading_zeros(samples[::-1])]
            if len(samples) >= _MIN_SEGMENT_SAMPLES and not is_stationary(samples):
                start = self._start_sample + start_frame * FRAME_SAMPLES + leading_zeros
                segments.append(
                    SpeechSegment(start / SAMPLE_RATE, (start + len(samples)) / SAMPLE_RATE, samples.copy())
                )
        return segments


def _count_leading_zeros(samples: Floats) -> int:
    if samples[0]:
        return 0
    is_nonzero = samples != 0
    return int(is_nonzero.argmax()) if is_nonzero.any() else len(samples)


def find_speech(model: VadModel, blocks: Iterable[Floats]) -> Iterator[SpeechSegment]:
    """Yield the speech segments of a whole recording, given as `blocks` of 16 kHz mono samples."""
    segmenter = Segmenter(model, batch_samples=BLOCK_SAMPLES)
    for block in blocks:
        yield from segmenter.push(block)
    yield from segmenter.flush()
