import io

import numpy as np
import pytest
import soundfile

from edge_sdk import Recognizer
from edge_sdk.audio import read_blocks
from edge_sdk.vad import find_speech


@pytest.fixture(scope="session")
def packaged_recognizer():
    return Recognizer()


@pytest.fixture(scope="session")
def speech_clips(packaged_recognizer, sample_voice):
    """Sentences of the sample voice, of 2 to 6 s each. Their floats are exact in 16 bits."""
    segments = find_speech(packaged_recognizer.model.front_end.vad, read_blocks(sample_voice))
    clips = [segment.samples.clip(-0.99, 0.99) for segment in segments if 2 < segment.duration_s < 6]
    return [np.round(clip * 32768) / np.float32(32768) for clip in clips]


@pytest.fixture(scope="session")
def encode_file():
    """A function that returns the bytes of a file written by libsndfile."""

    def encode(samples, sample_rate=16_000, container="WAV", subtype=None):
        soundfile.write(file := io.BytesIO(), samples, sample_rate, subtype, format=container)
        return file.getvalue()

    return encode
