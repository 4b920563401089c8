import numpy as np
import pytest


@pytest.fixture(scope="session")
def make_sweep():
    """A function that returns a 2 s chirp at any sample rate. It is aperiodic, so a time shift is detectable."""

    def make(sample_rate=16_000):
        time = np.arange(2 * sample_rate) / sample_rate
        return (0.5 * np.sin(np.pi * time / 2) * np.sin(2 * np.pi * (200 + 200 * time) * time)).astype(np.float32)

    return make
