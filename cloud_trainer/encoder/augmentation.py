"""Batched channel augmentation on the training device. It changes the recording, and not the emotion or speaker."""

import math
from dataclasses import dataclass
from typing import Final

import torch
from torch import Tensor
from torch.nn import functional

from cloud_trainer.encoder.spectra import BIN_COUNT, HOP_SAMPLES, compute_log_envelope
from edge_sdk.model.front_end import TARGET_RMS
from edge_sdk.types import SAMPLE_RATE

RIR_SAMPLES: Final = 12_000

_EQUALIZER_BANDS: Final = 9
_PACKET_SAMPLES: Final = 320


@dataclass(frozen=True)
class RowSampler:
    """Draws one random parameter for each row of a batch, as a tensor of shape (row_count, 1)."""

    row_count: int
    device: torch.device

    def uniform(self, low: float = 0.0, high: float = 1.0) -> Tensor:
        return torch.empty(self.row_count, 1, device=self.device).uniform_(low, high)

    def log_uniform(self, low: float, high: float) -> Tensor:
        return self.uniform(math.log(low), math.log(high)).exp()

    def bernoulli(self, probability: float) -> Tensor:
        return self.uniform() < probability

    def normal(self, column_count: int = 1) -> Tensor:
        return torch.randn(self.row_count, column_count, device=self.device)

    def choice(self, rows: Tensor) -> Tensor:
        return rows[torch.randint(len(rows), (self.row_count,), device=self.device)]


@dataclass(frozen=True)
class ChannelAugmentation:
    """Reverberation, noise, rumble, music, a distant talker, equalization, gain control, clipping and packet loss."""

    background: Tensor
    """Ambience and music, concatenated."""
    impulse_responses: Tensor
    """Measured rooms, of shape (rooms, RIR_SAMPLES)."""

    def apply(self, waveforms: Tensor, is_far_field: Tensor) -> Tensor:
        """Rows where `is_far_field`, of shape (clips, 1), is True get more reverberation than direct sound."""
        sampler, length = RowSampler(len(waveforms), waveforms.device), waveforms.shape[1]
        fft_size = math.ceil((length + RIR_SAMPLES) / 8192) * 8192
        hertz = torch.fft.rfftfreq(fft_size, 1 / SAMPLE_RATE, device=waveforms.device)
        waveforms = normalize_rms(waveforms)
        responses = self._sample_impulse_responses(sampler, is_far_field)
        spectra = torch.fft.rfft(waveforms, fft_size) * torch.fft.rfft(responses, fft_size)
        spectra += self._sample_noise(sampler, waveforms, hertz, is_far_field) * _compute_norms(spectra)
        waveforms = torch.fft.irfft(spectra * _sample_frequency_response(sampler, hertz), fft_size)[:, :length]
        waveforms = _apply_gain_control(sampler, normalize_rms(waveforms))

        limit = torch.where(sampler.bernoulli(0.06), sampler.uniform(0.05, 0.2), 10.0)
        packets = torch.rand(len(waveforms), math.ceil(length / _PACKET_SAMPLES), device=waveforms.device)
        is_received = (packets >= 0.08 * sampler.bernoulli(0.04)).repeat_interleave(_PACKET_SAMPLES, 1)
        return waveforms.clamp(-limit, limit) * is_received[:, :length]

    def _sample_impulse_responses(self, sampler: RowSampler, is_far_field: Tensor) -> Tensor:
        seconds = torch.arange(RIR_SAMPLES, device=sampler.device) / SAMPLE_RATE
        rt60_s = sampler.log_uniform(0.15, 1.2)
        tail = functional.normalize(sampler.normal(RIR_SAMPLES) * (-6.9 * seconds / rt60_s).exp())
        reverb_to_direct_db = torch.where(is_far_field, sampler.uniform(-3, 12), sampler.uniform(-14, 5))
        responses = tail * 10 ** (reverb_to_direct_db / 20) * (sampler.bernoulli(0.35) | is_far_field)
        responses[:, 0] = 1
        return functional.normalize(responses.where(sampler.bernoulli(0.92), sampler.choice(self.impulse_responses)))

    def _sample_noise(self, sampler: RowSampler, waveforms: Tensor, hertz: Tensor, is_far_field: Tensor) -> Tensor:
        """Return noise spectra, scaled for speech spectra of unit norm."""
        kind = sampler.uniform() * torch.where(is_far_field, 0.72, 1.0)
        is_talker, is_recorded, is_rumble = kind < 0.1, kind < 0.38, (kind >= 0.6) & (kind < 0.72)
        recorded = sampler.choice(self.background.unfold(0, waveforms.shape[1], 1)).float()
        noise = torch.where(is_talker, waveforms.roll(1, 0), recorded.where(is_recorded, torch.randn_like(recorded)))
        slope = torch.where(is_rumble, sampler.uniform(0.5, 1.1), sampler.uniform() * ~is_recorded)
        gain = hertz.maximum(sampler.uniform(20, 120)) ** -slope
        gain *= (1 + (hertz / sampler.uniform(80, 400)) ** 4 * is_rumble).rsqrt()
        spectra: Tensor = torch.fft.rfft(noise, 2 * len(hertz) - 2) * gain

        snr_db = torch.where(is_far_field, sampler.uniform(0, 22), sampler.uniform(4, 38))
        snr_db = torch.where(is_talker, sampler.uniform(12, 30), snr_db.where(~is_rumble, sampler.uniform(-14, 8)))
        return spectra * (10 ** (-snr_db / 20) * (kind < 0.72) / _compute_norms(spectra))


def augment_spectra(power: Tensor) -> Tensor:
    """Turn some clips of `power`, of shape (clips, frames, bins), into whispers, and noise-suppress others."""
    sampler = RowSampler(len(power), power.device)
    whisper_count = round(0.025 * len(power))
    bins = torch.arange(BIN_COUNT, device=power.device)
    unvoiced = compute_log_envelope(power[:whisper_count]).exp() * (bins / (bins + 15) + 0.02) ** 4
    power = torch.cat([unvoiced * torch.empty_like(unvoiced).exponential_(), power[whisper_count:]])

    noise_floor = (power + 1e-10).log().mean(1, keepdim=True).exp() * sampler.log_uniform(0.2, 3)[..., None]
    min_gain = torch.where(sampler.bernoulli(0.12), sampler.log_uniform(3e-4, 0.06), 1.0)[..., None]
    return power * (power / (power + noise_floor)).square().maximum(min_gain)


def normalize_rms(waveforms: Tensor) -> Tensor:
    return waveforms * (TARGET_RMS * (waveforms.square().mean(1, keepdim=True) + 1e-20).rsqrt())


def _compute_norms(spectra: Tensor) -> Tensor:
    norms: Tensor = torch.linalg.vector_norm(torch.view_as_real(spectra), dim=(1, 2))[:, None]
    return norms + 1e-12


def _sample_frequency_response(sampler: RowSampler, hertz: Tensor) -> Tensor:
    """Return the gains of a random microphone, with a telephone's band limits in some rows."""
    band = (hertz.clamp(min=60) / 60).log() / math.log(SAMPLE_RATE / 2 / 60) * (_EQUALIZER_BANDS - 1)
    triangles = (1 - (band - torch.arange(_EQUALIZER_BANDS, device=hertz.device)[:, None]).abs()).clamp(min=0)
    equalizer = 10 ** (sampler.normal(_EQUALIZER_BANDS) * sampler.uniform(0, 0.3) @ triangles)
    is_telephone = sampler.bernoulli(0.12)
    low = torch.where(is_telephone, sampler.uniform(100, 320), sampler.log_uniform(5, 140))
    high = torch.where(is_telephone, sampler.uniform(3300, 3900), sampler.uniform(5000, 16000))
    gains: Tensor = equalizer * ((1 + (low / (hertz + 1)) ** 8) * (1 + (hertz / high) ** 32)).rsqrt()
    return gains


def _apply_gain_control(sampler: RowSampler, waveforms: Tensor) -> Tensor:
    """Compress the dynamics of some rows, fast or slowly, by a ratio of up to 25."""
    power = functional.avg_pool1d(waveforms.square()[:, None], HOP_SAMPLES)
    fast, slow = (functional.avg_pool1d(power, size, 1, size // 2, count_include_pad=False) for size in (3, 15))
    envelope = fast.lerp(slow, sampler.uniform()[..., None]) + sampler.log_uniform(1e-6, 2e-4)[..., None]
    gains = envelope ** -(sampler.uniform(0.15, 0.48) * sampler.bernoulli(0.2))[..., None]
    return normalize_rms(waveforms * functional.interpolate(gains, waveforms.shape[1], mode="linear")[:, 0])
