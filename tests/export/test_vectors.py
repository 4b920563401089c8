"""The Python SDK reproduces the committed test vectors. After a change of the model or a rule, run `make vectors`."""

import json
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from cloud_trainer.cli import main
from edge_sdk import Recognizer
from edge_sdk.audio import read
from export.vectors import compute_feature_vectors, compute_vectors

VECTORS = Path(__file__).parents[2] / "protos" / "vectors"
EXPECTED = json.loads((VECTORS / "vectors.json").read_text())


@pytest.fixture(scope="module")
def actual():
    return compute_vectors(Recognizer().model, {path.name: path.read_bytes() for path in VECTORS.glob("*.flac")})


def approx_json(value, tolerance):
    """`pytest.approx` for nested JSON."""
    if isinstance(value, dict):
        return {key: approx_json(each, tolerance) for key, each in value.items()}
    if isinstance(value, list):
        return [approx_json(each, tolerance) for each in value]
    return pytest.approx(value, abs=tolerance) if isinstance(value, float) else value


def test_the_command_writes_the_committed_recordings(sample_voice, tmp_path):
    (tmp_path / "vectors.json").write_text("earlier vectors")
    result = CliRunner().invoke(main, ["vectors", str(sample_voice), "--out", str(tmp_path)])
    assert result.exit_code == 0, result.output
    assert json.loads((tmp_path / "vectors.json").read_text()).keys() == EXPECTED.keys()
    for path in VECTORS.glob("*.flac"):
        assert abs(read(tmp_path / path.name) - read(path)).max() < 0.001


@pytest.mark.parametrize(
    ("key", "tolerance"),
    [
        ("bundle_id", 0),
        ("resampling", 0.001),
        ("probabilities", 0.001),
        ("voice", 0.001),
        ("pooling", 0.001),
        ("window", 0),
        ("speaker_changes", 0.001),
        ("turns", 0.02),
        ("crosstalk", 0.02),
        ("calls", 0.02),
    ],
)
def test_vectors_from_audio_and_rules(actual, key, tolerance):
    assert actual[key] == approx_json(EXPECTED[key], tolerance)


def test_vectors_from_features():
    actual = compute_feature_vectors(Recognizer().model, EXPECTED["segments"])
    expected = {key: EXPECTED[key] for key in actual} | {"profile": dict(EXPECTED["profile"])}
    actual_bits, expected_bits = (
        np.frombuffer(bytes.fromhex(vectors["profile"].pop("bytes")), "<i2").astype(int)
        for vectors in (actual, expected)
    )
    assert np.abs(actual_bits - expected_bits).max() <= 1
    assert actual == approx_json(expected, 0.001)


def test_the_vectors_cover_each_rule():
    segments = [each for call in EXPECTED["calls"] if call["call"] == "predict" for each in call["gives"]]
    assert {warning for each in segments for warning in each["warnings"]} == {"clipped", "narrowband", "short"}
    assert {each["is_user"] for each in segments} == {None, True, False}
    assert segments[0]["start"] > 1.4, "the tone gives no segment"
    reasons = [call["gives"]["reasons"] for call in EXPECTED["calls"] if call["call"] == "enroll"]
    assert reasons == [[], ["already counted"], ["already counted"], ["another voice"], []]
    assert [len(case["change_samples"]) for case in EXPECTED["speaker_changes"]] == [0, 1, 2]
    assert {each["speaker"] for each in EXPECTED["turns"]["gives"]} == {"A", "B", "C", None}
    assert [{each["channel"] for each in case["default"]} for case in EXPECTED["crosstalk"]] == [{0, 1}, {0, 1}, {None}]


def test_the_command_rejects_short_audio_and_a_directory_with_other_files(sample_voice, tmp_path):
    (tmp_path / "notes.txt").touch()
    cases = (VECTORS / "speech.flac", tmp_path / "new", "need 80 s"), (sample_voice, tmp_path, "not empty")
    for recording, directory, message in cases:
        result = CliRunner().invoke(main, ["vectors", str(recording), "--out", str(directory)])
        assert result.exit_code == 1
        assert message in result.output
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]
