"""The tables of emotion classification, speaker verification and the upset signal."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Final

import numpy as np

from cloud_trainer.corpora.emotions import EMOTION_LABELS, NEUTRAL
from cloud_trainer.evaluation.predictions import ClipPrediction, SpeakerPredictions
from cloud_trainer.evaluation.report import Column, Rows, Table
from cloud_trainer.evaluation.statistics import compute_mean, group_by
from cloud_trainer.evaluation.verification import IMPOSTOR_RATIO, SOLO_S, compute_equal_error_rate

_CONFIDENCE_BINS: Final = 10


def build_prediction_tables(predictions: Sequence[SpeakerPredictions]) -> list[Table]:
    speakers = group_by(predictions, lambda each: each.outcome.speaker.corpus)
    clips = {corpus: [clip for each in group for clip in each.clips] for corpus, group in speakers.items()}
    return [_build_recall_table(clips), _build_verification_table(speakers, clips), _build_emotion_table(clips)]


def compute_recalls(clips: Sequence[ClipPrediction]) -> list[float]:
    """Return the recall of each of `EMOTION_LABELS` among the classified `clips`. It is NaN for an absent emotion."""
    classified = [clip for clip in clips if clip.probabilities]
    return [compute_mean(c.emotion == label for c in classified if c.target == label) for label in EMOTION_LABELS]


def compute_calibration_error(clips: Sequence[ClipPrediction]) -> float:
    """Return the expected calibration error of the top probability. Neutral clips have half of the total weight."""
    is_neutral = np.array([clip.target == NEUTRAL for clip in clips])
    weights = 1 / np.where(is_neutral, is_neutral.sum(), (~is_neutral).sum())
    confidence = np.array([max(clip.probabilities.values()) for clip in clips])
    is_correct = np.array([clip.emotion == clip.target for clip in clips])
    bins = np.minimum(confidence * _CONFIDENCE_BINS, _CONFIDENCE_BINS - 1).astype(int)
    return float(np.abs(np.bincount(bins, weights * (confidence - is_correct))).sum() / weights.sum())


def _build_recall_table(corpora: Mapping[str, Sequence[ClipPrediction]]) -> Table:
    rows: Rows = []
    for corpus, all_clips in corpora.items():
        if clips := [clip for clip in all_clips if clip.target and clip.probabilities]:
            recalls = compute_recalls(clips)
            rows.append((corpus, *recalls, compute_mean(recalls), compute_calibration_error(clips)))
    columns = Column("corpus"), *(Column(name, ".1%") for name in (*EMOTION_LABELS, "mean"))
    note = (
        "How often each emotion's clips get it as `emotion`, the most probable of all the model's emotions. "
        "The calibration error is that of `confidence`, with half of the weight on neutral clips."
    )
    return Table("words", "Emotion recall", [*columns, Column("calibration error", ".3f")], rows, note=note)


def _build_verification_table(
    corpora: Mapping[str, Sequence[SpeakerPredictions]], clips: Mapping[str, Sequence[ClipPrediction]]
) -> Table:
    rows: Rows = []
    for corpus, speakers in corpora.items():
        if names := {each.outcome.speaker.name for each in speakers if any(c.is_user is not None for c in each.clips)}:
            by_emotion = group_by(clips[corpus], lambda clip: clip.target).values()
            rates = [compute_mean(clip.is_user for clip in group) for group in by_emotion]
            *other_rates, targets, impostors = zip(*(each.verification for each in speakers), strict=True)
            rows.append(
                (
                    corpus,
                    len(names),
                    compute_mean(clip.is_user for clip in clips[corpus]),
                    min((rate for rate in rates if not np.isnan(rate)), default=np.nan),
                    *map(compute_mean, other_rates),
                    compute_equal_error_rate(list(chain(*targets)), list(chain(*impostors))),
                )
            )
    note = (
        "Acceptance rates, for the speakers who enrolled enough to be verified. Crowded enrolment is their fraction of "
        f"an enrolment from {SOLO_S:.0f} s of their speech and then {IMPOSTOR_RATIO} s of unlabelled speech for each "
        "second of theirs. EER is the equal error rate of non-neutral clips against the corpus's other speakers."
    )
    columns = [Column("corpus"), Column("speakers", "d")]
    columns += Column("target clips", ".1%", "own clips"), Column("worst emotion", ".1%", "in the worst mood")
    columns += (Column(name, ".1%") for name in ("other speakers", "unlabelled speech", "crowded enrolment", "EER"))
    return Table("voices", "Speaker verification", columns, rows, note=note)


def _build_emotion_table(corpora: Mapping[str, Sequence[ClipPrediction]]) -> Table:
    rows: Rows = []
    for corpus, all_clips in corpora.items():
        for label, recall in zip(EMOTION_LABELS, compute_recalls(all_clips), strict=True):
            if clips := [clip for clip in all_clips if clip.target == label]:
                acceptance_rate = compute_mean(clip.is_user for clip in clips)
                rows.append((corpus, label, recall, acceptance_rate, compute_mean(clip.upset for clip in clips)))
    columns = [Column("corpus"), Column("emotion"), Column("recall", ".1%", "right word")]
    columns += Column("verified", ".1%", "own"), Column("upset", ".1%")
    note = "The fractions of clips that get this emotion, are verified as their speaker's, and raise the upset signal."
    return Table("answers", "Predictions by emotion", columns, rows, note=note)
