"""Stores written by earlier releases, served with a bundle whose space differs from theirs."""

import json
import os
import shutil
from pathlib import Path

import pytest

from cloud_trainer.service.store import Store, derive_record_key
from edge_sdk.cloud import CloudClient
from edge_sdk.errors import ModelError


@pytest.fixture(params=["format-1", "format-2"])
def released_secret(request, tmp_path):
    """Copies a released store to `sqlite_url`, and returns the secret of its only record."""
    if "VOICEKIN_RELEASED" not in os.environ:
        pytest.skip("needs data of earlier releases: set VOICEKIN_RELEASED")
    directory = Path(os.environ["VOICEKIN_RELEASED"], request.param)
    shutil.copyfile(directory / "users.db", tmp_path / "users.db")
    credentials = json.loads((directory / "user/voicekin-record.json").read_text())
    return bytes.fromhex(credentials.get("receipts", [credentials])[0]["secret"])


def test_released_record_is_kept_until_its_user_replaces_and_deletes_it(
    released_secret, serve_stub, sqlite_url, profiles, bundle_id, is_head_of
):
    with Store(sqlite_url, create=False) as store:
        original = store.get(derive_record_key(released_secret))
    assert original.weights
    with serve_stub(store=sqlite_url) as server, CloudClient(server.address) as cloud, Store(sqlite_url) as store:
        assert cloud.describe_store(released_secret).holds_record
        with pytest.raises(ModelError, match="personalize again"):
            cloud.fetch_head(released_secret, bundle_id)
        assert store.get(original.key) == original

        cloud.personalize(profiles[0], bundle_id, secret=released_secret)
        assert is_head_of(cloud.fetch_head(released_secret, bundle_id), profiles[0])
        assert store.count_records() == 1
        cloud.delete_record(released_secret)
        assert store.count_records() == 0


def test_released_record_of_another_space_can_be_deleted(released_secret, serve_stub, sqlite_url):
    with serve_stub(store=sqlite_url) as server, CloudClient(server.address) as cloud:
        cloud.delete_record(released_secret)
        assert not cloud.describe_store(released_secret).holds_record
