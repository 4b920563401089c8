"""Installs the project as a user would, into an empty environment outside the checkout."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import soundfile
from uv import find_uv_bin

from edge_sdk import Recognizer

ROOT = Path(__file__).parents[1]
NO_NETWORK = ["unshare", "--map-root-user", "--net"]
SCORE_PROGRAM = """
import json, edge_sdk
print(json.dumps([edge_sdk.__file__, [segment.valence for segment in edge_sdk.Recognizer().predict("memo.wav")]]))
"""
INSPECT_PROGRAM = """
import importlib.metadata, importlib.util, json, pathlib, cloud_trainer, edge_sdk
from edge_sdk.model import load_model_directory
licences = set()
for name in ("starter", "large"):
    directory = pathlib.Path(cloud_trainer.__file__).with_name(name)
    manifest, _ = load_model_directory(directory, "bundle", shared_directory=edge_sdk.DEFAULT_MODEL)
    licences.update(credit.licence for credit in manifest.corpora)
package = importlib.metadata.distribution("voicekin")
texts = [package.read_text(f"licenses/{name}") for name in package.metadata.get_all("License-File")]
print(json.dumps([importlib.util.find_spec("torch"), list(licences), package.metadata["License-Expression"], texts]))
"""


@pytest.fixture(scope="module")
def install_directory(speech_waveform, tmp_path_factory):
    """A directory with a recording, and the environment `env` with the latest release of each dependency."""
    directory = tmp_path_factory.mktemp("install")
    run_command(directory, find_uv_bin(), "build", "--out-dir", directory, ROOT)  # builds the wheel from the sdist
    run_command(directory, find_uv_bin(), "venv", "--python", sys.executable, "env")
    run_command(directory, find_uv_bin(), "pip", "install", "--python", "env", *directory.glob("*.whl"))
    soundfile.write(directory / "memo.wav", speech_waveform, 16_000)
    return directory


def run_command(directory, *command, **variables):
    environment = os.environ | {"PYTHONPATH": "", "PYTHONWARNINGS": "error"} | variables
    result = subprocess.run(command, capture_output=True, text=True, cwd=directory, env=environment, timeout=600)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_base_install_scores_a_file_without_a_network(install_directory, tmp_path):
    if not (shutil.which("unshare") and subprocess.run([*NO_NETWORK, "true"]).returncode == 0):
        pytest.skip("cannot make a network namespace")
    empty_home = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "XDG_CONFIG_HOME"), str(tmp_path))
    expected = pytest.approx(
        [segment.valence for segment in Recognizer().predict(install_directory / "memo.wav")], abs=0.02
    )

    source, valences = json.loads(
        run_command(install_directory, *NO_NETWORK, "env/bin/python", "-c", SCORE_PROGRAM, **empty_home)
    )
    assert Path(source).is_relative_to(install_directory)
    assert len(valences) > 3
    assert valences == expected
    output = run_command(
        install_directory, *NO_NETWORK, "env/bin/voicekin", "predict", "memo.wav", "--json", **empty_home
    )
    assert [row["valence"] for row in json.loads(output)] == expected


def test_base_install_contains_both_bundles_and_their_licences(install_directory):
    torch, licences, expression, texts = json.loads(
        run_command(install_directory, "env/bin/python", "-c", INSPECT_PROGRAM)
    )
    assert torch is None
    bundle_licences = {name.replace(" ", "-") for licence in licences for name in licence.split("; ")}
    assert {"MIT", "Apache-2.0", *bundle_licences} <= set(expression.split(" AND "))
    assert all(any(licence in text for text in texts) for licence in (*licences, "MIT License"))


def test_base_install_personalizes_without_torch(install_directory, server):
    def run_voicekin(*arguments):
        return run_command(install_directory, "env/bin/voicekin", *arguments)

    model, user = ("--model", "model"), ("--user", "alice")
    run_voicekin("download", "--server", server.address, *model)
    run_voicekin("enroll", "memo.wav", "--vouch", *model, *user)
    run_voicekin("personalize", "--server", server.address, "--early", *model, *user)
    base, personal = (
        run_voicekin("predict", "memo.wav", "--csv", *model, *options).splitlines() for options in ((), user)
    )
    assert len(base) == len(personal) > 3
    assert base != personal

    result = subprocess.run([install_directory / "env/bin/voicekin-cloud", "serve"], capture_output=True, text=True)
    assert "pip install 'voicekin[cloud]'" in result.stderr


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="needs a git checkout")
def test_install_from_git_scores_a_file(install_directory, tmp_path):
    options = "--python", "env", "--no-deps", "--target", tmp_path
    run_command(install_directory, find_uv_bin(), "pip", "install", *options, f"git+{ROOT.as_uri()}")
    output = run_command(install_directory, "env/bin/python", "-c", SCORE_PROGRAM, PYTHONPATH=str(tmp_path))
    source, valences = json.loads(output)
    assert Path(source).is_relative_to(tmp_path)
    assert len(valences) > 3
