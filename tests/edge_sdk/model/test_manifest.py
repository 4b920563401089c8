"""The manifest's keys on disk, forward compatibility, and corrupt model directories."""

import json
import shutil
from dataclasses import replace

import pytest

from cloud_trainer.bundle import Bundle
from cloud_trainer.service import serve
from edge_sdk import DEFAULT_MODEL, CloudClient, ModelError, Recognizer
from edge_sdk.model import Manifest, load_manifest, load_model_directory, save_model_directory
from edge_sdk.model.manifest import compute_content_id

UNKNOWN_KEYS = {"calibration": {"rooms": [1, 2]}}


@pytest.fixture
def directory(tmp_path):
    return shutil.copytree(DEFAULT_MODEL, tmp_path / "model")


def edit_manifest(directory, edit):
    """Apply `edit` to the manifest's JSON object, and update its id."""
    content = json.loads((directory / "manifest.json").read_text())
    unhashed = {key: content.pop(key) for key in ("format", "id", "paths")}
    edit(content)
    (directory / "manifest.json").write_text(json.dumps(content | unhashed | {"id": compute_content_id(content)}))


@pytest.mark.parametrize(
    ("section", "key", "config", "field"),
    [
        ("segmenter", "sustain", "vad_options", "offset_threshold"),
        ("answers", "voice_threshold", "speaker_verification", "threshold"),
        ("answers", "upset_rise", "agitation", "threshold"),
        ("answers", "clipped_ratio", "quality", "clipped_ratio"),
        ("corrections", "reach", "kernel", "rbf_bandwidth"),
        ("diarization", "min_turn_s", "diarization", "min_turn_s"),
    ],
)
def test_stored_keys_are_read_and_written_back(directory, section, key, config, field):
    original = load_manifest(directory, "device model")
    edit_manifest(directory, lambda content: content.setdefault(section, {}).update({key: 0.123}))
    manifest = load_manifest(directory, "device model")
    assert manifest == replace(original, **{config: replace(getattr(original, config), **{field: 0.123})})
    assert json.loads(manifest.to_json())[section][key] == 0.123
    assert Manifest.from_json(manifest.to_json()) == manifest


@pytest.mark.parametrize("section", ["segmenter", "answers", "corrections"])
def test_unknown_nested_keys_are_ignored(directory, section):
    edit_manifest(directory, lambda content: content[section].update(UNKNOWN_KEYS))
    assert load_manifest(directory, "device model") == load_manifest(DEFAULT_MODEL, "device model")


def test_unknown_top_level_keys_of_a_bundle_reach_the_device(tmp_path):
    (bundle := Bundle.load()).save(tmp_path / "bundle")
    edit_manifest(tmp_path / "bundle", lambda content: content.update(UNKNOWN_KEYS))
    with serve([Bundle.load(tmp_path / "bundle")]) as server, CloudClient(server.address) as cloud:
        directory = cloud.download_model(tmp_path / "model")
    assert json.loads((directory / "manifest.json").read_text()).items() >= UNKNOWN_KEYS.items()
    assert Recognizer(directory).model.manifest.bundle_id == bundle.manifest.bundle_id


def test_format_1_is_upgraded_on_reading(directory):
    def downgrade(content):
        for key in ("words", "encoder_corpora", "outputs", "segmenter", "answers", "corrections", "migrations"):
            content.pop(key, None)

    edit_manifest(directory, downgrade)
    text = (directory / "manifest.json").read_text().replace('"format": 2', '"format": 1')
    upgraded = json.loads(Manifest.from_json(text).to_json())
    assert upgraded["format"] == 2
    assert upgraded["outputs"]["encoder.onnx"] == ["features"]
    assert [upgraded["segmenter"][key] for key in ("onset", "sustain", "remove_offset")] == [0.2, 0.15, False]
    assert upgraded["answers"]["upset_rise"] == 0.45


@pytest.mark.parametrize(
    ("pattern", "corrupt", "message"),
    [
        ("head-*", lambda data: data[:-1], "checksum"),
        ("manifest.json", lambda data: data[:100], "corrupt"),
        ("manifest.json", lambda data: data.replace(b'"format": 2', b'"format": 3'), "version 3.*upgrade"),
    ],
)
def test_a_corrupt_model_is_rejected(directory, pattern, corrupt, message):
    (path,) = directory.glob(pattern)
    path.write_bytes(corrupt(path.read_bytes()))
    with pytest.raises(ModelError, match=message):
        Recognizer(directory)


def test_a_migration_that_refers_to_an_unlisted_file_is_rejected(directory):
    edit_manifest(directory, lambda content: content.update(migrations={"0123": {"features": "absent.onnx"}}))
    with pytest.raises(ModelError, match=r"absent\.onnx"):
        Recognizer(directory)


def test_a_foreign_manifest_is_not_overwritten(tmp_path):
    (tmp_path / "manifest.json").write_text('{"name": "my web app"}')
    with pytest.raises(ModelError, match="will not write"):
        save_model_directory(tmp_path, *load_model_directory(DEFAULT_MODEL, "device model"))
    assert json.loads((tmp_path / "manifest.json").read_text()) == {"name": "my web app"}
