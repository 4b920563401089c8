from dataclasses import replace

import numpy as np
import pytest

from cloud_trainer.evaluation import Plan, cross_validate, split_by_corpus, split_by_fold, summarise
from tests.cloud_trainer.synthetic_corpus import build_corpus

PLAN = Plan(controls={}, conditions={})


def test_folds_test_each_speaker_once_with_a_trained_model(speaker_clips, recipe):
    corpora = [build_corpus(*speaker_clips[:3])]
    result = cross_validate(corpora, recipe, split_by_fold(corpora, folds=2), PLAN)
    outcomes = result.systems["personal"]
    assert sorted(each.speaker.name for each in outcomes) == [clips[0].speaker for clips in speaker_clips[:3]]
    assert all(len(profiles.bank) + len(profiles.test) == 3 for profiles in result.profiles.values())
    assert summarise(outcomes).r[1].value > 0.5


def test_test_speakers_do_not_affect_training(speaker_clips, recipe):
    """Changing the labels and the other speakers of the left-out corpus changes no score."""
    relabelled = [replace(clip, labels=(1.0, -1.0, 1.0)) for clip in speaker_clips[3]]
    scores = []
    for left_out in build_corpus(speaker_clips[3]), build_corpus(relabelled, speaker_clips[4]):
        corpora = [build_corpus(*speaker_clips[:3]), left_out]
        outcome = cross_validate(corpora, recipe, split_by_corpus(corpora)[1:], PLAN).systems["personal"][0]
        scores.append(np.array([outcome.scores, outcome.base_scores]))
    assert scores[0].std() > 0.01
    assert scores[0] == pytest.approx(scores[1], abs=1e-5)  # the batch size affects float32 rounding
