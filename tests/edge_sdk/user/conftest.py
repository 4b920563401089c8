import socket
from contextlib import contextmanager

import pytest

from cloud_trainer.service import serve
from edge_sdk import CloudClient, Recognizer
from tests.support import SAMPLE_RATE
from tests.support.stub_model import build_stub_bundle


class RecordingClient(CloudClient):
    """A real client that records the profiles and the last secret that it was asked to send."""

    def __init__(self, address, **options):
        super().__init__(address, **options)
        self.profiles = []

    def personalize(self, profile, bundle_id, *, secret=None, **options):
        self.profiles.append(profile.to_bytes())
        self.secret = secret
        return super().personalize(profile, bundle_id, secret=secret, **options)


@pytest.fixture(autouse=True)
def isolate_environment(monkeypatch, tmp_path):
    for name in ("USER", "SERVER", "TOKEN", "MODEL"):
        monkeypatch.delenv(f"VOICEKIN_{name}", raising=False)
    monkeypatch.setattr("edge_sdk.cli.default_model.DOWNLOADED_MODEL", tmp_path / "downloaded")
    monkeypatch.setattr("edge_sdk.cloud.client._RETRY_DELAYS_S", (0.01,) * 3)


@pytest.fixture
def user(stub_recognizer, tmp_path):
    return stub_recognizer.user(tmp_path / "alice", history=True)


@pytest.fixture
def enrolled_user(user, target_clips):
    """`user` with the first six of `target_clips`, which is enough to personalize early."""
    user.enroll(target_clips[:6], sample_rate=SAMPLE_RATE)
    return user


@pytest.fixture(scope="session")
def upgraded_recognizer(upgraded_stub_model_directory):
    return Recognizer(upgraded_stub_model_directory)


@pytest.fixture(scope="session")
def storing_server(stub_bundle, tmp_path_factory):
    with serve([stub_bundle], store=f"sqlite:///{tmp_path_factory.mktemp('store')}/records.db") as server:
        yield server


@pytest.fixture
def cloud(stub_server):
    with RecordingClient(stub_server.address) as client:
        yield client


@pytest.fixture
def storing_cloud(storing_server):
    with RecordingClient(storing_server.address) as client:
        yield client


@pytest.fixture
def unreachable_cloud():
    """A client of a port that this test has bound, and on which nothing listens."""
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        with RecordingClient(f"127.0.0.1:{bound.getsockname()[1]}", timeout_s=0.05) as client:
            yield client


@pytest.fixture
def start_server(stub_bundle, tmp_path):
    """A function that returns a context manager: a client of a new server, whose store is the file `store_name`."""

    @contextmanager
    def start(store_name, *, newest=None, same_address_as=None, token=None, **options):
        bundles = [build_stub_bundle(**newest), stub_bundle] if newest else [stub_bundle]
        port = int(same_address_as.address.rpartition(":")[2]) if same_address_as else 0
        with (
            serve(bundles, store=store_name and f"sqlite:///{tmp_path / store_name}", port=port, **options) as server,
            RecordingClient(server.address, token=token) as client,
        ):
            yield client

    return start
