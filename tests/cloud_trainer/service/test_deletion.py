"""Deletion of records, and the privacy of what the server stores and returns."""

import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
import sqlalchemy as sql

from cloud_trainer.service import serve
from cloud_trainer.service.database import StoreError
from cloud_trainer.service.store import Record, Store, derive_record_key
from edge_sdk.cloud import CloudClient
from edge_sdk.errors import CloudError
from tests.support.polling import wait_until

ALICE, BOB = b"a" * 32, b"b" * 32


def test_only_the_store_that_had_the_record_or_is_named_confirms_deletion(
    serve_stub, store_url, tmp_path, profiles, bundle_id
):
    with serve_stub(store=store_url) as server, CloudClient(server.address) as cloud:
        store_id = cloud.describe_store().store_id
        cloud.personalize(profiles[0], bundle_id, secret=ALICE, store_id=store_id)
        assert [cloud.describe_store(secret).holds_record for secret in (ALICE, BOB)] == [True, False]
    with serve_stub(store=f"sqlite:///{tmp_path / 'other.db'}") as server, CloudClient(server.address) as cloud:
        with pytest.raises(CloudError, match="store_id does not match"):
            cloud.personalize(profiles[0], bundle_id, secret=ALICE, store_id=store_id)
        for expected_store_id in ("", store_id):
            with pytest.raises(CloudError, match="never held"):
                cloud.delete_record(ALICE, store_id=expected_store_id)
    with serve_stub(store=store_url) as server, CloudClient(server.address) as cloud, Store(store_url) as store:
        cloud.delete_record(BOB, store_id=store_id)
        for _ in range(2):
            cloud.delete_record(ALICE)
        assert (store.count_records(), store.id) == (0, store_id)


def test_format_1_store_keeps_its_records_and_confirms_their_deletion(store_url):
    with Store(store_url) as store:
        store.put(record := Record(derive_record_key(ALICE), "space", b"profile", "bundle", b"weights"))
    engine = sql.create_engine(store_url.replace("postgresql:", "postgresql+psycopg:"))
    with engine.begin() as connection:
        for table in ("voicekin_identity", "voicekin_deletions"):
            connection.exec_driver_sql(f"DROP TABLE {table}")
    engine.dispose()
    with Store(store_url, create=False) as store:
        assert store.get(record.key) == record
        assert [store.delete(derive_record_key(secret)) for secret in (ALICE, ALICE, BOB)] == [True, True, False]
        assert store.filter_deleted(map(derive_record_key, (ALICE, BOB))) == [record.key]


def test_create_false_does_not_create_a_store(store_url, tmp_path):
    for _ in range(2):
        with pytest.raises(StoreError, match=r"no (voicekin )?store"):
            Store(store_url, create=False)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.usefixtures("short_backoff")
def test_backup_delays_the_deletion_but_no_other_call(serve_stub, sqlite_url, tmp_path, profiles, bundle_id):
    def is_in_files():
        return any(profiles[0].to_bytes()[:200] in path.read_bytes() for path in files)

    with serve_stub(store=sqlite_url) as server, CloudClient(server.address) as cloud:
        cloud.personalize(profiles[0], bundle_id, secret=ALICE)
        files = tmp_path / "users.db", tmp_path / "users.db-wal"
        with closing(sqlite3.connect(files[0])) as backup:
            backup.execute("BEGIN")
            assert backup.execute("SELECT count(*) FROM voicekin_records").fetchall() == [(1,)]
            with pytest.raises(CloudError, match="such as a backup"):
                cloud.delete_record(ALICE)
            # The store retries the scrub until the backup finishes.
            head = cloud.personalize(profiles[1], bundle_id, secret=BOB)
            assert cloud.fetch_head(BOB, bundle_id).onnx == head.onnx
            assert is_in_files()
        wait_until(lambda: not is_in_files())
        cloud.delete_record(ALICE)


def test_deletion_waits_for_a_pending_write(serve_stub, store_url, profiles, bundle_id, monkeypatch):
    writing, release, put = threading.Event(), threading.Event(), Store.put

    def put_slowly(store, *records):
        if records:
            writing.set()
            assert release.wait(60)
        put(store, *records)

    monkeypatch.setattr(Store, "put", put_slowly)
    with serve_stub(store=store_url) as server, CloudClient(server.address) as cloud, ThreadPoolExecutor(2) as executor:
        store_id = cloud.describe_store().store_id
        storing = executor.submit(cloud.personalize, profiles[0], bundle_id, secret=ALICE)
        assert writing.wait(60)
        deleting = executor.submit(cloud.delete_record, ALICE, store_id=store_id)
        time.sleep(0.3)  # a deletion that did not wait would finish during this sleep
        release.set()
        storing.result(), deleting.result()
        assert not cloud.describe_store(ALICE).holds_record


def test_responses_contain_pseudonyms_and_no_speaker_names(sqlite_url, stub_bundle, personalizer, bundle_id):
    profile, speakers = stub_bundle.bank.profiles[0], stub_bundle.bank.speakers
    (weights,) = personalizer.fit([profile])
    with (
        serve([stub_bundle], store=sqlite_url) as server,
        CloudClient(server.address) as cloud,
        Store(sqlite_url) as store,
    ):
        store.put(Record(derive_record_key(ALICE), profile.space_id, profile.to_bytes(), bundle_id, weights.to_bytes()))
        heads = cloud.personalize(profile, bundle_id), cloud.fetch_head(ALICE, bundle_id)
    manifest, files = stub_bundle.export_device_model()
    for head in heads:
        assert head.neighbours == tuple(f"speaker-{speakers.index(name) + 1}" for name in weights.neighbours)
        received = b"".join([head.onnx, manifest.to_json().encode(), *files.values()])
        assert not any(name.encode() in received for name in weights.neighbours)
