import numpy as np
import pytest
import torch
from torch.nn import functional

from cloud_trainer.encoder.pretrained import Backbone
from cloud_trainer.encoder.spectra import compute_fbank, compute_log_mel, compute_power, normalize_power
from cloud_trainer.encoder.student import CompactTrunk, Student, WhisperTrunk
from edge_sdk.audio import read
from edge_sdk.runtime import Session
from export.mel import build_log_mel_graph
from export.network import build_network_graph


@pytest.fixture(scope="module")
def waveform(sample_voice):
    return read(sample_voice, start_s=0.5, end_s=11)


def compute_spectrogram(samples):
    padded = functional.pad(torch.from_numpy(samples - samples.mean())[None], (200, 199), "reflect")
    return normalize_power(compute_power(padded.unfold(1, 400, 160)))


def test_the_training_log_mel_equals_the_devices(waveform):
    expected = Session(build_log_mel_graph())(samples=waveform[:32_000])[0]
    assert compute_log_mel(compute_spectrogram(waveform[:32_000]))[0].numpy() == pytest.approx(expected, abs=0.005)


@pytest.mark.parametrize("name", ["whisper", "w2v-bert"])
def test_a_backbone_matches_transformers(name, reference_models, load_miniature_weights, waveform):
    power = compute_spectrogram(waveform[:32_000])
    inputs = compute_log_mel(power).mT if name == "whisper" else compute_fbank(power)
    with torch.no_grad():
        expected = reference_models[name](inputs, output_hidden_states=True).hidden_states[4]
    torch.testing.assert_close(Backbone(load_miniature_weights(name))(power, 4)[4], expected, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("kind", ["compact", "whisper"])
def test_the_int8_graph_matches_torch_at_any_length(kind, load_miniature_weights, waveform):
    torch.manual_seed(0)
    compute_mel = Session(build_log_mel_graph())
    if kind == "compact":
        trunk = CompactTrunk(early_depth=1, depth=3)
    else:
        mel = torch.from_numpy(compute_mel(samples=waveform)[0])[None]
        trunk = WhisperTrunk(load_miniature_weights("whisper"), mel, unit_count=48)
    student = Student(trunk).eval()
    graph = Session(build_network_graph(student))
    for length in (1_600, 4_000, 4_160, 4_321, 4_480, 32_480, 80_111, 159_744):
        with torch.no_grad():
            expected = [part.numpy() for part in student(torch.from_numpy(*compute_mel(samples=waveform[:length])))]
        features, speech, speaker_embedding, speaker_frames = graph(samples=waveform[:length])
        assert np.abs(features - expected[0]).mean() < 0.06 * expected[0].std()
        assert speech == pytest.approx(expected[1], abs=0.02)
        assert np.vdot(speaker_embedding, expected[2]) == pytest.approx(1, abs=0.005)
        assert speaker_frames.shape == expected[3].shape
        assert abs(len(speaker_frames) - length / 1280) <= 1
