import json
import sqlite3
import subprocess
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
import torch
from click.testing import CliRunner

from cloud_trainer.batch import DirectorySink, StoreSink, StoreSource, run_batch, write_profile, write_user_profile
from cloud_trainer.cli import main
from cloud_trainer.personalization import Personalizer, Settings
from cloud_trainer.pool import open_pool
from cloud_trainer.service.store import Record, Store
from cloud_trainer.training import PRESETS
from edge_sdk import CloudClient
from edge_sdk.atomic import PARTIAL_SUFFIX
from edge_sdk.errors import EnrolmentError
from tests.support.profiles import run_head


def assert_same_head(first, second):
    np.testing.assert_allclose(run_head(first), run_head(second), atol=2e-3)


def test_batch_heads_equal_individually_fitted_ones(run_command, stub_bundle, profiles, profile_directory, tmp_path):
    result, personalizer = (
        run_command("--profiles", profile_directory, "--out", tmp_path / "out"),
        Personalizer(stub_bundle),
    )
    assert result.exit_code == 0
    assert "4 fitted" in result.stderr
    for index in range(4):
        (weights,) = personalizer.fit([profiles[index]])
        assert result.lines[f"user{index}"]["neighbours"] == list(weights.neighbours)
        assert_same_head((tmp_path / f"out/user{index}.onnx").read_bytes(), personalizer.head(weights))


def test_write_user_profile_matches_the_uploaded_profile(
    run_command, stub_bundle, stub_recognizer, stub_server, target_clips, tmp_path
):
    user = stub_recognizer.user(tmp_path / "enrolled")
    user.enroll(target_clips[:10], sample_rate=16_000)
    with pytest.raises(EnrolmentError):
        write_user_profile(tmp_path / "profiles/Zoë B.json", user)
    write_user_profile(tmp_path / "profiles/Zoë B.json", user, early=True)
    result = run_command("--profiles", tmp_path / "profiles", "--out", tmp_path / "out")
    with CloudClient(stub_server.address) as cloud:
        neighbours = user.personalize(cloud, early=True).neighbours
    assert neighbours == tuple(
        f"speaker-{stub_bundle.bank.speakers.index(name) + 1}" for name in result.lines["Zoë B"]["neighbours"]
    )


def test_invalid_profile_fails_only_its_user(run_command, profiles, profile_directory, tmp_path):
    valid = json.loads((profile_directory / "user0.json").read_text())
    invalid_files = {
        "empty": ("", "not JSON"),
        "list": ("[]", "not JSON"),
        "deep": ("[" * 50_000, "not JSON"),
        "huge": (" " * 100_000, "at most"),
        "number": (json.dumps(valid | {"profile": 1}), "not JSON"),
        "newer": (json.dumps(valid | {"format": 2}), "format is 2"),
        "foreign": (json.dumps(valid | {"space_id": "other"}), "space_id is other"),
        "short": (json.dumps(valid | {"profile": "AAAA"}), "bytes, not 3"),
    }
    for name, (text, _) in invalid_files.items():
        (profile_directory / f"{name}.json").write_text(text)
    write_profile(profile_directory / "nan.json", replace(profiles[0], mean=profiles[0].mean * np.nan))
    (profile_directory / "bom.json").write_text(json.dumps(valid, indent=2), encoding="utf-8-sig", newline="\r\n")
    (profile_directory / "._user0.json").write_bytes(b"\0")
    (profile_directory / "notes.txt").write_text("")

    result = run_command("--profiles", profile_directory, "--out", tmp_path / "out")
    assert result.exit_code == 1
    assert "9 failed, 5 fitted" in result.stderr
    for name, (_, reason) in (invalid_files | {"nan": ("", "NaN")}).items():
        assert reason in result.lines[name]["error"]
    assert {path.stem for path in tmp_path.glob("out/*.onnx")} == {"bom", "user0", "user1", "user2", "user3"}


def test_rerun_fits_only_missing_or_outdated_heads(run_command, profiles, profile_directory, tmp_path):
    arguments = "--profiles", profile_directory, "--out", tmp_path / "out"
    run_command(*arguments)
    write_profile(profile_directory / "user1.json", profiles[9])
    (tmp_path / "out/user2.onnx").write_bytes((tmp_path / "out/user2.onnx").read_bytes()[:-50])
    (tmp_path / f"out/.0{PARTIAL_SUFFIX}").write_bytes(b"half")
    assert {user for user, line in run_command(*arguments).lines.items() if line["status"] == "fitted"} == {
        "user1",
        "user2",
    }
    assert not list(tmp_path.glob(f"out/*{PARTIAL_SUFFIX}"))
    assert run_command(*arguments).statuses == {"current"}
    assert run_command(*arguments, "--neighbours", 3).statuses == {"fitted"}


def test_killed_job_resumes(run_command, spawn_python, stub_bundle, stub_bundle_directory, fill_store):
    def count_unfitted(store):
        return sum(record.weights is None for page in store.iter_pages(stub_bundle.space.id) for record in page)

    url = fill_store(1000)
    code = "from cloud_trainer.cli import main; main()"
    job = spawn_python(
        "-c",
        code,
        "batch",
        "--bundle",
        stub_bundle_directory,
        "--store",
        url,
        "--workers",
        1,
        "--steps",
        2,
        stdout=subprocess.PIPE,
    )
    first = json.loads(job.stdout.readline())
    job.kill()  # its output exceeds the pipe's buffer, so it cannot have finished
    job.wait()
    with Store(url) as store:
        remaining = count_unfitted(store)
        result = run_command("--store", url, "--steps", 2)
        assert count_unfitted(store) == 0
    assert 0 < remaining < 1000
    assert sum(line["status"] == "fitted" for line in result.lines.values()) == remaining
    assert result.lines[first["user"]]["status"] == "current"


def test_store_and_directory_receive_the_same_heads(run_command, stub_bundle, fill_store, tmp_path):
    url, personalizer = fill_store(3), Personalizer(stub_bundle)
    with Store(url) as store:
        store.put(Record(b"bad", stub_bundle.space.id, b"?"), Record(b"old", "another space", b"?"))
        run_command("--store", url, "--out", tmp_path / "out")
        assert store.get(bytes(32)).weights is None
        result = run_command("--store", url)
        head = personalizer.head(personalizer.weights_from_bytes(store.get(bytes(32)).weights))
    assert np.array_equal(run_head((tmp_path / f"out/{bytes(32).hex()}.onnx").read_bytes()), run_head(head))
    assert (result.exit_code, result.lines[b"bad".hex()]["status"]) == (1, "failed")
    assert "with another space, left unchanged: 1" in result.stderr


def test_record_deleted_during_the_job_stays_deleted(stub_bundle, fill_store):
    class DeletingSource(StoreSource):
        def iter_entries(self, *arguments):
            yield from super().iter_entries(*arguments)
            self.store.delete(bytes(32))

    with Store(fill_store(3)) as store, open_pool() as pool:
        assert run_batch(Personalizer(stub_bundle), DeletingSource(store), StoreSink(store), pool) == {
            "fitted": 2,
            "withdrawn": 1,
        }
        assert store.get(bytes(32)) is None


def test_global_scope_writes_one_head(run_command, stub_bundle, profiles, profile_directory, tmp_path):
    (profile_directory / "bad.json").write_text("")
    arguments = (
        "--profiles",
        profile_directory,
        "--out",
        tmp_path / "out",
        "--scope",
        "global",
        "--strategy",
        "oversampling",
    )
    assert "4 fitted, 1 failed" in run_command(*arguments).stderr
    (path,) = tmp_path.glob("out/*.onnx")
    personalizer = Personalizer(stub_bundle, Settings(scope="global", strategy="oversampling", baseline=False))
    assert path.name == "pool.onnx"
    assert_same_head(path.read_bytes(), personalizer.head(personalizer.fit(profiles[:4])[0]))
    assert run_command(*arguments).statuses == {"current", "failed"}


def test_global_scope_in_the_store_keeps_speaker_normalization(run_command, stub_bundle, profiles, fill_store):
    url, personalizer = fill_store(300), Personalizer(stub_bundle, Settings(scope="global", steps=1))
    assert run_command("--store", url, "--scope", "global", "--steps", 1).statuses == {"fitted"}
    with Store(url) as store:
        stored = personalizer.weights_from_bytes(store.get((299).to_bytes(32)).weights)
    assert_same_head(personalizer.head(stored), personalizer.head(personalizer.fit(profiles[:300])[299]))
    assert run_command("--store", url, "--scope", "global", "--steps", 1).statuses == {"current"}


def test_weighting_writes_whole_heads_to_files_only(run_command, stub_bundle, fill_store, tmp_path, monkeypatch):
    monkeypatch.setitem(PRESETS, "default", replace(PRESETS["default"], units=(16,), epochs=30, learning_rate=0.01))
    arguments = "--store", fill_store(2), "--strategy", "weighting", "--ratio", 5
    assert "too large for the store" in run_command(*arguments).stderr
    assert run_command(*arguments, "--out", tmp_path / "out").statuses == {"fitted"}
    arousal = run_head(next(tmp_path.glob("out/*.onnx")).read_bytes())[:, 1]
    assert np.corrcoef(arousal, stub_bundle.bank.labels[:, 1])[0, 1] > 0.3


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ("", "either --profiles or --store"),
        ("--profiles profiles", "requires --out"),
        ("--profiles missing --out out", "cannot read profiles from missing"),
        ("--profiles . --out out", "contains no profile files"),
        ("--store sqlite:///empty.db", "has no profiles"),
        ("--store sqlite:///mistyped.db", "there is no store at"),
        ("--profiles profiles --out out --strategy oversampling", "at least two users"),
        ("--profiles profiles --out out --ratio 2", "--ratio has no effect"),
        ("--profiles profiles --out out --seconds nan", "seconds must be between"),
        ("--profiles profiles --out out --device cuda", "no CUDA GPU"),
        ("--profiles profiles --out busy", "another batch is writing"),
    ],
)
def test_invalid_arguments_are_rejected(run_command, profile_directory, tmp_path, monkeypatch, arguments, reason):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("VOICEKIN_STORE", raising=False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    Store("sqlite:///empty.db").close()
    with DirectorySink.open(tmp_path / "busy"):
        result = run_command(*arguments.split())
    assert result.exit_code
    assert reason in result.stderr
    assert not result.lines
    assert not (tmp_path / "mistyped.db").exists()


def test_foreign_database_is_not_modified(run_command, tmp_path):
    with closing(sqlite3.connect(path := tmp_path / "shop.db")) as database:
        database.execute("CREATE TABLE orders (id)")
    before, result = path.read_bytes(), run_command("--store", f"sqlite:///{path}")
    assert (result.exit_code, path.read_bytes()) == (1, before)
    assert "contains no voicekin store" in result.stderr


def test_new_and_existing_heads_are_readable_only_by_their_owner(run_command, profile_directory, tmp_path):
    output_directory = tmp_path / "out"
    for status in ("fitted", "current"):
        assert run_command("--profiles", profile_directory, "--out", output_directory).statuses == {status}
        assert {path.stat().st_mode & 0o777 for path in output_directory.glob("*.onnx")} == {0o600}
        next(output_directory.glob("*.onnx")).chmod(0o644)
    assert output_directory.stat().st_mode & 0o777 == 0o700


@pytest.mark.parametrize(("strategy", "reason"), [("oversampling", "at least two users"), ("weighting", "use `batch`")])
def test_serve_rejects_batch_only_strategies(strategy, reason):
    result = CliRunner().invoke(main, ["serve", "--port", "0", "--strategy", strategy])
    assert result.exit_code
    assert reason in result.stderr


def test_heads_of_deleted_records_are_removed_from_the_directory(run_command, fill_store, tmp_path):
    url, output_directory = fill_store(2), tmp_path / "out"
    assert run_command("--store", url, "--out", output_directory).statuses == {"fitted"}
    (output_directory / f"{'f' * 64}.onnx").write_bytes(b"from another store")
    for user, remaining in ((0, {f"{1:064x}", "f" * 64}), (1, {"f" * 64})):
        with Store(url) as store:
            store.delete(user.to_bytes(32))
        assert "deleted their records: 1" in run_command("--store", url, "--out", output_directory).stderr
        assert {path.stem for path in output_directory.glob("*.onnx")} == remaining


def test_heads_without_a_profile_file_are_listed_and_kept(run_command, profile_directory, tmp_path):
    arguments = "--profiles", profile_directory, "--out", tmp_path / "out"
    assert "no profile file" not in run_command(*arguments).stderr
    (profile_directory / "user2.json").unlink()
    assert "delete those of erased users: 'user2.onnx'\n" in run_command(*arguments).stderr
    assert (tmp_path / "out/user2.onnx").exists()


def test_store_with_only_another_space_is_reported_and_unchanged(run_command, tmp_path):
    url, record = f"sqlite:///{tmp_path}/users.db", Record(b"key", "old space", b"profile", "old bundle", b"weights")
    with Store(url) as store:
        store.put(record)
        result = run_command("--store", url)
        assert store.get(record.key) == record
    assert (result.exit_code, "update_model" in result.stderr) == (1, True)
