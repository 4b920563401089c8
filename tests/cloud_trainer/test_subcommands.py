"""The subcommands that learn from a corpus, end to end, on a small corpus of stub utterances."""

import json

import numpy as np
import pytest
from click.testing import CliRunner

from cloud_trainer.bundle import Bundle
from cloud_trainer.cli import main
from cloud_trainer.features import load_dataset
from cloud_trainer.service import serve
from edge_sdk import CloudClient, Recognizer
from tests.support import encode_wav, make_utterance

SPEAKER_COUNT = 8
AROUSALS = np.resize([0.0, 0.8, -0.8, 0.0, 0.4, -0.4, 0.0], 14)


@pytest.fixture(scope="module")
def corpus_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("corpus")
    for speaker in range(SPEAKER_COUNT):
        for index, arousal in enumerate(AROUSALS):
            samples = make_utterance(speaker, (0, arousal, 0), 2.5, seed=index, content=arousal, embedding_noise=0.1)
            (directory / f"{speaker}-{index}.wav").write_bytes(encode_wav(samples))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VOICEKIN_CACHE", str(directory / "cache"))
        yield directory


def write_manifest(directory, name, speakers, sign=1):
    rows = (f"{s}-{index}.wav,speaker {s},{sign * arousal}" for s in speakers for index, arousal in enumerate(AROUSALS))
    (directory / f"{name}.csv").write_text("\n".join(["file,speaker,arousal", *rows]))
    return directory / f"{name}.csv"


def run_subcommand(*arguments):
    result = CliRunner().invoke(main, [*map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def compute_correlation(scorer, directory):
    """Return Pearson's r between the scored and the true arousal of the last speaker, who is never trained on."""
    arousals = [scorer.score(directory / f"{SPEAKER_COUNT - 1}-{index}.wav").arousal for index in range(len(AROUSALS))]
    return np.corrcoef(arousals, AROUSALS)[0, 1]


@pytest.fixture(scope="module")
def encoder_directory(stub_bundle, tmp_path_factory):
    stub_bundle.encoder.save(directory := tmp_path_factory.mktemp("encoder"))
    return directory


@pytest.fixture(scope="module")
def trained_bundle(corpus_directory, encoder_directory):
    manifest, output = write_manifest(corpus_directory, "training", range(4)), corpus_directory / "bundle"
    run_subcommand("train", manifest, "--encoder", encoder_directory, "--versions", 1, "--out", output)
    return output


def test_trained_bundle_is_served_and_generalizes_to_a_new_speaker(trained_bundle, corpus_directory, tmp_path):
    with serve([Bundle.load(trained_bundle)]) as server, CloudClient(server.address) as cloud:
        recognizer = Recognizer(cloud.download_model(tmp_path / "model"))
        user = recognizer.user(tmp_path / "user")
        user.enroll(sorted(corpus_directory.glob(f"{SPEAKER_COUNT - 1}-*.wav")))
        assert len(user.personalize(cloud, early=True).neighbours) == 4
    assert recognizer.model.manifest.scales == ("arousal",)
    assert min(compute_correlation(scorer, corpus_directory) for scorer in (recognizer, user)) > 0.7


def test_adapting_to_inverted_labels_inverts_the_scores(trained_bundle, corpus_directory, tmp_path):
    manifest = write_manifest(corpus_directory, "inverted", range(4, 7), sign=-1)
    output = run_subcommand("adapt", manifest, "--bundle", trained_bundle, "--out", tmp_path / "bundle", "--json")
    assert {row["scale"] for row in json.loads(output)["tables"]["adaptation"] if row["result"] == "adapted"} == {
        "arousal"
    }
    run_subcommand("export", "--bundle", tmp_path / "bundle", "--out", tmp_path / "model")
    assert compute_correlation(Recognizer(tmp_path / "model"), corpus_directory) < -0.7


def test_evaluate_measures_new_speakers(trained_bundle, corpus_directory):
    manifest = write_manifest(corpus_directory, "new", range(6, 8))
    report = json.loads(run_subcommand("evaluate", manifest, "--bundle", trained_bundle, "--json"))
    arousals = {row["measure"]: row["arousal"]["value"] for row in report["tables"]["summary"]}
    assert min(arousals["base CCC"], arousals["personal CCC"]) > 0.5


def test_study_compares_the_base_network_with_personalized_ones(corpus_directory, stub_bundle, monkeypatch):
    def load_with_stub_encoder(corpora, _encoder, **options):  # `study` has no --encoder
        return load_dataset(corpora, stub_bundle.encoder, **options)

    monkeypatch.setattr("cloud_trainer.studies.context.load_dataset", load_with_stub_encoder)
    manifest = write_manifest(corpus_directory, "all", range(SPEAKER_COUNT))
    options = "--layers 1 --units 16 --components 16 --adamw --epochs 60 --trials 1 --rounds 1 --weighting none --json"
    output = run_subcommand("study", "strategies", manifest, *options.split())
    arousals = {row["system"]: row["arousal"] for row in json.loads(output)["tables"]["strategies"]}
    assert min(arousals["speaker-independent"], arousals["unique, individual"]) > 0.5
