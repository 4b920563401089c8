"""End-to-end tests of the packaged model's invariances, with wide margins. Accuracy targets are in benchmarks/."""

import numpy as np
import pytest
import soxr

RATE = 16_000
TIME = np.arange(3 * RATE) / RATE
NON_SPEECH = {
    "no samples": np.zeros(0),
    "one sample": np.full(1, 0.5),
    "399 samples": np.full(399, 0.5),
    "zeros": np.zeros(3 * RATE),
    "hiss": np.random.default_rng(0).normal(0, 0.05, 3 * RATE),
    "hum": 0.2 * np.sin(2 * np.pi * 50 * TIME) + 0.1 * np.sin(2 * np.pi * 150 * TIME),
    "tone": 0.3 * np.sin(2 * np.pi * 440 * TIME),
}


@pytest.fixture(scope="module")
def clip(speech_clips):
    return speech_clips[1]


@pytest.fixture(scope="module")
def compute_scores(packaged_recognizer):
    def compute(audio, sample_rate=RATE):
        segment = packaged_recognizer.score(audio, sample_rate=sample_rate)
        return np.array([segment.valence, segment.arousal, segment.dominance])

    return compute


@pytest.mark.parametrize("name", [*NON_SPEECH, "0.2 s of speech"])
def test_non_speech_is_neither_scored_nor_enrolled(packaged_recognizer, clip, name, tmp_path):
    user, samples = packaged_recognizer.user(tmp_path / "alice"), NON_SPEECH.get(name, clip[8_000:11_200])
    assert user.predict(samples, sample_rate=RATE) == []
    assert user.score(samples, sample_rate=RATE) is None
    progress = user.enroll(samples, sample_rate=RATE)
    assert (progress.seconds, [skipped.reason for skipped in progress.skipped]) == (0, ["no speech"])
    assert not user.folder.exists()


def test_most_non_speech_events_are_rejected(packaged_recognizer, corpora):
    files = sorted((corpora / "development" / "sounds").rglob("*.opus"))[::4]
    assert np.mean([bool(packaged_recognizer.predict(file)) for file in files]) < 0.2


@pytest.mark.parametrize("offset", [-0.3, 0.02])
def test_scores_are_invariant_to_dc_offset(compute_scores, clip, offset):
    np.testing.assert_allclose(compute_scores(clip / 4 + offset), compute_scores(clip / 4 + 1e-6), atol=0.02)


@pytest.mark.parametrize("sample_rate", [22_050, 24_000, 44_100, 48_000])
def test_scores_are_invariant_to_sample_rate(compute_scores, clip, sample_rate):
    resampled = soxr.resample(clip, RATE, sample_rate)
    np.testing.assert_allclose(compute_scores(resampled, sample_rate), compute_scores(clip), atol=0.05)


def test_scores_are_invariant_to_gain_padding_and_a_silent_channel(compute_scores, clip):
    variants = [clip * 10 ** (gain_db / 20) for gain_db in (-10, -20, -30)]
    for variant in (*variants, 1.2 * clip / np.abs(clip).max(), np.c_[0 * clip, clip], np.pad(clip, 10 * RATE)):
        np.testing.assert_allclose(compute_scores(variant), compute_scores(clip), atol=0.02)


def test_upsampled_telephone_audio_scores_like_the_original(compute_scores, clip, encode_file):
    narrowband = soxr.resample(clip, RATE, 8_000)
    expected = compute_scores(narrowband, 8_000)
    np.testing.assert_allclose(compute_scores(soxr.resample(narrowband, 8_000, 48_000), 48_000), expected, atol=0.05)
    np.testing.assert_allclose(compute_scores(encode_file(narrowband, 8_000, subtype="ULAW")), expected, atol=0.25)


@pytest.mark.parametrize(("container", "subtype"), [("MP3", None), ("OGG", "VORBIS"), ("OGG", "OPUS")])
def test_lossy_files_score_close_to_their_source(compute_scores, clip, encode_file, container, subtype):
    np.testing.assert_allclose(
        compute_scores(encode_file(clip, RATE, container, subtype)), compute_scores(clip), atol=0.2
    )


def test_scores_of_distorted_speech_stay_in_range(compute_scores, clip):
    noise = np.random.default_rng(0).normal(size=len(clip))
    for distorted in (clip * 8).clip(-1, 1), 1e-4 * clip * (1 + noise):
        assert np.abs(compute_scores(distorted)).max() <= 1


def test_anger_has_higher_arousal_than_sadness_and_lower_valence_than_happiness(compute_scores, speaker_clips):
    clips = speaker_clips("nemo")
    anger, happiness, sadness = (
        np.mean(
            [compute_scores(file) for file in [clip.file for clip in clips if clip.emotion == emotion][:10]], axis=0
        )
        for emotion in ("anger", "happiness", "sadness")
    )
    assert anger[1] > sadness[1]
    assert anger[0] < happiness[0]
