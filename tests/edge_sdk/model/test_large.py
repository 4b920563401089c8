"""The `large` model by name."""

import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

from edge_sdk import DEFAULT_MODEL, ModelError, Recognizer
from edge_sdk.audio import read


@pytest.fixture(autouse=True)
def use_empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("VOICEKIN_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)


def test_large_is_built_on_first_use_and_then_reused(sample_voice, capsys):
    program = "import sys, edge_sdk; edge_sdk.Recognizer('large'); assert not {'torch', 'export'} & sys.modules.keys()"
    first_use = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=False)
    assert (first_use.returncode, first_use.stdout) == (0, ""), first_use.stderr
    assert "Building teacher.onnx from openai/whisper-small" in first_use.stderr

    large, default = Recognizer("large"), Recognizer()
    assert capsys.readouterr().err == ""
    assert large.model.manifest.encoder == "large"
    samples = read(sample_voice, end_s=10)
    actual, reference = (recognizer.predict(samples, sample_rate=16_000) for recognizer in (large, default))
    assert {len(segment.features) for segment in actual} == {3072}
    np.testing.assert_array_equal([segment.voice for segment in actual], [segment.voice for segment in reference])


def test_without_the_cloud_extra_the_error_names_it(tmp_path, monkeypatch):
    (tmp_path / "torch.py").write_text("raise ModuleNotFoundError(\"No module named 'torch'\")")
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(tmp_path), *sys.path]))
    with pytest.raises(ModelError, match=r"cannot build the model large: .*pip install 'voicekin\[cloud\]'"):
        Recognizer("large")


def test_a_model_directory_named_large_takes_precedence(tmp_path):
    shutil.copytree(DEFAULT_MODEL, tmp_path / "large")
    assert Recognizer("large").model.manifest.encoder == "voicekin"
