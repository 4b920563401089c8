import json
import pickle
import re
from pathlib import Path

import numpy as np
import pytest
import soxr

from edge_sdk import Recognizer
from tests.support import concatenate_clips, encode_wav, make_utterance, make_utterances

START, STOP = "UserStartedSpeakingFrame", "UserStoppedSpeakingFrame"


@pytest.fixture(scope="module")
def python(other_python):
    return other_python("VOICEKIN_TEST_PIPECAT_PYTHON")


@pytest.fixture
def run_processor(python, examples, stub_model_directory, tmp_path):
    """A function that sends a script of frame names and 16 kHz clips, and returns the processor's results."""

    def run(script, directories=(), **options):
        steps = [step if isinstance(step, str) else convert_to_48_khz_stereo(step) for step in script]
        (tmp_path / "script").write_bytes(pickle.dumps((directories, options, steps)))
        program = Path(__file__).parent / "programs" / "run_processor.py"
        return json.loads(python(program, examples, stub_model_directory, tmp_path / "script").stdout)

    return run


def convert_to_48_khz_stereo(clip):
    return (soxr.resample(clip, 1, 3).repeat(2) * 32767).astype("<i2").tobytes()


def test_pipecat_installs_beside_the_sdk(python):
    assert python("-m", "pip", "check").returncode == 0


def test_each_turn_that_pipecat_detects_is_scored(python, examples, model_directory, speech_waveform, tmp_path):
    turn = speech_waveform[: round(2.2 * 16_000)]
    (tmp_path / "call.wav").write_bytes(encode_wav(concatenate_clips([turn, turn], 1.5)))
    result = python(examples / "pipecat_turns.py", model_directory, tmp_path / "call.wav", "--interim", "0.5")
    final_lines = [line for line in result.stdout.splitlines() if "interim" not in line]
    expected = Recognizer().score(turn, sample_rate=16_000).valence
    assert [float(re.match(r"valence (\S+)", line)[1]) for line in final_lines] == pytest.approx(
        [expected] * 2, abs=0.1
    )
    assert "interim" in result.stdout
    assert "telemetry" not in result.stderr


def test_a_turn_includes_its_lead_and_is_bounded_and_scoring_blocks_no_frame(run_processor):
    happy, sad, silence = make_utterance(scores=(0.8, 0, 0)), make_utterance(scores=(-0.6, 0, 0)), np.zeros(32_000)
    script = [
        *(happy[:12_800], START, happy[12_800:], STOP, "InterruptionFrame"),
        *(START, silence, STOP, START, STOP),
        *(happy, silence),  # outside any turn
        *(START, concatenate_clips([happy, sad]), STOP),
    ]
    first, second = run_processor(script, max_turn_s=6, delay_s=0.5)
    assert (first["start"], first["end"], first["valence"]) == pytest.approx((0, 4, 0.8), abs=0.02)
    assert (second["end"] - second["start"], second["valence"]) == pytest.approx((4, -0.6), abs=0.02)
    assert first["is_after_input"]


def test_a_user_is_enrolled_and_other_speakers_are_not_reported(run_processor, stub_recognizer, tmp_path):
    clips = [*make_utterances(6), make_utterance(1), make_utterance(scores=(-0.6, 0.7, 0.3))]
    results = run_processor([step for clip in clips for step in (START, clip, STOP)], [tmp_path / "alice"])
    assert [(result["is_user"], result["upset"]) for result in results[::6]] == [(None, None), (True, True)]
    assert (len(results), results[5]["upset"]) == (7, False)
    assert stub_recognizer.user(tmp_path / "alice").status().progress.segments == 7


def test_a_group_reports_each_member_of_a_turn_with_interim_readings(run_processor, stub_recognizer, tmp_path):
    directories = [tmp_path / "ana", tmp_path / "ben"]
    for speaker, directory in enumerate(directories):
        stub_recognizer.user(directory).enroll(make_utterances(3, speaker), sample_rate=16_000)
    turn = concatenate_clips([make_utterance(speaker, duration_s=2.8) for speaker in (0, 1, 2)], 0.2)
    results = run_processor([START, turn, STOP], directories, interim_interval_s=1)
    assert [result["speaker"] for result in results if result["is_final"]] == ["ana", "ben"]
    assert (results[0]["speaker"], results[0]["is_final"]) == ("ana", False)
