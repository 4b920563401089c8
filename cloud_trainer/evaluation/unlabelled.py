"""Checks that need no labels: the mean score of everyday speech, and false detections on non-speech sounds."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Final

import numpy as np

from cloud_trainer.bundle import Bundle
from cloud_trainer.corpora import Clip, Corpus
from cloud_trainer.corpora.emotions import NEUTRAL
from cloud_trainer.evaluation.harness import Harness, Outcome
from cloud_trainer.evaluation.speakers import ROOMS, Recording, Speaker
from cloud_trainer.evaluation.splits import EvaluationError, list_clips
from cloud_trainer.evaluation.statistics import compute_mean, group_by
from cloud_trainer.features import extract_features
from cloud_trainer.personalization import Settings
from cloud_trainer.pool import Pool
from cloud_trainer.progress import ProgressCallback
from edge_sdk.audio import find_recordings
from edge_sdk.model import TARGET_SECONDS
from edge_sdk.types import Floats

_MIN_TEST_CLIPS: Final = 3


@dataclass(frozen=True)
class UnlabelledScores:
    """The scores of one source or speaker of everyday speech, with a row for each clip."""

    name: str
    scores: Floats
    neutral_fraction: float
    is_personal: bool


def load_unlabelled(
    corpora: Sequence[Corpus], bundle: Bundle, *, pool: Pool | None, on_progress: ProgressCallback
) -> list[Recording]:
    """Return the clips that have speech."""
    clips = list_clips(corpora)
    utterances = extract_features(clips, bundle.encoder, pool=pool, on_progress=on_progress)
    recordings = [Recording(clip, each) for clip, (each,) in zip(clips, utterances, strict=True) if each.has_speech]
    if not recordings:
        raise EvaluationError(f"no speech was found in the {len(clips)} unlabelled clips")
    return recordings


def score_unlabelled(
    recordings: Sequence[Recording], bundle: Bundle, settings: Settings, *, device: str
) -> list[UnlabelledScores]:
    """Score each source with the base head, and each speaker who has enough speech with their personal head.

    Such a speaker enrols their first `TARGET_SECONDS` of speech, and is scored on the rest.
    """
    harness = Harness(bundle, [], settings=settings, everyday=True, device=device)

    def summarise_outcome(outcome: Outcome, *, is_personal: bool) -> UnlabelledScores:
        probabilities = harness.classify_emotions(outcome.speaker.test, outcome.scores)
        neutral_fraction = compute_mean(each[NEUTRAL] == max(each.values()) for each in probabilities if each)
        return UnlabelledScores(outcome.speaker.name, outcome.scores, neutral_fraction, is_personal)

    sources = group_by(recordings, lambda each: each.clip.source or each.clip.corpus)
    base = (harness.test(Speaker(name, name, None, (), tuple(group)), harness.base) for name, group in sources.items())
    users = []
    for name, group in group_by(recordings, lambda each: each.clip.speaker).items():
        count = int(np.searchsorted(np.cumsum([each.utterance.speech_s for each in group]), TARGET_SECONDS)) + 1
        if len(group) - count >= _MIN_TEST_CLIPS:
            speaker = Speaker(name, name, None, tuple(group[:count]), tuple(group[count:]))
            users.append((speaker, harness.enrol(speaker.enrolment)))
    return [
        *(summarise_outcome(outcome, is_personal=False) for outcome in base),
        *(summarise_outcome(outcome, is_personal=True) for outcome in harness.personalize(users)),
    ]


def detect_speech_in_sounds(
    directory: Path, bundle: Bundle, *, pool: Pool | None, on_progress: ProgressCallback
) -> dict[str, list[bool]]:
    """Return, for each category of sound, whether any part of each recording was scored.

    The category is the parent directory's name, or "vocal bursts" for a file whose name starts with "burst".
    """
    files = [file for file in find_recordings(directory) if file.parent.name != ROOMS and file != directory]
    if not files:
        raise EvaluationError(f"{directory} contains no recordings of sounds")
    clips = [Clip(file, "", directory.name, (np.nan, np.nan, np.nan)) for file in files]
    utterances = extract_features(clips, bundle.encoder, pool=pool, on_progress=on_progress)
    detections = defaultdict(list)
    for file, (utterance,) in zip(files, utterances, strict=True):
        category = "vocal bursts" if file.name.lower().startswith("burst") else file.parent.name
        detections[category].append(utterance.has_speech)
    return dict(sorted(detections.items()))
