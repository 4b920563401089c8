import re

import numpy as np
import onnx
import pytest
import torch
from click.testing import CliRunner

from cloud_trainer.bundle import Bundle
from cloud_trainer.cli import main
from edge_sdk import DEFAULT_MODEL, Recognizer
from edge_sdk.model import load_model_directory
from edge_sdk.model.manifest import compute_checksum
from edge_sdk.model.profile import read_profile_graph
from export.encoder import Encoder
from export.notices import render_notices
from export.pretrained import WHISPER_SMALL


def run_export(*arguments):
    return CliRunner().invoke(main, ["export", *map(str, arguments)])


def test_the_packaged_model_meets_the_limits_of_mobile_runtimes():
    manifest, files = load_model_directory(DEFAULT_MODEL, "device model")
    assert files["profile.onnx"] == read_profile_graph()
    for name in manifest.outputs.keys() | manifest.migration_file_names:
        model = onnx.load_from_string(files[name])
        onnx.checker.check_model(model, full_check=True)
        assert model.ir_version == 8
        assert [(each.domain, each.version) for each in model.opset_import] in ([("", 17)], [("", 18)])
    assert sum(path.stat().st_size for path in DEFAULT_MODEL.iterdir()) <= 6_000_000


def test_the_packaged_model_is_the_export_of_the_starter(tmp_path):
    assert run_export("--bundle", "starter", "--out", tmp_path).exit_code == 0
    assert load_model_directory(tmp_path, "device model") == load_model_directory(DEFAULT_MODEL, "device model")


@pytest.mark.parametrize("name", ["starter", "large"])
def test_the_notices_name_every_source_and_corpus_with_licence_urls(name):
    bundle = Bundle.load(name)
    text = bundle.files["notices.txt"].decode()
    assert "Permission is hereby granted" in text
    assert all(source in text for source in bundle.manifest.sources)
    for corpus in bundle.manifest.corpora:
        entry = next(entry for entry in text.split("\n\n") if entry.startswith(f"{corpus.name}\n"))
        assert corpus.credit in entry
        assert corpus.licence in entry
        assert len(re.findall(r"^  https://", entry, re.MULTILINE)) >= len(set(corpus.licence.split("; "))), entry


@pytest.mark.parametrize(
    ("source", "author", "licence_url"),
    [
        ("silero-vad", "Silero Team", "opensource.org/license/mit"),
        ("openai/whisper-small", "OpenAI", "apache.org/licenses/LICENSE-2.0"),
        ("facebook/w2v-bert-2.0", "Meta", "opensource.org/license/mit"),
    ],
)
def test_the_notices_credit_each_pretrained_source(source, author, licence_url):
    (entry,) = (entry for entry in render_notices({source: ""}, []).decode().split("\n\n") if source in entry)
    assert f"By: {author}" in entry
    assert licence_url in entry


@pytest.mark.parametrize("segment_count", [1, 2, 33])
def test_the_head_matches_torch(segment_count):
    model = Recognizer().model
    features = np.random.default_rng(0).normal(size=(segment_count, model.projection.feature_count))
    projected = model.projection.project(features)
    expected = Bundle.load().base.predict_scores(torch.from_numpy(projected.coordinates)).numpy()
    assert model.head(projected) == pytest.approx(expected, abs=1e-4)


def test_whisper_from_a_directory_gives_the_same_model_as_the_pinned_revision(tmp_path, monkeypatch):
    weights_directory = WHISPER_SMALL.fetch_weights().parent
    assert re.fullmatch("[0-9a-f]{40}", WHISPER_SMALL.revision)
    assert weights_directory.name == WHISPER_SMALL.revision
    expected, _ = Bundle.load("large").export_device_model()
    assert expected.sources["openai/whisper-small"] == WHISPER_SMALL.sha256

    monkeypatch.setenv("VOICEKIN_CACHE", str(tmp_path / "cache"))
    result = run_export("--bundle", "large", "--out", tmp_path / "model", "--whisper", weights_directory)
    assert result.exit_code == 0, result.output
    assert (tmp_path / "model" / "manifest.json").read_text() == expected.to_json()


@pytest.mark.parametrize(("content", "message"), [(None, "No such file"), (b"other weights", "checksum")])
def test_missing_or_different_whisper_weights_are_rejected(tmp_path, monkeypatch, content, message):
    monkeypatch.setenv("VOICEKIN_CACHE", str(tmp_path / "cache"))
    if content:
        (tmp_path / "model.safetensors").write_bytes(content)
    result = run_export("--bundle", "large", "--out", tmp_path / "model", "--whisper", tmp_path)
    (line,) = result.output.splitlines()
    assert result.exit_code == 1
    assert message in line
    assert not (tmp_path / "model").exists()


def test_the_packaged_encoder_is_that_of_format_2_with_one_more_output():
    """Both graphs have the same encoder id, which is valid only while the original outputs are computed identically."""
    manifest, files = load_model_directory(DEFAULT_MODEL, "device model")
    model = onnx.load_from_string(files["encoder.onnx"])
    assert model.graph.output.pop().name == "voice_frames"
    while model.graph.node[-1].output[0].startswith(("vf", "voice_frames")):
        model.graph.node.pop()
    while model.graph.initializer[-1].name.startswith("vf"):
        model.graph.initializer.pop()
    assert compute_checksum(model.SerializeToString()).startswith("e4fc6bd727e31cf5237dad97024942cb")
    assert Encoder.load("voicekin").id == manifest.encoder_id == "3aa1cafe795af461"
