"""Extends the evaluation harness with the paper's training set and development set."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from cloud_trainer.bundle import Bundle, build_bank
from cloud_trainer.bundle.bank import compute_head_inputs
from cloud_trainer.evaluation import EvaluationError, Harness, Recording, Speaker, Trial, train_rounds
from cloud_trainer.evaluation.harness import EnrolledUser
from cloud_trainer.features import Dataset
from cloud_trainer.studies.context import NamedArrays, StudyContext
from cloud_trainer.training.pipeline import select_held_out_speakers
from edge_sdk.types import SCALES, Floats

type EnrolledSpeakers = Sequence[tuple[Speaker, EnrolledUser]]


class LabeledRows(NamedTuple):
    """A network's inputs and targets, with one row per clip."""

    inputs: Floats
    labels: Floats


class PaperHarness(Harness):
    """The harness of one trial, which all the systems of a study share. Its bundle is the speaker-independent network.

    Attributes:
        training: The paper's training set, which excludes the development speakers.
        candidates: The training speakers who can be neighbours.
    """

    def __init__(self, trial: Trial, speakers: Sequence[Speaker], context: StudyContext) -> None:
        assert trial.training is not None
        self.recipe, self.device, self._context = context.options.recipe, context.device, context
        speakers, dataset = trial.select_test_speakers(speakers), trial.training.select_trainable()
        super().__init__(trial.bundle, speakers, recipe=self.recipe, seed=trial.seed, device=self.device)
        development = select_held_out_speakers(dataset.clips, fraction=self.recipe.held_out_share, seed=trial.seed)
        if not development:
            raise EvaluationError(
                f"{trial.name} needs three training speakers, to hold one out for the development set"
            )
        self.training = dataset.filter_clips(lambda clip: clip.speaker not in development)
        self._development = dataset.filter_clips(lambda clip: clip.speaker in development)
        self.candidates = [speaker for speaker in self.bundle.bank.speakers if speaker not in development]
        self._enrolments: dict[float, EnrolledSpeakers] = {}

    def get_or_compute(self, key: object, compute: Callable[[], NamedArrays]) -> NamedArrays:
        """Return this trial's cached result for `key`, calling `compute` on a cache miss."""
        trial = self.bundle.manifest.bundle_id, [speaker.name for speaker in self.speakers], self.recipe, self.seed
        return self._context.get_or_compute((trial, key), compute)

    def enrol_speakers(self, seconds: float) -> EnrolledSpeakers:
        """Return each test speaker with an enrolment of at most `seconds` of speech from part A."""
        if seconds not in self._enrolments:
            self._enrolments[seconds] = [
                (speaker, self.enrol(speaker.enrolment, limit_s=seconds)) for speaker in self.speakers
            ]
        return self._enrolments[seconds]

    @cached_property
    def without_development(self) -> Harness:
        """A harness whose bank excludes the development speakers, who would be extra data without early stopping."""
        bundle = self.bundle
        reduced_bundle = Bundle.assemble(
            encoder=self.training.encoder,
            space=bundle.space,
            bank=build_bank(self.training, bundle.space, bundle.base.input_name),
            base=bundle.base,
            personal=bundle.base,
            scales=bundle.manifest.scales,
            corpora=bundle.manifest.corpora,
        )
        return Harness(reduced_bundle, self.speakers, recipe=self.recipe, seed=self.seed, device=self.device)

    @cached_property
    def training_rows(self) -> LabeledRows:
        return self.build_rows(_get_recordings(self.training))

    @cached_property
    def development_rows(self) -> LabeledRows:
        return self.build_rows(_get_recordings(self._development))

    def build_rows(self, recordings: Sequence[Recording]) -> LabeledRows:
        """Return the inputs and labels of `recordings`, which must all contain speech."""
        inputs = compute_head_inputs(
            self.bundle.space, self.bundle.base.input_name, [utterance for _, utterance in recordings]
        )
        labels = np.array([clip.labels for clip, _ in recordings], np.float32)
        return LabeledRows(inputs, labels.reshape(-1, len(SCALES)))


def iterate_harnesses(context: StudyContext) -> Iterator[PaperHarness]:
    """Yield the harness of each round and seed, one at a time, since each caches its networks and rows."""
    recipe, speakers = context.options.recipe, context.speakers
    trials = train_rounds(
        context.dataset,
        recipe,
        context.rounds,
        context.options.seeds,
        get_directory=lambda split, seed: context.get_cache_path("bundle", sorted(split.train), recipe, seed),
        device=context.device,
        on_progress=context.on_progress,
    )
    return (PaperHarness(trial, speakers, context) for trial in trials)


def _get_recordings(dataset: Dataset) -> list[Recording]:
    return [Recording(clip, versions[0]) for clip, versions in zip(dataset.clips, dataset.utterances, strict=True)]
