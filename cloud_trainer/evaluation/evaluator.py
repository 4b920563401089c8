"""Runs the controls and conditions on a trained bundle, or on a bundle that is trained for each round."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Final, NamedTuple

from cloud_trainer.bundle import Bundle
from cloud_trainer.corpora import Corpus
from cloud_trainer.corpora.validation import format_list
from cloud_trainer.evaluation.controls import CONTROLS, Control, personal, run_base
from cloud_trainer.evaluation.harness import Harness, Outcome
from cloud_trainer.evaluation.predictions import SpeakerPredictions, predict_clips
from cloud_trainer.evaluation.speakers import CONDITIONS, Condition, Recording, Speaker, apply_condition, load_speakers
from cloud_trainer.evaluation.splits import EvaluationError, Round, list_clips, select_test_speakers
from cloud_trainer.evaluation.unlabelled import (
    UnlabelledScores,
    detect_speech_in_sounds,
    load_unlabelled,
    score_unlabelled,
)
from cloud_trainer.features import Dataset, load_dataset
from cloud_trainer.personalization import Settings
from cloud_trainer.pool import Pool
from cloud_trainer.progress import ProgressCallback, ignore_progress
from cloud_trainer.training import Recipe, train_bundle
from edge_sdk.model import Profile
from edge_sdk.model.manifest import MANIFEST_NAME
from edge_sdk.types import SCALES
from export.encoder import Encoder

BASE: Final = "base"
PERSONAL: Final = "personal"
CLEAN: Final = "clean"


@dataclass(frozen=True, kw_only=True)
class Plan:
    """What to evaluate in addition to the base and the personal model on clean audio."""

    controls: Mapping[str, Control] = field(default_factory=lambda: CONTROLS)
    conditions: Mapping[str, Condition] = field(default_factory=lambda: CONDITIONS)
    settings: Settings = field(default_factory=Settings)
    seeds: Sequence[int] = (0,)


class Trial(NamedTuple):
    """One round with one seed: a bundle and its test speakers."""

    name: str
    seed: int
    bundle: Bundle
    test: frozenset[str]
    recipe: Recipe | None = None
    training: Dataset | None = None
    """The training set. It and `recipe` are None for a bundle that was trained beforehand."""

    def select_test_speakers(self, speakers: Iterable[Speaker]) -> list[Speaker]:
        return [speaker for speaker in speakers if speaker.name in self.test]


class ProfileSet(NamedTuple):
    """The profiles of one bundle's bank and test speakers."""

    bank: Sequence[Profile]
    test: Mapping[Speaker, Profile]


@dataclass(frozen=True)
class Evaluation:
    """All results. `write_up` turns them into a report."""

    systems: Mapping[str, Sequence[Outcome]]
    """On clean audio: the base model, the personal model, and each control that applied to any speaker."""
    conditions: Mapping[str, Sequence[Outcome]]
    """The personal model on clean audio and under each condition."""
    profiles: Mapping[str, ProfileSet]
    """For each round, with the first seed."""
    predictions: Sequence[SpeakerPredictions]
    """For each speaker and seed, on clean audio."""
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    unlabelled: Sequence[UnlabelledScores] = ()
    sounds: Mapping[str, Sequence[bool]] = field(default_factory=dict)
    """For each category of non-speech sound, whether each recording was scored."""
    reference: Evaluation | None = None
    """The results of the bundle to compare with, on the same clips and seeds."""


def evaluate(
    corpora: Sequence[Corpus],
    bundle: Bundle,
    plan: Plan | None = None,
    *,
    reference: Bundle | None = None,
    unlabelled: Sequence[Corpus] = (),
    sounds: Path | None = None,
    allow_seen: bool = False,
    device: str = "cpu",
    pool: Pool | None = None,
    on_progress: ProgressCallback = ignore_progress,
) -> Evaluation:
    """Evaluate a trained bundle.

    Args:
        corpora: Labelled corpora, from `read_manifests`.
        bundle: The bundle to evaluate.
        plan: The controls, conditions, settings and seeds. The default has all controls and simulated conditions.
        reference: A bundle to compare with on the same clean clips. It may have another encoder.
        unlabelled: Everyday speech of other speakers, for the score bias and as impostors.
        sounds: A directory of recordings that should get no score.
        allow_seen: Whether to accept test speakers who are in a bundle's bank, with a warning.
        device: The torch device for personalization.
        pool: The workers for feature extraction. The default is this process.
        on_progress: The progress callback.

    Returns:
        Every speaker's outcomes, for `summarise` and `write_up`.

    Raises:
        EvaluationError: There is no test speaker, or a bundle was trained on one.
    """
    plan, test = plan or Plan(), select_test_speakers(corpora)
    warnings = _check_bundle(bundle, "bundle", corpora, allow_seen=allow_seen)
    if reference:
        warnings += _check_bundle(reference, "reference bundle", corpora, allow_seen=allow_seen)
    if overlap := _find_training_corpora(bundle, unlabelled):
        warnings.append(f"The bundle was trained on {overlap}, so its mean score there says nothing about new speech.")

    def run_bundle(target: Bundle, target_plan: Plan, impostors: Sequence[Recording] = ()) -> Evaluation:
        manifest = target.manifest
        trials = [Trial(f"bundle {manifest.bundle_id}", seed, target, test) for seed in plan.seeds]
        result = _run_trials(
            corpora, target.encoder, test, trials, len(trials), target_plan, device, pool, on_progress, impostors
        )
        names = ", ".join(corpus.name for corpus in manifest.corpora)
        note = f"Bundle {manifest.bundle_id} ({manifest.encoder}), trained on {names}."
        return replace(result, notes=(note, *result.notes))

    detections = detect_speech_in_sounds(sounds, bundle, pool=pool, on_progress=on_progress) if sounds else {}
    recordings = load_unlabelled(unlabelled, bundle, pool=pool, on_progress=on_progress) if unlabelled else []
    return replace(
        run_bundle(bundle, plan, recordings),
        warnings=tuple(warnings),
        unlabelled=score_unlabelled(recordings, bundle, plan.settings, device=device) if recordings else [],
        sounds=detections,
        reference=run_bundle(reference, replace(plan, controls={}, conditions={})) if reference else None,
    )


def cross_validate(
    corpora: Sequence[Corpus],
    recipe: Recipe,
    rounds: Sequence[Round],
    plan: Plan | None = None,
    *,
    everyday: Sequence[Corpus] = (),
    device: str = "cpu",
    pool: Pool | None = None,
    on_progress: ProgressCallback = ignore_progress,
) -> Evaluation:
    """Train a bundle, including its projection, for each round and seed, and pool the test speakers of all rounds.

    `everyday` is the unlabelled speech that sets each bundle's zero. The encoder is not retrained. The other
    arguments, the result and the errors are those of `evaluate`.
    """
    plan, encoder = plan or Plan(), Encoder.load(recipe.encoder)

    def iter_trials() -> Iterator[Trial]:
        speakers = frozenset().union(*(each.train for each in rounds))
        training = [replace(c, clips=tuple(clip for clip in c.clips if clip.speaker in speakers)) for c in corpora]
        load = partial(load_dataset, encoder=encoder, pool=pool, on_progress=on_progress)
        dataset, unlabelled = load(training, versions=recipe.versions), load(everyday) if everyday else None
        yield from train_rounds(
            dataset, recipe, rounds, plan.seeds, everyday=unlabelled, device=device, on_progress=on_progress
        )

    test, trial_count = frozenset().union(*(each.test for each in rounds)), len(rounds) * len(plan.seeds)
    result = _run_trials(corpora, encoder, test, iter_trials(), trial_count, plan, device, pool, on_progress)
    note = f"A bundle ({recipe.encoder}) was trained for each of: {', '.join(each.name for each in rounds)}."
    warnings = []
    if overlap := [corpus.name for corpus in corpora if any(corpus.name == each.name for each in encoder.attributions)]:
        warnings.append(
            f"The encoder was trained on {format_list(overlap)}, including test speakers. These results do not hold "
            "for new users: use the encoder whisper-tiny or compare, which were trained on none of these corpora."
        )
    return replace(result, notes=(note, *result.notes), warnings=tuple(warnings))


def train_rounds(
    dataset: Dataset,
    recipe: Recipe,
    rounds: Sequence[Round],
    seeds: Sequence[int],
    *,
    everyday: Dataset | None = None,
    get_directory: Callable[[Round, int], Path] | None = None,
    device: str = "cpu",
    on_progress: ProgressCallback = ignore_progress,
) -> Iterator[Trial]:
    """Yield a trial for each round and seed. `get_directory` returns where to cache that trial's bundle."""
    for split in rounds:
        training = dataset.filter_clips(lambda clip, train=split.train: clip.speaker in train)  # type: ignore[misc]
        for seed in seeds:
            directory = get_directory(split, seed) if get_directory else None
            if directory and (directory / MANIFEST_NAME).exists():
                bundle = Bundle.load(directory)
            else:
                bundle = train_bundle(
                    training, recipe, everyday=everyday, seed=seed, device=device, on_progress=on_progress
                )
                if directory:
                    bundle.save(directory)
            yield Trial(split.name, seed, bundle, split.test, recipe, training)


def _check_bundle(bundle: Bundle, role: str, corpora: Sequence[Corpus], *, allow_seen: bool) -> list[str]:
    """Return the warnings about evaluating `bundle` on `corpora`. Seen speakers raise unless `allow_seen`."""
    test, warnings = select_test_speakers(corpora), []
    if seen := sorted(test.intersection(bundle.bank.speakers)):
        names = format_list(list(map(repr, seen)))
        problem = f"{role} was trained on {len(seen)} of the {len(test)} test speakers ({names})"
        if not allow_seen:
            raise EvaluationError(f"the {problem}: test on others, train with --protocol folds, or pass --allow-seen")
        warnings.append(f"The {problem}. These results do not hold for new users.")
    elif overlap := _find_training_corpora(bundle, corpora):
        warnings.append(f"The {role} was trained on {overlap}, though its bank has no test speaker.")
    if untrained := [scale for scale in SCALES if scale not in bundle.manifest.scales]:
        warnings.append(f"The {role} was trained without {' and '.join(untrained)}, which scores 0 here.")
    return warnings


def _find_training_corpora(bundle: Bundle, corpora: Sequence[Corpus]) -> str:
    """Return the names of the `corpora` that `bundle` was trained on, as text."""
    training_names = {corpus.name for corpus in bundle.manifest.corpora}
    return format_list([corpus.name for corpus in corpora if corpus.name in training_names])


def _run_trials(
    corpora: Sequence[Corpus],
    encoder: Encoder,
    test: frozenset[str],
    trials: Iterable[Trial],
    trial_count: int,
    plan: Plan,
    device: str,
    pool: Pool | None,
    on_progress: ProgressCallback,
    impostors: Sequence[Recording] = (),
) -> Evaluation:
    clips = list_clips(corpora)
    clean = load_speakers([clip for clip in clips if clip.speaker in test], encoder, pool=pool, on_progress=on_progress)
    if not clean:
        raise EvaluationError("no test speakers: no known speaker has a clip in part B")
    speakers_by_condition = {CLEAN: clean} | {
        name: apply_condition(clean, condition, encoder, pool=pool, on_progress=on_progress)
        for name, condition in plan.conditions.items()
    }

    controls = {BASE: run_base, PERSONAL: personal, **plan.controls}
    systems: dict[str, list[Outcome]] = {name: [] for name in controls}
    conditions: dict[str, list[Outcome]] = defaultdict(list, {CLEAN: systems[PERSONAL]})
    profiles: dict[str, ProfileSet] = {}
    predictions: list[SpeakerPredictions] = []
    done_count, total_count = 0, trial_count * (len(controls) + len(plan.conditions))
    for trial in trials:
        for condition_name, speakers in speakers_by_condition.items():
            harness = Harness(
                trial.bundle,
                trial.select_test_speakers(speakers),
                settings=plan.settings,
                recipe=trial.recipe,
                everyday=True,
                seed=trial.seed,
                device=device,
            )
            is_clean = condition_name == CLEAN
            for name, control in (controls if is_clean else {condition_name: personal}).items():
                (systems if is_clean else conditions)[name] += control(harness)
                on_progress("Tests", done_count := done_count + 1, total_count)
            if is_clean:
                predictions += predict_clips(harness, impostors)
            if trial.name not in profiles:
                users = zip(harness.speakers, harness.enrolments, strict=True)
                test_profiles = {speaker: enrolled.profile for speaker, enrolled in users if enrolled.profile}
                profiles[trial.name] = ProfileSet(trial.bundle.bank.profiles, test_profiles)

    test_count = sum(len(speaker.test) for speaker in clean)
    notes = [f"Test speakers: {len(clean)}. Test clips: {test_count}. Seeds: {', '.join(map(str, plan.seeds))}."]
    if unused := len(clips) - test_count - sum(len(speaker.enrolment) for speaker in clean):
        notes.append(f"{unused} clips are not tested: their speaker is unknown, in another split, or has no part B.")
    if skipped := [name for name, outcomes in systems.items() if not outcomes]:
        notes.append(f"These controls apply to no speaker here: {', '.join(skipped)}.")
    applied = {name: outcomes for name, outcomes in systems.items() if outcomes}
    return Evaluation(applied, dict(conditions), profiles, predictions, tuple(notes))
