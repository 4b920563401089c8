"""Runs the Python examples of the manual, on the stub model."""

import re
from pathlib import Path

import numpy as np
import pytest

from edge_sdk import Recognizer
from tests.support import concatenate_clips, encode_wav

DOCS = Path(__file__).parents[2] / "docs"


@pytest.fixture
def run_examples(stub_model_directory, stub_server, target_clips, impostor_clips, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Recognizer.__init__, "__defaults__", (stub_model_directory,))
    recordings = {
        "memos/ana/1.wav": target_clips[:50],
        "memos/ben/1.wav": impostor_clips[:3],
        "call.wav": target_clips[50:52],
        "meeting.wav": [target_clips[52], impostor_clips[3]],
    }
    for name, clips in recordings.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(encode_wav(concatenate_clips(clips)))

    def run(page):
        stereo = np.outer(concatenate_clips(target_clips[:2]), [1, 1])
        variables = {"chunks": np.array_split(stereo.repeat(3, axis=0), 100)}
        for example in re.findall(r"```python\n(.*?)```", (DOCS / page).read_text(encoding="utf-8"), re.DOTALL):
            exec(example.replace("localhost:50051", stub_server.address), variables)
        return variables

    return run


def test_the_sdk_page(run_examples, capsys):
    variables = run_examples("sdk.md")
    assert variables["user"].status().personalized
    assert variables["summary"].seconds == 8
    assert "so far neutral" in capsys.readouterr().out


def test_the_speakers_page(run_examples, capsys):
    variables = run_examples("speakers.md")
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()[:2]] == ["ana", "ben"]
    assert [segment.speaker for segment in variables["segments"]] == ["A", "B"]


def test_the_users_page(run_examples):
    variables = run_examples("users.md")
    status = variables["user"].status()
    assert (status.personalized, status.history, status.corrections) == (True, 2, 0)
    assert Recognizer(variables["update"].folder).model.manifest.bundle_id == variables["update"].bundle_id
