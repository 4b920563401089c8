import json

import pytest
from click.testing import CliRunner

from cloud_trainer.cli import main
from cloud_trainer.studies import STUDIES


@pytest.fixture
def manifest(small_corpus, tmp_path):
    path = tmp_path / "mine.csv"
    rows = (f"{clip.file},{clip.speaker},{3 + 2 * clip.labels[1]}" for clip in small_corpus.clips)
    path.write_text("\n".join(["file,speaker,arousal", *rows]))
    return path


def invoke_study(*arguments):
    return CliRunner().invoke(main, ["study", *map(str, arguments)])


def test_the_papers_network_runs_with_trials_a_t_test_and_a_page(manifest, tmp_path):
    size_options = [
        "--layers",
        1,
        "--units",
        8,
        "--epochs",
        3,
        "--trials",
        2,
        "--rounds",
        1,
        "--coarse",
        "--workers",
        1,
    ]
    output_options = ["--results", tmp_path / "steps", "--json", "--html", tmp_path / "page.html"]
    result = invoke_study("dependence", manifest, "--scale", "1-5", *size_options, *output_options)
    assert result.exit_code == 0, result.output
    report = json.loads(result.stdout)
    independent, dependent = report["tables"]["dependence"]

    assert "1 x 8 on all compare features, sgd" in report["notes"][1]
    assert dependent["arousal gain"]["value"] == pytest.approx(
        dependent["arousal"] / independent["arousal"] - 1, abs=1e-3
    )
    assert 0 < dependent["arousal p"] < 1
    assert dependent["valence"] is None
    assert "Speaker dependence" in (tmp_path / "page.html").read_text()


def test_an_invalid_manifest_is_rejected_before_any_work(manifest, tmp_path):
    result = invoke_study("all", manifest, "--results", tmp_path / "steps")
    assert result.exit_code == 1
    assert "arousal is outside" in result.output
    assert not (tmp_path / "steps").exists()


def test_help_lists_each_studys_question():
    lines = invoke_study("--help").output.splitlines()
    for name in STUDIES:
        assert any(line.split()[:1] == [name] and "?" in line for line in lines), name
