"""The portable client runs without voicekin, against a real server, and matches the SDK."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile

from cloud_trainer.service import serve
from edge_sdk import DEFAULT_MODEL, CloudClient, Recognizer
from edge_sdk.audio import read
from edge_sdk.types import SAMPLE_RATE, SCALES

ROOT = Path(__file__).parents[2]
CLIENT = ROOT / "examples" / "portable_client.py"
BLOCKED_PACKAGES = ("edge_sdk", "export", "cloud_trainer", "torch", "onnx", "soundfile", "soxr")


@pytest.fixture(scope="module")
def address():
    with serve() as server:
        yield server.address


@pytest.fixture
def run_client(address, tmp_path, monkeypatch):
    """Run the client with the committed stubs under the package name that protoc gives them, and without the SDK."""
    (stubs := tmp_path / "voicekin" / "v1").mkdir(parents=True)
    for path in (ROOT / "edge_sdk" / "cloud").glob("voicekin_pb2*.py"):
        (stubs / path.name).write_text(path.read_text().replace("from edge_sdk.cloud import", "from . import"))
    for name in BLOCKED_PACKAGES:
        (tmp_path / f"{name}.py").write_text("raise ImportError")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))

    def write_clips(prefix, clips):
        for index, clip in enumerate(clips):
            soundfile.write(path := tmp_path / f"{prefix}-{index}.wav", clip, SAMPLE_RATE, subtype="PCM_16")
            yield path

    def run(enrolment_clips, test_clips):
        command = [sys.executable, CLIENT, "--model", DEFAULT_MODEL, "--server", address]
        command += ["--enrol", *write_clips("enrol", enrolment_clips), "--score", *write_clips("test", test_clips)]
        return subprocess.run(command, capture_output=True, text=True, check=False, timeout=120)

    return run


def cut_clips(samples, segments):
    return [samples[round(each.start * SAMPLE_RATE) : round(each.end * SAMPLE_RATE)] for each in segments]


def test_personal_scores_match_the_sdk(run_client, address, sample_voice, tmp_path):
    samples = np.int16(read(sample_voice).clip(-0.99, 0.99) * 32768)
    enrolment_samples, test_samples = samples[: 150 * SAMPLE_RATE], samples[150 * SAMPLE_RATE : 190 * SAMPLE_RATE]
    recognizer = Recognizer()
    user = recognizer.user(tmp_path / "user")
    enrolment_segments = recognizer.predict(enrolment_samples, sample_rate=SAMPLE_RATE)
    assert user.enroll(enrolment_samples, sample_rate=SAMPLE_RATE, vouch=True).segments == len(enrolment_segments)
    with CloudClient(address) as cloud:
        user.personalize(cloud, early=True)
    expected = [each for each in user.predict(test_samples, sample_rate=SAMPLE_RATE) if each.scored_by == "personal"]
    assert len(expected) >= 3

    silence = np.zeros(SAMPLE_RATE, np.int16)
    result = run_client(cut_clips(enrolment_samples, enrolment_segments), [*cut_clips(test_samples, expected), silence])
    assert result.returncode == 0, result.stderr
    *actual, no_speech = map(json.loads, result.stdout.splitlines())
    assert no_speech.keys() == {"file"}
    for line, segment in zip(actual, expected, strict=True):
        assert [line[scale] for scale in SCALES] == pytest.approx([getattr(segment, s) for s in SCALES], abs=0.02)
        assert line["probabilities"] == pytest.approx(segment.probabilities, abs=0.02)


def test_fewer_than_five_utterances_are_not_uploaded(run_client, sample_voice):
    samples = read(sample_voice, end_s=30)
    clips = cut_clips(samples, Recognizer().predict(samples, sample_rate=SAMPLE_RATE))[:4]
    result = run_client(clips, clips[:1])
    assert result.returncode == 1
    assert "needs 5 utterances with speech, and got 4" in result.stderr


def test_the_client_has_at_most_100_lines():
    assert len(CLIENT.read_text().splitlines()) <= 100
