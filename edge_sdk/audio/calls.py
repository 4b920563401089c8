"""Call detection: distinguishes audio with one party per channel from ordinary stereo, by the channels' levels."""

from collections.abc import Iterable, Iterator
from typing import Final

import numpy as np

from edge_sdk.audio.convert import Block, scale_to_float
from edge_sdk.audio.levels import STEP_S, compute_step_power, convert_to_db, find_loudest_other
from edge_sdk.types import Floats

_WEAK_DB, _DOMINANT_DB, _ISOLATED_DB = _MARGINS_DB = 2.0, 6.0, 20.0
"""Margins of a channel's power over the loudest other. In stereo of one speaker, the same channel is always louder."""
_MIN_PARTY_S: Final = 1.0
_MIN_ISOLATED_S: Final = 0.25
_MIN_ISOLATED_FRACTION: Final = 0.1
_MIN_DOMINANT_FRACTION: Final = 0.01

_STREAM_WINDOW_S: Final = 0.512
_FILE_WINDOW_S: Final = 20.0
_MAX_FILE_WINDOW_SAMPLES: Final = 1 << 21


def detect_calls(blocks: Iterable[Block], sample_rate: float, channel_count: int) -> Iterator[tuple[bool, Floats]]:
    """Yield a file's frames in windows of up to 20 s, each with whether it is part of a call.

    One isolated channel is enough to start a call, because the other party may not have spoken yet. A call ends with a
    window in which almost no power comes from a dominant channel.
    """
    is_call = False
    for frames in _iter_windows(
        blocks, int(min(_FILE_WINDOW_S * sample_rate, _MAX_FILE_WINDOW_SAMPLES / channel_count))
    ):
        power, margins_db = _compute_margins(frames, sample_rate)
        if is_call:
            is_call = bool(power[margins_db > _DOMINANT_DB].sum() >= _MIN_DOMINANT_FRACTION * power.sum())
        else:
            isolated = power[margins_db > _ISOLATED_DB]
            is_call = _has_two_parties(_measure_dominance(power, margins_db)) or bool(
                isolated.sum() > _MIN_ISOLATED_FRACTION * power.sum() and len(isolated) * STEP_S >= _MIN_ISOLATED_S
            )
        yield is_call, frames


class CallDetector:
    """Detects a call in a stream, without look-ahead, by accumulating each channel's dominance over fixed windows."""

    def __init__(self, sample_rate: float) -> None:
        self._sample_rate, self._window_frames = sample_rate, round(_STREAM_WINDOW_S * sample_rate)
        self._buffer: list[Floats] = []
        self._missing_frames = self._window_frames
        self._dominance_s: Floats = np.zeros(1, np.float32)

    def find_call_start(self, frames: Floats) -> int | None:
        """Process `frames`, and return the index in them at which the stream is recognized as a call, if any."""
        start = 0
        while (end := start + self._missing_frames) <= len(frames):
            window = np.concatenate([*self._buffer, frames[start:end]])
            self._dominance_s = self._dominance_s + _measure_dominance(*_compute_margins(window, self._sample_rate))
            if _has_two_parties(self._dominance_s):
                return end
            start, self._buffer, self._missing_frames = end, [], self._window_frames
        self._buffer.append(frames[start:])
        self._missing_frames -= len(frames) - start
        return None


def _compute_margins(frames: Floats, sample_rate: float) -> tuple[Floats, Floats]:
    """Return each step's power per channel, and its margin in dB over the loudest other channel."""
    power = compute_step_power(frames, round(STEP_S * sample_rate))
    reference_power = np.take_along_axis(power, find_loudest_other(power), 1)
    return power, convert_to_db(power) - convert_to_db(reference_power)


def _measure_dominance(power: Floats, margins_db: Floats) -> Floats:
    """Return the seconds above each of `_MARGINS_DB` per channel, or 0 if they hold at most half of its power."""
    is_above = margins_db > np.reshape(_MARGINS_DB, (-1, 1, 1))
    is_majority = 2 * (power * is_above).sum(axis=1) > power.sum(axis=0)
    return (STEP_S * is_above.sum(axis=1) * is_majority).astype(np.float32)


def _has_two_parties(dominance_s: Floats) -> bool:
    """Return True if two channels were dominant, or one was isolated and another weakly dominant (one-way echo)."""
    weak_count, dominant_count, isolated_count = np.count_nonzero(dominance_s >= _MIN_PARTY_S, axis=1)
    return bool(dominant_count > 1 or (isolated_count and weak_count > 1))


def _iter_windows(blocks: Iterable[Block], window_frames: int) -> Iterator[Floats]:
    """Yield windows of exactly `window_frames`, whatever the decoder's block size, and then the remainder."""
    buffer: list[Floats] = []
    frame_count = 0
    for block in blocks:
        buffer.append(scale_to_float(block.frames))
        frame_count += len(block.frames)
        if frame_count >= window_frames:
            *windows, remainder = np.split(np.concatenate(buffer), range(window_frames, frame_count + 1, window_frames))
            yield from windows
            buffer, frame_count = [remainder], len(remainder)
    if buffer:
        yield np.concatenate(buffer)
