"""Audio augmentation for training and for evaluation conditions."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Final

import numpy as np
import soxr
from numpy.typing import NDArray
from scipy import fft, ndimage

from edge_sdk.audio import read
from edge_sdk.types import SAMPLE_RATE, Floats

_MICROPHONE_HZ: Final = np.geomspace(60, 8000, 9)
_MICROPHONE_STD_DB: Final = 5.0
_TELEPHONE_RATE: Final = 8000
_TELEPHONE_BAND_HZ: Final = (300, 3400)
_RUMBLE_CUTOFF_HZ: Final = 300
_ENVELOPE_SAMPLES: Final = SAMPLE_RATE // 25
_COMPRESSOR_THRESHOLD_DB: Final = -35
_MU: Final = 255
_PRE_ONSET_SAMPLES: Final = 16
_CROP_FRACTIONS: Final = (0.45, 0.8)
_MIN_CROP_SAMPLES: Final = SAMPLE_RATE // 4


@dataclass(frozen=True)
class Augmentation:
    """Speed perturbation, reverberation, microphone, noise, compression and codec. The default is the identity."""

    speed: float = 1.0
    """The resampling factor. It scales tempo, pitch and formants together, which simulates another speaker."""
    rt60_s: float = 0.0
    """The time in which the synthetic reverberation decays by 60 dB."""
    reverb_to_direct_db: float = -3.0
    rir_path: str | None = None
    """A recorded room impulse response, which replaces the synthetic reverberation."""
    snr_db: float | None = None
    noise_slope: float = 1.0
    """0 is white noise, 1 pink and 2 brown."""
    background: str | None = None
    """The path of a recording, such as rain or a competing speaker, which replaces the synthetic noise."""
    rumble_snr_db: float | None = None
    """The SNR of low-passed brown noise, as in a car."""
    compression_ratio: float = 1.0
    """The ratio of a fast dynamic range compressor, as in a phone's automatic gain control."""
    microphone: int | None = None
    """The seed of a random frequency response with a standard deviation of 5 dB."""
    telephone: bool = False
    random_crop: bool = False
    """Whether each segment is cropped after the VAD, which varies the text of a corpus with few sentences."""

    def apply(self, samples: Floats, rng: np.random.Generator) -> Floats:
        if self == Augmentation() or not samples.any():
            return samples
        if self.speed != 1:
            samples = soxr.resample(samples, round(SAMPLE_RATE * self.speed), SAMPLE_RATE, "MQ")
        response = self._build_impulse_response(rng)[: len(samples)]
        size = fft.next_fast_len(len(samples) + len(response) + SAMPLE_RATE // 20, real=True)
        frequencies = fft.rfftfreq(size, 1 / SAMPLE_RATE).astype(np.float32)
        spectrum = fft.rfft(samples, size)
        if len(response):
            spectrum *= fft.rfft(response, size)
        if self.microphone is not None:
            gains_db = np.random.default_rng(self.microphone).normal(0, _MICROPHONE_STD_DB, len(_MICROPHONE_HZ))
            spectrum *= 10 ** (np.interp(np.log(frequencies + 1), np.log(_MICROPHONE_HZ), gains_db) / 20)

        def add_noise(noise: NDArray[np.complex64], snr_db: float) -> None:
            power_ratio = size / len(samples) * 10 ** (-snr_db / 10)
            spectrum[:] += noise * np.sqrt(power_ratio) * np.linalg.norm(spectrum) / max(np.linalg.norm(noise), 1e-9)

        if self.snr_db is not None:
            add_noise(self._build_noise_spectrum(size, frequencies, rng), self.snr_db)
        if self.rumble_snr_db is not None:
            brown = Augmentation(noise_slope=2)._build_noise_spectrum(size, frequencies, rng)
            add_noise(brown / np.sqrt(1 + (frequencies / _RUMBLE_CUTOFF_HZ) ** 4), self.rumble_snr_db)
        if self.telephone:
            low, high = _TELEPHONE_BAND_HZ
            spectrum /= np.sqrt((1 + (low / (frequencies + 1)) ** 8) * (1 + (frequencies / high) ** 24))
        result: Floats = fft.irfft(spectrum, size)[: len(samples)]
        if self.compression_ratio != 1:
            result = _compress(result, self.compression_ratio)
        result *= 0.5 / max(float(np.abs(result).max()), 1e-9)
        return _apply_mu_law_codec(result) if self.telephone else result

    def crop(self, segment: Floats, rng: np.random.Generator) -> Floats:
        """Return a random slice of `segment` if `random_crop` is set, and otherwise all of it."""
        if not self.random_crop:
            return segment
        length = max(round(len(segment) * rng.uniform(*_CROP_FRACTIONS)), min(len(segment), _MIN_CROP_SAMPLES))
        return segment[rng.integers(len(segment) - length + 1) :][:length]

    def _build_impulse_response(self, rng: np.random.Generator) -> Floats:
        """Return the impulse response from the direct path on. A synthetic one is exponentially decaying noise."""
        if self.rir_path:
            recorded = _load_recording(self.rir_path)
            return recorded[max(int(np.abs(recorded).argmax()) - _PRE_ONSET_SAMPLES, 0) :]
        length = round(self.rt60_s * SAMPLE_RATE)
        response = rng.standard_normal(length, np.float32) * np.exp(np.linspace(0, -6.9, length, dtype=np.float32))
        if length:
            response *= 10 ** (self.reverb_to_direct_db / 20) / np.linalg.norm(response)
            response[0] = 1
        return response

    def _build_noise_spectrum(self, size: int, frequencies: Floats, rng: np.random.Generator) -> NDArray[np.complex64]:
        """Return the spectrum of `size` samples of `background` or of synthetic noise, at an arbitrary level."""
        if self.background:
            recorded = _load_recording(self.background)
            return np.asarray(fft.rfft(recorded.take(rng.integers(len(recorded)) + np.arange(size), mode="wrap")))
        noise = rng.standard_normal(2 * len(frequencies), np.float32).view(np.complex64)
        noise *= (frequencies > 50) * np.maximum(frequencies, 100) ** (-self.noise_slope / 2)
        return noise


@lru_cache(maxsize=512)
def _load_recording(file: str) -> Floats:
    return read(file)


def _compress(samples: Floats, ratio: float) -> Floats:
    """Divide the level in dB by `ratio`, where it is above `_COMPRESSOR_THRESHOLD_DB` relative to the peak."""
    power = ndimage.uniform_filter1d(samples**2, _ENVELOPE_SAMPLES)
    levels = np.maximum(power / power.max(), 10 ** (_COMPRESSOR_THRESHOLD_DB / 10))
    compressed: Floats = samples * levels ** ((1 / ratio - 1) / 2)
    return compressed


def _apply_mu_law_codec(samples: Floats) -> Floats:
    """Encode and decode G.711: 8 kHz, 8-bit mu-law."""
    narrowband = soxr.resample(samples, SAMPLE_RATE, _TELEPHONE_RATE)
    levels = np.rint(np.log1p(_MU * np.abs(narrowband)) * np.float32(127 / np.log1p(_MU)))
    narrowband = np.sign(narrowband) * np.expm1(levels * np.float32(np.log1p(_MU) / 127)) / _MU
    wideband: Floats = soxr.resample(narrowband, _TELEPHONE_RATE, SAMPLE_RATE)
    return wideband
