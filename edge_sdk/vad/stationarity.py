"""Rejects tones and hum. The VAD mistakes their onset for a vowel, but the spectrum of speech is non-stationary."""

from typing import Final

import numpy as np

from edge_sdk.types import Floats

_WINDOW: Final = np.hanning(1024).astype(np.float32)
_SPECTRUM_COUNT: Final = 6
_SKIPPED_SAMPLES: Final = 2048  # the segment's padding and its onset frame
_FIRST_BIN: Final = 3  # excludes DC
_MIN_STATIONARY_FRACTION: Final = 0.9


def is_stationary(samples: Floats) -> bool:
    """Return True if over 90% of a segment's power stays in the same frequency bins throughout."""
    usable_samples = len(samples) - _SKIPPED_SAMPLES - len(_WINDOW)
    starts = (_SKIPPED_SAMPLES + index * usable_samples // (_SPECTRUM_COUNT - 1) for index in range(_SPECTRUM_COUNT))
    frames = np.array([samples[start : start + len(_WINDOW)] for start in starts])
    frames = frames - frames.mean()  # a large DC offset leaks past _FIRST_BIN
    power = np.abs(np.fft.rfft(frames * _WINDOW)[:, _FIRST_BIN:]) ** 2
    stationary_power = np.sort(power, axis=0)[1]  # not the minimum, since the sound may stop in the last frame
    return bool(stationary_power.sum() > _MIN_STATIONARY_FRACTION * power.sum() / _SPECTRUM_COUNT)
