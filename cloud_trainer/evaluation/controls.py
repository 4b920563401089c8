"""Ablations, baselines and stress tests that are evaluated beside the personal model."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Final

import numpy as np

from cloud_trainer.corpora.emotions import get_emotion_label
from cloud_trainer.evaluation.harness import EnrolledUser, Harness, HeadFunction, Outcome
from cloud_trainer.evaluation.speakers import Recording, Speaker
from edge_sdk.model import ProjectedFeatures

type Control = Callable[[Harness], list[Outcome]]
"""Returns an outcome for each speaker to whom it applies."""

ENROLMENT_DURATIONS_S: Final = {f"{seconds}s": float(seconds) for seconds in (25, 50, 100, 200)}
_SINGLE_EMOTIONS: Final = ("neutral", "angry", "sad")


def run_base(harness: Harness) -> list[Outcome]:
    return [harness.test(speaker, harness.base) for speaker in harness.speakers]


def personal(harness: Harness, **changes: Any) -> list[Outcome]:
    """Test the personal model, with `changes` applied to the harness's `Settings`."""
    users = zip(harness.speakers, harness.enrolments, strict=True)
    return harness.personalize(users, settings=replace(harness.settings, **changes))


def _run_random_neighbours(harness: Harness) -> list[Outcome]:
    candidates = harness.get_personalizer(harness.settings).candidates.tolist()
    count = min(harness.settings.neighbours, len(candidates))

    def sample_neighbours(speaker: Speaker) -> list[int]:
        return harness.create_rng("neighbours", speaker.name).sample(candidates, count)

    return harness.personalize(zip(harness.speakers, harness.enrolments, strict=True), neighbours=sample_neighbours)


def _run_swapped_heads(harness: Harness) -> list[Outcome]:
    """Test each speaker with the head of another speaker of their corpus, who shares the room and the language."""
    cycles: dict[str, list[tuple[Speaker, EnrolledUser]]] = defaultdict(list)
    users: list[tuple[Speaker, EnrolledUser]] = []
    for speaker, enrolled in zip(harness.speakers, harness.enrolments, strict=True):
        (cycles[speaker.corpus] if enrolled.profile else users).append((speaker, enrolled))
    for corpus, cycle in cycles.items():
        if len(cycle) > 1:
            harness.create_rng("ring", corpus).shuffle(cycle)
            for index, (speaker, enrolled) in enumerate(cycle):
                users.append((speaker, replace(enrolled, profile=cycle[index - 1][1].profile)))
    return harness.personalize(users)


def _run_mean_subtraction(harness: Harness) -> list[Outcome]:
    """Test the base head on inputs from which the enrolment's mean is subtracted."""

    def build_head(enrolled: EnrolledUser) -> HeadFunction:
        projected = harness.bundle.space.project(enrolled.features)
        means = [np.average(rows, axis=0, weights=enrolled.durations_s) for rows in projected]
        return lambda test: harness.base(ProjectedFeatures(*map(np.subtract, test, means, strict=True)))

    return [
        harness.test(speaker, build_head(enrolled) if enrolled.profile else None, enrolled)
        for speaker, enrolled in zip(harness.speakers, harness.enrolments, strict=True)
    ]


def _run_limited_enrolment(harness: Harness, *, limit_s: float) -> list[Outcome]:
    """Stop each enrolment at `limit_s`. A corpus in which no speaker reaches it is left out."""
    users = [(each, harness.enrol(harness.select_enrolment(each), limit_s=limit_s)) for each in harness.speakers]
    corpora = {speaker.corpus for speaker, enrolled in users if enrolled.enrolled_s >= limit_s}
    return harness.personalize((speaker, enrolled) for speaker, enrolled in users if speaker.corpus in corpora)


def _run_part_a(harness: Harness) -> list[Outcome]:
    """Enrol all of part A, as the paper does. In an acted corpus, all emotions are equally frequent there."""
    return harness.personalize((speaker, harness.enrol(speaker.enrolment, vouch=True)) for speaker in harness.speakers)


def _run_single_emotion(harness: Harness, *, emotion: str, both_parts: bool = False) -> list[Outcome]:
    """Enrol only clips of `emotion`. With `both_parts`, part B's clips of it move from the test to the enrolment."""

    def has_emotion(recording: Recording) -> bool:
        return get_emotion_label(recording.clip) == emotion

    speakers = []
    for speaker in harness.speakers:
        recordings = (*speaker.enrolment, *speaker.test)
        enrolment = tuple(filter(has_emotion, recordings if both_parts else speaker.enrolment))
        test = tuple(each for each in speaker.test if not (both_parts and has_emotion(each)))
        if test and any(map(has_emotion, recordings)):
            speakers.append(replace(speaker, enrolment=enrolment, test=test))
    return harness.personalize((speaker, harness.enrol(speaker.enrolment)) for speaker in speakers)


CONTROLS: Final[Mapping[str, Control]] = {
    "baseline-only": partial(personal, neighbours=0),
    "neighbours-only": partial(personal, baseline=False),
    "random-neighbours": _run_random_neighbours,
    "another-user": _run_swapped_heads,
    "mean-subtraction": _run_mean_subtraction,
    **{name: partial(_run_limited_enrolment, limit_s=seconds) for name, seconds in ENROLMENT_DURATIONS_S.items()},
    "part-a": _run_part_a,
    **{name: partial(_run_single_emotion, emotion=name) for name in _SINGLE_EMOTIONS},
    **{f"{name}-both-parts": partial(_run_single_emotion, emotion=name, both_parts=True) for name in _SINGLE_EMOTIONS},
}
