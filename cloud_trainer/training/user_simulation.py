"""Samples simulated users: a speaker under one augmentation, with an enrolment and clips to score."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Final, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from cloud_trainer.corpora.emotions import find_neutral_indices
from cloud_trainer.features import Dataset
from cloud_trainer.training.labels import compute_corpus_weights, get_emotion_key, get_speaker_key
from cloud_trainer.training.recipe import Simulation
from edge_sdk.model import FeatureProjection
from edge_sdk.types import Ints

_CHUNK_CLIPS: Final = 1024
_NEUTRAL_FRACTION: Final = 0.8
"""The expected fraction of an everyday enrolment that is drawn from the neutral clips alone."""


class ReferenceStatistics(NamedTuple):
    """The coordinates of everyday speech."""

    mean: Tensor
    speaker_means: Tensor
    """Shape (speakers, dimensions)."""


class UserBatch(NamedTuple):
    inputs: Tensor
    """The head's inputs after speaker normalization, in shape (users * clips, dimensions)."""
    rows: Tensor
    """The dataset row of each clip."""


class UserSampler:
    """Samples from a dataset in which every original clip has speech.

    Attributes:
        speakers: The names of the speakers, which the `speaker_indices` arguments index.
        corpus_masks: Shape (corpora, rows), with 1 where the row belongs to the corpus.
    """

    def __init__(self, dataset: Dataset, space: FeatureProjection, simulation: Simulation, *, device: str) -> None:
        self._simulation, self._device, self.dimensions = simulation, device, space.dimensions
        clips = dataset.clips
        chunks = map(dataset.stack_features, np.array_split(range(len(clips)), len(clips) // _CHUNK_CLIPS + 1))
        coordinates = np.hstack([[space.project(copy).coordinates for copy in chunk] for chunk in chunks])
        self._coordinates = torch.from_numpy(coordinates).to(device)

        groups: dict[tuple[str, str], dict[object, list[int]]] = defaultdict(lambda: defaultdict(list))
        for row, clip in enumerate(clips):
            groups[get_speaker_key(clip)][get_emotion_key(clip)].append(row)
        self.speakers = [speaker for _, speaker in groups]
        self._emotion_rows = [[np.array(rows) for rows in emotions.values()] for emotions in groups.values()]
        self._rows = [np.concatenate(emotions) for emotions in self._emotion_rows]
        self._neutral_rows = [rows[find_neutral_indices([clips[row] for row in rows])] for rows in self._rows]
        weights = compute_corpus_weights(clips)
        masks = np.array([[clip.corpus == corpus for clip in clips] for corpus in weights], np.float32)
        self.corpus_masks = torch.from_numpy(masks).to(device)
        self._speaker_weights = np.array([weights[corpus] for corpus, _ in groups]) * [len(rows) for rows in self._rows]

    def get_neutral_coordinates(self) -> list[Tensor]:
        """Return the coordinates of each speaker's unaugmented neutral clips."""
        return [self._coordinates[0, rows].cpu() for rows in self._neutral_rows]

    def sample_users(
        self,
        speaker_indices: Sequence[int],
        reference: ReferenceStatistics,
        rng: np.random.Generator,
        *,
        user_count: int,
        clip_count: int,
    ) -> UserBatch:
        """Return `clip_count` clips of each of `user_count` users, some of whom are speaker-normalized."""
        simulation, copy_count = self._simulation, len(self._coordinates)
        speakers = self._sample_speakers(speaker_indices, user_count, rng)
        test_rows = np.array([rng.choice(self._rows[speaker], clip_count) for speaker in speakers])
        enrolment_rows = np.array([self._sample_everyday_rows(speaker, rng) for speaker in speakers])
        test_copies = rng.integers(copy_count, size=(user_count, 1))
        is_mismatched = rng.random((user_count, 1)) < simulation.moved_share
        enrolment_copies = np.minimum(test_copies ^ is_mismatched, copy_count - 1)  # a pair of copies shares a speed

        reference_mean, speaker_means = (part.to(self._device) for part in reference)
        first, second = speaker_means[torch.from_numpy(rng.integers(len(speaker_means), size=(2, user_count)))]
        shifts = simulation.voice_shift * (first - second) / 2**0.5
        enrolment_means = self._gather(enrolment_copies, enrolment_rows).mean(1) + shifts
        is_normalized = shifts.new_tensor(rng.random((user_count, 1)) < simulation.personalized_share)
        offsets = is_normalized * simulation.baseline_share * (enrolment_means - reference_mean)
        inputs = self._gather(test_copies, test_rows) + (shifts - offsets)[:, None]
        return UserBatch(inputs.flatten(0, 1), torch.from_numpy(test_rows.ravel()).to(self._device))

    def sample_enrolments(
        self, is_everyday: NDArray[np.bool_], is_single_emotion: NDArray[np.bool_], rng: np.random.Generator
    ) -> tuple[Tensor, Tensor]:
        """Return the mean, relative to the speaker's neutral mean, and the standard deviation of some enrolments.

        Each is everyday speech, one non-neutral emotion, or where both masks are False a mix of all emotions.
        """
        speakers = self._sample_speakers(range(len(self.speakers)), len(is_everyday), rng)
        count, enrolments = self._simulation.enrolment_clips, []
        for speaker, everyday, single in zip(speakers, is_everyday, is_single_emotion, strict=True):
            options = [r for r in self._emotion_rows[speaker] if single and r[0] not in self._neutral_rows[speaker]]
            rows = options[rng.integers(len(options))] if options else self._rows[speaker]
            enrolments.append(self._sample_everyday_rows(speaker, rng) if everyday else rng.choice(rows, count))
        coordinates = self._coordinates[0, np.array(enrolments)].cpu()
        neutral_means = torch.stack([each.mean(0) for each in self.get_neutral_coordinates()])
        return coordinates.mean(1) - neutral_means[speakers], coordinates.std(1, correction=0)

    def _gather(self, copies: Ints, rows: Ints) -> Tensor:
        return self._coordinates[torch.from_numpy(copies), torch.from_numpy(rows)]

    def _sample_speakers(self, indices: Sequence[int], count: int, rng: np.random.Generator) -> Ints:
        weights = self._speaker_weights[indices]
        return rng.choice(indices, count, p=weights / weights.sum())

    def _sample_everyday_rows(self, speaker: int, rng: np.random.Generator) -> Ints:
        count = self._simulation.enrolment_clips
        neutral = rng.choice(self._neutral_rows[speaker], rng.binomial(count, _NEUTRAL_FRACTION))
        return np.concatenate([neutral, rng.choice(self._rows[speaker], count - len(neutral))])
