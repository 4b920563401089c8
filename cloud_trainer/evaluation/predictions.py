"""The SDK's outputs for each test clip: scores, emotion, speaker verification and the upset signal."""

import csv
import io
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Final, NamedTuple

import numpy as np

from cloud_trainer.corpora import Clip
from cloud_trainer.corpora.emotions import EMOTION_LABELS, get_emotion_label
from cloud_trainer.evaluation.harness import Harness, Outcome
from cloud_trainer.evaluation.speakers import Recording
from cloud_trainer.evaluation.verification import VerificationTrials, run_verification_trials
from edge_sdk.types import SCALES

_FORMULA_PREFIXES: Final = ("=", "+", "-", "@")


class ClipPrediction(NamedTuple):
    """The results of `User.score` and `User.sounds_upset` for one clip."""

    clip: Clip
    probabilities: dict[str, float]
    is_user: bool | None
    upset: bool | None

    @property
    def target(self) -> str | None:
        return get_emotion_label(self.clip)

    @property
    def emotion(self) -> str | None:
        """The most probable of all the model's emotions. None without speech, or without a classifier."""
        return max(self.probabilities, key=self.probabilities.__getitem__, default=None)


@dataclass(frozen=True)
class SpeakerPredictions:
    """The results of one speaker and seed after an everyday enrolment. `clips` follows `outcome.speaker.test`."""

    outcome: Outcome
    clips: Sequence[ClipPrediction]
    verification: VerificationTrials


def predict_clips(harness: Harness, unlabelled: Sequence[Recording]) -> list[SpeakerPredictions]:
    """Personalize each speaker and predict their test clips. `unlabelled` are impostor clips, all with speech."""
    manifest, space = harness.bundle.manifest, harness.bundle.space
    users = list(zip(harness.speakers, harness.enrolments, strict=True))
    results = []
    for (speaker, enrolled), head in zip(users, harness.build_heads(users), strict=True):
        outcome = harness.test(speaker, head, enrolled)
        is_agitated = None
        if head and {"valence", "arousal"} <= set(manifest.scales):
            is_agitated = manifest.agitation.detect_agitation(outcome.scores, head(space.project(enrolled.features)))
        clips = []
        for row, probabilities in enumerate(harness.classify_emotions(speaker.test, outcome.scores)):
            recording, upset = speaker.test[row], None
            is_user = recording.verify(enrolled.evidence)
            if is_agitated is not None and recording.utterance.has_speech:
                upset = bool(is_agitated[row]) and is_user is not False
            clips.append(ClipPrediction(recording.clip, probabilities, is_user, upset))
        verification = run_verification_trials(harness, speaker, enrolled.evidence, unlabelled)
        results.append(SpeakerPredictions(outcome, clips, verification))
    return results


def format_predictions_csv(predictions: Iterable[SpeakerPredictions]) -> str:
    """Return a CSV table with a row for each test clip and seed. A value that does not exist is an empty cell."""
    writer = csv.writer(text := io.StringIO())
    writer.writerow(
        [
            *("file", "start", "end", "corpus", "speaker", "seed", "speech_seconds", "label_emotion"),
            *(f"{source}_{scale}" for source in ("label", "base", "personal") for scale in SCALES),
            *("emotion", "is_user", "upset"),
            *(f"p_{label}" for label in EMOTION_LABELS),
        ]
    )
    for speaker in predictions:
        outcome = speaker.outcome
        for row, prediction in enumerate(speaker.clips):
            clip, utterance = outcome.speaker.test[row]
            scores = np.append(outcome.base_scores[row], outcome.scores[row]).tolist()
            cells = (
                *(str(clip.file), clip.start, clip.end, clip.corpus, clip.speaker, outcome.seed, utterance.speech_s),
                prediction.target or clip.emotion,
                *clip.labels,
                *(score if utterance.has_speech else None for score in scores),
                *(prediction.emotion, prediction.is_user, prediction.upset),
                *map(prediction.probabilities.get, EMOTION_LABELS),
            )
            writer.writerow(map(_format_cell, cells))
    return text.getvalue()


def _format_cell(value: object) -> object:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return None if np.isnan(value) else round(value, 4)
    if isinstance(value, str) and value.lstrip().startswith(_FORMULA_PREFIXES):
        return f"'{value}"  # a spreadsheet would evaluate it
    return value
