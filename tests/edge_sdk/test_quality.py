import numpy as np
import pytest
import soxr

from edge_sdk.audio import read
from edge_sdk.model import QualityConfig
from edge_sdk.quality import check_audio_quality
from tests.support import concatenate_clips, make_utterance

RATE = 16_000


@pytest.mark.parametrize("gain", [1, 0.01])
def test_warnings_are_invariant_to_gain(speech_clips, gain):
    def get_warnings(samples, sample_rate=RATE):
        return check_audio_quality(read(gain * samples, sample_rate=sample_rate), QualityConfig())

    for clip in speech_clips[:6]:
        limit, narrowband = np.abs(clip).max() / 5, soxr.resample(clip, RATE, 8_000)
        assert get_warnings(clip) == ()
        assert get_warnings(clip.clip(-limit, limit)) == ("clipped",)
        assert get_warnings(soxr.resample(clip, RATE, 48_000).clip(-limit / 2, limit / 2), 48_000) == ("clipped",)
        assert get_warnings(narrowband, 8_000) == ("narrowband",)
        assert get_warnings(soxr.resample(narrowband, 8_000, 48_000), 48_000) == ("narrowband",)
    assert get_warnings(speech_clips[1][: round(0.8 * RATE)]) == ("short",)


def test_clean_speech_rarely_gets_a_warning(packaged_recognizer, corpora):
    files = sorted((corpora / "emodb").rglob("*.o*"))[::10]
    segments = [segment for file in files for segment in packaged_recognizer.predict(file)]
    assert len(segments) >= 50
    assert np.mean([bool({"clipped", "narrowband"} & set(segment.warnings)) for segment in segments]) <= 0.05


def test_short_segments_pool_to_an_utterance_that_is_not_short(stub_recognizer):
    segments = stub_recognizer.predict(concatenate_clips([make_utterance(duration_s=0.8)] * 2), sample_rate=RATE)
    assert [segment.warnings for segment in segments] == [("short",)] * 2
    assert stub_recognizer.pool(segments).warnings == ()
