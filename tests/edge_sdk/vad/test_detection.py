import numpy as np
import onnx
import pytest
import soxr
from scipy import signal

from edge_sdk.runtime import Session
from edge_sdk.vad import find_speech
from export.graph import OPSET
from export.pretrained import build_silero_vad
from export.silero import get_silero_weights_path

TIME = np.arange(64_000) / 16_000


def make_noise(length, level):
    return np.random.default_rng(length).normal(0, level, length)


def make_tones(*frequencies):
    return sum(0.1 / rank * np.sin(2 * np.pi * hertz * TIME) for rank, hertz in enumerate(frequencies, 1))


def make_hum(hertz):
    return make_tones(*range(hertz, 8 * hertz, hertz))


def apply_telephone_band(clip):
    band = signal.sosfilt(signal.butter(4, [300, 3_400], "bandpass", fs=16_000, output="sos"), clip)
    return soxr.resample(soxr.resample(band, 16_000, 8_000), 8_000, 16_000)


DISTORTIONS = {
    "none": lambda clip: clip,
    "16-bit at -30 dB": lambda clip: np.round(clip * 10**-1.5 * 32_768) / 32_768,
    "15 dB SNR": lambda clip: clip + make_noise(len(clip), clip.std() * 10**-0.75),
    "hum at 10 dB SNR": lambda clip: (
        clip + np.resize(make_hum(50), len(clip)) / make_hum(50).std() * clip.std() * 10**-0.5
    ),
    "telephone": apply_telephone_band,
    "clipping": lambda clip: np.clip(3 * clip / np.abs(clip).max(), -1, 1),
}
NOT_SPEECH = {
    "zeros": np.zeros_like(TIME),
    "offset": np.full_like(TIME, 0.1),
    "hiss": make_noise(len(TIME), 0.1),
    "rumble": signal.lfilter([1], [1, -0.98], make_noise(len(TIME), 0.01)),
    "dither": np.round(make_noise(len(TIME), 0.5)) / 32_768,
    "dial tone": make_tones(350, 440),
    "beeps": make_tones(440) * (TIME % 1 < 0.5),
    **{f"{hertz} Hz hum": make_hum(hertz) for hertz in (50, 60, 100, 120)},
    **{f"{hertz} Hz tone": make_tones(hertz) for hertz in (150, 220, 300, 440, 1_000)},
}


@pytest.mark.parametrize("distortion", DISTORTIONS)
def test_distorted_speech_is_detected(vad, speech_clips, distortion):
    for clip in speech_clips[:8]:
        segments = find_speech(vad, [DISTORTIONS[distortion](clip)])
        assert sum(len(segment.samples) for segment in segments) > 0.5 * len(clip)


@pytest.mark.parametrize("leading_samples", [0, 16_000], ids=["from the start", "after background noise"])
@pytest.mark.parametrize("sound", NOT_SPEECH)
def test_non_speech_produces_no_segment(vad, sound, leading_samples):
    assert list(find_speech(vad, [make_noise(leading_samples, 5e-4), NOT_SPEECH[sound]])) == []


@pytest.mark.parametrize("length", [0, 1, 399, 3_200])
def test_speech_under_a_quarter_second_produces_no_segment(vad, speech_clips, length):
    for clip in speech_clips[:10]:
        assert list(find_speech(vad, [clip[np.abs(clip).argmax() :][:length]])) == []


def test_the_rebuilt_silero_graph_matches_the_original(waveform):
    rows = np.lib.stride_tricks.sliding_window_view(waveform, 576)[::512].copy()
    state = np.zeros((1, 1, 128), np.float32)
    expected = Session(get_silero_weights_path().read_bytes())(input=rows, h=state, c=state)[0]
    assert np.ptp(expected) > 0.9
    rebuilt = Session(build_silero_vad())(rows=rows, h=state, c=state)[0]
    np.testing.assert_allclose(rebuilt, expected, atol=0.01)  # float16 weights


def test_the_rebuilt_silero_graph_loads_on_mobile_runtimes():
    graph = build_silero_vad()
    model = onnx.load_from_string(graph)
    onnx.checker.check_model(model, full_check=True)
    assert len(graph) < 700_000
    assert model.ir_version == 8
    assert [(opset.domain, opset.version) for opset in model.opset_import] == [("", OPSET)]
