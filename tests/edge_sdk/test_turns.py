import numpy as np
import pytest

from edge_sdk import AudioError
from tests.support import concatenate_clips, encode_wav, make_utterance

RATE = 16_000
WAVEFORM = concatenate_clips([make_utterance(0, (0.5, 0, 0), 2), make_utterance(0, (-0.5, 0, 0), 3)], 0)
RTTM = "SPEAKER {0} 1 0.000 2.000 <NA> <NA> Zoë <NA> <NA>\nSPEAKER {0} 1 2.000 3.000 <NA> <NA> B <NA> <NA>\n"


@pytest.fixture
def predict_with_rttm(stub_recognizer, tmp_path):
    def predict(content, audio_name="meeting.wav"):
        (tmp_path / "turns.rttm").write_bytes(content if isinstance(content, bytes) else content.encode())
        audio = encode_wav(WAVEFORM)
        if audio_name:
            (tmp_path / audio_name).write_bytes(audio)
        return stub_recognizer.predict(tmp_path / audio_name if audio_name else audio, turns=tmp_path / "turns.rttm")

    return predict


@pytest.mark.parametrize(
    ("turns", "expected"),
    [
        ([(0, 2, "A"), (2, 5, "B")], [(0, 2, "A"), (2, 5, "B")]),
        ([(2, 5, 1), (0, 2, 0)], [(0, 2, "0"), (2, 5, "1")]),
        ([(0, 3, "A"), (2, 5, "B")], [(0, 2, "A"), (2, 3, None), (3, 5, "B")]),
        ([(0, 2.1, "A"), (2, 5, "B")], [(0, 2, "A"), (2.1, 5, "B")]),
        ([(0, 0.1 + 0.2, "A"), (0.3, 3, "A"), (2, 5, "A"), (4, 4, "B")], [(0, 5, "A")]),
        ([(1, 2, "A")], [(0, 1, None), (1, 2, "A"), (2, 5, None)]),
        ([(0, 99, "A")], [(0, 5, "A")]),
        ([], [(0, 5, None)]),
    ],
    ids=["adjacent", "unordered", "overlap", "short overlap", "same label", "gaps", "ends late", "empty"],
)
def test_segments_follow_the_turns(stub_recognizer, turns, expected):
    segments = stub_recognizer.predict(WAVEFORM, sample_rate=RATE, turns=iter(turns))
    assert [(round(each.start, 3), round(each.end, 3), each.speaker) for each in segments] == expected
    assert {segment.speaker_probability for segment in segments} == {None}


def test_each_turn_is_scored_and_pooled_separately(stub_recognizer):
    segments = stub_recognizer.predict(WAVEFORM, sample_rate=RATE, turns=[(0, 2, "A"), (2, 3, "B"), (3.1, 5, "B")])
    assert [segment.valence for segment in segments] == pytest.approx([0.5, -0.5, -0.5], abs=0.01)
    assert stub_recognizer.pool(segments[1:]).speaker == "B"
    with pytest.raises(AudioError, match="different speakers: 'A', 'B'"):
        stub_recognizer.pool(segments)


def test_turns_replace_speaker_change_and_call_detection(stub_recognizer):
    first, second = make_utterance(0, duration_s=2), make_utterance(1, duration_s=2)
    call = np.c_[np.pad(first, (0, len(second))), np.pad(second, (len(first), 0))]
    (segment,) = stub_recognizer.predict(call, sample_rate=RATE, turns=[(0, 4, "A")])
    assert (segment.speaker, segment.channel, segment.seconds) == ("A", None, 4)


@pytest.mark.parametrize(
    ("turn", "cause"),
    [
        ((2, 1, "A"), r"turns\[1\].*0 <= start <= end"),
        ((-1, 1, "A"), "0 <= start <= end"),
        ((0, np.nan, "A"), "finite"),
        (("A", 0, 1), r"must be \(start, end, label\)"),
        ((0, 1), r"must be \(start, end, label\)"),
        ((2000, 5000, "B"), "starts at 2000 s, but the audio ends at 5.00 s"),
    ],
)
def test_an_invalid_turn_raises(stub_recognizer, turn, cause):
    with pytest.raises(AudioError, match=cause):
        stub_recognizer.predict(WAVEFORM, sample_rate=RATE, turns=[(0, 1, "A"), turn])


@pytest.mark.parametrize(
    ("content", "audio_name"),
    [
        (RTTM.format("meeting"), "meeting.wav"),
        (RTTM.format("other") + RTTM.format("meeting.wav") + RTTM.format("meeting.2"), "meeting.wav"),
        ("\ufeff" + RTTM.format("team_call").replace("\n", "\r\n\r\n").replace(" ", "\t"), "team call.wav"),
        (";; comment\nSPKR-INFO x 1 <NA> <NA> <NA> unknown B <NA>\n" + RTTM.format("waveform"), "meeting.wav"),
        (RTTM.format("meeting"), None),
    ],
    ids=["plain", "several recordings", "Windows", "other line types", "unnamed audio"],
)
def test_an_rttm_file_provides_the_turns(predict_with_rttm, content, audio_name):
    assert [(each.end, each.speaker) for each in predict_with_rttm(content, audio_name)] == [(2, "Zoë"), (5, "B")]


@pytest.mark.parametrize(
    ("content", "audio_name", "cause"),
    [
        (RTTM.format("other"), "meeting.wav", "turns of 'other', and none of 'meeting'"),
        (RTTM.format("a") + RTTM.format("b"), None, "several recordings"),
        (RTTM.format("meeting").replace("3.000", "3,0"), "meeting.wav", "line 2: .*'3,0' must be numbers"),
        (RTTM.format("meeting").replace("3.000", "-3"), "meeting.wav", "line 2: .*0 <= start <= end"),
        ("start,end,label\n0,2,A\n", "meeting.wav", "line 1: expected RTTM"),
        (RTTM.format("meeting").encode("utf-16"), "meeting.wav", "not UTF-8"),
        (RTTM.format("meeting").replace(" B ", " Speaker 2 "), "meeting.wav", "line 2 has 11 fields"),
        (RTTM.format("meeting").replace("\n", ""), "meeting.wav", "line 1 has 19 fields"),
        ("", "meeting.wav", "no SPEAKER line"),
    ],
    ids=["other id", "ambiguous", "decimal comma", "negative", "CSV", "UTF-16", "spaced label", "no newline", "empty"],
)
def test_an_invalid_rttm_file_raises(predict_with_rttm, content, audio_name, cause):
    with pytest.raises(AudioError, match=cause):
        predict_with_rttm(content, audio_name)
