"""A recording counts once in any encoding, and another take of the same words counts too. These use real speech."""

import io
from datetime import timedelta

import numpy as np
import pytest
import soundfile
import soxr

from edge_sdk import Recognizer
from edge_sdk.audio import read
from tests.edge_sdk.user.helpers import MONDAY, enroll, get_reasons
from tests.support import SAMPLE_RATE

ENCODINGS = {
    "mp3": (44_100, {"format": "MP3"}),
    "mp3 at 24 kbit/s": (16_000, {"format": "MP3", "bitrate_mode": "CONSTANT", "compression_level": 0.9}),
    "vorbis": (22_050, {"format": "OGG"}),
    "opus": (48_000, {"format": "OGG", "subtype": "OPUS"}),
    "telephone": (8_000, {"format": "WAV", "subtype": "ULAW"}),
}


def transcode(samples, encoding):
    sample_rate, options = ENCODINGS[encoding]
    soundfile.write(file := io.BytesIO(), soxr.resample(samples / 2, SAMPLE_RATE, sample_rate), sample_rate, **options)
    return file.getvalue()


@pytest.fixture(scope="module")
def recognizer():
    return Recognizer()


@pytest.fixture
def user(recognizer, tmp_path):
    return recognizer.user(tmp_path, history=True)


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_a_lossy_copy_counts_in_neither_enrolment_nor_history(user, speech_waveform, encoding):
    enroll(user, speech_waveform, vouch=True)
    originals = user.predict(speech_waveform, sample_rate=SAMPLE_RATE, at=MONDAY)
    expected, copy = user.trend(), transcode(speech_waveform, encoding)
    progress = user.enroll(copy, vouch=True)
    assert (progress.added_seconds, get_reasons(progress)) == (0, ["already counted"])
    copies = user.predict(copy, at=MONDAY + timedelta(days=1))
    assert user.trend() == expected
    assert user.remove_segments(copies) == 0  # deleting a copy keeps the original
    assert user.remove_segments(user.find_segments(copy)) >= len(originals) - 2


def test_a_recording_that_extends_another_adds_its_new_speech(user, speech_waveform):
    user.predict(transcode(speech_waveform[: 20 * SAMPLE_RATE], "mp3"))
    expected = sum(each.seconds for each in user.predict(speech_waveform, sample_rate=SAMPLE_RATE))
    assert sum(day.seconds for day in user.trend().values()) == pytest.approx(expected, rel=0.15)


@pytest.mark.parametrize("whole_first", [False, True])
def test_a_copy_that_is_cut_elsewhere_is_not_enrolled_again(user, speaker_clips, whole_first):
    whole = np.concatenate([read(clip.file) for clip in speaker_clips("emodb")[:15]])
    versions = [[transcode(whole, "mp3")], [transcode(part, "vorbis") for part in np.array_split(whole, 7)]]
    first, second = versions if whole_first else versions[::-1]
    assert user.enroll(first, vouch=True).seconds > 20
    assert user.enroll(second, vouch=True).added_seconds == 0


@pytest.mark.parametrize(("corpus", "speaker_index"), [("crema-d", 0), ("banglaser", 2)])
def test_other_takes_of_the_same_words_all_count(user, speaker_clips, corpus, speaker_index):
    """The BanglaSER speaker's three takes of a phrase sound nearly alike. One neutral file is a true duplicate."""
    files = [clip.file for clip in speaker_clips(corpus, index=speaker_index) if clip.emotion != "neutral"][:36]
    progress = user.enroll(files, vouch=True)
    assert progress.segments >= 30
    assert "already counted" not in get_reasons(progress)
    assert sum(len(user.predict(file)) for file in files) == user.status().history
