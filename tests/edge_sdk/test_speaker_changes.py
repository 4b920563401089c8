from dataclasses import replace
from itertools import accumulate

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edge_sdk import Recognizer
from edge_sdk.model import DeviceModel, DiarizationConfig
from edge_sdk.speaker_changes import find_speaker_changes
from tests.support import concatenate_clips, make_utterance

RATE = 16_000


@settings(max_examples=12)
@given(durations_s=st.lists(st.sampled_from([2.3, 2.5, 2.9]), min_size=1, max_size=3), gap_s=st.sampled_from([0, 0.2]))
def test_a_speaker_change_ends_a_segment_in_files_and_streams(stub_recognizer, durations_s, gap_s):
    valences = [0.6, -0.6, 0.6][: len(durations_s)]
    clips = [make_utterance(index % 2, (valences[index], 0, 0), each) for index, each in enumerate(durations_s)]
    waveform, stream = concatenate_clips(clips, gap_s), stub_recognizer.stream(sample_rate=RATE)
    segments = stub_recognizer.predict(waveform, sample_rate=RATE)
    expected_starts = list(accumulate((each + gap_s for each in durations_s[:-1]), initial=0))
    assert [segment.start for segment in segments] == pytest.approx(expected_starts, abs=gap_s + 0.08)
    assert [segment.valence for segment in segments] == pytest.approx(valences, abs=0.15)
    assert [each for chunk in np.array_split(waveform, 50) for each in stream.push(chunk)] + stream.flush() == segments


def test_a_change_of_emotion_does_not_end_a_segment(stub_recognizer):
    clips = [make_utterance(0, (valence, 0, 0), 2) for valence in (0.8, -0.8)]
    assert len(stub_recognizer.predict(concatenate_clips(clips, 0.2), sample_rate=RATE)) == 1


def test_a_model_without_frame_embeddings_does_not_split(stub_bundle):
    manifest, files = stub_bundle.export_device_model()
    outputs = {**manifest.outputs, "encoder.onnx": ("features", "speech", "voice")}
    recognizer = Recognizer(DeviceModel(replace(manifest, outputs=outputs), files))
    assert (
        len(
            recognizer.predict(
                concatenate_clips([make_utterance(0, duration_s=2), make_utterance(1, duration_s=2)], 0),
                sample_rate=RATE,
            )
        )
        == 1
    )


def test_a_pause_makes_a_change_more_likely():
    embeddings, samples = np.eye(2, dtype=np.float32).repeat(20, axis=0), np.sin(np.arange(51_200, dtype=np.float32))
    config = DiarizationConfig(change_threshold=1.2, change_noise_s=0, change_pause_weight=0.5)
    assert find_speaker_changes(samples, embeddings, config) == []
    samples[25_600:26_880] = 0
    assert find_speaker_changes(samples, embeddings, config) == [25_600]
