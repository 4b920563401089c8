"""The subcommands that manage a user."""

import json
import shutil
from datetime import date
from pathlib import Path

import pytest

from tests.edge_sdk.user.helpers import score
from tests.support import encode_wav
from tests.support.command import run_command, run_json
from tests.support.stub_model import save_stub_model

ALICE = "--user", "alice"


@pytest.fixture(autouse=True)
def write_recordings(isolate_environment, stub_model_directory, target_clips, impostor_clips, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("VOICEKIN_MODEL", str(shutil.copytree(stub_model_directory, tmp_path / "model")))
    for name, clips in ("memos", target_clips[:6]), ("guest", impostor_clips[:3]):
        Path(name).mkdir()
        for index, clip in enumerate(clips):
            Path(name, f"{index}.wav").write_bytes(encode_wav(clip))


def get_status(*fields, arguments=ALICE):
    status = run_json("status", *arguments)
    return tuple(status[field] for field in fields)


def test_enrol_personalize_update_and_forget(start_server):
    assert "in 6 segments" in run_command("enroll", *ALICE, "memos").stdout
    assert "pass --vouch" in run_command("enroll", *ALICE, "guest").stdout
    with start_server("users.db", newest={"encoder_version": 2}) as cloud:
        server = "--server", cloud.address
        assert "personalize early" in run_command("personalize", *ALICE, *server, exit_code=1).stderr
        assert "voicekin update" in run_command("personalize", *ALICE, *server, "--early", "--store").stdout
        run_command("enroll", *ALICE, "--vouch", "guest/0.wav")
        assert "profile is unchanged" in run_command("personalize", *ALICE, *server, "--early", "--store").stdout
        assert "personal head" in run_command("update", *ALICE, *server).stdout
        assert get_status("bundle_id", "head", "head_is_stale") == (cloud.describe_model().bundle_id, "personal", False)
        run_command("forget", *ALICE, "--head-only")
        assert get_status("head", "segments") == ("base", 7)
        run_command("personalize", *ALICE, *server, "--fetch")
        run_command("forget", *ALICE)
    assert not Path("alice").exists()


def test_a_downloaded_model_does_not_outrank_a_newer_packaged_one(stub_server, stub_bundle, monkeypatch, tmp_path):
    monkeypatch.delenv("VOICEKIN_MODEL")
    run_command("download", "--server", stub_server.address, "--model", tmp_path / "downloaded")
    assert get_status("bundle_id", arguments=()) == (stub_bundle.manifest.bundle_id,)
    packaged = save_stub_model(tmp_path / "packaged", encoder_version=2)
    monkeypatch.setattr("edge_sdk.cli.default_model.DEFAULT_MODEL", packaged)
    result = run_command("status", "--json")
    assert (json.loads(result.stdout)["model"], "voicekin download" in result.stderr) == (str(packaged), True)
    run_command("download", "--server", stub_server.address, "--model", tmp_path / "downloaded")
    assert get_status("bundle_id", arguments=()) == (stub_bundle.manifest.bundle_id,)


def test_a_wrong_enrolment_is_repaired():
    run_command("enroll", *ALICE, "guest")
    run_command("predict", *ALICE, "--history", "--at", "2026-03-02T09:00+01:00", "memos")
    assert get_status("history", "excluded_seconds") == (0, 24)
    assert "attributed to other speakers" in run_command("report", *ALICE, exit_code=1).stderr
    run_command("attribute", *ALICE, "--is-user", "memos/0.wav")
    assert get_status("history", "excluded_seconds") == (6, 0)
    run_command("attribute", *ALICE, "--not-user", "guest/0.wav")
    assert get_status("segments") == (2,)
    run_command("reset-enrolment", *ALICE)
    assert get_status("segments", "voice_known", "history") == (0, False, 6)
    run_command("enroll", *ALICE, "memos")
    assert "Erased 1 segments" in run_command("remove", *ALICE, "memos/1.wav").stdout
    assert get_status("segments", "history") == (5, 5)
    run_command("remove", *ALICE, "--day", "2026-03-02")
    assert get_status("segments", "history") == (0, 0)


def test_a_rerun_moves_a_recording_only_with_at_and_forget_names_the_report():
    def report_days():
        return [row["date"] for row in run_json("report", *ALICE, "--by", "day")["trend"]]

    run_command("enroll", *ALICE, "memos")
    run_command("predict", *ALICE, "--history", "--at", "2026-03-02T00:30+01:00", "memos")
    run_command("predict", *ALICE, "--history", "memos", "guest/0.wav")
    assert report_days() == ["2026-03-02", str(date.fromtimestamp(Path("guest/0.wav").stat().st_mtime))]
    assert "Left out: 4 seconds" in Path("voicekin-report.html").read_text()
    run_command("predict", *ALICE, "--history", "--at", "2026-03-05", "memos", "guest/0.wav")
    assert report_days() == ["2026-03-05"]
    notes = run_command("forget", *ALICE).stderr
    assert (str(Path("voicekin-report.html").absolute()) in notes, "batch --out" in notes) == (True, True)


def test_parts_of_a_user_are_erased_separately(enrolled_user, target_clips):
    enrolled_user.correct(score(enrolled_user, target_clips[0]), valence=1)
    run_command("forget", *ALICE, "--corrections-only")
    assert get_status("corrections", "history", "segments") == (0, 1, 6)
    run_command("forget", *ALICE, "--history-only")
    assert get_status("corrections", "history", "segments") == (0, 0, 6)


@pytest.mark.parametrize(
    ("arguments", "exit_code", "cause"),
    [
        (("forget", "--user", "."), 1, "nothing was erased. Pass the directory of one user, such as alice"),
        (("forget", "--user", "memos", "--history-only"), 1, "nothing was erased"),
        (("forget", "--user", "node"), 1, "TypeScript"),
        (("forget", "--user", "missing"), 1, "no user in missing"),
        (("remove", *ALICE), 2, "--day"),
        (("remove", *ALICE, "guest"), 1, "nothing was erased"),
        (("remove", *ALICE, "memos", "missing.wav"), 1, "missing.wav"),
        (("attribute", *ALICE, "memos"), 2, "--is-user"),
        (("attribute", *ALICE, "--not-user", "--day", "2020-01-01"), 1, "nothing was changed"),
        (("reset-enrolment", "--user", "memos"), 1, "nothing is enrolled"),
        (("report", *ALICE), 1, "no history"),
        (("report", *ALICE, "--out", "memos/0.wav"), 2, ".html"),
        (("personalize", *ALICE, "--fetch", "--early"), 2, "--fetch"),
    ],
)
def test_a_mistake_names_its_cause_and_changes_nothing(enrolled_user, arguments, exit_code, cause):
    Path("node").mkdir()
    Path("node/voicekin-record-enrolment-0123456789abcdef").touch()
    before = enrolled_user.status()
    assert cause in run_command(*arguments, exit_code=exit_code).stderr
    assert enrolled_user.status() == before
