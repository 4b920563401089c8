import re

import numpy as np
import pytest
import soundfile
import torch
from click.testing import CliRunner

from cloud_trainer.bundle import Bundle
from cloud_trainer.bundle.bank import compute_head_inputs
from cloud_trainer.cli import main
from cloud_trainer.corpora import Clip
from cloud_trainer.metrics import compute_ccc
from cloud_trainer.service import serve
from cloud_trainer.training import PRESETS
from edge_sdk import CloudClient, Recognizer
from edge_sdk.audio import read
from tests.cloud_trainer.synthetic_corpus import write_manifest


def run_train(*arguments):
    return CliRunner().invoke(main, ["train", "--workers", "1", *map(str, arguments)])


@pytest.fixture
def manifest(training_set, tmp_path):
    return write_manifest(tmp_path / "acted.csv", training_set.clips)


@pytest.fixture(scope="module")
def speech_clips(sample_voice, tmp_path_factory):
    """48 clips of 1.5 s with random labels, for the encoders that need speech."""
    directory, rng, clips = tmp_path_factory.mktemp("speech"), np.random.default_rng(0), []
    for index, samples in enumerate(np.split(read(sample_voice, end_s=73)[: 72 * 16_000], 48)):
        soundfile.write(file := directory / f"{index}.wav", samples, 16_000)
        clips.append(Clip(file, f"speaker {index % 4}", "speech", tuple(rng.uniform(-1, 1, 3))))
    return clips


@pytest.mark.parametrize(("preset", "options"), [("default", ["--versions", 2]), ("paper", ["--adamw"])])
def test_each_preset_trains_a_bundle_that_personalizes(speech_clips, tmp_path, preset, options):
    manifest = write_manifest(tmp_path / "speech.csv", speech_clips)
    result = run_train(manifest, "--out", tmp_path / "bundle", "--preset", preset, "--epochs", 1, *options)
    assert result.exit_code == 0, result.output
    assert "48 clips read" in result.stdout

    files = [clip.file for clip in speech_clips[:12]]
    with serve([Bundle.load(tmp_path / "bundle")]) as server, CloudClient(server.address) as cloud:
        recognizer = Recognizer(cloud.download_model(tmp_path / "model"))
        user = recognizer.user(tmp_path / "user")
        user.enroll(files, vouch=True)
        assert len(user.personalize(cloud, early=True).neighbours) == 4
    assert recognizer.model.manifest.encoder == PRESETS[preset].encoder
    assert user.score(files[0]).scored_by == "personal"


def test_the_command_reports_the_held_out_ccc(manifest, training_set, everyday, tmp_path):
    training_set.encoder.save(tmp_path / "encoder")
    options = "--encoder", tmp_path / "encoder", "--everyday", write_manifest(tmp_path / "talk.csv", everyday.clips, [])
    result = run_train(manifest, "--out", tmp_path / "bundle", "--epochs", 2, "--versions", 1, *options)
    assert result.exit_code == 0, result.output
    reported = re.search(r"held-out speaker: valence (\S+), arousal (\S+), dominance (\S+)\. ", result.stdout).groups()

    bundle = Bundle.load(tmp_path / "bundle")
    held_out = training_set.filter_clips(lambda clip: clip.speaker in bundle.bank.development)
    inputs = torch.from_numpy(compute_head_inputs(bundle.space, "coordinates", held_out.originals))
    expected = compute_ccc(bundle.base.predict_scores(inputs), [clip.labels for clip in held_out.clips])
    assert np.array(reported, float) == pytest.approx(expected, abs=0.02)
    assert [corpus.name for corpus in bundle.manifest.corpora] == ["acted", "talk"]


def test_keep_space_keeps_the_space_id(manifest, trained, tmp_path):
    trained.save(tmp_path / "old")
    options = "--keep-space", "--bundle", tmp_path / "old", "--epochs", 1, "--versions", 1
    assert run_train(manifest, "--out", tmp_path / "new", *options).exit_code == 0
    retrained = Bundle.load(tmp_path / "new").manifest
    assert retrained.space_id == trained.manifest.space_id
    assert retrained.bundle_id != trained.manifest.bundle_id


@pytest.mark.parametrize(
    ("options", "message"),
    [(["--bundle", "."], "needs --keep-space"), (["--keep-space", "--encoder", "compare"], "belongs to the encoder")],
)
def test_conflicting_options_are_rejected(manifest, tmp_path, options, message):
    result = run_train(manifest, "--out", tmp_path / "bundle", *options)
    assert result.exit_code == 2
    assert message in result.output


def test_unreadable_audio_is_named(tmp_path):
    (tmp_path / "corrupt.wav").write_text("not audio")
    (tmp_path / "clips.csv").write_text("file,speaker,valence\ncorrupt.wav,ann,-0.5\n")
    result = run_train(tmp_path / "clips.csv", "--out", tmp_path / "bundle")
    assert result.exit_code == 1
    assert "corrupt.wav" in result.stderr.splitlines()[-1]
    assert not (tmp_path / "bundle").exists()
