"""Level-invariant checks of a segment's audio quality."""

from collections.abc import Sequence
from typing import Final, Literal

import numpy as np

from edge_sdk.model import QualityConfig
from edge_sdk.types import SAMPLE_RATE, Floats

type QualityWarning = Literal["clipped", "narrowband", "short"]

_FRAME_SAMPLES: Final = 128
_FRAME_COUNT: Final = 24
_PEAK_FRACTION: Final = 0.015
_HEAVY_CLIPPING_FRACTION, _HEAVY_CLIPPING_LEVEL = 0.1, 0.8
"""Heavy clipping overshoots more. It is detected when this fraction of the samples reaches this level of the peaks."""


def _build_dft_basis(frequencies_hz: range) -> Floats:
    """Return the windowed cosine and sine at each frequency, as columns."""
    angles = 2 * np.pi / SAMPLE_RATE * np.outer(np.arange(_FRAME_SAMPLES), frequencies_hz)
    return np.array(np.blackman(_FRAME_SAMPLES)[:, None] * np.hstack([np.cos(angles), np.sin(angles)]), np.float32)


_BAND_BASES: Final = _build_dft_basis(range(2_400, 3_400, 125)), _build_dft_basis(range(4_400, 6_400, 250))


def check_audio_quality(samples: Floats, config: QualityConfig) -> tuple[QualityWarning, ...]:
    """Return the warnings for one segment's 16 kHz `samples`."""
    checks: dict[QualityWarning, bool] = {
        "clipped": _is_clipped(samples, config.clipped_ratio),
        "narrowband": _is_narrowband(samples, config.narrowband_db),
        "short": len(samples) < config.short_s * SAMPLE_RATE,
    }
    return tuple(warning for warning, applies in checks.items() if applies)


def pool_quality_warnings(
    warnings: Sequence[Sequence[QualityWarning]], durations_s: Floats, config: QualityConfig
) -> tuple[QualityWarning, ...]:
    """Return the warnings for an utterance, given the `warnings` and `durations_s` of its segments."""
    checks: dict[QualityWarning, bool] = {
        "clipped": any("clipped" in each for each in warnings),
        "narrowband": bool(durations_s @ ["narrowband" in each for each in warnings] > durations_s.sum() / 2),
        "short": bool(durations_s.sum() < config.short_s),
    }
    return tuple(warning for warning, applies in checks.items() if applies)


def _is_clipped(samples: Floats, min_ratio: float) -> bool:
    """Return True if the amplitudes cluster near their maximum. In unclipped audio, their density falls toward it.

    The largest third of the peaks is ignored, because resamplers and codecs overshoot at each clipped edge.
    """
    amplitudes = np.abs(samples[::3])
    peak_count = int(_PEAK_FRACTION * len(amplitudes))
    peaks = np.sort(np.partition(amplitudes, -peak_count)[-peak_count:])
    near_peak_count = np.count_nonzero(amplitudes > _HEAVY_CLIPPING_LEVEL * peaks[0])
    is_heavy = near_peak_count > _HEAVY_CLIPPING_FRACTION * len(amplitudes)
    return bool(is_heavy or peaks[0] > min_ratio * peaks[2 * peak_count // 3])


def _is_narrowband(samples: Floats, threshold_db: float) -> bool:
    """Return True if the spectrum has a cutoff at 4 kHz, as in telephony. A natural roll-off is less steep."""
    hop = len(samples) // _FRAME_COUNT
    frames = samples[: hop * _FRAME_COUNT].reshape(_FRAME_COUNT, hop)[:, :_FRAME_SAMPLES]
    power_below, power_above = (np.vdot(spectrum := frames @ basis, spectrum) for basis in _BAND_BASES)
    return bool(power_above < 10 ** (threshold_db / 10) * power_below)
