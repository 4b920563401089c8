import json
import os
import pty
import subprocess
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import soxr

from edge_sdk import summarise
from tests.support import concatenate_clips, encode_wav, make_utterance, make_utterances
from tests.support.command import COMMAND, convert_to_rows, run_command, run_csv, run_json


@pytest.fixture
def meeting():
    """A happy speaker 0, then an angry speaker 1."""
    clips = make_utterance(0, (0.8, 0.5, 0.5), 3), make_utterance(1, (-0.5, 0.6, 0.3), 3)
    Path("meeting.wav").write_bytes(encode_wav(concatenate_clips(clips, 0)))
    return "meeting.wav"


def test_json_equals_the_sdks_segments(stub_recognizer):
    assert run_json("predict", "memos/1.wav") == convert_to_rows(
        stub_recognizer.predict("memos/1.wav"), file="memos/1.wav"
    )


def test_an_unreadable_file_does_not_stop_the_others():
    Path("memos/2.wav").write_text("not audio")
    Path("memos/3.wav").write_bytes(encode_wav(np.zeros(16_000)))
    result = run_command("predict", "missing.wav", "memos", "--json", exit_code=1)
    assert [row["file"] for row in json.loads(result.stdout)] == [f"memos/{index}.wav" for index in (0, 1, 4, 5)]
    assert len(result.stderr.splitlines()) == 3
    assert run_json("predict", "memos/3.wav") == []


def test_the_table_for_a_whole_file_from_standard_input(stub_recognizer):
    wav = encode_wav(concatenate_clips(make_utterances(2, scores=(0.8, 0.5, 0.5))))
    heading, line = run_command("predict", "--whole", "-", input=wav).stdout.splitlines()
    assert heading.split() == ["start", "end", "valence", "arousal", "dominance", "emotion", "file"]
    confidence = f"{stub_recognizer.score(wav).confidence:.0%}"
    assert [cell for cell in line.split() if "|" not in cell] == [
        "0.00",
        "8.50",
        "+0.80",
        "+0.50",
        "+0.50",
        "happy",
        confidence,
        "-",
    ]


def test_a_row_has_the_verification_result_the_head_and_the_warnings(stub_recognizer, stub_server):
    alice = "--user", "alice"
    Path("other.wav").write_bytes(encode_wav(soxr.resample(make_utterance(1), 16_000, 8_000), 8_000))
    run_command("enroll", *alice, "memos")
    run_command("personalize", *alice, "--server", stub_server.address, "--early")
    target, other = run_csv("predict", *alice, "memos/0.wav", "other.wav")
    segment = stub_recognizer.user("alice").score("memos/0.wav")
    assert ",".join(target).startswith(
        "file,start,end,valence,arousal,dominance,emotion,confidence,is_user,scored_by,channel,warnings,p_neutral"
    )
    assert (target["emotion"], float(target["p_sad"])) == (segment.emotion, round(segment.probabilities["sad"], 4))
    cells = [[row[name] for name in ("is_user", "scored_by", "channel", "warnings")] for row in (target, other)]
    assert cells == [["true", "personal", "", ""], ["false", "base", "", "narrowband"]]
    assert "other.wav (another voice, narrowband)" in run_command("predict", *alice, "other.wav").stdout


def test_each_party_of_a_call_has_their_own_rows(stub_recognizer):
    left, right = np.pad(make_utterance(0), (0, 84_000)), np.pad(make_utterance(1, (0.5, 0, 0)), (84_000, 0))
    Path("call.wav").write_bytes(encode_wav(np.c_[left + right / 32, right + left / 32]))
    rows = run_csv("predict", "call.wav", "--channel", "each")
    assert run_csv("predict", "call.wav", "--channel", "0", "--channel", "1") == run_csv("predict", "call.wav") == rows
    assert [row["channel"] for row in run_csv("predict", "call.wav", "--whole")] == ["0", "1"]

    rows = run_json("predict", "--summary", "call.wav", "memos/0.wav")
    assert [(row["file"], row["channel"]) for row in rows] == [("call.wav", 0), ("call.wav", 1), ("memos/0.wav", None)]
    expected = summarise(segment for segment in stub_recognizer.predict("call.wav") if segment.channel == 1)
    assert rows[1]["valence"] == pytest.approx(vars(expected.valence), abs=1e-4)
    row = run_csv("predict", "--summary", "call.wav")[1]
    cells = [float(row[name]) for name in ("seconds", "arousal_low", "share_neutral")]
    assert cells == pytest.approx([expected.seconds, expected.arousal.low, expected.shares["neutral"]], abs=1e-4)
    assert f"{expected.valence.mean:+.2f} (" in run_command("predict", "--summary", "call.wav").stdout


@pytest.mark.parametrize("mode", [[], ["--whole"], ["--summary"]])
def test_turn_labels_separate_the_rows_and_stay_text(meeting, mode):
    Path("turns.rttm").write_text("SPEAKER meeting 1 0 3 <NA> <NA> =A1\nSPEAKER meeting 1 3 3 <NA> <NA> B\x1b[2J\n")
    arguments = "predict", meeting, "--turns", "turns.rttm", *mode
    rows = run_csv(*arguments)
    assert [(row["speaker"], round(float(row["valence"]), 1)) for row in rows] == [("'=A1", 0.8), ("B\\x1b[2J", -0.5)]
    assert "B\\x1b[2J" in run_command(*arguments).stdout
    assert "none of '0'" in run_command(*arguments, "memos/0.wav", exit_code=1).stderr


def test_members_are_identified_and_keep_their_own_history(stub_recognizer, meeting, impostor_clips, monkeypatch):
    run_command("enroll", "--user", "users/ana", "memos")
    stub_recognizer.user("users/2").enroll(impostor_clips[:3], sample_rate=16_000)
    monkeypatch.setenv("VOICEKIN_USER", "ignored")
    arguments = "predict", meeting, "--member", "users/ana", "--member", "ben=users/2"
    rows = run_csv(*arguments, "--history", "--at", "2026-03-02T23:30+01:00")
    assert [(row["speaker"], row["emotion"]) for row in rows] == [("ana", "happy"), ("ben", "angry")]
    assert "ben 100%" in run_command(*arguments).stdout
    assert [row["speaker"] for row in run_json(*arguments, "--summary")] == ["ana", "ben"]
    assert [(str(day), each.segments) for day, each in stub_recognizer.user("users/2").trend().items()] == [
        ("2026-03-02", 1)
    ]


def test_the_output_does_not_depend_on_the_worker_count(target_clips):
    Path("memos/0.wav").write_bytes(encode_wav(concatenate_clips(target_clips[:8])))
    Path("memos/2.wav").write_text("not audio")
    serial, parallel = (
        run_command("predict", *["memos"] * 3, "--csv", "--workers", count, exit_code=1) for count in (1, 3)
    )
    assert (serial.stdout, serial.stderr) == (parallel.stdout, parallel.stderr)
    assert len(serial.stdout.splitlines()) == 1 + 3 * 12


@pytest.mark.parametrize("name", ["=1+1.wav", "@a.wav", "+a.wav", ' =a,"b".wav', "żółć $\\x$ [bold].wav"])
def test_a_file_name_stays_text_in_a_spreadsheet_and_a_plot(name):
    Path("memos/0.wav").rename(name)
    (row,) = run_csv("predict", "--plot", "plot.svg", name)
    assert row["file"].lstrip()[0] not in "=+-@"
    assert Path(row["file"]).samefile(name)
    assert all(scale in Path("plot.svg").read_text() for scale in ("valence", "arousal", "dominance"))


@pytest.mark.parametrize(("name", "cause"), [("missing.rttm", "No such file"), ("turns.csv", "expected RTTM")])
def test_an_invalid_rttm_file_is_reported_once(name, cause):
    Path("turns.csv").write_text("start,end,label\n")
    result = run_command("predict", "--turns", name, "memos/0.wav", "memos/1.wav", exit_code=1)
    assert result.output.count(cause) == 1


def test_a_file_name_cannot_control_the_terminal():
    Path("memos/0.wav").rename("a\x1b[2J.wav")
    assert run_command("predict", "a\x1b[2J.wav", "missing\x1b[2J.wav", exit_code=1).output.count("\\x1b[2J.wav") == 2


@pytest.mark.parametrize(
    ("arguments", "exit_code", "cause"),
    [
        ("predict --model nowhere memos", 1, "voicekin download"),
        ("predict --user nobody memos", 1, "no user in nobody"),
        ("predict --member nobody memos", 1, "no user in nobody"),
        ("predict --member memos memos", 1, "'memos' cannot be identified"),
        ("predict --member a/x --member b/x memos", 2, "two members are named 'x'"),
        ("predict --member memos --user memos memos", 2, "mutually exclusive"),
        ("predict --json --csv memos", 2, "mutually exclusive"),
        ("predict --plot memos/0.wav memos/1.wav", 2, ".png"),
        ("predict --whole --summary memos", 2, "mutually exclusive"),
        ("predict --channel left memos", 2, "`each`"),
        ("predict --channel each --channel 0 memos", 2, "`each`"),
        ("predict --channel 0 --channel 1 memos/0.wav", 1, "no channel 1"),
        ("predict --history memos", 2, "--user"),
        ("predict --at 2026-03-02 memos", 2, "--history"),
        ("predict --history --at tomorrow memos", 2, "tomorrow"),
        ("listen --stdin", 2, "--sample-rate"),
        ("listen --enroll", 2, "--user"),
        ("listen --enroll --vouch --member memos", 2, "mutually exclusive"),
    ],
)
def test_a_usage_error_names_its_cause(arguments, exit_code, cause):
    assert cause in run_command(*arguments.split(), exit_code=exit_code).stderr.splitlines()[-1]


def test_the_progress_bar_goes_to_the_terminal_and_not_to_the_results():
    controller, terminal = pty.openpty()
    command, environment = [*COMMAND, "predict", "memos", "--json"], os.environ | {"TERM": "xterm"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=terminal, env=environment) as process:
        os.close(terminal)
        output = b""
        with suppress(OSError), os.fdopen(controller, "rb", buffering=0) as file:  # Linux reports a closed pty as EIO
            while data := file.read(4096):
                output += data
        assert len(json.load(process.stdout)) == 6
    assert b"file 6 of 6" in output
