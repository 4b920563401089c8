"""Crosstalk rejection: mutes a channel while it contains only leakage or echo of another channel."""

from typing import Any, Final

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from edge_sdk.audio.levels import STEP_S, compute_step_power, convert_to_db, find_loudest_other
from edge_sdk.types import SAMPLE_RATE, Floats, Ints

_STEP_SAMPLES: Final = round(STEP_S * SAMPLE_RATE)
_MAX_DELAY_STEPS: Final = 51  # 816 ms

_FFT_WINDOW: Final = np.hanning(2 * _STEP_SAMPLES).astype(np.float32)
_FFT_BINS: Final = slice(2, 122)  # after smoothing, 190 to 3,660 Hz: the band that telephony preserves
_ENVELOPE_BINS: Final = 9
_LOOKAHEAD_STEPS: Final = 10
_MIN_ECHO_SIMILARITY: Final = 0.38

_LEAK_DELAYS: Final = np.arange(0, _MAX_DELAY_STEPS, 8)
_OWN_HOLD_STEPS: Final = 12
_REFERENCE_HOLD_STEPS: Final = 20  # exceeds the own hold by the spacing of `_LEAK_DELAYS`
_PRE_ROLL_STEPS: Final = 6  # the gate opens this early, to keep the onset and padding of a segment
_LEAK_MARGIN_DB: Final = 6.0
_LEAK_RANGE_DB: Final = (-50.0, -12.0)
_LEAK_RISE_DB_PER_STEP: Final = 1 * STEP_S  # the leakage can grow, as when a party unmutes their microphone


class CrosstalkGate:
    """Compares each channel with its reference, which at each step is the loudest other channel.

    A step is muted if either detector fires. The output lags the input by 160 ms, and does not depend on the chunking.
    """

    def __init__(self, channel_count: int) -> None:
        self._echo_detector, self._leak_detector = _EchoDetector(), _LeakDetector()
        self._leak_delay_line = _History(_LOOKAHEAD_STEPS)
        self._partial_step: Floats = np.empty((0, channel_count), np.float32)
        self._undecided = self._partial_step
        self._step_count = 0

    def push(self, frames: Floats) -> Floats:
        """Take 16 kHz `frames` with one column per channel, and return the gated frames that are decided."""
        if frames.shape[1] == 1:
            return frames
        frames = np.concatenate([self._partial_step, frames])
        frames, self._partial_step = np.split(frames, [len(frames) // _STEP_SAMPLES * _STEP_SAMPLES])
        if not len(frames):
            return frames
        power = compute_step_power(frames, _STEP_SAMPLES)
        references = find_loudest_other(power)
        reference_power = np.take_along_axis(power, references, 1)
        leak_windows = self._leak_delay_line.get_windows(self._leak_detector(power, reference_power))
        is_leak = leak_windows[..., : 1 + _PRE_ROLL_STEPS].all(axis=2)
        is_crosstalk = is_leak | self._echo_detector(frames, references, power, reference_power)
        is_crosstalk = is_crosstalk[max(_LOOKAHEAD_STEPS - self._step_count, 0) :]
        self._step_count += len(power)
        frames = np.concatenate([self._undecided, frames])
        frames, self._undecided = np.split(frames, [len(is_crosstalk) * _STEP_SAMPLES])
        gated: Floats = frames * ~is_crosstalk.repeat(_STEP_SAMPLES, axis=0)
        return gated

    def flush(self) -> Floats:
        """Return the remaining frames. The stream can continue afterwards, with the same estimates."""
        count = len(self._undecided) + len(self._partial_step)
        padding = -count % _STEP_SAMPLES + _LOOKAHEAD_STEPS * _STEP_SAMPLES
        frames = self.push(np.zeros((padding, self._undecided.shape[1]), np.float32))[:count]
        self._undecided, self._step_count = self._undecided[:0], 0
        return frames


class _EchoDetector:
    """Detects an attenuated copy of the reference at any delay, by the similarity of their spectral fine structure.

    The fine structure is the magnitude spectrum over its envelope. It shows the harmonics, and is invariant to the
    echo path's gain and frequency response. This detector needs no adaptation, and works for echoes of any level.
    """

    def __init__(self) -> None:
        self._samples = _History(1)
        self._reference_spectra, self._reference_power = _History(_MAX_DELAY_STEPS), _History(_MAX_DELAY_STEPS)
        self._statistics = _History(2 * _LOOKAHEAD_STEPS)

    def __call__(self, frames: Floats, references: Ints, power: Floats, reference_power: Floats) -> NDArray[np.bool_]:
        """Return, for each step and channel, whether the step `_LOOKAHEAD_STEPS` earlier is an echo."""
        spectra = self._compute_fine_structure(frames)
        reference_spectra = self._reference_spectra.get_windows(np.take_along_axis(spectra, references[..., None], 1))
        weights = np.sqrt(power)[..., None]
        # For each delay: the weighted similarity above the threshold, and the power by which the reference is louder.
        excess_similarity = weights * (np.vecdot(spectra[..., None], reference_spectra, axis=2) - _MIN_ECHO_SIMILARITY)
        excess_power = self._reference_power.get_windows(reference_power) - power[..., None]
        statistics = self._statistics.get_windows(np.stack([excess_similarity, excess_power], 1))
        similarity, attenuation = statistics.sum(axis=-1).swapaxes(0, 1)
        best_delays = similarity.argmax(axis=2, keepdims=True)
        return np.take_along_axis((similarity > 0) & (attenuation > 0), best_delays, 2)[..., 0]

    def _compute_fine_structure(self, frames: Floats) -> Floats:
        """Return unit vectors, of shape (steps, channels, bins)."""
        steps = self._samples.get_windows(frames.reshape(-1, _STEP_SAMPLES, frames.shape[1]))
        windows = steps.transpose(0, 2, 3, 1).reshape(len(steps), frames.shape[1], -1) * _FFT_WINDOW
        magnitudes = np.abs(np.fft.rfft(windows)[..., _FFT_BINS]) + np.float32(1e-12)
        neighbours = sliding_window_view(magnitudes, _ENVELOPE_BINS, axis=2)
        structure = neighbours[..., _ENVELOPE_BINS // 2] * _ENVELOPE_BINS / np.einsum("...i->...", neighbours) - 1
        normalized: Floats = structure / np.sqrt(np.vecdot(structure, structure) + 1e-6)[..., None]
        return normalized


class _LeakDetector:
    """Detects a level that the estimated leakage explains. This covers echoes that reverberation or noise has blurred.

    A channel is never quieter than what leaks into it, so its lowest level relative to the delayed reference estimates
    the leakage at that delay (minimum statistics). Without crosstalk, a party can talk over a much louder one.
    """

    def __init__(self) -> None:
        self._own_power, self._reference_power = (
            _History(_REFERENCE_HOLD_STEPS - 1),
            _History(_REFERENCE_HOLD_STEPS - 1),
        )
        self._delay_lines = _History(int(_LEAK_DELAYS[-1]))
        self._min_ratio_db: NDArray[np.float64] | float = _LEAK_RANGE_DB[1]
        self._step_count = 0

    def __call__(self, power: Floats, reference_power: Floats) -> NDArray[np.bool_]:
        own, reference = self._own_power.get_windows(power), self._reference_power.get_windows(reference_power)
        oldest_and_peak = np.stack([reference[..., 0], reference.max(axis=2)], 1)
        delayed_db = convert_to_db(self._delay_lines.get_windows(oldest_and_peak)[..., -1 - _LEAK_DELAYS])
        leak_db = self._track_minimum(convert_to_db(own.max(axis=2))[..., None] - delayed_db[:, 0])
        own_db = convert_to_db(own[..., -_OWN_HOLD_STEPS:].max(axis=2))
        is_leak: NDArray[np.bool_] = own_db < (delayed_db[:, 1] + leak_db).max(axis=2) + _LEAK_MARGIN_DB
        return is_leak

    def _track_minimum(self, ratios_db: Floats) -> NDArray[np.float64]:
        """Return the running minimum of `ratios_db`, in which each value has risen linearly since its step."""
        rises_db = _LEAK_RISE_DB_PER_STEP * (self._step_count + np.arange(len(ratios_db)))[:, None, None]
        minima_db = np.minimum(np.minimum.accumulate(ratios_db.clip(*_LEAK_RANGE_DB) - rises_db), self._min_ratio_db)
        self._step_count, self._min_ratio_db = self._step_count + len(ratios_db), minima_db[-1]
        leak_db: NDArray[np.float64] = minima_db + rises_db
        return leak_db


class _History:
    """Retains the last `length` rows of a sequence that arrives in chunks. It starts with zeros."""

    def __init__(self, length: int) -> None:
        self._length = length
        self._rows: NDArray[Any] | None = None

    def get_windows(self, rows: NDArray[Any]) -> NDArray[Any]:
        """Append `rows`, and return each with its `length` predecessors along a new last axis, oldest first."""
        previous = np.zeros((self._length, *rows.shape[1:]), rows.dtype) if self._rows is None else self._rows
        extended = np.concatenate([previous, rows])
        self._rows = extended[-self._length :]
        return sliding_window_view(extended, self._length + 1, axis=0)
