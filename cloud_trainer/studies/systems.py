"""The systems that studies compare. Each is a frozen dataclass, whose fields are its cache key."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
import torch

from cloud_trainer.bundle import Network
from cloud_trainer.evaluation import Outcome, Recording, Speaker
from cloud_trainer.metrics import Float64Array, compute_ccc
from cloud_trainer.personalization import PAPER, Settings
from cloud_trainer.studies.context import NamedArrays
from cloud_trainer.studies.harness import LabeledRows, PaperHarness
from cloud_trainer.studies.ladder import fit_ladder
from cloud_trainer.studies.neighbours import SearchMethod, find_nearest_speakers
from cloud_trainer.training import Recipe, fit_network
from edge_sdk.model import TARGET_SECONDS, ProjectedFeatures
from edge_sdk.types import SCALES, Floats


class TrialResult(NamedTuple):
    """One system's results on one trial, as arrays that can be cached on disk."""

    scores: Floats
    """One row per clip of part B, ordered by speaker."""
    refused: np.typing.NDArray[np.bool_]
    """For each speaker, whether the enrolment was too short to personalize."""
    development: Float64Array
    """The CCC on the development set. NaN where each speaker may have their own network."""


class System(Protocol):
    def run(self, harness: PaperHarness) -> TrialResult: ...


def evaluate_system(system: System, harness: PaperHarness) -> TrialResult:
    """Return the system's result on this trial, from the cache if present."""

    def compute() -> NamedArrays:
        return system.run(harness)._asdict()

    return TrialResult(**harness.get_or_compute(system, compute))


@dataclass(frozen=True)
class TrainedSystem:
    """One network for all speakers, trained from scratch."""

    recipe: Recipe
    labeled_target_s: float = 0.0
    """Labeled seconds of each test speaker's part A that join the training set: the speaker-dependent baseline."""
    emphasis: tuple[float, ...] = (1.0, 1.0, 1.0)

    def run(self, harness: PaperHarness) -> TrialResult:
        if self == TrainedSystem(harness.recipe):
            return _evaluate_network(harness.bundle.base, harness)
        rows = harness.training_rows
        if target_recordings := [
            recording for speaker in harness.speakers for recording in self._select_labeled_recordings(harness, speaker)
        ]:
            rows = LabeledRows(*map(np.concatenate, zip(rows, harness.build_rows(target_recordings), strict=True)))
        network = fit_network(
            *rows,
            self.recipe,
            development=harness.development_rows,
            emphasis=self.emphasis,
            seed=harness.seed,
            device=harness.device,
        )
        return _evaluate_network(network, harness)

    def _select_labeled_recordings(self, harness: PaperHarness, speaker: Speaker) -> list[Recording]:
        recordings = [
            recording for recording in harness.shuffle_recordings(speaker.enrolment) if recording.utterance.has_speech
        ]
        starts = accumulate((recording.utterance.speech_s for recording in recordings), initial=0.0)
        return [
            recording for recording, start in zip(recordings, starts, strict=False) if start < self.labeled_target_s
        ]


@dataclass(frozen=True)
class LadderSystem:
    """The ladder network, trained from scratch at the recipe's size."""

    recipe: Recipe

    def run(self, harness: PaperHarness) -> TrialResult:
        development, device = harness.development_rows, harness.device
        network = fit_ladder(
            *harness.training_rows, self.recipe, development=development, seed=harness.seed, device=device
        )
        return _evaluate_network(network, harness)


@dataclass(frozen=True)
class GridSearchSystem:
    """For each scale, the candidate that does best on the development set."""

    candidates: tuple[System, ...]

    def run(self, harness: PaperHarness) -> TrialResult:
        scores, refused, development = map(
            np.array, zip(*(evaluate_system(c, harness) for c in self.candidates), strict=True)
        )
        best, scales = np.nan_to_num(development).argmax(axis=0), np.arange(len(SCALES))
        return TrialResult(scores[best, :, scales].T, refused[0], development[best, scales])


@dataclass(frozen=True, kw_only=True)
class PersonalizedSystem:
    """The speaker-independent network, personalized without the test speakers' labels."""

    settings: Settings = PAPER
    search_method: SearchMethod = "paper"
    enrolment_s: float = TARGET_SECONDS
    targets: float = math.inf
    """In the global scope, the test speakers are partitioned into pools of at least this size."""

    def with_changes(self, **changes: Any) -> Self:
        """Return a copy with `changes` applied to its fields or to those of its settings."""
        field_changes = {name: changes.pop(name) for name in list(changes) if hasattr(self, name)}
        return replace(self, settings=replace(self.settings, **changes), **field_changes)

    def run(self, harness: PaperHarness) -> TrialResult:
        settings = replace(self.settings, seed=harness.seed)
        tuning_harness = harness if settings.stopping == "development" else harness.without_development
        nearest_indices = find_nearest_speakers(
            harness, self.search_method, count=settings.neighbours, enrolment_s=self.enrolment_s
        ).nearest_indices
        bank_indices = [tuning_harness.bundle.bank.speakers.index(name) for name in harness.candidates]
        users = harness.create_rng("pools").sample(harness.enrol_speakers(self.enrolment_s), len(harness.speakers))
        pool_count = max(int(len(users) // self.targets), 1)

        outcomes: list[Outcome] = []
        for pool in (users[start::pool_count] for start in range(pool_count)):
            # Oversampling equals the unique strategy for a single user, who selects no speaker twice.
            has_one_user = sum(bool(enrolment.profile) for _, enrolment in pool) == 1
            strategy = "unique" if has_one_user and settings.strategy == "oversampling" else settings.strategy
            outcomes += tuning_harness.personalize(
                pool,
                settings=replace(settings, strategy=strategy),
                neighbours=lambda speaker: [bank_indices[index] for index in nearest_indices[speaker.name]],
            )
        tuning_harness.get_personalizer.cache_clear()  # frees the cached hidden activations
        outcomes.sort(key=lambda outcome: harness.speakers.index(outcome.speaker))
        return _merge_outcomes(outcomes, np.full(len(SCALES), np.nan))


def _evaluate_network(network: Network, harness: PaperHarness) -> TrialResult:
    def predict_scores(projection: ProjectedFeatures) -> Floats:
        return network.predict_scores(torch.from_numpy(getattr(projection, network.input_name))).numpy()

    inputs, labels = harness.development_rows
    development = compute_ccc(network.predict_scores(torch.from_numpy(inputs)).numpy(), labels)
    return _merge_outcomes([harness.test(speaker, predict_scores) for speaker in harness.speakers], development)


def _merge_outcomes(outcomes: Sequence[Outcome], development: Float64Array) -> TrialResult:
    scores = np.concatenate([outcome.scores for outcome in outcomes])
    return TrialResult(scores, np.array([outcome.rejected for outcome in outcomes]), development)
