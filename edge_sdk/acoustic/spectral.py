"""The 4 energy and 55 spectral descriptors, from 20 ms Hamming frames."""

from typing import Final

import numpy as np
from scipy import fft, signal

from edge_sdk.acoustic.frames import HOP_SAMPLES, Array, NamedArrays, divide_or_zero, iterate_frame_blocks
from edge_sdk.types import SAMPLE_RATE, Floats

_FRAME_SAMPLES: Final = 2 * HOP_SAMPLES
_FFT_SIZE: Final = 512
_MEL_BAND_COUNT: Final = 26
_MFCC_COUNT: Final = 14
_ROLL_OFF_PERCENTS: Final = (25, 50, 75, 90)
# -100 dB of full scale, the noise of 16-bit audio. Levels are decibels above it, so silence is 0 and not an outlier.
_POWER_FLOOR: Final = 1e-10
# Hermansky's power law from intensity to loudness.
_LOUDNESS_EXPONENT: Final = 0.33


def _build_mel_filters() -> tuple[Array, Array]:
    """Return triangular filters, evenly spaced in mel from 20 Hz to 8 kHz, and their centers in Hz."""
    edges_hz = np.geomspace(700 + 20, 700 + SAMPLE_RATE / 2, _MEL_BAND_COUNT + 2) - 700
    filters = [np.interp(_HZ, edges_hz[band : band + 3], [0, 1, 0]) for band in range(_MEL_BAND_COUNT)]
    return np.array(filters, np.float32), edges_hz[1:-1, None].astype(np.float32)


def _compute_equal_loudness(hz: Array) -> Array:
    """Return the equal-loudness weights near 40 dB (Hermansky, 1990)."""
    squared = hz**2
    weights: Array = (squared / (squared + 400**2)) ** 2 * (squared + 1200**2) / (squared + 3100**2)
    return weights


def _compute_sharpness_weights(hz: Array) -> Array:
    """Return Zwicker's sharpness weights: each band's Bark value, with extra gain above 16 Bark."""
    bark = 13 * np.arctan(0.00076 * hz) + 3.5 * np.arctan((hz / 7500) ** 2)
    weights: Array = 0.11 * bark * np.maximum(1, 0.066 * np.exp(0.171 * bark))
    return weights


_HZ: Final = np.fft.rfftfreq(_FFT_SIZE, 1 / SAMPLE_RATE)
_KHZ: Final = (_HZ / 1000).astype(np.float32)
# Scaled so that a frame's power spectrum adds up to its mean square.
_WINDOW: Final = (np.hamming(_FRAME_SAMPLES) / np.sqrt(np.sum(np.hamming(_FRAME_SAMPLES) ** 2) * _FFT_SIZE / 2)).astype(
    np.float32
)
_MEL_FILTERS, _CENTERS_HZ = _build_mel_filters()
_EQUAL_LOUDNESS: Final = _compute_equal_loudness(_CENTERS_HZ)
_SHARPNESS_WEIGHTS: Final = _compute_sharpness_weights(_CENTERS_HZ[:, 0])
_WIDE_BANDS: Final = np.array([(_HZ >= 250) & (_HZ <= 650), (_HZ >= 1000) & (_HZ <= 4000)], np.float32)
_SLOPE_WEIGHTS: Final = (_KHZ - _KHZ.mean()) / np.sum((_KHZ - _KHZ.mean()) ** 2)


def compute_spectral_descriptors(samples: Floats) -> NamedArrays:
    """Return the contour of each energy and spectral descriptor."""
    blocks, band_blocks = [], []
    for frames in iterate_frame_blocks(samples, frame_samples=_FRAME_SAMPLES):
        power = np.abs(fft.rfft(frames * _WINDOW, _FFT_SIZE)) ** 2
        blocks.append(
            _compute_energy_descriptors(frames, power)
            | _compute_spectral_moments(power)
            | _compute_slope_and_harmonicity(power)
        )
        band_blocks.append(_MEL_FILTERS @ power.T)
    framewise = {name: np.concatenate([block[name] for block in blocks]) for name in blocks[0]}
    return framewise | _compute_auditory_descriptors(np.hstack(band_blocks))


def _to_decibels(power: Array) -> Array:
    level: Array = np.float32(10 / np.log(10)) * np.log(1 + power / _POWER_FLOOR)
    return level


def _compute_energy_descriptors(frames: Floats, power: Floats) -> NamedArrays:
    low, high = _to_decibels(_WIDE_BANDS @ power.T)
    negative = frames < 0
    return {
        "rms_energy_db": _to_decibels(np.einsum("ij,ij->i", frames, frames) / _FRAME_SAMPLES),
        "zero_crossing_rate": np.count_nonzero(negative[:, 1:] != negative[:, :-1], axis=1) / (_FRAME_SAMPLES - 1),
        "energy_250_650_db": low,
        "energy_1000_4000_db": high,
    }


def _compute_spectral_moments(power: Floats) -> NamedArrays:
    """Return the roll-offs, entropy and moments of each spectrum, normalized to a distribution over frequency."""
    distribution = divide_or_zero(power, power.sum(axis=1, keepdims=True))
    cumulative = distribution.cumsum(axis=1)
    centroid = distribution @ _KHZ
    distance = _KHZ - centroid[:, None]
    squares = distribution * distance**2
    variance = squares.sum(axis=1)
    skewness = divide_or_zero(np.einsum("ij,ij->i", squares, distance), variance**1.5)
    kurtosis = divide_or_zero(np.einsum("ij,ij,ij->i", squares, distance, distance), variance**2)
    return {
        **{f"roll_off_{p}_khz": _KHZ[np.argmax(cumulative >= p / 100, axis=1)] for p in _ROLL_OFF_PERCENTS},
        "spectral_centroid_khz": centroid,
        "spectral_entropy": -np.einsum("ij,ij->i", distribution, np.log2(distribution + 1e-20)),
        # These three span orders of magnitude between a vowel and a fricative, so they are compressed.
        "spectral_deviation_khz": np.sqrt(variance),
        "spectral_skewness": np.arcsinh(skewness),
        "spectral_kurtosis": np.log1p(kurtosis),
    }


def _compute_slope_and_harmonicity(power: Floats) -> NamedArrays:
    """Return the slope of each log spectrum, and its harmonicity: the mean absolute difference of adjacent bins."""
    level = _to_decibels(power)
    return {
        "spectral_slope_db_per_khz": level @ _SLOPE_WEIGHTS,
        "spectral_harmonicity_db": np.abs(np.diff(level[:, _HZ <= 4000], axis=1)).mean(axis=1),
    }


def _compute_auditory_descriptors(bands: Floats) -> NamedArrays:
    """Return the descriptors of the mel spectrogram `bands`, of shape (bands, frames)."""
    level = _to_decibels(bands)
    auditory = (bands * _EQUAL_LOUDNESS) ** _LOUDNESS_EXPONENT
    loudness = auditory.sum(axis=0)
    # RASTA (Hermansky and Morgan, 1994), initialized to the steady state of the first frame.
    rasta = signal.lfilter([0.2, 0.1, 0, -0.1, -0.2], [1, -0.94], level - level[:, :1]).astype(np.float32)
    rasta_auditory = (10 ** (rasta / 10) * _EQUAL_LOUDNESS) ** _LOUDNESS_EXPONENT
    cepstrum = fft.dct(level, axis=0, norm="ortho")
    return {
        "loudness": loudness,
        "rasta_loudness": rasta_auditory.sum(axis=0),
        **{f"rasta_band_{band + 1}_db": rasta[band] for band in range(_MEL_BAND_COUNT)},
        **{f"mfcc_{order}": cepstrum[order] for order in range(1, _MFCC_COUNT + 1)},
        "spectral_flux": np.linalg.norm(np.diff(auditory, prepend=auditory[:, :1]), axis=0),
        "spectral_sharpness": divide_or_zero(_SHARPNESS_WEIGHTS @ auditory, loudness),
    }
