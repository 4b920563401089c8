"""The 6 voicing descriptors: F0, voicing probability, jitter, delta jitter, shimmer and harmonics-to-noise ratio."""

from typing import Final

import numpy as np
from scipy import signal

from edge_sdk.acoustic.frames import (
    HOP_SAMPLES,
    Array,
    Mask,
    NamedArrays,
    divide_or_zero,
    get_frame_centers,
    interpolate_peak,
)
from edge_sdk.acoustic.pitch import PITCH_FRAME_SAMPLES, track_pitch
from edge_sdk.types import SAMPLE_RATE, Floats

# Without the upper formants, the highest peak of a cycle is the same one from cycle to cycle.
_LOW_PASS: Final = signal.firwin(33, 900, fs=SAMPLE_RATE).astype(np.float32)
# A cycle that is further than this from the tracked period is a missed or a false peak.
_PERIOD_TOLERANCE: Final = 0.25
_HNR_LIMIT: Final = 1e-4  # limits the HNR to ±40 dB


def compute_voicing_descriptors(samples: Floats) -> NamedArrays:
    """Return the contour of each voicing descriptor. All are 0 in unvoiced frames."""
    f0_hz, periodicity = track_pitch(samples)
    voiced = f0_hz > 0
    harmonic = np.clip(periodicity, _HNR_LIMIT, 1 - _HNR_LIMIT)
    jitter, delta_jitter, shimmer = (
        _compute_jitter_and_shimmer(samples, f0_hz) if voiced.any() else np.zeros((3, len(f0_hz)))
    )
    return {
        "f0_hz": f0_hz,
        "voicing_probability": periodicity,
        "jitter": jitter * voiced,
        "delta_jitter": delta_jitter * voiced,
        "shimmer": shimmer * voiced,
        "hnr_db": 10 * np.log10(harmonic / (1 - harmonic)) * voiced,
    }


def _compute_jitter_and_shimmer(samples: Floats, f0_hz: Array) -> tuple[Array, Array, Array]:
    """Return each frame's local jitter, delta jitter and local shimmer, relative to the period or amplitude."""
    times, amplitudes, tracked_periods = _find_cycle_peaks(samples, f0_hz)
    periods = np.diff(times)
    is_regular = np.abs(periods / tracked_periods[1:] - 1) < _PERIOD_TOLERANCE
    is_regular_pair = is_regular[1:] & is_regular[:-1]
    is_regular_triple = is_regular_pair[1:] & is_regular_pair[:-1]
    shimmer = divide_or_zero(2 * np.diff(amplitudes[:-1]), amplitudes[:-2] + amplitudes[1:-1])
    centers = get_frame_centers(len(f0_hz))
    return (
        _average_per_frame(np.diff(periods) / tracked_periods[1:-1], times[1:-1], is_regular_pair, centers),
        _average_per_frame(np.diff(periods, 2) / tracked_periods[2:-1], times[2:-1], is_regular_triple, centers),
        _average_per_frame(shimmer, times[1:-1], is_regular_pair, centers),
    )


def _find_cycle_peaks(samples: Floats, f0_hz: Array) -> tuple[Array, Array, Array]:
    """Return each glottal cycle's peak position in samples, peak-to-trough amplitude and tracked period in samples."""
    waveform = np.convolve(samples - samples.mean(), _LOW_PASS)[len(_LOW_PASS) // 2 :]
    # Normalize the polarity to positive skewness, so that the sharper peaks are the maxima.
    waveform *= np.copysign(1, np.dot(waveform * waveform, waveform))
    inner = waveform[1:-1]
    peaks = 1 + np.flatnonzero((inner > waveform[:-2]) & (inner >= waveform[2:]) & (inner > 0))
    peak_f0_hz = f0_hz[np.clip((peaks - HOP_SAMPLES // 2) // HOP_SAMPLES, 0, len(f0_hz) - 1)]
    peaks, periods = peaks[peak_f0_hz > 0], SAMPLE_RATE / peak_f0_hz[peak_f0_hz > 0]

    # Non-maximum suppression: keep the highest peak within the shortest valid period.
    min_distance = (1 - _PERIOD_TOLERANCE) * periods
    bounds = np.searchsorted(peaks, np.column_stack([peaks - min_distance, peaks + min_distance]).ravel())
    is_highest = waveform[peaks] == np.maximum.reduceat(np.pad(waveform[peaks], (0, 1)), bounds)[::2]
    peaks = peaks[is_highest]
    offsets, heights = interpolate_peak(waveform[peaks - 1], waveform[peaks], waveform[peaks + 1])
    return peaks + offsets, heights - np.minimum.reduceat(waveform, peaks), periods[is_highest]


def _average_per_frame(differences: Array, times: Array, valid: Mask, centers: Array) -> Array:
    """Return the mean magnitude of the valid `differences` in each 60 ms frame. Empty frames are interpolated."""
    if not valid.any():
        return np.zeros(len(centers))
    cumulative_sums = np.append(0, np.abs(differences[valid]).cumsum(dtype=np.float64))
    first, last = np.searchsorted(
        times[valid], [centers - PITCH_FRAME_SAMPLES // 2, centers + PITCH_FRAME_SAMPLES // 2]
    )
    is_nonempty = last > first
    means: Array = np.interp(
        centers,
        centers[is_nonempty],
        (cumulative_sums[last] - cumulative_sums[first])[is_nonempty] / (last - first)[is_nonempty],
    )
    return means
