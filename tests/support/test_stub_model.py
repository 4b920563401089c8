import subprocess
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import soxr
from hypothesis import given
from hypothesis import strategies as st

import edge_sdk
from edge_sdk import Recognizer
from tests.support import (
    concatenate_clips,
    encode_wav,
    get_speaker_embedding,
    make_similar_speaker,
    make_utterance,
    make_utterances,
)

SCORES = (0.6, -0.3, 0.2)


def get_scores(segment):
    return segment.valence, segment.arousal, segment.dominance


@given(st.integers(0, 15), st.tuples(*[st.floats(-1, 1)] * 3), st.integers(4_000, 152_000))
def test_the_pipeline_returns_the_encoded_values(stub_recognizer, speaker, scores, sample_count):
    (segment,) = stub_recognizer.predict(encode_wav(make_utterance(speaker, scores, sample_count / 16_000)))
    assert (segment.start, segment.end) == (0, sample_count / 16_000)
    assert get_scores(segment) == pytest.approx(scores, abs=0.002)
    assert segment.voice == pytest.approx(get_speaker_embedding(speaker), abs=0.002)
    assert segment.warnings == (("short",) if sample_count < 16_000 else ())


@pytest.mark.parametrize("sample_rate", [8_000, 44_100])
def test_scores_survive_resampling_and_gain(stub_recognizer, sample_rate):
    samples = 0.1 * soxr.resample(make_utterance(scores=SCORES), 16_000, sample_rate)
    (segment,) = stub_recognizer.predict(samples, sample_rate=sample_rate)
    assert get_scores(segment) == pytest.approx(SCORES, abs=0.02)


def test_non_speech_has_no_segments(stub_recognizer):
    noise = np.random.default_rng(0).normal(0, 0.1, 160_000).astype(np.float32)
    assert stub_recognizer.predict(encode_wav(concatenate_clips([make_utterance(is_speech=False), noise]))) == []


def test_voice_frames_follow_a_speaker_change(stub_model_directory):
    speakers = get_speaker_embedding(0), make_similar_speaker(0, 0.7)
    samples = np.concatenate([make_utterance(speaker, duration_s=0.8) for speaker in speakers])
    session = onnxruntime.InferenceSession(next(stub_model_directory.glob("encoder-*.onnx")))
    (frames,) = session.run(["voice_frames"], {"samples": samples})
    assert frames @ speakers[0] == pytest.approx([1] * 10 + [0.7] * 10, abs=0.002)


def test_the_second_encoder_has_other_features_and_equal_scores(upgraded_stub_model_directory):
    (segment,) = Recognizer(upgraded_stub_model_directory).predict(encode_wav(make_utterance(scores=SCORES)))
    assert (len(segment.features), len(segment.voice)) == (40, 24)
    assert get_scores(segment) == pytest.approx(SCORES, abs=0.002)


def test_distinct_utterances_enrol_and_personalize(stub_recognizer, stub_server, tmp_path):
    user = stub_recognizer.user(tmp_path)
    assert user.enroll(encode_wav(concatenate_clips(make_utterances(50, scores=(0.4, 0, 0))))).seconds == 200
    with edge_sdk.CloudClient(stub_server.address) as cloud:
        user.personalize(cloud)
    (segment,) = user.predict(encode_wav(make_utterance(scores=SCORES)))
    assert get_scores(segment) == pytest.approx((0.4, -0.3, 0.2), abs=0.03)


def test_the_javascript_generator_encodes_the_same_values(stub_recognizer):
    program = """
        import { concatenateClips, encodeWav, makeUtterances } from "./utterances.js";
        process.stdout.write(encodeWav(concatenateClips(makeUtterances(20, { speaker: 3, scores: [0.6, -0.3, 0.2] }))));
    """
    segments = stub_recognizer.predict(subprocess.check_output(["node", "-e", program], cwd=Path(__file__).parent))
    assert [(segment.start, segment.seconds) for segment in segments] == [(4.5 * index, 4) for index in range(20)]
    for segment in segments:
        assert get_scores(segment) == pytest.approx(SCORES, abs=0.002)
        assert segment.voice == pytest.approx(get_speaker_embedding(3), abs=0.002)
