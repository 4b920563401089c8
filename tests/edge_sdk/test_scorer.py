import io
import json
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

from edge_sdk import AudioError, ModelError, Recognizer
from tests.support import concatenate_clips, encode_wav, make_utterance

RATE = 16_000


def test_every_input_form_scores_the_same_and_enrols_once(stub_recognizer, encode_file, tmp_path):
    user, clip = stub_recognizer.user(tmp_path / "alice"), make_utterance(scores=(0.5, -0.2, 0.1))
    pcm, wav = (clip * 32768).astype(np.int16), encode_wav(clip)
    (path := tmp_path / "clip.wav").write_bytes(wav)
    forms = [
        *(pcm, pcm.astype(np.int32) << 16, clip.astype(np.float64)),
        *(path, str(path), wav, encode_file(pcm, container="FLAC")),
        *(clip[:, None], clip[None], np.c_[clip, clip], np.stack([clip, clip]), np.c_[clip, -clip]),
        *(wav[:40] + size + wav[44:] for size in (bytes(4), b"\xff" * 4)),
    ]
    (expected,) = user.predict(clip, sample_rate=RATE)
    assert (expected.start, expected.end, expected.valence) == pytest.approx((0, 4, 0.5), abs=0.01)
    for form in (*forms, io.BytesIO(wav)):
        assert user.predict(form, sample_rate=RATE) == [expected]
    assert user.predict(np.c_[make_utterance(1), clip], sample_rate=RATE, channel=1) == [expected]
    progress = user.enroll([clip, *forms, io.BytesIO(wav), clip / 3], sample_rate=RATE)
    assert (progress.seconds, {skipped.reason for skipped in progress.skipped}) == (4, {"already counted"})


def test_a_segment_that_the_encoder_rejects_is_dropped(stub_recognizer):
    waveform = concatenate_clips([make_utterance(is_speech=False), make_utterance()])
    assert [segment.start for segment in stub_recognizer.predict(waveform, sample_rate=RATE)] == [4.5]


def test_score_pools_segments_by_duration(stub_recognizer):
    clips = make_utterance(scores=(0.8, 0, 0), duration_s=3), make_utterance(scores=(-0.4, 0, 0), duration_s=1)
    pooled = stub_recognizer.score(concatenate_clips(clips), sample_rate=RATE)
    assert (pooled.start, pooled.end, pooled.seconds, pooled.valence) == pytest.approx((0, 4.5, 4, 0.5), abs=0.01)
    assert list(pooled.parts) == stub_recognizer.predict(concatenate_clips(clips), sample_rate=RATE)
    assert [stub_recognizer.score(clips[0], sample_rate=RATE)] == stub_recognizer.predict(clips[0], sample_rate=RATE)


@pytest.mark.parametrize("segment_count", [1, 2])
def test_pool_rescores_another_users_segments(stub_recognizer, target_clips, impostor_clips, segment_count, tmp_path):
    alice, bob = stub_recognizer.user(tmp_path / "alice"), stub_recognizer.user(tmp_path / "bob")
    alice.enroll(target_clips[:3], sample_rate=RATE)
    bob.enroll(impostor_clips[:3], sample_rate=RATE)
    alice.correct(alice.score(target_clips[5], sample_rate=RATE), valence=0.9)
    segments = alice.predict(concatenate_clips(target_clips[5 : 5 + segment_count]), sample_rate=RATE)
    assert segments[0].valence > 0.5
    assert (bob.pool(segments).is_user, bob.pool(segments).valence) == (False, pytest.approx(0, abs=0.01))


def test_pool_rejects_another_encoders_segments(stub_recognizer, upgraded_stub_model_directory):
    with pytest.raises(ModelError, match="another encoder"):
        Recognizer(upgraded_stub_model_directory).pool(stub_recognizer.predict(make_utterance(), sample_rate=RATE))


def test_a_segment_does_not_expose_its_vectors(stub_recognizer):
    segment = stub_recognizer.score(make_utterance(), sample_rate=RATE)
    assert "array" not in repr(segment)
    assert list(json.loads(json.dumps(segment.to_dict()))) == [
        *("start", "end", "valence", "arousal", "dominance", "emotion", "confidence", "is_user", "scored_by"),
        *("channel", "speaker", "speaker_probability", "is_final", "warnings", "probabilities"),
    ]
    assert len({segment, stub_recognizer.score(make_utterance(), sample_rate=RATE)}) == 1


def test_concurrent_calls_are_independent(stub_recognizer, target_clips):
    predict = partial(stub_recognizer.predict, sample_rate=RATE)
    with ThreadPoolExecutor(4) as executor:
        assert list(executor.map(predict, target_clips[:12])) == list(map(predict, target_clips[:12]))


def test_speech_after_long_noise_is_scored_in_constant_memory(stub_recognizer, tmp_path):
    noise = np.random.default_rng(0).normal(0, 0.001, 600 * RATE)
    (path := tmp_path / "long.wav").write_bytes(encode_wav(np.append(noise, make_utterance())))
    tracemalloc.start()
    (segment,) = stub_recognizer.iter_predict(path)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert segment.start == pytest.approx(600, abs=0.3)
    assert peak_bytes < path.stat().st_size / 3


def test_errors_name_what_is_missing(stub_recognizer, tmp_path):
    with pytest.raises(ModelError, match="voicekin download"):
        Recognizer(tmp_path)
    with pytest.raises(AudioError, match=r"missing\.wav: No such file"):
        stub_recognizer.predict(tmp_path / "missing.wav")
    with pytest.raises(AudioError, match="sample_rate"):
        stub_recognizer.score(make_utterance())
