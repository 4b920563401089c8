"""Fits the speaker normalizer: the statistics of everyday speech, and the gate that detects emotional enrolments."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Final

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from cloud_trainer.bundle import Network
from cloud_trainer.bundle.bank import compute_head_inputs
from cloud_trainer.bundle.speaker_normalization import SpeakerNormalizer
from cloud_trainer.features import Dataset
from cloud_trainer.training.loop import fork_seeded_rng, run_optimizer_steps
from cloud_trainer.training.recipe import Simulation
from cloud_trainer.training.supervised_projection import MAX_SUPERVISED_AXES
from cloud_trainer.training.user_simulation import ReferenceStatistics, UserSampler
from edge_sdk.model import FeatureProjection
from edge_sdk.types import SCALES

_MIN_CLIPS_PER_SPEAKER: Final = 5
_ENROLMENT_COUNT: Final = 6000
_EVERYDAY_FRACTION: Final = 0.5
_SINGLE_EMOTION_FRACTION: Final = 0.45
_EMOTION_GAINS: Final = (0.2, 0.5)
"""Emotion moves an unseen speaker's coordinates less than those of the training speakers."""
_NOISE_GAINS: Final = (0.5, 1.1)
_HIDDEN_UNITS: Final = 24
_STEPS: Final = 300
_PRIOR_COUNT: Final = 2.0
_LONG_ENROLMENT_QUANTILE: Final = 0.02
_LONG_ENROLMENT_LOGIT: Final = 2.0
"""With a long enrolment, all but that quantile of the reference speakers reach this gate logit."""
_LOGIT_SCALE: Final = 2.0
"""Sharpens the gate, so that a slightly uncertain everyday enrolment is still normalized in full."""


def group_reference_speech(everyday: Dataset, space: FeatureProjection) -> list[Tensor]:
    """Return the coordinates of each speaker's clips."""
    speaker_rows = defaultdict(list)
    for row, clip in enumerate(everyday.clips):
        speaker_rows[clip.corpus, clip.speaker].append(row)
    coordinates = torch.from_numpy(compute_head_inputs(space, "coordinates", everyday.originals))
    return [coordinates[rows] for rows in speaker_rows.values()]


def compute_reference_statistics(reference_speech: Sequence[Tensor]) -> ReferenceStatistics:
    speaker_means = [clips.mean(0) for clips in _select_frequent_speakers(reference_speech)]
    return ReferenceStatistics(torch.cat(list(reference_speech)).mean(0), torch.stack(speaker_means))


def fit_normalizer(
    sampler: UserSampler, reference_speech: Sequence[Tensor], simulation: Simulation, *, seed: int
) -> SpeakerNormalizer:
    """Train the gate on synthetic profiles.

    Each adds the emotions of a labelled speaker to the mean and the variance of a speaker of `reference_speech`.
    """
    rng, (reference_mean, speaker_means) = np.random.default_rng(seed), compute_reference_statistics(reference_speech)
    speaker_stds = torch.stack([clips.std(0, correction=0) for clips in _select_frequent_speakers(reference_speech)])
    quantiles = rng.random(_ENROLMENT_COUNT)
    is_everyday = quantiles < _EVERYDAY_FRACTION
    emotion_means, emotion_stds = sampler.sample_enrolments(is_everyday, quantiles > 1 - _SINGLE_EMOTION_FRACTION, rng)
    emotion_gains, noise_gains = (
        torch.tensor(rng.uniform(*bounds, (_ENROLMENT_COUNT, 1))).float() for bounds in (_EMOTION_GAINS, _NOISE_GAINS)
    )
    emotion_gains[torch.from_numpy(quantiles < _EVERYDAY_FRACTION / 3)] = 0  # enrolments that are entirely neutral
    mean_indices, std_indices = torch.from_numpy(rng.integers(len(speaker_means), size=(2, _ENROLMENT_COUNT)))
    speaker_offsets = simulation.stranger * (speaker_means[mean_indices] - reference_mean)
    means = reference_mean + speaker_offsets + emotion_gains * emotion_means
    stds = torch.hypot(emotion_gains * emotion_stds, noise_gains * speaker_stds[std_indices])

    with fork_seeded_rng(seed):
        shapes = (
            (2, min(MAX_SUPERVISED_AXES, sampler.dimensions), _HIDDEN_UNITS),
            (_HIDDEN_UNITS,),
            (_HIDDEN_UNITS,),
            (),
        )
        parameters = [(0.1 * torch.randn(shape)).requires_grad_() for shape in shapes]
    normalizer = SpeakerNormalizer(reference_mean, torch.tensor(simulation.baseline_share), *parameters)
    targets = torch.tensor(is_everyday).float()
    losses = (
        binary_cross_entropy_with_logits(normalizer.compute_gate_logits(means, stds), targets) for _ in range(_STEPS)
    )
    run_optimizer_steps(losses, torch.optim.Adam(parameters, 0.02, weight_decay=1e-3, fused=True))
    normalizer = normalizer._replace(
        prior_count=torch.tensor(_PRIOR_COUNT),
        output_weights=_LOGIT_SCALE * normalizer.output_weights,
        output_bias=_LOGIT_SCALE * normalizer.output_bias,
    )
    logits = normalizer.compute_gate_logits(speaker_means, speaker_stds)
    shortfall = _LONG_ENROLMENT_LOGIT - logits.quantile(_LONG_ENROLMENT_QUANTILE)
    normalizer = normalizer._replace(long_enrolment_bias=shortfall.relu())
    return SpeakerNormalizer(*(part.detach() for part in normalizer))


def build_personal_network(
    base: Network, normalizer: SpeakerNormalizer, reference_speech: Sequence[Tensor], *, output_scale: float
) -> Network:
    """Return `base` with `normalizer` and `output_scale`, centred on the speaker-normalized `reference_speech`."""
    normalized = [
        clips - normalizer.strength * (clips.mean(0) - normalizer.reference_mean)
        for clips in _select_frequent_speakers(reference_speech)
    ]
    scaled = base.scale_outputs(torch.full((len(SCALES),), output_scale))
    return replace(scaled, normalizer=normalizer).center_outputs(torch.cat(normalized))


def _select_frequent_speakers(reference_speech: Sequence[Tensor]) -> Sequence[Tensor]:
    """Return the speakers with enough clips to estimate their mean, or all if there are none."""
    return [clips for clips in reference_speech if len(clips) >= _MIN_CLIPS_PER_SPEAKER] or reference_speech
