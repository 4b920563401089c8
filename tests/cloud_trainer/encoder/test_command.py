"""`voicekin-cloud encoder` on a dozen clips, for a few steps, with miniature pretrained models."""

import csv
import shutil
from dataclasses import replace

import pytest
from click.testing import CliRunner

from cloud_trainer.bundle import Bundle
from cloud_trainer.cli import encoder as encoder_command
from cloud_trainer.cli import main
from cloud_trainer.corpora import read_manifests
from cloud_trainer.encoder import pipeline, stage
from cloud_trainer.encoder.recipe import GPU_SCHEDULE
from edge_sdk import Recognizer
from edge_sdk.vad import VadOptions
from export.encoder import Encoder

SHORT_SCHEDULE = [f"--{name}-steps=2" for name in ("detector", "tuning", "distilling", "gate")]
SHORT_SCHEDULE += ["--labelling-cycles=1", "--seconds-per-step=10", "--device=cpu", "--workers=1"]
RIDGE_AND_TUNED = GPU_SCHEDULE.emotion_heads[1:3]


def run_command(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)))


def write_manifest(path, clips):
    with path.open("w", newline="") as file:
        rows = ([clip.file, clip.speaker, *clip.labels, clip.emotion] for clip in clips)
        csv.writer(file).writerows([["file", "speaker", "valence", "arousal", "dominance", "emotion"], *rows])
    return path


@pytest.fixture(scope="module")
def emodb(corpora):
    return read_manifests([corpora / "emodb"])[0].clips


@pytest.fixture(scope="module")
def inputs(emodb, corpora, tmp_path_factory):
    directory = tmp_path_factory.mktemp("inputs")
    write_manifest(directory / "dozen.csv", emodb[::25])
    for kind in ("events", "ambience", "rooms"):
        (directory / "sounds" / kind).mkdir(parents=True)
        for file in sorted((corpora / "sounds" / "train" / kind).iterdir())[:2]:
            shutil.copy(file, directory / "sounds" / kind)
    (directory / "sounds" / "sounds.corpus.toml").write_text('licence = "CC BY 3.0"\ncredit = "Their makers"')
    return directory


@pytest.fixture(scope="module")
def train_into(inputs, load_miniature_weights):
    def train(directory):
        paths = "--sounds", inputs / "sounds", "--out", directory / "encoder", "--work", directory / "work"
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(encoder_command, "load_weights", load_miniature_weights)
            patch.setattr(encoder_command, "Schedule", lambda: replace(GPU_SCHEDULE, emotion_heads=RIDGE_AND_TUNED))
            return run_command("encoder", inputs / "dozen.csv", *paths, *SHORT_SCHEDULE)

    return train


@pytest.fixture(scope="module")
def encoder(train_into, tmp_path_factory):
    result = train_into(directory := tmp_path_factory.mktemp("trained"))
    assert result.exit_code == 0, result.output
    assert "Teacher: r on dozen" in result.stderr
    assert "Student at step 2: r on dozen" in result.stderr
    encoder = Encoder.load(directory / "encoder")
    assert encoder.id in result.stdout
    return encoder


def test_a_bundle_includes_the_encoder_and_its_attributions(encoder, emodb, tmp_path, monkeypatch):
    monkeypatch.setenv("VOICEKIN_CACHE", str(tmp_path / "cache"))
    options = VadOptions(onset_threshold=0.2, offset_threshold=0.15, speech_threshold=0)  # the VAD is untrained
    replace(encoder, vad_options=options).save(directory := tmp_path / "encoder")
    manifest = write_manifest(tmp_path / "more.csv", emodb[::14])
    result = run_command("train", manifest, "--encoder", directory, "--epochs", 1, "--out", tmp_path / "bundle")
    assert result.exit_code == 0, result.output
    shutil.rmtree(directory)

    assert run_command("export", "--bundle", tmp_path / "bundle", "--out", tmp_path / "model").exit_code == 0
    recognizer = Recognizer(tmp_path / "model")
    assert recognizer.model.manifest.encoder_id == encoder.id != Bundle.load().encoder.id
    assert recognizer.model.manifest.encoder_corpora == ("dozen", "sounds")
    notices = next((tmp_path / "model").glob("notices-*")).read_text()
    assert "Their makers" in notices
    assert "w2v-BERT" in notices
    assert len({recognizer.score(clip.file).arousal for clip in emodb[:3]}) == 3


def test_an_interrupted_run_resumes_to_the_same_encoder(encoder, train_into, tmp_path, monkeypatch):
    sampled_steps, sample_batch = [], pipeline.sample_batch

    def sample_or_interrupt(data, targets, step, seconds):
        sampled_steps.append(step)
        if sampled_steps == [0, 1]:
            raise KeyboardInterrupt
        return sample_batch(data, targets, step, seconds)

    monkeypatch.setattr(stage, "CHECKPOINT_INTERVAL_S", 0)
    monkeypatch.setattr(pipeline, "sample_batch", sample_or_interrupt)
    assert train_into(tmp_path).exit_code != 0
    assert train_into(tmp_path).exit_code == 0
    assert sampled_steps == [0, 1, 1]
    assert Encoder.load(tmp_path / "encoder").id == encoder.id


@pytest.mark.parametrize("fault", ["no directory", "no rooms", "not audio"])
def test_an_error_names_the_invalid_sounds(inputs, tmp_path, fault):
    sounds = invalid_path = tmp_path / "sounds"
    if fault != "no directory":
        shutil.copytree(inputs / "sounds", sounds)
    if fault == "no rooms":
        shutil.rmtree(invalid_path := sounds / "rooms")
    if fault == "not audio":
        (invalid_path := sounds / "events" / "broken.wav").write_text("not audio")
    paths = "--sounds", sounds, "--out", tmp_path / "encoder", "--work", tmp_path / "work"
    result = run_command("encoder", inputs / "dozen.csv", *paths)
    assert result.exit_code
    assert str(invalid_path) in result.stderr.splitlines()[-1]
    assert not (tmp_path / "encoder").exists()
