from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from cloud_trainer.corpora import Clip
from cloud_trainer.features import Augmentation, extract_features
from cloud_trainer.metrics import compute_ccc, compute_ccc_loss
from tests.support import concatenate_clips, encode_wav, make_utterance, make_utterances


@pytest.fixture
def clip(tmp_path):
    """Two stub utterances, in 9 s."""
    (tmp_path / "clip.wav").write_bytes(encode_wav(concatenate_clips(make_utterances(2))))
    return Clip(tmp_path / "clip.wav", "ann", "corpus", (0, 0, 0))


def test_features_match_the_sdk(clip, stub_bundle, stub_recognizer):
    ((utterance,),) = extract_features([clip], stub_bundle.encoder)
    assert len(utterance.seconds) > 1
    assert utterance.pooled == pytest.approx(stub_recognizer.score(clip.file).features, abs=1e-5)


def test_features_are_cached_until_the_file_changes(clip, stub_bundle):
    def extract():
        progress_events = []
        ((utterance,),) = extract_features(
            [clip], stub_bundle.encoder, on_progress=lambda *step: progress_events.append(step)
        )
        return utterance.duration, progress_events

    assert extract() == (9, [("Features", 1, 1)])
    assert extract() == (9, [])
    clip.file.write_bytes(encode_wav(make_utterance(duration_s=3)))
    assert extract() == (3, [("Features", 1, 1)])


def test_a_time_range_is_a_separate_clip(clip, stub_bundle):
    (whole,), (part,) = extract_features([clip, replace(clip, start=1.0, end=3.0)], stub_bundle.encoder)
    assert (whole.duration, part.duration) == (9, 2)


def test_the_cache_depends_on_the_vad_options(clip, stub_bundle):
    encoder = stub_bundle.encoder
    merging = replace(encoder, vad_options=replace(encoder.vad_options, min_silence_frames=30))
    assert [len(extract_features([clip], each)[0][0].seconds) for each in (encoder, merging)] == [2, 1]


@given(snr_db=st.floats(0, 30), slope=st.floats(0, 2))
def test_noise_has_the_requested_snr(speech_waveform, snr_db, slope):
    clean = speech_waveform[:32_000]
    noisy = Augmentation(snr_db=snr_db, noise_slope=slope).apply(clean, np.random.default_rng(0))
    signal = clean * (noisy @ clean) / (clean @ clean)
    assert 10 * np.log10(np.sum(signal**2) / np.sum((noisy - signal) ** 2)) == pytest.approx(snr_db, abs=1)


def test_rumble_has_the_requested_snr_and_lies_below_600_hz():
    tone = np.sin(np.arange(32_000, dtype=np.float32) * np.pi / 2)
    power = np.abs(np.fft.rfft(Augmentation(rumble_snr_db=-10).apply(tone, np.random.default_rng(0)))) ** 2
    assert power[:1200].sum() / power[1200:].sum() == pytest.approx(10, rel=0.15)


def test_compression_divides_level_differences_by_its_ratio():
    tones = np.sin(np.arange(32_000, dtype=np.float32)) * np.float32([1, 0.1]).repeat(16_000)
    loud, quiet = Augmentation(compression_ratio=4).apply(tones, np.random.default_rng(0)).reshape(2, -1)[:, 2000:-2000]
    assert 20 * np.log10(loud.std() / quiet.std()) == pytest.approx(20 / 4, abs=0.1)


def test_the_telephone_codec_removes_frequencies_above_4_khz(speech_waveform):
    power = np.abs(np.fft.rfft(Augmentation(telephone=True).apply(speech_waveform, np.random.default_rng(0)))) ** 2
    assert power[len(power) // 2 :].sum() < 1e-6 * power.sum()


@given(seed=st.integers(0, 1000))
def test_the_loss_is_one_minus_the_weighted_ccc(seed):
    rng = np.random.default_rng(seed)
    scores, labels = rng.normal(rng.normal(), 1, (2, 30, 3))
    labels[:5, 0], repeats = np.nan, rng.integers(0, 4, 30)
    loss = compute_ccc_loss(*map(torch.from_numpy, (scores, labels, repeats)))
    assert 1 - loss.numpy() == pytest.approx(
        compute_ccc(scores.repeat(repeats, 0), labels.repeat(repeats, 0)), abs=1e-6
    )


@given(length=st.integers(1, 160_000), seed=st.integers(0, 1000))
def test_a_random_crop_is_a_contiguous_slice(length, seed):
    crop = Augmentation(random_crop=True).crop(np.arange(length, dtype=np.float32), np.random.default_rng(seed))
    assert (np.diff(crop) == 1).all()
    assert min(length, 4000) <= len(crop) <= max(0.8 * length + 1, min(length, 4000))
