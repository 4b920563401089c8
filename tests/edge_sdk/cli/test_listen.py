import io
import json
import signal
import subprocess
import sys
from contextlib import nullcontext
from functools import partial
from types import SimpleNamespace

import pytest

from tests.support import concatenate_clips, make_utterances
from tests.support.command import COMMAND, convert_to_rows, run_command, run_csv

PCM = (concatenate_clips(make_utterances(4), 1) * 32768).astype("<i2")


@pytest.fixture
def microphone(monkeypatch):
    """Replace `sounddevice` with a microphone that plays `PCM` without its last silence, and then raises Ctrl-C."""
    source = io.BytesIO(PCM[:-16_000].tobytes())

    def read_frames(frame_count):
        if data := source.read(2 * frame_count):
            return data, False
        raise KeyboardInterrupt

    module = SimpleNamespace(
        query_devices=lambda device, kind: {"name": f"microphone {device}", "default_samplerate": 16_000.0},
        RawInputStream=lambda rate, **options: nullcontext(SimpleNamespace(read=read_frames)),
        PortAudioError=OSError,
    )
    monkeypatch.setitem(sys.modules, "sounddevice", module)


def test_rows_are_printed_while_the_input_is_open_and_ctrl_c_exits_cleanly(stub_recognizer):
    command = *COMMAND, "listen", "--sample-rate", "16000", "--json", "--user", "alice", "--enroll"
    restore_sigint = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a background job inherits SIG_IGN
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, preexec_fn=restore_sigint) as process:
        process.stdin.write(PCM.tobytes())
        process.stdin.flush()
        rows = [json.loads(process.stdout.readline()) for _ in range(4)]
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 0
    assert [row["is_user"] for row in rows] == [None, None, True, True]
    assert [row | {"is_user": None} for row in rows] == convert_to_rows(
        stub_recognizer.predict(PCM, sample_rate=16_000)
    )
    assert stub_recognizer.user("alice").status().progress.segments == 4


def test_a_microphone_is_read_at_its_default_rate(stub_recognizer, microphone):
    result = run_command("listen", "--device", "2", "--json")
    expected = convert_to_rows(stub_recognizer.predict(PCM, sample_rate=16_000))
    assert list(map(json.loads, result.stdout.splitlines())) == expected
    assert "microphone 2" in result.stderr


def test_interim_rows_are_marked_and_name_the_member(stub_recognizer, microphone):
    run_command("enroll", "--user", "ana", "memos")
    rows = run_csv("listen", "--microphone", "--member", "ana", "--enroll", "--interim", "1")
    assert [(row["is_final"], row["speaker"]) for row in rows[:5]] == [("false", "ana")] * 4 + [("true", "ana")]
    assert stub_recognizer.user("ana").status().progress.segments == 10
