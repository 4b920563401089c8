"""Trains a student on the cached targets, and its speech classifier on hard examples."""

from collections.abc import Mapping
from typing import Final, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from cloud_trainer.encoder.augmentation import RowSampler, normalize_rms
from cloud_trainer.encoder.dataset import Crops, TrainingSet
from cloud_trainer.encoder.muon import Muon
from cloud_trainer.encoder.spectra import compute_log_mel, normalize_power
from cloud_trainer.encoder.stage import RunContext, Stage, autocast, run_stage
from cloud_trainer.encoder.student import Student
from cloud_trainer.encoder.targets import FRAME_COUNTS, FRAME_TARGET_COUNT, FRAMES_PER_STEP, Targets
from cloud_trainer.encoder.teacher import get_crop_count
from cloud_trainer.encoder.teacher_heads import OUTPUT_COUNT, SCALE_COUNT, SpeakerClassifier

_LOSS_WEIGHTS: Final = {
    "frames": 1.0,
    "frame_means": 2.0,
    "components": 0.7,
    "scores": 3.0,
    "logits": 0.3,
    "speaker": 0.8,
    "speaker_windows": 0.3,
    "speaker_classes": 0.03,
    "speech": 0.4,
}
_AUGMENTED_FRACTION: Final = 0.7
_SPLICE_STRIDE: Final = 6
"""Every sixth crop changes to another crop midway, so that the speaker frames describe their own part of a segment."""
_HEAD_LEARNING_RATE: Final = 1.5e-3


class Batch(NamedTuple):
    mel: Tensor
    """The crops that have targets, and then the examples of `is_speech`."""
    is_speech: Tensor
    frames: Tensor
    features: Tensor
    split_step: int
    speaker_embeddings: Tensor
    """Of shape (crops, 2, dimensions): before and after `split_step`."""
    speaker_classes: Tensor
    """-1 for a spliced crop."""


def sample_batch(data: TrainingSet, targets: Mapping[int, Targets], step: int, seconds: float) -> Batch:
    frame_count = FRAME_COUNTS[step % len(FRAME_COUNTS)]
    cached, count = targets[frame_count], get_crop_count(seconds, frame_count)
    indices = torch.randint(len(cached.frames), (count,), device=data.device)
    crops = cached.crops.select(indices)
    power, is_speech = _render_examples(data, crops, frame_count, count // 12 + 1)

    step_count = frame_count // FRAMES_PER_STEP
    split_step = int(torch.randint(max(step_count // 4, 1), step_count - step_count // 4, ()))
    rows = torch.arange(count, device=data.device)
    is_spliced = rows % _SPLICE_STRIDE == 0
    second_rows = rows.roll(-1).where(is_spliced, rows)
    power[:count, split_step * FRAMES_PER_STEP :] = power[second_rows, split_step * FRAMES_PER_STEP :]
    second = indices[second_rows]
    return Batch(
        compute_log_mel(normalize_power(power)),
        is_speech,
        torch.cat([cached.frames[indices, :split_step], cached.frames[second, split_step:]], 1),
        cached.features[second].lerp(cached.features[indices], split_step / step_count),
        split_step,
        torch.stack([cached.speaker_embeddings[indices], cached.speaker_embeddings[second]], 1),
        data.get_speaker_classes(crops).masked_fill(is_spliced, -1),
    )


def _render_examples(data: TrainingSet, crops: Crops, frame_count: int, pair_count: int) -> tuple[Tensor, Tensor]:
    """Return the spectra of `crops` and of `pair_count` pairs of hard speech and non-speech, and the pairs' labels.

    Hard speech is as in a meeting: it fills only part of the crop, beside another voice, a laugh or a noise.
    """
    speech = data.sample_speech(pair_count, frame_count, labelled_fraction=0.5, strength=0.7)
    non_speech = data.sample_non_speech(pair_count, frame_count)
    all_crops = Crops(*(torch.cat(fields) for fields in zip(crops, speech, non_speech, strict=True)))
    waveforms = normalize_rms(data.render_waveforms(all_crops, frame_count))
    voices, sounds = waveforms[-2 * pair_count :].chunk(2)

    sampler, position = RowSampler(pair_count, data.device), torch.linspace(0, 1.3, voices.shape[1], device=data.device)

    def sample_mask(min_fraction: float) -> Tensor:
        fraction = sampler.uniform(min_fraction, 1.3).clamp(max=1)
        start = sampler.uniform() * (1 - fraction)
        return (position >= start) & ((position < start + fraction) | (fraction == 1))

    min_fraction = min(max(70 / frame_count, 0.2), 1)
    voices *= sample_mask(min_fraction)
    if frame_count >= 96:
        voices += voices.roll(1, 0) * sampler.log_uniform(0.3, 1) * sampler.bernoulli(0.35)
        voices += sounds * sample_mask(0.2) * sampler.log_uniform(0.08, 1.5) * sampler.bernoulli(0.5)
    sounds *= sample_mask(min_fraction)

    # Only the first augmented rows become whispers, so the hard examples never do.
    augmented_count = round(_AUGMENTED_FRACTION * len(crops.utterance)) + 2 * pair_count
    power = data.transform_waveforms(waveforms, all_crops, frame_count, augmented_count, 2 * pair_count)
    clean_count = pair_count // 4  # otherwise a clean channel would imply speech
    if clean_count:
        clean_crops = data.sample_non_speech(clean_count, frame_count)
        power[-clean_count:] = data.render_power(clean_crops, frame_count, augmented_fraction=0)
    return power, (torch.arange(2 * pair_count, device=data.device) < pair_count).float()


class Distiller(nn.Module):
    """A student, with the layers that only its losses need."""

    def __init__(self, student: Student, speaker_class_count: int) -> None:
        super().__init__()
        self.student = student
        self.frame_head = nn.Linear(2 * student.trunk.width, FRAME_TARGET_COUNT)
        self.speaker_classifier = SpeakerClassifier(speaker_class_count)

    def create_optimizers(self, learning_rate: float, weight_decay: float) -> dict[torch.optim.Optimizer, float]:
        """Return each optimizer with its learning rate. Both arguments apply to the trunk."""
        trunk = dict.fromkeys(self.student.trunk.parameters())
        matrices = [parameter for parameter in trunk if parameter.ndim == 2]
        vectors = [parameter for parameter in trunk if parameter.ndim != 2]
        heads = [parameter for parameter in self.parameters() if parameter not in trunk]
        return {
            Muon(matrices, lr=learning_rate, weight_decay=weight_decay): learning_rate,
            torch.optim.AdamW(vectors, betas=(0.9, 0.98), weight_decay=0.01, fused=True): learning_rate,
            torch.optim.AdamW(heads, betas=(0.9, 0.98), weight_decay=0.05, fused=True): _HEAD_LEARNING_RATE,
        }

    def forward(self, batch: Batch) -> Tensor:
        """Return the weighted sum of the losses."""
        count, is_whole = len(batch.frames), batch.speaker_classes >= 0
        with autocast(batch.mel.device):
            output = self.student.encode(batch.mel)
            frame_errors = self.frame_head(output.frames[:count]).float() - batch.frames
            speaker_frames = output.speaker_frames[:count]
            speaker = functional.normalize(speaker_frames.mean(1))
            class_losses = self.speaker_classifier(speaker, batch.speaker_classes.clamp(min=0))
        errors = (output.features[:count] - batch.features).square().mean(0)
        windows = torch.stack([part.mean(1) for part in speaker_frames.tensor_split([batch.split_step], 1)], 1)
        speech_logits = output.speech_logits[:, 0]
        losses = {
            "frames": frame_errors.square().mean(),
            "frame_means": frame_errors.mean(1).square().mean(),
            "components": errors[OUTPUT_COUNT:].mean(),
            "scores": errors[:SCALE_COUNT].sum() + errors[0],  # valence counts double
            "logits": errors[SCALE_COUNT:OUTPUT_COUNT].mean(),
            "speaker": ((1 - (speaker * batch.speaker_embeddings[:, 0]).sum(1)) * is_whole).mean(),
            "speaker_windows": 1 - functional.cosine_similarity(windows, batch.speaker_embeddings, 2).mean(),
            "speaker_classes": (class_losses * is_whole).mean(),
            "speech": _compute_speech_loss(speech_logits, batch.is_speech),
        }
        return torch.stack([_LOSS_WEIGHTS[name] * loss for name, loss in losses.items()]).sum()


def train_speech_classifier(
    student: Student, data: TrainingSet, *, steps: int, seconds_per_step: float, context: RunContext
) -> None:
    """Train the student's speech head alone, on batches that are mostly hard examples. Its features do not change."""

    def compute_loss(step: int) -> Tensor:
        frame_count = FRAME_COUNTS[step % len(FRAME_COUNTS)]
        count = get_crop_count(seconds_per_step / 3, frame_count)
        crops = data.sample_speech(count, frame_count, labelled_fraction=0.5, strength=1.0)
        power, is_speech = _render_examples(data, crops, frame_count, count)
        with torch.no_grad(), autocast(data.device):
            frames = student.encode(compute_log_mel(power)).frames
        return _compute_speech_loss(student.speech_head(functional.dropout(frames.float(), 0.1))[:, 0], is_speech)

    optimizer = torch.optim.AdamW(student.speech_head.parameters(), weight_decay=0.1, fused=True)
    run_stage(Stage("Speech classifier", steps), student.speech_head, {optimizer: 1e-3}, compute_loss, context)


def _compute_speech_loss(logits: Tensor, is_speech: Tensor) -> Tensor:
    """The last logits have the labels `is_speech`. Those before them are of regular speech crops."""
    regular_logits, hard_logits = logits.tensor_split([len(logits) - len(is_speech)])
    hard_loss = functional.binary_cross_entropy_with_logits(hard_logits, is_speech)
    return 0.3 * functional.softplus(-regular_logits).mean() + hard_loss
