"""The harness reproduces the SDK's results through gRPC."""

from dataclasses import replace

import numpy as np
import pytest

from cloud_trainer.corpora import Clip
from cloud_trainer.evaluation import Harness, load_speakers
from cloud_trainer.evaluation.predictions import predict_clips
from cloud_trainer.evaluation.speakers import Recording
from edge_sdk import CloudClient
from tests.support import concatenate_clips, encode_wav, make_similar_speaker, make_utterance, make_utterances


def create_user(recognizer, server, directory, recordings):
    user = recognizer.user(directory)
    progress = user.enroll([clip.file for clip, _ in recordings])
    with CloudClient(server.address) as cloud:
        user.personalize(cloud, early=True)
    return user, progress


def test_scores_match_the_sdk(stub_bundle, stub_recognizer, stub_server, tmp_path):
    """Part A exceeds 200 s and has duplicates. Part B has silence, a clip of two segments and another speaker."""
    enrolment = make_utterances(55, scores=(0.4, -0.2, 0), duration_s=4.1)
    test = [make_utterance(scores=(-0.5, 0.5, 0)), np.zeros(16_000), concatenate_clips(make_utterances(2, seed=1))]
    clips = []
    for part, waveforms in ("A", enrolment + enrolment[:9]), ("B", [*test, make_utterance(1)]):
        for samples in waveforms:
            (file := tmp_path / f"{len(clips):02}.wav").write_bytes(encode_wav(samples))
            clips.append(Clip(file, "ann", "corpus", (0, 0, 0), "neutral", part=part))
    (speaker,) = load_speakers(clips, stub_bundle.encoder)
    harness = Harness(stub_bundle, [speaker], everyday=True)
    (outcome,) = harness.personalize([(speaker, harness.enrol(speaker.enrolment))])

    recordings = harness.shuffle_recordings(speaker.enrolment)
    user, progress = create_user(stub_recognizer, stub_server, tmp_path / "user", recordings)
    assert {"already counted", "enrolment full"} <= {skipped.reason for skipped in progress.skipped}
    assert [len(utterance.seconds) for _, utterance in speaker.test] == [1, 0, 2, 1]
    assert outcome.enrolled_s == progress.seconds == 200
    for scorer, scores in (user, outcome.scores), (stub_recognizer, outcome.base_scores):
        segments = [scorer.score(clip.file) for clip, _ in speaker.test]
        expected = [(each.valence, each.arousal, each.dominance) if each else (0, 0, 0) for each in segments]
        assert scores == pytest.approx(np.array(expected), abs=1e-5)
    assert np.abs(outcome.scores - outcome.base_scores).max() > 0.15


def test_predictions_match_the_sdk(harness, stub_recognizer, stub_server, tmp_path):
    impostors = []
    for cosine in 0.1, 0.3, 0.8:
        (file := tmp_path / f"{cosine}.wav").write_bytes(encode_wav(make_utterance(make_similar_speaker(0, cosine))))
        impostors.append(replace(harness.speakers[0].test[0].clip, file=file, speaker="impostor"))
    unlabelled = [Recording(*each) for each in load_speakers(impostors, harness.bundle.encoder)[0].test]
    harness = Harness(harness.bundle, harness.speakers[:2], everyday=True)
    (speaker, other), (predictions, _) = harness.speakers, predict_clips(harness, unlabelled)

    recordings = harness.shuffle_recordings(harness.select_enrolment(speaker))
    user, _ = create_user(stub_recognizer, stub_server, tmp_path / "user", recordings)
    for prediction in predictions.clips:
        segment = user.score(prediction.clip.file)
        assert prediction.probabilities == pytest.approx(segment.probabilities, abs=1e-4)
        assert (prediction.emotion, prediction.is_user) == (segment.emotion, segment.is_user)
        assert prediction.upset == bool(user.sounds_upset(segment))
    assert {prediction.upset for prediction in predictions.clips} == {False, True}
    corpus_rate, unlabelled_rate, *_ = predictions.verification
    assert corpus_rate == np.mean([user.score(clip.file).is_user for clip, _ in other.test]) == 0
    assert unlabelled_rate == np.mean([user.score(clip.file).is_user for clip in impostors]) == 1 / 3
