"""Derives the recordings of the test vectors from one speaker's audio. They do not depend on the model."""

import io
from typing import Any, Final

import numpy as np
import soundfile
import soxr
from numpy.typing import NDArray

from edge_sdk.errors import AudioError
from edge_sdk.types import SAMPLE_RATE, Floats

SOURCE_SECONDS: Final = 80


def make_recordings(source: Floats) -> dict[str, bytes]:
    """Return FLAC files by name. `source` is at least `SOURCE_SECONDS` of 16 kHz samples."""
    if len(source) < SOURCE_SECONDS * SAMPLE_RATE:
        raise AudioError(f"the vectors need {SOURCE_SECONDS} s of audio, not {len(source) // SAMPLE_RATE} s")
    rng = np.random.default_rng(0)

    def crop(start_s: float, end_s: float) -> Floats:
        return source[round(start_s * SAMPLE_RATE) : round(end_s * SAMPLE_RATE)]

    frames = crop(40, 60).reshape(-1, 160)
    edge_cases: list[NDArray[Any]] = [
        0.3 * np.sin(2 * np.pi * 220 * np.arange(SAMPLE_RATE) / SAMPLE_RATE),  # a tone
        frames[frames.std(axis=1) > 0.01].ravel()[: 12 * SAMPLE_RATE],  # speech without pauses
        rng.normal(0, 0.001, SAMPLE_RATE),  # white noise
        0.03 * crop(60, 63),  # low level
        crop(1, 1.1),  # too short for a segment
        crop(1, 1.7),  # short
        crop(64, 67) + 0.2,  # DC offset
        (30 * crop(68, 71)).clip(-0.5, 0.5),  # clipped
        soxr.resample(soxr.resample(crop(72, 75), SAMPLE_RATE, 8_000), 8_000, SAMPLE_RATE),  # narrowband
    ]
    # Resamplers end a digital silence at different samples, which would shift the VAD's frames. Noise prevents that.
    copy = 0.5 * crop(0.2, 5.8)
    noisy_copy = copy + rng.normal(0, 0.001, len(copy))
    return {
        "speech.flac": _encode_flac(crop(0, 30)),
        "copy.flac": _encode_flac(soxr.resample(noisy_copy, SAMPLE_RATE, 44_100), 44_100),
        "other-voice.flac": _encode_flac(soxr.resample(crop(30, 35), SAMPLE_RATE, 26_000)),  # slower and lower-pitched
        "edge-cases.flac": _encode_flac(np.concatenate([np.pad(case, (7_001, 0)) for case in edge_cases])),
    }


def _encode_flac(samples: Floats, sample_rate: int = SAMPLE_RATE) -> bytes:
    soundfile.write(file := io.BytesIO(), samples.clip(-1, 1), sample_rate, format="FLAC", subtype="PCM_16")
    return file.getvalue()
