"""Directories of formats 1 and 2, written here byte by byte from a stub user."""

import json
import sqlite3
import struct
import subprocess
import sys
import zlib
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from edge_sdk import EnrolmentError, Recognizer
from edge_sdk.model import DeviceModel
from export.migration import LinearMap, add_migration
from tests.edge_sdk.user.helpers import (
    enroll,
    execute_sql,
    get_database_path,
    get_reasons,
    record_memo,
    score,
    simulate_full_disk,
)
from tests.support import make_utterances
from tests.support.command import run_command
from tests.support.stub_model import build_stub_bundle, save_stub_model

HISTORY_SCHEMA = """
CREATE TABLE segments (
    id INTEGER PRIMARY KEY, fingerprint INTEGER UNIQUE, time REAL, day INTEGER, seconds REAL,
    space_id TEXT, coordinates BLOB, voice BLOB
);
CREATE TABLE features (id INTEGER PRIMARY KEY, features BLOB);
PRAGMA user_version = 1;
"""


def append_crc(data):
    return data + zlib.crc32(data).to_bytes(4, "little")


@pytest.fixture
def reference_user(enrolled_user, cloud, target_clips, monkeypatch):
    """The user of format 3 that `legacy_directory` corresponds to."""
    enrolled_user.personalize(cloud, early=True)
    for day in range(3):
        segments = record_memo(enrolled_user, make_utterances(2, scores=(day / 4, 0, 0)), day)
        enrolled_user.correct(segments[0], arousal=0.5)
    execute_sql(enrolled_user, "UPDATE corrections SET duration_s = 0, embedding = NULL")
    return Recognizer(enrolled_user.model).user(enrolled_user.folder)


@pytest.fixture
def legacy_directory(reference_user, tmp_path):
    (directory := tmp_path / "legacy").mkdir()
    manifest = reference_user.model.manifest

    def select(columns, table):
        return list(zip(*execute_sql(reference_user, f"SELECT {columns} FROM {table}"), strict=True))

    hashes, durations_s, features, fingerprints, embeddings = select(
        "hash, duration_s, features, fingerprint, embedding", "enrolment"
    )
    enrolment = struct.pack("<II6q6f", 6, 6, *hashes, *durations_s) + b"".join(features)
    enrolment += b"".join(struct.pack("<I", len(each) // 4) + each for each in fingerprints[2:])
    corrections = zip(*select("scores, features", "corrections"), strict=True)
    credential = {"address": "localhost:1", "secret": "ab" * 32, "store_id": "s", "answered": True, "shared": False}
    files = {
        "user.json": b'{"format": 2, "made_folder": true}',
        "record.json": json.dumps({"receipts": [credential]}).encode(),
        f"enrolment-{manifest.encoder_id}.bin": append_crc(enrolment),
        f"sent-{manifest.encoder_id}.bin": append_crc(enrolment),
        f"voice-{manifest.encoder_id}.bin": append_crc(struct.pack("<f", 24) + embeddings[0]),
        f"corrections-{manifest.encoder_id}.bin": b"".join(append_crc(b"".join(row)) for row in corrections),
        f"head-{manifest.bundle_id}.onnx": select("onnx", "heads")[0][0],
        "permit-0123456789abcdef.empty": b"",
        "enrolment.lock": b"",
    }
    for name, data in files.items():
        (directory / f"voicekin-{name}").write_bytes(data)
    with closing(sqlite3.connect(directory / f"voicekin-history-{manifest.encoder_id}.sqlite")) as database, database:
        database.executescript(HISTORY_SCHEMA)
        rows = execute_sql(reference_user, "SELECT id, hash, time, day, duration_s FROM segments")
        database.executemany("INSERT INTO segments VALUES (?, ?, ?, ?, ?, NULL, NULL, NULL)", rows)
        database.executemany(
            "INSERT INTO features VALUES (?, ?)", execute_sql(reference_user, "SELECT id, features FROM features")
        )
    return directory


def assert_migrated(user, reference_user, **changes):
    assert user.status() == replace(reference_user.status(), stored_at=("localhost:1",), **changes)
    actual, expected = (
        {day: each.valence.mean + each.arousal.mean for day, each in owner.trend().items()}
        for owner in (user, reference_user)
    )
    assert actual == pytest.approx(expected, abs=0.005)
    assert [path for path in user.folder.iterdir() if path.stat().st_size] == [get_database_path(user)]


def test_format_2_opens_whole_and_grows(
    stub_recognizer, legacy_directory, reference_user, target_clips, impostor_clips, cloud
):
    user = stub_recognizer.user(legacy_directory)
    assert_migrated(user, reference_user)
    assert score(user, target_clips[9]) == score(reference_user, target_clips[9])
    progress = enroll(user, [target_clips[0] / 3, target_clips[5] / 3, impostor_clips[0], target_clips[6]])
    assert (progress.segments, get_reasons(progress)) == (7, ["already counted"] * 2 + ["another voice"])
    user.personalize(cloud, early=True)
    assert cloud.profiles[0] == cloud.profiles[1]
    user.forget(abandon_record=True)
    assert not legacy_directory.exists()


def test_format_2_keeps_its_past_scores_under_a_new_encoder(
    legacy_directory, reference_user, target_clips, impostor_clips, tmp_path
):
    user = Recognizer(save_stub_model(tmp_path / "model", encoder_version=2, score_offset=0.3)).user(legacy_directory)
    assert_migrated(user, reference_user, head="other bundle", head_is_stale=True, carried_seconds=24)
    assert [score(user, clip).is_user for clip in (target_clips[9], impostor_clips[0])] == [True, False]


def test_kill_9_during_a_migration_loses_and_repeats_nothing(
    stub_recognizer, legacy_directory, reference_user, tmp_path
):
    program = Path(__file__).parent / "programs" / "killed_migration.py"
    result = subprocess.run(
        [sys.executable, program, legacy_directory, tmp_path / "killed"], capture_output=True, timeout=120
    )
    assert int(result.stdout) >= 15, result.stderr
    for directory in (tmp_path / "killed").iterdir():
        assert_migrated(stub_recognizer.user(directory), reference_user)


def test_a_migration_on_a_full_disk_changes_nothing(stub_recognizer, legacy_directory, reference_user):
    with simulate_full_disk(), pytest.raises(EnrolmentError, match="disk is full"):
        stub_recognizer.user(legacy_directory)
    assert_migrated(stub_recognizer.user(legacy_directory), reference_user)


@pytest.mark.parametrize("kind", ["voice", "history", "record"])
def test_a_corrupt_file_is_left_in_place_and_the_rest_migrates(stub_recognizer, legacy_directory, caplog, kind):
    (path,) = legacy_directory.glob(f"voicekin-{kind}*")
    path.write_bytes(b"\xff" * 20 + path.read_bytes()[20:])
    user = stub_recognizer.user(legacy_directory)
    assert (user.status().progress.segments, user.status().corrections, path.exists()) == (6, 3, True)
    assert f"{path} is corrupt" in caplog.text
    user.forget(abandon_record=True)
    assert not legacy_directory.exists()


def test_a_corrupt_or_partly_written_correction_costs_no_other(stub_recognizer, legacy_directory):
    (path,) = legacy_directory.glob("*corrections*")
    path.write_bytes(b"\xff" + path.read_bytes()[1:-9])
    assert stub_recognizer.user(legacy_directory).status().corrections == 1


def test_the_command_forgets_a_directory_that_was_never_migrated(legacy_directory):
    (legacy_directory / "voicekin-record.json").unlink()
    run_command("forget", "--user", legacy_directory)
    assert not legacy_directory.exists()


def test_format_2_keeps_its_past_scores_under_a_retrained_head(legacy_directory, reference_user, stub_bundle):
    source, identity = stub_bundle.export_device_model(), np.eye(reference_user.model.projection.feature_count)
    feature_map = LinearMap(0 * identity[0], identity, identity, 0 * identity[0])
    retrained = build_stub_bundle(score_offset=0.3).export_device_model()
    model = DeviceModel(*add_migration(*retrained, source[0].encoder_id, feature_map=feature_map, source=source))
    user = Recognizer(model).user(legacy_directory, history=True)
    assert_migrated(user, reference_user, head="other bundle", head_is_stale=True)
    record_memo(user, make_utterances(2, seed=1), day=3)
    means = [summary.valence.mean for summary in user.trend().values()]
    assert means[3] == pytest.approx(means[0], abs=0.03)
