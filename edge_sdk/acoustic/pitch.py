"""F0 by subharmonic summation (Hermes, 1988), with the voicing measure and path costs of Boersma (1993).

Summation proposes a few candidates per frame, and the autocorrelation near each one's period refines it and measures
the frame's periodicity. Viterbi decoding over the candidates then selects the octave and the voicing state jointly.
"""

from typing import Final

import numpy as np
from scipy import fft, signal

from edge_sdk.acoustic.frames import HOP_SAMPLES, Array, divide_or_zero, interpolate_peak, iterate_frame_blocks
from edge_sdk.acoustic.viterbi import find_viterbi_path
from edge_sdk.types import SAMPLE_RATE, Floats

PITCH_FRAME_SAMPLES: Final = 6 * HOP_SAMPLES
_FFT_SIZE: Final = 1280  # zero-padded by the longest period, so that the autocorrelation does not wrap around
_CANDIDATE_COUNT: Final = 4
_HARMONIC_COUNT: Final = 15
_HARMONIC_DECAY: Final = 0.84
_SEARCH_LAGS: Final = np.arange(-3, 4)

_VOICING_THRESHOLD: Final = 0.45
_SILENCE_THRESHOLD: Final = 0.03  # of the loudest frame's amplitude
_SALIENCE_COST: Final = 0.25
_OCTAVE_JUMP_COST: Final = 0.6
_VOICING_CHANGE_COST: Final = 0.2

_HZ: Final = np.fft.rfftfreq(_FFT_SIZE, 1 / SAMPLE_RATE)
_GRID_HZ: Final = np.geomspace(52, 720, 182)  # 48 steps per octave
_GRID_LAGS: Final = np.rint(SAMPLE_RATE / _GRID_HZ).astype(np.int64)
_WINDOW: Final = signal.windows.gaussian(PITCH_FRAME_SAMPLES, PITCH_FRAME_SAMPLES / 5).astype(np.float32)
# Rejects low-frequency noise, which correlates at every lag, and high-frequency noise, which correlates at none.
_PASSBAND: Final = np.interp(_HZ[_HZ <= 4000], [40, 100, 3000, 4000], [0, 1, 1, 0]).astype(np.float32)


def _build_summation_matrix() -> Floats:
    """Return the matrix that maps a spectrum to its subharmonic sum at each F0 of the grid.

    Bins between harmonics have negative weights, so that a flat spectrum favors no F0.
    """
    harmonic = _HZ[: len(_PASSBAND), None] / _GRID_HZ
    comb = np.cos(2 * np.pi * harmonic) * _HARMONIC_DECAY ** (harmonic - 1)
    matrix: Floats = (comb * ((harmonic > 0.25) & (harmonic < _HARMONIC_COUNT + 0.25)) / np.sqrt(_GRID_HZ)).astype(
        np.float32
    )
    return matrix


def _build_autocorrelation_matrix() -> Floats:
    """Return the matrix that maps a power spectrum to its autocorrelation, divided by the window's.

    Only a quarter of the lags and half of the bins are needed, so a matrix product is faster than an inverse FFT.
    """
    lags = np.arange(_GRID_LAGS.max() + _SEARCH_LAGS.max() + 2)
    window = np.correlate(_WINDOW, _WINDOW, "full")[PITCH_FRAME_SAMPLES - 1 + lags] / np.sum(_WINDOW**2)
    cosines = np.cos(2 * np.pi * _HZ[: len(_PASSBAND), None] * lags / SAMPLE_RATE)
    matrix: Floats = (cosines / window).astype(np.float32)
    return matrix


_SUMMATION_MATRIX: Final = _build_summation_matrix()
_AUTOCORRELATION_MATRIX: Final = _build_autocorrelation_matrix()


def track_pitch(samples: Floats) -> tuple[Array, Array]:
    """Return each frame's F0 in Hz and the normalized autocorrelation at that period. Both are 0 when unvoiced."""
    blocks = [_find_candidates(frames) for frames in iterate_frame_blocks(samples, frame_samples=PITCH_FRAME_SAMPLES)]
    f0_hz, periodicity, salience, amplitude = (np.concatenate(part) for part in zip(*blocks, strict=True))

    # State 0 is "unvoiced", and its cost decreases with the frame's amplitude.
    silence_bonus = np.maximum(0, 1 - divide_or_zero(amplitude, amplitude.max()) / _SILENCE_THRESHOLD)
    state_costs = np.hstack([-_VOICING_THRESHOLD - silence_bonus, _SALIENCE_COST * (1 - salience) - periodicity])
    octaves = np.log2(f0_hz)
    transition_costs = np.full((len(state_costs) - 1, _CANDIDATE_COUNT + 1, _CANDIDATE_COUNT + 1), _VOICING_CHANGE_COST)
    transition_costs[:, 0, 0] = 0
    transition_costs[:, 1:, 1:] = _OCTAVE_JUMP_COST * np.abs(octaves[:-1, :, None] - octaves[1:, None, :])

    states = find_viterbi_path(state_costs, transition_costs)
    path_indices = np.arange(len(states)), states - 1
    return f0_hz[path_indices] * (states > 0), periodicity[path_indices] * (states > 0)


def _find_candidates(frames: Floats) -> tuple[Array, Array, Array, Array]:
    """Return the F0, periodicity and relative subharmonic sum of each frame's candidates, and its amplitude."""
    magnitude = np.abs(fft.rfft(frames * _WINDOW, _FFT_SIZE)[:, : len(_PASSBAND)]) * _PASSBAND
    # Square-root compression prevents one harmonic under a formant from dominating the sum.
    sums = np.sqrt(magnitude) @ _SUMMATION_MATRIX
    inner = sums[:, 1:-1]
    peaks = np.maximum(inner, 0) * ((inner > sums[:, :-2]) & (inner >= sums[:, 2:]))
    rows = np.arange(len(frames))[:, None]
    peak_indices = np.argsort(-peaks, axis=1)[:, :_CANDIDATE_COUNT]
    salience = divide_or_zero(peaks[rows, peak_indices], peaks[rows, peak_indices[:, :1]])

    correlation = magnitude**2 @ _AUTOCORRELATION_MATRIX
    energy = correlation[:, :1]
    lags = _GRID_LAGS[peak_indices + 1]
    lags += _SEARCH_LAGS[correlation[rows, lags + _SEARCH_LAGS[:, None, None]].argmax(axis=0)]
    offset, periodicity = interpolate_peak(
        *(divide_or_zero(correlation[rows, lags + step], energy) for step in (-1, 0, 1))
    )
    return SAMPLE_RATE / (lags + offset), np.clip(periodicity, 0, 1) * (salience > 0), salience, np.sqrt(energy)
