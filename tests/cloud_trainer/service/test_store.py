import os
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace

import pytest

from cloud_trainer.service.database import StoreError
from cloud_trainer.service.store import MAX_RECORD_BYTES, Record, Store, derive_record_key


def make_record(user, space_id="space"):
    return Record(derive_record_key(str(user).encode()), space_id, f"profile of {user}".encode())


@pytest.fixture
def store(store_url):
    with Store(store_url) as opened:
        yield opened


def test_put_replaces_and_delete_removes_a_record(store, store_url):
    newer = replace(make_record(1), profile=b"newer", bundle_id="bundle", weights=b"\0\xff")
    store.put(make_record(1), make_record(2))
    store.put(replace(newer, profile=b"between"), newer)
    with Store(store_url) as replica:
        assert (replica.get(newer.key), replica.count_records()) == (newer, 2)
        replica.delete(newer.key)
        replica.delete(newer.key)
    assert (store.get(newer.key), store.get(make_record(2).key)) == (None, make_record(2))


def test_pages_yield_each_record_once_during_writes(store):
    store.put(*map(make_record, range(25)), make_record(99, "other space"))
    pages = []
    for page in store.iter_pages("space", size=10):
        pages.append(page)
        assert store.save_weights("new", [(item, item.key) for item in page]) == len(page)
    keys = sorted(make_record(user).key for user in range(25))
    assert list(map(len, pages)) == [10, 10, 5]
    assert [item.key for page in pages for item in page] == keys
    assert [(store.get(key).bundle_id, store.get(key).weights) for key in keys] == [("new", key) for key in keys]
    assert (store.count_records("space"), store.count_records()) == (25, 26)


def test_save_weights_skips_deleted_and_replaced_records(store):
    deleted, changed, same = originals = [make_record(user) for user in range(3)]
    store.put(*originals)
    store.delete(deleted.key)
    store.put(newer := replace(changed, profile=b"newer", bundle_id="bundle", weights=b"its own"))
    assert store.save_weights("bundle", [(item, b"late") for item in originals]) == 1
    assert [store.get(item.key) for item in originals] == [
        None,
        newer,
        replace(same, bundle_id="bundle", weights=b"late"),
    ]


def test_replicas_may_start_together_on_an_empty_database(store_url):
    def start(user):
        with Store(store_url) as replica:
            replica.put(make_record(user))

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(start, range(6)))
    with Store(store_url) as store:
        assert store.count_records() == 6


def test_largest_record_takes_at_most_8_kb_on_disk(sqlite_url, tmp_path, profiles):
    profile = profiles[0].to_bytes()
    weights = bytes(MAX_RECORD_BYTES - len(profile))
    with Store(sqlite_url) as store:
        store.put(*(replace(make_record(user), profile=profile, weights=weights) for user in range(200)))
    assert sum(path.stat().st_size for path in tmp_path.iterdir()) <= 200 * 8000
    with pytest.raises(StoreError, match="over the limit"):
        replace(make_record(0), weights=bytes(MAX_RECORD_BYTES))


def test_sqlite_files_are_private_and_contain_no_deleted_profile(sqlite_url, tmp_path):
    with Store(sqlite_url) as store:
        store.put(make_record("alice"), make_record("bob"))
        store.delete(make_record("alice").key)
        content = b"".join(path.read_bytes() for path in tmp_path.iterdir())
        assert (b"alice" in content, b"bob" in content) == (False, True)
        assert os.name != "posix" or {path.stat().st_mode & 0o777 for path in tmp_path.iterdir()} == {0o600}


def test_unknown_schema_version_is_rejected(sqlite_url, tmp_path):
    Store(sqlite_url).close()
    with closing(sqlite3.connect(tmp_path / "users.db")) as database, database:
        database.execute("UPDATE voicekin_schema SET version = 2")
    with pytest.raises(StoreError, match="schema is version 2"):
        Store(sqlite_url)


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("users.db", "URL is sqlite:///FILE"),
        ("other://user:hunter2@/db", "URL is sqlite:///FILE"),
        ("sqlite://", "is a file"),
        ("sqlite:///missing/users.db", "No such file"),
        ("sqlite:///notes.txt", "not a database"),
    ],
)
def test_invalid_url_raises_a_one_line_error(url, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "notes.txt").write_text("notes " * 100)
    with pytest.raises(StoreError, match=message) as raised:
        Store(url)
    assert not any(text in str(raised.value) for text in ("\n", "hunter2"))
    assert (tmp_path / "notes.txt").read_text() == "notes " * 100
