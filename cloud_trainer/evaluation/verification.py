"""Speaker verification trials against a test speaker's enrolment, and their equal error rate."""

from collections.abc import Iterable, Sequence
from typing import Final, NamedTuple

import numpy as np

from cloud_trainer.corpora.emotions import NEUTRAL, get_emotion_label
from cloud_trainer.evaluation.harness import Harness
from cloud_trainer.evaluation.speakers import Recording, Speaker
from cloud_trainer.evaluation.statistics import compute_mean
from edge_sdk.user.attribution import SpeakerEvidence
from edge_sdk.user.speaker_verification import SpeakerCentroid, compute_reliability

SOLO_S: Final = 20.0
IMPOSTOR_RATIO: Final = 9
"""In the crowded enrolment, the user speaks alone for `SOLO_S`. Then others speak this many times as long as they."""

_MAX_IMPOSTOR_CLIPS: Final = 1_000


class VerificationTrials(NamedTuple):
    """The results for one enrolled speaker. A rate is NaN without trials."""

    corpus_acceptance_rate: float
    """The fraction of the clips of their corpus's other test speakers that is accepted."""
    unlabelled_acceptance_rate: float
    crowded_enrolment_purity: float
    """The speaker's fraction of the enrolled seconds, when unlabelled speech is interleaved with theirs."""
    target_scores: Sequence[float]
    """The similarity of each of their non-neutral test clips to their centroid."""
    impostor_scores: Sequence[float]
    """The same for the non-neutral test clips of their corpus's other speakers."""


def run_verification_trials(
    harness: Harness, speaker: Speaker, evidence: SpeakerEvidence, unlabelled: Sequence[Recording]
) -> VerificationTrials:
    peers = (other for other in harness.speakers if other is not speaker and other.corpus == speaker.corpus)
    impostors = _subsample([each for peer in peers for each in peer.test if each.utterance.has_speech])
    centroid = SpeakerCentroid(evidence.config)
    for segment in evidence.enrolment.native:
        centroid = centroid.add(segment.embedding, segment.duration_s)
    return VerificationTrials(
        compute_mean(each.verify(evidence) for each in impostors),
        compute_mean(each.verify(evidence) for each in _subsample(unlabelled)),
        _measure_crowded_enrolment(harness, speaker, unlabelled),
        _score_emotional_clips(centroid, speaker.test),
        _score_emotional_clips(centroid, impostors),
    )


def compute_equal_error_rate(target_scores: Sequence[float], impostor_scores: Sequence[float]) -> float:
    """Return the error rate at the threshold where false rejections and false acceptances are equally frequent."""
    if not (target_scores and impostor_scores):
        return np.nan
    targets, impostors = np.sort(target_scores), np.sort(impostor_scores)
    thresholds = np.concatenate([targets, impostors])
    false_rejections = np.searchsorted(targets, thresholds) / len(targets)
    false_acceptances = 1 - np.searchsorted(impostors, thresholds) / len(impostors)
    index = np.abs(false_rejections - false_acceptances).argmin()
    return float(false_rejections[index] + false_acceptances[index]) / 2


def _subsample(recordings: Sequence[Recording]) -> Sequence[Recording]:
    return recordings[:: len(recordings) // _MAX_IMPOSTOR_CLIPS + 1]


def _score_emotional_clips(centroid: SpeakerCentroid, recordings: Iterable[Recording]) -> list[float]:
    """Return duration-compensated cosines to one centroid, which measure the embedding and not the SDK's clustering."""
    if centroid.mean is None:
        return []
    direction = centroid.compute_direction()
    return [
        float(embedding @ direction / compute_reliability(each.utterance.speech_s, centroid.config))
        for each in recordings
        if get_emotion_label(each.clip) != NEUTRAL and (embedding := each.speaker_embedding) is not None
    ]


def _measure_crowded_enrolment(harness: Harness, speaker: Speaker, unlabelled: Sequence[Recording]) -> float:
    """The speaker's everyday clips come first, then their other clips, until those or `unlabelled` are exhausted."""
    if not unlabelled:
        return np.nan
    everyday = harness.shuffle_recordings(harness.select_enrolment(speaker))
    everyday_clips = {clip for clip, _ in everyday}
    remaining = [each for each in (*speaker.enrolment, *speaker.test) if each.clip not in everyday_clips]
    targets = [*everyday, *harness.shuffle_recordings(remaining)]
    impostors = harness.create_rng("strangers", speaker.name).sample(unlabelled, len(unlabelled))
    stream, target_s, impostor_s = [], 0.0, 0.0
    for recording in targets:
        stream.append(recording)
        target_s += recording.utterance.speech_s
        while impostors and impostor_s < IMPOSTOR_RATIO * (target_s - SOLO_S):
            stream.append(impostors.pop())
            impostor_s += stream[-1].utterance.speech_s
        if not impostors:
            break
    if not (impostor_s and (enrolled := harness.enrol_in_order(stream, is_live=True)).evidence.reference):
        return np.nan
    target_rows = {row.tobytes() for _, utterance in targets for row in utterance.features}
    return float(np.average([row.tobytes() in target_rows for row in enrolled.features], weights=enrolled.durations_s))
