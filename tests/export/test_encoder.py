import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import WhisperFeatureExtractor, WhisperModel

from edge_sdk.audio import read
from edge_sdk.model.front_end import TARGET_RMS
from edge_sdk.runtime import Session
from export.encoder import Encoder
from export.mel import DISTINCT_MEL_BANDS
from export.pretrained import WHISPER_SMALL, WHISPER_TINY

STD_FLOOR, DYNAMIC_RANGE_DB = 1e-3, 60
LENGTHS = [4_000, 16_159, 48_160, 159_744]


@pytest.fixture(scope="module")
def speech(sample_voice):
    return read(sample_voice, start_s=0.5, end_s=11)


@pytest.fixture(scope="module")
def format_1_encoder():
    return Session(Encoder.load("whisper-tiny").build_files()["encoder.onnx"])


@pytest.fixture(scope="module", params=["voicekin", "whisper-tiny"])
def any_encoder(request):
    return Session(Encoder.load(request.param).build_files()["encoder.onnx"])


def load_whisper(checkpoint):
    model = WhisperModel.from_pretrained(checkpoint.repository, revision=checkpoint.revision, dtype=torch.float32)
    return model.encoder.eval()


def compute_layer_input(whisper, samples, stride):
    """Return the input of the first layer, computed in torch with the weights and mel filters of transformers."""
    filters = torch.from_numpy(WhisperFeatureExtractor().mel_filters).float()
    filters[:, DISTINCT_MEL_BANDS:] = filters[:, DISTINCT_MEL_BANDS - 1, None]
    normalized = torch.from_numpy(samples * TARGET_RMS / np.sqrt(np.mean(samples**2)))
    spectrum = torch.stft(normalized, 400, 160, window=torch.hann_window(400), return_complex=True)[:, :-1]
    mel = (filters.T @ spectrum.abs() ** 2).log10()
    mel = (mel.clamp(min=mel.max() - DYNAMIC_RANGE_DB / 10) + 4) / 4
    if stride == 3:
        mel = torch.nn.functional.avg_pool1d(torch.nn.functional.pad(mel, (1, 1), "replicate"), 3, 1)
    whisper.conv2.stride = (stride,)
    hidden = torch.nn.functional.gelu(whisper.conv2(torch.nn.functional.gelu(whisper.conv1(mel)))).T

    indices = torch.arange(len(hidden)) * stride / 2
    angles = indices[:, None] * torch.logspace(0, -4, hidden.shape[1] // 2)
    positions = torch.cat([angles.sin(), angles.cos()], 1)
    is_integer = indices % 1 == 0
    assert torch.allclose(positions[is_integer], whisper.embed_positions.weight[indices[is_integer].long()], atol=2e-3)
    return (hidden + positions)[None]


@pytest.fixture(scope="module")
def compute_reference():
    """Compute the features of format 1 with the layers of transformers."""
    whisper, activations = load_whisper(WHISPER_TINY), []
    for layer in whisper.layers[:2]:
        layer.fc2.register_forward_pre_hook(lambda _, inputs: activations.append(inputs[0][0]))

    @torch.no_grad()
    def encode(samples, stride):
        hidden = compute_layer_input(whisper, samples, stride)
        activations.clear()
        for layer in whisper.layers[:2]:
            hidden = layer(hidden, None)
        return (torch.cat(activations, 1).std(0, correction=0) + STD_FLOOR).log().numpy()

    return encode


@pytest.mark.parametrize("length", LENGTHS)
def test_the_format_1_encoder_matches_torch(speech, format_1_encoder, compute_reference, length):
    features, expected = format_1_encoder(samples=speech[:length])[0][0], compute_reference(speech[:length], 3)
    assert np.abs(features - expected).mean() < 0.1
    assert np.corrcoef(features, expected)[0, 1] > 0.99


def test_the_large_encoder_matches_torch(speech):
    large = Session(Encoder.load("large").build_files()["teacher.onnx"])
    whisper = load_whisper(WHISPER_SMALL)
    for length in LENGTHS[:3]:
        with torch.no_grad():
            values = [compute_layer_input(whisper, speech[:length] - speech[:length].mean(), 2)]
            for layer in whisper.layers[:6]:
                values.append(layer(values[-1], None))
        frames = torch.cat([values[4][0], values[6][0]], 1)
        means, log_stds = np.split(large(samples=speech[:length])[0][0], 2)
        assert np.corrcoef(means, frames.mean(0))[0, 1] > 0.99
        assert np.abs(log_stds - (frames.std(0, correction=0) + STD_FLOOR).log().numpy()).mean() < 0.1


@given(length=st.integers(4_000, 12_000), gain=st.sampled_from([2**-10, 0.25, 4.0]))
def test_features_are_independent_of_the_gain(speech, any_encoder, length, gain):
    actual, expected = (any_encoder(samples=speech[:length] * np.float32(factor))[0] for factor in (gain, 1))
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_digital_silence_gives_finite_features(any_encoder):
    assert all(np.isfinite(output).all() for output in any_encoder(samples=np.zeros(8_000, np.float32)))


@pytest.mark.parametrize("corrupt", [lambda data: data[:-9], lambda data: data[:-99] + bytes(99), lambda data: b""])
def test_a_corrupt_cached_graph_is_rebuilt(tmp_path, monkeypatch, corrupt):
    monkeypatch.setenv("VOICEKIN_CACHE", str(tmp_path))
    expected = Encoder.load("compare").build_files()
    (cached,) = tmp_path.rglob("*.onnx")
    cached.write_bytes(corrupt(cached.read_bytes()))
    assert Encoder.load("compare").build_files() == expected
    assert cached.read_bytes() == expected["detector.onnx"]
