"""Windows-specific behaviour, simulated on any platform."""

import csv
import errno
import io
import os
import subprocess
import sys
from pathlib import Path

import pytest

from edge_sdk.atomic import write_atomically
from tests.support import encode_wav, make_utterance

NAMES = (
    "Memo 9.41\u202fAM.wav",
    "会議\u3000メモ.wav",
    "می\u200cشود.wav",
    "\u202a+44 20\u202c.wav",
    "é\xa0👩\u200d🔬.wav",
)


@pytest.fixture
def run_predict(stub_model_directory, tmp_path):
    """A function that runs the command with a given output encoding. Windows uses cp1252 for files and pipes."""
    for name in NAMES:
        (tmp_path / name).write_bytes(encode_wav(make_utterance()))

    def run(encoding, *options):
        command = (
            sys.executable,
            "-m",
            "edge_sdk.cli",
            "predict",
            "--model",
            stub_model_directory,
            "--whole",
            *options,
            *NAMES,
        )
        environment = os.environ | {"PYTHONIOENCODING": encoding}
        return subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, check=True).stdout

    return run


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_csv_is_utf_8_and_keeps_every_name(run_predict, encoding):
    rows = csv.DictReader(io.StringIO(run_predict(encoding, "--csv").decode()))
    assert tuple(row["file"] for row in rows) == NAMES


def test_the_table_escapes_only_unencodable_and_bidi_characters(run_predict):
    assert [name in run_predict("utf-8").decode() for name in NAMES[2:4]] == [True, False]
    table = run_predict("cp1252").decode("cp1252")
    assert r"\u4f1a\u8b70\u3000" in table
    assert "é\xa0" in table


@pytest.fixture
def create_locked_file(tmp_path, monkeypatch):
    """A function that creates a file whose first `failure_count` replacements fail, as if it were open elsewhere."""

    def create(failure_count, winerror):
        failures, replace = iter(range(failure_count)), Path.replace

        def fail_or_replace(new, path):
            if next(failures, None) is None:
                return replace(new, path)
            error = PermissionError(errno.EACCES, "Access is denied")
            error.winerror = winerror
            raise error

        (path := tmp_path / "head.onnx").write_bytes(b"old")
        monkeypatch.setattr(Path, "replace", fail_or_replace)
        monkeypatch.setattr("time.sleep", lambda _: None)
        return path

    return create


@pytest.mark.parametrize("winerror", [5, 32])
def test_a_locked_file_is_replaced_after_retries(create_locked_file, winerror):
    write_atomically(path := create_locked_file(12, winerror), b"new")
    assert {file: file.read_bytes() for file in path.parent.iterdir()} == {path: b"new"}


@pytest.mark.parametrize(
    ("failure_count", "winerror", "cause"),
    [(999, 5, r"another program keeps it open.*head\.onnx"), (1, None, "denied")],
)
def test_a_file_that_cannot_be_replaced_is_kept(create_locked_file, failure_count, winerror, cause):
    with pytest.raises(PermissionError, match=cause):
        write_atomically(path := create_locked_file(failure_count, winerror), b"new")
    assert {file: file.read_bytes() for file in path.parent.iterdir()} == {path: b"old"}


def test_telemetry_events_are_turned_off_before_the_first_model_loads(stub_model_directory):
    program = """
import sys, edge_sdk, onnxruntime

def trace_calls(name):
    original = getattr(onnxruntime, name)
    setattr(onnxruntime, name, lambda *arguments, **options: print(name) or original(*arguments, **options))

trace_calls("disable_telemetry_events")
trace_calls("InferenceSession")
edge_sdk.Recognizer(sys.argv[1])
"""
    calls = subprocess.check_output([sys.executable, "-c", program, stub_model_directory], text=True).split()
    assert calls[:2] == ["disable_telemetry_events", "InferenceSession"]
