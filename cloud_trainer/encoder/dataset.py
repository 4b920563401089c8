"""Training audio on the training device, and random crops of it with a perturbed vocal tract, pitch and tempo."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Final, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from cloud_trainer.corpora.emotions import EMOTION_LABELS
from cloud_trainer.encoder.augmentation import ChannelAugmentation, RowSampler, augment_spectra
from cloud_trainer.encoder.spectra import HOP_SAMPLES, WINDOW_SAMPLES, compute_power, normalize_power, warp_formants

NO_EMOTION: Final = -1
EMOTION_COUNT: Final = len(EMOTION_LABELS)

_DOUBLED_EMOTIONS: Final = [EMOTION_LABELS.index(label) for label in ("neutral", "happy")]
_TRACT_STEPS: Final = 3
_TRACT_LOG_STEP: Final = 0.065
"""A vocal tract is scaled by up to `_TRACT_STEPS` such steps either way. Each scale counts as another speaker."""
_TRACT_COUNT: Final = 2 * _TRACT_STEPS + 1
_FRAMES_PER_PITCH_KNOT: Final = 32
_MAX_HOP_SAMPLES: Final = 208
_OVERSAMPLING: Final = 2
"""Audio is stored at twice its rate, so that linear interpolation resamples it accurately."""
_OVERSAMPLING_CHUNK: Final = 2**20


@dataclass(frozen=True, eq=False)
class Utterance:
    """The speech of one clip, at 16 kHz."""

    samples: NDArray[np.float16]
    corpus: str
    speaker: str
    emotion: int
    """An index into `EMOTION_LABELS`, or `NO_EMOTION`."""
    labels: Sequence[float]
    """Valence, arousal and dominance, with NaN where unrated."""


class Crops(NamedTuple):
    """The parameters that regenerate a batch of crops exactly, before channel augmentation."""

    utterance: Tensor
    start: Tensor
    hop: Tensor
    tract: Tensor
    log_pitch: Tensor
    """Knots of a contour that is added to the log pitch, of shape (crops, knots)."""

    def select(self, indices: Tensor | slice) -> Self:
        return type(self)(*(field[indices] for field in self))


class TrainingSet:
    """The utterances of one speaker and emotion form a circular buffer, so a crop of any length needs no padding."""

    def __init__(
        self,
        utterances: Sequence[Utterance],
        non_speech: Sequence[NDArray[np.float16]],
        channel: ChannelAugmentation,
    ) -> None:
        self.channel, self.device = channel, channel.background.device
        shuffled = [utterances[index] for index in np.random.default_rng(0).permutation(len(utterances)).tolist()]
        rows = sorted(shuffled, key=lambda row: (row.corpus, row.speaker, row.emotion))
        speakers = np.unique([f"{row.corpus}/{row.speaker}" for row in rows], return_inverse=True)[1]
        emotions, labels = np.array([row.emotion for row in rows]), np.array([row.labels for row in rows], np.float32)
        self.speaker_class_count = _TRACT_COUNT * (int(speakers.max()) + 1)
        self.speaker, self.emotion = self._to_device(speakers), self._to_device(emotions)
        self.labels = self._to_device(labels)

        waveforms = [row.samples for row in rows] + list(non_speech)
        lengths = np.array([len(waveform) for waveform in waveforms])
        offsets = np.cumsum(lengths) - lengths
        keys = np.append(speakers * (EMOTION_COUNT + 1) + emotions + 1, -1 - np.arange(len(non_speech)))
        _, first_index, group = np.unique(keys, return_index=True, return_inverse=True)
        self._length, self._group_offset = self._to_device(lengths), self._to_device(offsets[first_index][group])
        self._group_length = self._to_device(np.bincount(group, lengths).astype(np.int64)[group])
        self._offset_in_group = self._to_device(offsets) - self._group_offset
        self._samples = _oversample(self._to_device(np.concatenate(waveforms)))

        weights, is_labelled = _compute_sampling_weights(rows), np.isfinite(labels).any(1)
        subsets = np.pad(weights * np.stack([is_labelled, ~is_labelled]), [(0, 0), (0, len(non_speech))])
        subsets /= np.maximum(subsets.sum(1, keepdims=True), 1e-12)
        self._labelled_weights, self._unlabelled_weights = self._to_device(subsets.astype(np.float32))
        self._non_speech_weights = self._to_device(np.arange(len(lengths)) >= len(rows)).float()

    def sample_speech(self, count: int, frame_count: int, *, labelled_fraction: float, strength: float) -> Crops:
        """`strength` scales the perturbation. Up to about 0.5 it leaves the emotion labels valid."""
        weights = self._unlabelled_weights.lerp(self._labelled_weights, labelled_fraction)
        coverage = (self._group_length / (frame_count * HOP_SAMPLES)).clamp(max=1)  # a short group would loop
        return self._sample_crops(weights * coverage**2, count, frame_count, strength)

    def sample_non_speech(self, count: int, frame_count: int) -> Crops:
        return self._sample_crops(self._non_speech_weights, count, frame_count, strength=1.0)

    def get_speaker_classes(self, crops: Crops) -> Tensor:
        return self.speaker[crops.utterance] * _TRACT_COUNT + crops.tract + _TRACT_STEPS

    def render_waveforms(self, crops: Crops, frame_count: int) -> Tensor:
        """Resample each crop along its pitch contour. `transform_waveforms` restores the tempo and the formants."""
        length = frame_count * _MAX_HOP_SAMPLES + WINDOW_SAMPLES
        log_rate = crops.log_pitch + _TRACT_LOG_STEP * crops.tract[:, None]
        rate = functional.interpolate(log_rate.exp()[:, None], length, mode="linear", align_corners=True)[:, 0]
        positions = _OVERSAMPLING * (rate.cumsum(1, dtype=torch.float64) + crops.start[:, None])
        lower = positions.floor()
        group_offset, group_length = self._group_offset[crops.utterance], self._group_length[crops.utterance]
        indices = lower.long() % (_OVERSAMPLING * group_length[:, None]) + _OVERSAMPLING * group_offset[:, None]
        return self._samples[indices].float().lerp(self._samples[1:][indices].float(), (positions - lower).float())

    def render_power(self, crops: Crops, frame_count: int, *, augmented_fraction: float) -> Tensor:
        """Return power spectra of shape (crops, frame_count, bins), of which `augmented_fraction` are augmented."""
        waveforms = self.render_waveforms(crops, frame_count)
        return self.transform_waveforms(waveforms, crops, frame_count, round(augmented_fraction * len(waveforms)))

    def transform_waveforms(
        self, waveforms: Tensor, crops: Crops, frame_count: int, augmented_count: int, far_field_count: int = 0
    ) -> Tensor:
        """Return the spectra of `waveforms`. It is modified in place.

        The last `augmented_count` rows are augmented, and every second one of the last `far_field_count` is far-field.
        """
        rows, first_augmented = (
            torch.arange(len(waveforms), device=self.device)[:, None],
            len(waveforms) - augmented_count,
        )
        if augmented_count:
            is_far_field = (rows >= len(rows) - far_field_count) & (rows % 2 == 0)
            waveforms[first_augmented:] = self.channel.apply(
                waveforms[first_augmented:], is_far_field[first_augmented:]
            )
        starts = (crops.hop[:, None] * torch.arange(frame_count, device=self.device)).long()
        power = compute_power(waveforms.unfold(1, WINDOW_SAMPLES, 1)[rows, starts])
        knot = (starts + WINDOW_SAMPLES // 2) * ((crops.log_pitch.shape[1] - 1) / waveforms.shape[1])
        log_pitch = crops.log_pitch.gather(1, knot.long()).lerp(crops.log_pitch.gather(1, knot.long() + 1), knot.frac())
        power = warp_formants(power, (-log_pitch).exp())
        if augmented_count:
            power[first_augmented:] = augment_spectra(power[first_augmented:])
        return normalize_power(power)

    def _sample_crops(self, weights: Tensor, count: int, frame_count: int, strength: float) -> Crops:
        sampler = RowSampler(count, self.device)
        utterance = torch.multinomial(weights, count, replacement=True)
        centre = self._offset_in_group[utterance] + self._length[utterance] * sampler.uniform(0.15, 0.85)[:, 0]
        tract = (1.4 * strength * sampler.normal()).round().clamp(-_TRACT_STEPS, _TRACT_STEPS)
        contour = sampler.normal(frame_count // _FRAMES_PER_PITCH_KNOT + 2) * sampler.uniform(-0.03, 0.08).relu()
        log_pitch = strength * (sampler.uniform(-0.16, 0.22) + contour) * sampler.bernoulli(0.55)
        log_tempo = strength * sampler.uniform(-0.22, 0.22) * sampler.bernoulli(0.7)
        hop = HOP_SAMPLES * (log_tempo - log_pitch.mean(1, keepdim=True) - _TRACT_LOG_STEP * tract).exp()
        start = centre.long() - frame_count * HOP_SAMPLES // 2
        return Crops(utterance, start, hop[:, 0].clamp(max=_MAX_HOP_SAMPLES), tract[:, 0].long(), log_pitch)

    def _to_device(self, array: NDArray[np.generic]) -> Tensor:
        return torch.from_numpy(array).to(self.device)


def _oversample(samples: Tensor) -> Tensor:
    padded = functional.pad(samples, (0, _OVERSAMPLING_CHUNK - len(samples) % _OVERSAMPLING_CHUNK))
    output = samples.new_empty(len(padded) // _OVERSAMPLING_CHUNK, _OVERSAMPLING * _OVERSAMPLING_CHUNK)
    for row, chunk in zip(output, padded.view(len(output), -1), strict=True):
        row[:] = _OVERSAMPLING * torch.fft.irfft(torch.fft.rfft(chunk.float()), len(row))
    return output.flatten()


def _compute_sampling_weights(utterances: Sequence[Utterance]) -> NDArray[np.float64]:
    """Weight corpora, and emotions within a corpus, by the square root of their duration.

    Neutral and happy count double, because acted corpora are mostly negative and would bias valence downward.
    """
    lengths = np.array([len(row.samples) for row in utterances], np.float64)
    corpora = np.unique([row.corpus for row in utterances], return_inverse=True)[1]
    emotions = np.array([row.emotion for row in utterances])
    cells = corpora * (EMOTION_COUNT + 1) + emotions + 1
    weights = lengths / np.sqrt(np.bincount(cells, lengths)[cells]) * (1 + np.isin(emotions, _DOUBLED_EMOTIONS))
    corpus_weights = np.sqrt(np.bincount(corpora, lengths)) / np.bincount(corpora, weights)
    return np.asarray(weights * corpus_weights[corpora])
