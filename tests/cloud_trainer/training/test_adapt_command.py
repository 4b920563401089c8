import csv
import json

import pytest
from click.testing import CliRunner

from cloud_trainer.bundle import Bundle
from cloud_trainer.cli import main
from cloud_trainer.service import serve
from edge_sdk import CloudClient, Recognizer


@pytest.fixture
def run_adapt(trained, tmp_path):
    """A function that runs the command on a manifest of (clip, arousal from 1 to 7) rows."""
    trained.save(tmp_path / "source")

    def run(rows, *options, out="adapted"):
        with (tmp_path / "calls.csv").open("w", newline="") as file:
            cells = ((clip.file, f"caller {clip.speaker}", rating) for clip, rating in rows)
            csv.writer(file).writerows([("file", "speaker", "arousal"), *cells])
        paths = tmp_path / "calls.csv", "--bundle", tmp_path / "source", "--out", tmp_path / out
        return CliRunner().invoke(main, ["adapt", *map(str, paths), "--scale", "1-7", *options])

    return run


@pytest.fixture
def rows(adaptation_set):
    return [(clip, 4 + 3 * clip.labels[1]) for clip in adaptation_set.clips]


def test_the_adapted_bundle_credits_the_corpus_and_personalizes(run_adapt, rows, trained, domain_speakers, tmp_path):
    (tmp_path / "calls.corpus.toml").write_text('licence = "ours"\ncredit = "The support team"')
    result = run_adapt(rows, "--json")
    assert result.exit_code == 0, result.output
    report = json.loads(result.stdout)
    changed = [row for row in report["tables"]["adaptation"] if row["result"] == "adapted"]
    assert [(row["head"], row["scale"]) for row in changed] == [("base", "arousal"), ("personal", "arousal")]
    assert all(row["before"] < 0 < row["after"] and row["clips"] == len(rows) for row in changed)
    assert report["warnings"] == []

    with serve([Bundle.load(tmp_path / "adapted")]) as server, CloudClient(server.address) as cloud:
        recognizer = Recognizer(cloud.download_model(tmp_path / "model"))
        user = recognizer.user(tmp_path / "alice")
        user.enroll([clip.file for clip, _ in domain_speakers[0].enrolment[::2]])
        user.personalize(cloud, early=True)
    credits = [(each.name, each.licence) for each in recognizer.model.manifest.corpora]
    assert credits == [*((each.name, each.licence) for each in trained.manifest.corpora), ("calls", "ours")]
    low, *_, high = sorted((clip for clip, _ in domain_speakers[0].test), key=lambda clip: clip.labels[1])
    assert user.status().personalized
    assert user.score(low.file).arousal < user.score(high.file).arousal


def test_one_speaker_is_validated_over_clips_with_a_warning(run_adapt, rows):
    result = run_adapt([row for row in rows if row[0].speaker == "acted-06"])
    assert result.exit_code == 0, result.output
    for text in ("over clips", "adapted", "kept: no ratings", "other speakers may gain less", "the bank: 1"):
        assert text in result.stdout


def test_constant_ratings_change_no_head(run_adapt, rows, trained, tmp_path):
    result = run_adapt([(clip, 6) for clip, _ in rows])
    assert "No scale improved" in result.stdout
    written = Bundle.load(tmp_path / "adapted")
    assert (written.base.to_bytes(), written.personal.to_bytes()) == (
        trained.base.to_bytes(),
        trained.personal.to_bytes(),
    )


def test_errors_name_their_cause_and_write_nothing(run_adapt, rows, trained, tmp_path):
    for result, message in [
        (run_adapt(rows[:19]), "needs 20 clips rated on one scale, outside a test set, not 19"),
        (run_adapt(rows, out="source"), "would overwrite"),
        (run_adapt(rows, out="calls.csv"), "is a file"),
    ]:
        assert result.exit_code
        assert message in result.stderr
    assert not (tmp_path / "adapted").exists()
    assert Bundle.load(tmp_path / "source").manifest == trained.manifest
