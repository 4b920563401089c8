from pathlib import Path

import numpy as np
import pytest

from cloud_trainer.corpora import Clip
from cloud_trainer.corpora.emotions import EMOTION_LABELS
from cloud_trainer.evaluation import Harness
from cloud_trainer.evaluation.prediction_tables import compute_calibration_error, compute_recalls
from cloud_trainer.evaluation.predictions import ClipPrediction, predict_clips
from cloud_trainer.evaluation.verification import compute_equal_error_rate


def make_prediction(target, **probabilities):
    remainder = (1 - sum(probabilities.values())) / (len(EMOTION_LABELS) - len(probabilities))
    clip = Clip(Path(), "ann", "corpus", (0, 0, 0), target)
    return ClipPrediction(clip, dict.fromkeys(EMOTION_LABELS, remainder) | probabilities, True, False)


def test_recall_is_measured_among_all_emotions():
    clips = [make_prediction("anger", disgusted=0.5, angry=0.4), make_prediction("angry", angry=0.9)]
    recalls = dict(zip(EMOTION_LABELS, compute_recalls(clips), strict=True))
    assert recalls.pop("angry") == 0.5
    assert np.isnan(list(recalls.values())).all()


def test_the_calibration_error_gives_neutral_clips_half_of_the_weight():
    def compute_error(neutral_confidence, sad_confidence):
        misclassified = make_prediction("neutral", sad=neutral_confidence)
        return compute_calibration_error([misclassified, *[make_prediction("sad", sad=sad_confidence)] * 9])

    assert compute_error(0.5, 0.5) == pytest.approx(0)
    assert compute_error(0.95, 0.55) == pytest.approx((0.95 + 0.45) / 2)


@pytest.mark.parametrize(("distance", "expected"), [(0, 0.5), (2, 0.1587), (20, 0)])
def test_the_equal_error_rate_of_two_gaussians(distance, expected):
    targets, impostors = np.random.default_rng(0).normal([[distance], [0]], 1, (2, 20_000)).tolist()
    assert compute_equal_error_rate(targets, impostors) == pytest.approx(expected, abs=0.01)


def test_verification_trials_use_the_emotional_clips_of_the_same_corpus(harness):
    unlabelled = [each for speaker in harness.speakers[3:] for each in speaker.test]
    trials = predict_clips(Harness(harness.bundle, harness.speakers, everyday=True), unlabelled)[0].verification
    assert (len(trials.target_scores), len(trials.impostor_scores)) == (15, 30)
    assert min(trials.target_scores) > 0.9 > 0.2 > max(trials.impostor_scores)
    assert trials.crowded_enrolment_purity == 1
