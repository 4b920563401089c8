import numpy as np
import pytest

from edge_sdk.acoustic import FEATURE_NAMES, compare_features


@pytest.fixture(scope="session")
def extract_named_features():
    """Return a function that maps samples to a dict of features."""
    return lambda samples: dict(zip(FEATURE_NAMES, compare_features(samples), strict=True))


@pytest.fixture(scope="session")
def synthesize_pulse_train():
    """Return a function that synthesizes glottal pulses with the given periods, in samples, and amplitudes."""

    def synthesize(periods, amplitudes=1.0):
        starts = np.append(0, np.cumsum(periods))
        times = np.arange(int(starts[-1]))
        waveform = np.zeros(len(times))
        for start, amplitude in zip(starts[:-1], np.broadcast_to(amplitudes, len(periods)), strict=True):
            window = slice(max(int(start) - 30, 0), int(start) + 30)
            waveform[window] += amplitude * np.exp(-0.5 * ((times[window] - start) / 3) ** 2)
        return 0.3 * (waveform - waveform.mean())

    return synthesize
