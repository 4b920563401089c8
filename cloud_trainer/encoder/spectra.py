"""Batched spectral front ends in torch. Every network's input derives from one power spectrogram."""

from functools import cache
from typing import Final, NamedTuple

import numpy as np
import torch
from torch import Tensor

from edge_sdk.model.front_end import TARGET_RMS
from edge_sdk.types import SAMPLE_RATE
from export.mel import MEL_BANDS, compute_mel_filters

WINDOW_SAMPLES: Final = 400
HOP_SAMPLES: Final = 160
BIN_COUNT: Final = WINDOW_SAMPLES // 2 + 1
FRAMES_PER_SECOND: Final = SAMPLE_RATE // HOP_SAMPLES

_LIFTER_SAMPLES: Final = 28
"""Quefrencies below this hold the envelope of any voice with a pitch under 570 Hz."""
_MAX_WARP_LOG_GAIN: Final = 7.0


class _Filters(NamedTuple):
    window: Tensor
    lifter: Tensor
    whisper_mel: Tensor
    kaldi_mel: Tensor


@cache
def _build_filters(device: torch.device) -> _Filters:
    bins, lags = np.arange(BIN_COUNT), np.arange(WINDOW_SAMPLES)
    cepstra = np.fft.irfft(np.eye(BIN_COUNT)) * (np.minimum(lags, WINDOW_SAMPLES - lags) < _LIFTER_SAMPLES)

    # Kaldi's filter bank is defined on a 512-point FFT of pre-emphasized audio.
    kaldi_hertz = np.linspace(0, SAMPLE_RATE / 2, 257)
    edges = np.linspace(np.log1p(20 / 700), np.log1p(SAMPLE_RATE / 2 / 700), MEL_BANDS + 2)
    triangles = (1 - np.abs(np.log1p(kaldi_hertz / 700)[:, None] - edges[1:-1]) / (edges[1] - edges[0])).clip(0)
    interpolation = (1 - np.abs(bins[:, None] - kaldi_hertz * WINDOW_SAMPLES / SAMPLE_RATE)).clip(0)
    preemphasis = np.abs(1 - 0.97 * np.exp(-2j * np.pi * bins / WINDOW_SAMPLES)) ** 2
    matrices = (
        np.fft.rfft(cepstra).real,
        compute_mel_filters(),
        preemphasis[:, None] * (interpolation @ triangles),
    )
    window = torch.hann_window(WINDOW_SAMPLES, device=device)
    return _Filters(window, *(torch.tensor(matrix, dtype=torch.float32, device=device) for matrix in matrices))


def compute_power(frames: Tensor) -> Tensor:
    """Return the power spectra of `frames`, which has shape (clips, frames, WINDOW_SAMPLES)."""
    spectra = torch.fft.rfft(frames * _build_filters(frames.device).window)
    return torch.addcmul(spectra.real.square(), spectra.imag, spectra.imag)


def normalize_power(power: Tensor) -> Tensor:
    """Scale each clip's spectra to those of a waveform with an RMS of `TARGET_RMS`, as the device does."""
    expected_power = TARGET_RMS**2 * (3 / 8 * WINDOW_SAMPLES) * (WINDOW_SAMPLES / 2)
    return power * (expected_power / (power.sum(2, keepdim=True).mean(1, keepdim=True) + 1e-20))


def compute_log_envelope(power: Tensor) -> Tensor:
    """Return the cepstrally smoothed log spectra, which have the formants and no harmonics."""
    return (power + 1e-7).log() @ _build_filters(power.device).lifter


def warp_formants(power: Tensor, factors: Tensor) -> Tensor:
    """Scale the formant frequencies by `factors`, of shape (clips, frames). The harmonics do not move."""
    envelope = compute_log_envelope(power)
    source = (torch.arange(BIN_COUNT, device=power.device) / factors[..., None]).clamp(max=BIN_COUNT - 1.001)
    lower = source.long()
    warped = envelope.gather(2, lower).lerp(envelope.gather(2, lower + 1), source.frac())
    return power * (warped - envelope).clamp(max=_MAX_WARP_LOG_GAIN).exp()


def compute_log_mel(power: Tensor) -> Tensor:
    """Return the input of Whisper and of the students. It matches the graph of `export.mel`."""
    with torch.autocast(power.device.type, enabled=False):
        mel = power @ _build_filters(power.device).whisper_mel
        return mel.maximum(mel.amax((1, 2), keepdim=True) * 1e-6).clamp(min=1e-10).log10() / 4 + 1


def compute_fbank(power: Tensor) -> Tensor:
    """Return the input of w2v-BERT: Kaldi filter banks, standardized per band and stacked in pairs of frames."""
    with torch.autocast(power.device.type, enabled=False):
        fbank = power @ _build_filters(power.device).kaldi_mel
        fbank = (fbank + fbank.amax((1, 2), keepdim=True) * 3e-9 + 1e-20).log()
        variance, mean = torch.var_mean(fbank, 1, keepdim=True)
        return ((fbank - mean) * (variance + 0.1).rsqrt()).reshape(len(power), -1, 2 * MEL_BANDS)
