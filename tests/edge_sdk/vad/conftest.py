import numpy as np
import pytest


@pytest.fixture(scope="session")
def vad(packaged_recognizer):
    return packaged_recognizer.model.front_end.vad


@pytest.fixture(scope="session")
def waveform(speech_clips):
    """Six utterances, separated by background noise and digital silence of several lengths."""
    noise = np.random.default_rng(0).normal(0, 1e-3, 16_000).astype(np.float32)
    gaps = [noise, np.zeros(9_001, np.float32), noise[:700], np.zeros(5_200, np.float32), noise, noise[:0]]
    return np.concatenate(
        [part for clip, gap in zip(speech_clips[:6], gaps, strict=True) for part in (clip[:30_000], gap)]
    )
