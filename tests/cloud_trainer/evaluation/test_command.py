import csv
import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner

from cloud_trainer.cli import main
from cloud_trainer.corpora import Clip
from cloud_trainer.evaluation import Harness, personal
from cloud_trainer.metrics import compute_ccc
from cloud_trainer.training import PRESETS
from edge_sdk.model import Attribution
from tests.cloud_trainer.synthetic_corpus import write_manifest
from tests.support import encode_wav, make_utterance, make_utterances
from tests.support.stub_model import build_stub_bundle

MINIMAL = "--controls", "none", "--conditions", "none"


def run_evaluate(*arguments):
    return CliRunner().invoke(main, ["evaluate", "--workers", "1", *map(str, arguments)], catch_exceptions=False)


def load_report(*arguments):
    result = run_evaluate(*arguments, "--json")
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def find_row(report, table, **cells):
    (row,) = (each for each in report["tables"][table] if cells.items() <= each.items())
    return row


def write_wav(path, samples):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(encode_wav(samples))
    return path


@pytest.fixture(scope="module")
def stub(stub_bundle_directory):
    """The options that select the stub bundle."""
    return "--bundle", stub_bundle_directory


@pytest.fixture
def manifests(speaker_clips, tmp_path):
    return [
        write_manifest(tmp_path / f"{name}.csv", [c for clips in speaker_clips for c in clips if c.corpus == name])
        for name in ("first", "second")
    ]


def test_the_summary_averages_the_pooled_ccc_of_the_corpora(stub, manifests, harness, tmp_path):
    report = load_report(*manifests, *stub, "--conditions", "none", "--html", tmp_path / "report.html")

    expected_ccc, expected_r, outcomes = [], [], personal(Harness(harness.bundle, harness.speakers, everyday=True))
    for corpus, group in ("first", outcomes[:3]), ("second", outcomes[3:]):
        labels = [clip.labels[1] for each in group for clip, _ in each.speaker.test]
        scores = np.concatenate([each.scores[:, 1] for each in group])
        expected_ccc.append(compute_ccc(scores, labels))
        expected_r.append(np.corrcoef(scores, labels)[0, 1])
        row = find_row(report, "corpora", corpus=corpus, system="personal")
        assert (row["arousal"]["value"], row["arousal r"]) == pytest.approx(
            (expected_ccc[-1], expected_r[-1]), abs=1e-5
        )
    overall = find_row(report, "summary", measure="personal CCC")["arousal"]
    assert overall["low"] < overall["value"] == pytest.approx(np.mean(expected_ccc), abs=1e-5)
    base, system = (find_row(report, "systems", system=name) for name in ("base", "personal"))
    assert system["arousal r gain"] == pytest.approx(np.mean(expected_r) - base["arousal r"], abs=1e-5)
    assert [find_row(report, "sexes", sex=sex, system="base")["speakers"] for sex in ("female", "male")] == [3, 2]
    assert "These controls apply to no speaker here: 50s, 100s, 200s." in report["notes"]
    assert find_row(report, "voices", corpus="first")["EER"] == 0
    angry = [
        s for o in outcomes[3:] for (c, _), s in zip(o.speaker.test, o.scores, strict=True) if c.emotion == "angry"
    ]
    row = find_row(report, "moods", corpus="second", emotion="angry", clips=len(angry))
    assert row["arousal personal"] == pytest.approx(np.mean(angry, axis=0)[1], abs=1e-5)

    page = (tmp_path / "report.html").read_text("utf-8")
    assert f"{overall['value']:.3f}" in page
    assert page.count("<img") == 7
    assert f"{overall['value']:.2f} in arousal" in report["opening"][0]
    assert page.index(report["opening"][2]) < page.index("<img") < page.index("<table")


def test_the_predictions_file_reproduces_the_report(stub, speaker_clips, tmp_path):
    silent = replace(speaker_clips[0][-1], file=write_wav(tmp_path / "silence.wav", np.zeros(16_000)))
    clips = [replace(clip, speaker='=HYPERLINK("Zoë")') for clip in (*speaker_clips[0], silent)]
    options = write_manifest(tmp_path / "mine.csv", clips), *stub, *MINIMAL, "--predictions", tmp_path / "clips.csv"
    load_report(*options, "--seeds", 2)
    report = load_report(*options)  # replaces the first run's file
    with (tmp_path / "clips.csv").open(newline="", encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))

    assert sorted(row["file"] for row in rows) == sorted(str(clip.file) for clip in clips if clip.part == "B")
    assert {row["speaker"] for row in rows} == {"'" + clips[0].speaker}
    (empty,) = (row for row in rows if row["file"] == str(silent.file))
    assert empty["personal_valence"] == empty["emotion"] == empty["p_sad"] == ""
    for system in "base", "personal":
        scores, labels = ([float(row[f"{name}_valence"] or 0) for row in rows] for name in (system, "label"))
        expected = find_row(report, "summary", measure=f"{system} CCC")["valence"]["value"]
        assert compute_ccc(scores, labels) == pytest.approx(expected, abs=1e-3)
    assert {row["is_user"] for row in rows} == {"true", ""}
    recall = np.mean([row["emotion"] == "happy" for row in rows if row["label_emotion"] == "happy"])
    assert recall == pytest.approx(find_row(report, "words")["happy"])


def test_predictions_never_overwrite_a_manifest(stub, manifests):
    content = manifests[0].read_bytes()
    result = run_evaluate(*stub, "--predictions", *manifests)
    assert (result.exit_code, manifests[0].read_bytes()) == (2, content)
    assert "is not a predictions file" in result.stderr


@pytest.mark.parametrize("score_offset", [0.0, 0.2])
def test_two_bundles_are_compared_on_the_same_clips(stub, manifests, tmp_path, score_offset):
    """The reference has another encoder. Its offset lowers CCC, and leaves r unchanged."""
    build_stub_bundle(encoder_version=2, score_offset=score_offset).save(tmp_path / "reference")
    report = load_report(*manifests, *stub, *MINIMAL, "--compare", tmp_path / "reference")
    reference = load_report(*manifests, *MINIMAL, "--bundle", tmp_path / "reference")

    cells = {"system": "base", "corpus": "mean of corpora", "scale": "valence"}
    ccc, r = (find_row(report, "comparison", measure=measure, **cells) for measure in ("CCC", "r"))
    alone = [find_row(each, "summary", measure="base CCC")["valence"] for each in (report, reference)]
    assert [ccc["bundle"], ccc["reference"]] == [each["value"] for each in alone]
    assert ccc["difference"]["value"] == pytest.approx(ccc["bundle"] - ccc["reference"], abs=1e-5)
    assert (abs(ccc["difference"]["value"]) > 0.01) == bool(score_offset)
    assert list(r["difference"].values()) == pytest.approx([0, 0, 0], abs=1e-3), "the interval is paired"
    assert report["tables"]["reference_words"] == reference["tables"]["words"]


def test_a_manifest_with_only_emotion_labels(stub, speaker_clips, tmp_path):
    manifest = write_manifest(tmp_path / "mine.csv", speaker_clips[0] + speaker_clips[1], ["emotion"])
    report = load_report(manifest, *stub, "--conditions", "none", "--html", tmp_path / "report.html")
    assert report["tables"].keys() == {"moods", "words", "voices", "answers", "no_result"}
    recalls = find_row(report, "words")
    assert recalls["happy"] > 0.5
    assert recalls["fearful"] is None
    assert f"{recalls['mean']:.0%}" in report["opening"][1]
    assert run_evaluate(manifest, "--protocol", "folds").exit_code == 1


def test_training_speakers_are_rejected_unless_allowed(stub, speaker_clips, tmp_path):
    seen = [replace(clip, speaker="stub/3") for clip in speaker_clips[0]]
    options = write_manifest(tmp_path / "mine.csv", seen + speaker_clips[1]), *stub, *MINIMAL
    result, message = run_evaluate(*options), "trained on 1 of the 2 test speakers ('stub/3')"
    assert result.exit_code == 1
    assert message in result.stderr
    assert message in load_report(*options, "--allow-seen")["warnings"][0]


def test_mostly_rejected_controls_are_noted(stub, speaker_clips, tmp_path):
    manifest = write_manifest(tmp_path / "mine.csv", speaker_clips[0][:12] + speaker_clips[0][21:])
    report = load_report(manifest, *stub, "--controls", "sad", "--conditions", "none")
    assert any(note.startswith("sad is uninformative on") and "sad-both-parts" in note for note in report["notes"])


def test_conditions_and_clips_without_speech(stub, speaker_clips, tmp_path):
    silent = replace(speaker_clips[0][-1], file=write_wav(tmp_path / "silence.wav", np.zeros(16_000)), emotion="mute")
    clips = [*speaker_clips[0][:6], *speaker_clips[0][-6:], silent]
    report = load_report(write_manifest(tmp_path / "mine.csv", clips), *stub, "--controls", "none", "--seeds", 2)

    assert find_row(report, "no_result", emotion="mute", clips=1)["telephone"] == 1
    assert find_row(report, "no_result", emotion="all", clips=7)["clean"] == pytest.approx(1 / 7, abs=1e-6)
    rows = [each for each in report["tables"]["conditions"] if each["system"] == "personal"]
    assert [each["condition"] for each in rows] == ["clean", "noise", "echo", "telephone", "microphone"]
    assert len({each["arousal"]["value"] for each in rows}) == 5
    assert rows[1]["arousal kept"] == pytest.approx(rows[1]["arousal"]["value"] / rows[0]["arousal"]["value"], abs=1e-4)


def test_unlabelled_speech_and_non_speech_sounds(stub, speaker_clips, tmp_path):
    waveforms, sounds = make_utterances(28, 7, (0.2, 0, 0), 8.1), tmp_path / "sounds"
    unlabelled_clips = [
        Clip(write_wav(tmp_path / f"{i}.wav", w), "reader", "", (0, 0, 0), source="books")
        for i, w in enumerate(waveforms)
    ]
    write_wav(sounds / "events" / "burst-1.wav", make_utterance(is_speech=False))
    shutil.copy(unlabelled_clips[0].file, sounds / "events")
    write_wav(sounds / "ambience" / "hiss.wav", np.random.default_rng(0).normal(0, 0.1, 16_000))
    write_wav(sounds / "rooms" / "dry.wav", np.eye(800)[0] / 2)
    options = "--unlabelled", write_manifest(tmp_path / "talk.csv", unlabelled_clips, ["source"]), "--sounds", sounds
    report = load_report(
        write_manifest(tmp_path / "mine.csv", speaker_clips[0][::7]), *stub, *options, "--controls", "none"
    )

    assert find_row(report, "zero", speech="books", clips=28)["valence"] == pytest.approx(0.2, abs=0.01)
    assert find_row(report, "zero", speech="reader", system="personal", clips=3)["valence"] == pytest.approx(
        0.1, abs=0.02
    )
    scored = {each["sound"]: each["scored"] for each in report["tables"]["sounds"]}
    assert scored == {"ambience": 0, "events": 1, "vocal bursts": 0}
    assert "33% of non-speech sounds get a score" in report["opening"][2]
    assert {each["condition"] for each in report["tables"]["conditions"]} >= {"rooms", "ambience", "another voice"}


def test_a_minimal_manifest_gives_the_same_report_in_any_order(stub, speaker_clips, tmp_path):
    """It has one scale and no parts. One speaker is unknown, and one has a single clip."""
    first, second, *_ = speaker_clips[1]
    clips = [*speaker_clips[0], replace(first, speaker="unknown"), replace(second, speaker="once")]
    reports = [
        load_report(write_manifest(tmp_path / "mine.csv", order, ["arousal"]), *stub, "--conditions", "none")
        for order in (clips, clips[::-1])
    ]
    assert reports[0] == reports[1]
    assert {each["speaker"]: each["clips"] for each in reports[0]["tables"]["speakers"]} == {"once": 1, "first-00": 21}
    system = find_row(reports[0], "systems", system="personal", speakers=2, refused=1)
    assert system["valence"]["value"] is None
    assert system["arousal"]["value"] > 0


def test_only_the_official_test_split_is_tested(stub, speaker_clips, tmp_path):
    clips = [replace(c, split="train") for c in speaker_clips[0]] + [replace(c, split="test") for c in speaker_clips[1]]
    result = run_evaluate(write_manifest(tmp_path / "mine.csv", clips, ["valence", "split"]), *stub, *MINIMAL)
    assert result.exit_code == 0
    assert "Test speakers: 1. Test clips: 21." in result.stdout
    assert "42 clips are not tested" in result.stdout


def test_a_manifest_without_part_b_is_rejected(stub, speaker_clips, tmp_path):
    result = run_evaluate(write_manifest(tmp_path / "mine.csv", speaker_clips[0][:21]), *stub, *MINIMAL)
    assert result.exit_code == 1
    assert "no test speakers" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--controls", "angry,furious"], "'furious' is not one of"),
        (["--html", "first.csv"], "does not end in .html"),
        (["--html", "missing/report.html"], "the directory missing does not exist"),
        (["--predictions", "missing/clips.csv"], "the directory missing does not exist"),
        (["--protocol", "folds", "--bundle", "mine"], "--bundle needs --protocol bundle"),
        (["--protocol", "folds", "--compare", "mine"], "--compare needs --protocol bundle"),
        (["--protocol", "folds", "--unlabelled", "talk"], "--unlabelled needs --protocol bundle"),
        (["--everyday", "talk"], "--everyday needs --protocol folds or"),
        (["--preset", "default"], "--preset needs --protocol folds or"),
    ],
)
def test_invalid_options_are_rejected_before_any_work(arguments, message):
    result = run_evaluate(*arguments, "manifest.csv")
    assert result.exit_code == 2
    assert message in result.stderr


def test_folds_train_the_preset_for_each_seed(manifests, recipe, monkeypatch):
    monkeypatch.setitem(PRESETS, "default", replace(recipe, simulation=None))
    options = manifests[0], "--protocol", "folds", "--folds", 2, *MINIMAL
    first, second, both = (
        find_row(load_report(*options, *seeds), "systems", system="personal", speakers=3)["arousal"]["value"]
        for seeds in (["--seed", 0], ["--seed", 1], ["--seeds", 2])
    )
    assert first != second
    assert both == pytest.approx((first + second) / 2, abs=1e-5)


def test_folds_take_an_encoder_and_everyday_speech(
    manifests, speaker_clips, stub_bundle, recipe, monkeypatch, tmp_path
):
    monkeypatch.setitem(PRESETS, "default", replace(recipe, encoder="compare", simulation=None))
    replace(stub_bundle.encoder, attributions=(Attribution("first", "MIT", "us"),)).save(tmp_path / "encoder")
    options = manifests[0], "--protocol", "folds", "--folds", 2, *MINIMAL, "--encoder", tmp_path / "encoder"
    everyday = write_manifest(tmp_path / "talk.csv", speaker_clips[3], [])
    plain, centred = load_report(*options), load_report(*options, "--everyday", everyday)
    assert str(tmp_path / "encoder") in plain["notes"][0]
    assert "The encoder was trained on first" in plain["warnings"][0]
    assert plain["tables"]["moods"] != centred["tables"]["moods"]
