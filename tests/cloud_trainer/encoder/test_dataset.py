import numpy as np
import pytest
import torch

from cloud_trainer.encoder.dataset import NO_EMOTION, TrainingSet, Utterance
from cloud_trainer.encoder.noise import NoiseCorpus, normalize_to_half

HERTZ_PER_BIN = 40


def make_tone(hertz):
    return normalize_to_half(np.sin(2 * np.pi * hertz / 16_000 * np.arange(8_000)))


@pytest.fixture(scope="module")
def data():
    """Labelled speech is a tone of 1 kHz, unlabelled speech one of 2 kHz, and non-speech one of 4 kHz."""
    rng = np.random.default_rng(0)
    hiss = [rng.standard_normal(4_000, np.float32)]
    noise = NoiseCorpus(events=hiss, ambience=hiss, rooms=hiss, music_count=1, rng=rng)
    utterances = [
        Utterance(make_tone(1000), "acted", "a", 1, (0.8, 0.5, 0.5)),
        Utterance(make_tone(2000), "everyday", "b", NO_EMOTION, (np.nan,) * 3),
    ]
    return TrainingSet(utterances, [make_tone(4000)], noise.create_channel(torch.device("cpu")))


@pytest.mark.parametrize(("labelled_fraction", "expected_hertz"), [(1, 1000), (0, 2000)])
def test_an_unperturbed_crop_loops_its_own_utterance(data, labelled_fraction, expected_hertz):
    crops = data.sample_speech(8, 160, labelled_fraction=labelled_fraction, strength=0)
    peaks = data.render_power(crops, 160, augmented_fraction=0).argmax(2)
    assert (peaks * HERTZ_PER_BIN == expected_hertz).all()


def test_the_vocal_tract_scales_frequency_and_sets_the_speaker_class(data):
    torch.manual_seed(0)
    crops = data.sample_speech(64, 48, labelled_fraction=1, strength=1)
    crops = crops._replace(log_pitch=torch.zeros_like(crops.log_pitch))
    hertz = data.render_power(crops, 48, augmented_fraction=0).mean(1).argmax(1) * HERTZ_PER_BIN
    assert hertz.numpy() == pytest.approx(1000 * np.exp(0.065 * crops.tract.numpy()), abs=HERTZ_PER_BIN)
    assert len(data.get_speaker_classes(crops).unique()) == len(crops.tract.unique()) > 3


def test_augmentation_keeps_the_level_and_leaves_the_first_crops_clean(data):
    torch.manual_seed(0)
    crops = data.sample_speech(200, 48, labelled_fraction=0.5, strength=1)
    clean, augmented = (data.render_power(crops, 48, augmented_fraction=fraction) for fraction in (0, 0.5))
    torch.testing.assert_close(augmented[:100], clean[:100])
    assert (augmented[100:] != clean[100:]).any(2).any(1).all()
    torch.testing.assert_close(augmented.sum((1, 2)), clean.sum((1, 2)), rtol=1e-3, atol=0)
