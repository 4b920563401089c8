"""Distillation targets: the teacher's outputs on perturbed crops, reduced by PCA and cached on disk."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cache
from typing import Final, NamedTuple

import torch
from torch import Tensor

from cloud_trainer.encoder.dataset import Crops, TrainingSet
from cloud_trainer.encoder.stage import RunContext, save_checkpoint
from cloud_trainer.encoder.teacher import Teacher, average_outputs, get_crop_count
from cloud_trainer.encoder.teacher_heads import OUTPUT_COUNT

FEATURE_COUNT: Final = 192
"""The teacher's scores and logits, and then principal components of its embeddings."""
FRAME_TARGET_COUNT: Final = 288
FRAMES_PER_STEP: Final = 8
FRAME_COUNTS: Final = (160, 24, 224, 96, 320, 160, 48, 480, 224, 128, 320, 800)
"""The crop lengths, in frames of 10 ms, through which successive batches cycle."""

_CALIBRATION_BATCHES: Final = 16
_CALIBRATION_FRAME_COUNT: Final = 224


class Targets(NamedTuple):
    crops: Crops
    frames: Tensor
    """Of shape (crops, steps of 80 ms, FRAME_TARGET_COUNT)."""
    features: Tensor
    speaker_embeddings: Tensor


class _TeacherBatch(NamedTuple):
    crops: Crops
    frames: list[Tensor]
    embeddings: list[Tensor]
    outputs: Tensor
    speaker_embeddings: Tensor


@dataclass(frozen=True)
class _Projection:
    frame_axes: Tensor
    embedding_mean: Tensor
    embedding_axes: Tensor


def compute_targets(
    teacher: Teacher, data: TrainingSet, *, cycle_count: int, seconds_per_batch: float, context: RunContext
) -> dict[int, Targets]:
    """Label `cycle_count` batches of each of `FRAME_COUNTS`, and return the targets by frame count.

    The teacher's input has no channel augmentation and the student's does, so the student learns to ignore the channel.
    """

    def run_teacher(frame_count: int) -> _TeacherBatch:
        count = get_crop_count(seconds_per_batch, frame_count)
        crops = data.sample_speech(count, frame_count, labelled_fraction=0.55, strength=1.0)
        members, speaker_embeddings = teacher.predict(data.render_power(crops, frame_count, augmented_fraction=0))
        frames = [member.frames.unfold(1, 4, 4).mean(3).float() for member in members]  # from 20 ms to 80 ms
        centred = [steps - steps.mean(0) for steps in frames]  # this also removes Whisper's position embedding
        embeddings = [member.embedding.float() for member in members]
        return _TeacherBatch(crops, centred, embeddings, average_outputs(members), speaker_embeddings)

    @cache
    def load_projection() -> _Projection:
        if not (path := context.get_checkpoint_path("Projection")).exists():
            context.seed_step("Projection")
            batches = [run_teacher(_CALIBRATION_FRAME_COUNT) for _ in range(_CALIBRATION_BATCHES)]
            save_checkpoint(vars(_fit_projection(batches)), path)
        return _Projection(**torch.load(path, map_location=data.device, weights_only=True))

    def label_cycle(cycle: int) -> list[list[Tensor]]:
        projection, rows = load_projection(), []
        context.seed_step("Labelling", cycle)
        for batch in map(run_teacher, FRAME_COUNTS):
            frames = (torch.cat(batch.frames, 2) @ projection.frame_axes).clamp(-9, 9).half()
            components = (torch.cat(batch.embeddings, 1) - projection.embedding_mean) @ projection.embedding_axes
            rows.append([*batch.crops, frames, torch.cat([batch.outputs, components], 1), batch.speaker_embeddings])
        return rows

    rows_by_frame_count = defaultdict(list)
    for cycle in range(cycle_count):
        if (path := context.get_checkpoint_path(f"Targets {cycle}")).exists():
            rows = torch.load(path, map_location=data.device, weights_only=True)
        else:
            save_checkpoint(rows := label_cycle(cycle), path)
        for frame_count, row in zip(FRAME_COUNTS, rows, strict=True):
            rows_by_frame_count[frame_count].append(row)
        context.report_progress("Labelling", cycle + 1, cycle_count)

    targets = {}
    for frame_count in set(FRAME_COUNTS):
        fields = [torch.cat(parts) for parts in zip(*rows_by_frame_count.pop(frame_count), strict=True)]
        targets[frame_count] = Targets(Crops(*fields[:-3]), *fields[-3:])
    return targets


def _fit_projection(batches: list[_TeacherBatch]) -> _Projection:
    frames, frame_scale = _balance_members([batch.frames for batch in batches])
    embeddings, embedding_scale = _balance_members([batch.embeddings for batch in batches])
    outputs = torch.cat([batch.outputs for batch in batches])

    # A frame varies mostly with its phoneme. Emotion shows in the mean over a crop, so that covariance counts double.
    means = frames.mean(1)
    frame_covariance, mean_covariance = frames.flatten(0, 1).T.cov(), means.T.cov()
    covariance = frame_covariance / frame_covariance.trace() + 2 * mean_covariance / mean_covariance.trace()
    principal = _fit_principal_axes(covariance, FRAME_TARGET_COUNT - OUTPUT_COUNT)
    # The remaining axes predict the teacher's outputs, which makes the emotion supervision dense in time.
    mean_covariance.diagonal().add_(0.2 * mean_covariance.diagonal().mean())
    supervised = torch.linalg.solve(mean_covariance, means.T @ (outputs - outputs.mean(0)))
    frame_axes = [
        0.85 * principal / (frames @ principal).std(),
        2.2 * supervised / ((frames @ supervised).std((0, 1)) + 1e-9),
    ]
    embedding_axes = _fit_principal_axes(embeddings.T.cov(), FEATURE_COUNT - OUTPUT_COUNT)
    return _Projection(
        frame_scale[:, None] * torch.cat(frame_axes, 1),
        embeddings.mean(0) / embedding_scale,
        embedding_scale[:, None] * embedding_axes,
    )


def _balance_members(batches: list[list[Tensor]]) -> tuple[Tensor, Tensor]:
    """Concatenate the members' values, scaled to a total variance of 1 each. Return them and the scale."""
    members = [torch.cat(parts) for parts in zip(*batches, strict=True)]
    scale = torch.cat([1 / (values.flatten(0, -2).std(0) + 1e-3) / values.shape[-1] ** 0.5 for values in members])
    return torch.cat(members, -1).mul_(scale), scale


def _fit_principal_axes(covariance: Tensor, count: int) -> Tensor:
    """Return the leading axes, half whitened, with a mean output variance of 1."""
    vectors, values, _ = torch.svd_lowrank(covariance.double(), 2 * count, niter=4)
    values, vectors = values[:count].clamp(min=1e-4 * values[0]), vectors[:, :count]
    axes: Tensor = (vectors * values**-0.25 / values.sqrt().mean().sqrt()).float()
    return axes
