from dataclasses import replace

import numpy as np
import onnx
import pytest
from click.testing import CliRunner

from cloud_trainer.bundle import Bundle
from cloud_trainer.cli import main
from cloud_trainer.features import Utterance
from cloud_trainer.training.encoder_migration import fit_migration
from edge_sdk import DEFAULT_MODEL, ModelError, Recognizer
from edge_sdk.audio import read
from edge_sdk.model import DeviceModel, load_model_directory, save_model_directory
from export.encoder import Encoder

SOURCE_ID, FIT_ROWS = "0123456789abcdef", 300
SPEAKERS = [f"speaker-{row % 10}" for row in range(FIT_ROWS)]


@pytest.fixture(scope="module")
def starter():
    return Bundle.load()


@pytest.fixture(scope="module")
def source():
    manifest, files = load_model_directory(DEFAULT_MODEL, "device model")
    return replace(manifest, encoder_id=SOURCE_ID), files


@pytest.fixture(scope="module")
def outputs(sample_voice):
    """Features and embeddings of the source and the target, as two linear views of 8 latent factors."""
    segments = Recognizer().predict(read(sample_voice, end_s=50), sample_rate=16_000)[:8]
    rng = np.random.default_rng(0)
    latent = rng.dirichlet(np.full(8, 0.3), FIT_ROWS + 100)
    source_features = latent @ rng.normal(size=(8, 300)) + rng.normal(0, 0.01, (len(latent), 300))
    return {
        "source": (source_features * np.geomspace(1e-3, 1e3, 300), normalize(latent @ rng.normal(3, 1, (8, 40)))),
        "target": (
            latent @ [each.features for each in segments],
            normalize(latent @ [each.voice for each in segments]),
        ),
    }


def normalize(rows):
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def make_utterances(features, embeddings=None):
    return [
        Utterance(np.float32(features[[row]]), np.ones(1), 1.0, None if embeddings is None else embeddings[[row]])
        for row in range(FIT_ROWS)
    ]


def fit_model(bundle, source, source_outputs, target_outputs):
    result = fit_migration(bundle, source, make_utterances(*source_outputs), make_utterances(*target_outputs), SPEAKERS)
    return result, DeviceModel(*result.bundle.export_device_model())


def test_a_device_converts_unseen_features_and_embeddings(starter, source, outputs):
    result, model = fit_model(starter, source, outputs["source"], outputs["target"])
    migration = model.load_migration(SOURCE_ID)
    (source_features, source_embeddings), (features, embeddings) = (
        [array[FIT_ROWS:] for array in outputs[key]] for key in ("source", "target")
    )
    mapped = migration.map_features(source_features)
    actual, expected = (model.head(model.projection.project(rows)) for rows in (mapped, features))
    assert np.abs(actual - expected).mean() < 0.1 * expected.std(axis=0).mean()
    assert np.vecdot(migration.map_speaker_embeddings(source_embeddings), embeddings).mean() == pytest.approx(
        1, abs=0.01
    )
    assert result.score_rmse < 0.02
    assert result.speaker_cosine > 0.99
    assert model.load_migration("f" * 16) is None

    # The source model is the packaged one here, so it must score like the target.
    np.testing.assert_array_equal(migration.source.head(migration.source.project(features)), expected)
    for key in ("encoder_id", "space_id", "bundle_id"):
        assert getattr(model.manifest, key) == getattr(starter.manifest, key)


def test_a_shared_output_is_copied_and_a_refit_replaces_the_earlier_files(starter, source, outputs):
    first, _ = fit_model(starter, source, outputs["source"], outputs["target"])
    features = np.float32(outputs["target"][0])
    second, model = fit_model(first.bundle, source, (features, None), outputs["target"])
    migration = model.load_migration(SOURCE_ID)
    np.testing.assert_array_equal(migration.map_features(features), features)
    assert migration.map_speaker_embeddings(outputs["source"][1]) is None
    assert {name for name in second.bundle.files if "migration" in name} == model.manifest.migration_file_names


def test_too_few_speakers_are_rejected(starter, source, outputs):
    utterances = make_utterances(*outputs["target"])
    with pytest.raises(ModelError, match="from 5 speakers, and got 300 from 1"):
        fit_migration(starter, source, utterances, utterances, ["ana"] * FIT_ROWS)


def test_the_command_extends_a_bundle(starter, sample_voice, tmp_path, monkeypatch):
    monkeypatch.setenv("VOICEKIN_CACHE", str(tmp_path / "cache"))
    manifest, files = load_model_directory(DEFAULT_MODEL, "device model")
    files["encoder.onnx"] += onnx.ModelProto(doc_string="the same weights under another id").SerializeToString()
    encoder = Encoder.from_graphs(
        vad=files["detector.onnx"],
        network=files["encoder.onnx"],
        attributions=(),
        vad_options=manifest.vad_options,
        sources=manifest.sources,
    )
    save_model_directory(tmp_path / "old", replace(manifest, encoder_id=encoder.id).with_checksums(files), files)
    rows = [f"{sample_voice},speaker-{index % 6},{2 * index},{2 * index + 2}" for index in range(70)]
    (tmp_path / "clips.csv").write_text("\n".join(["file,speaker,start,end", *rows]))

    arguments = [
        "migrate",
        tmp_path / "clips.csv",
        "--from",
        tmp_path / "old",
        "--out",
        tmp_path / "new",
        "--workers",
        1,
    ]
    result = CliRunner().invoke(main, list(map(str, arguments)))
    assert result.exit_code == 0, result.output
    assert f"From encoder {encoder.id}, on held-out speakers: score RMSE 0.000" in result.output
    extended = Bundle.load(tmp_path / "new")
    assert extended.manifest.migrations.keys() == {encoder.id, *starter.manifest.migrations}
    assert extended.encoder.build_manifest().migrations == extended.manifest.migrations, "new bundles inherit them"
