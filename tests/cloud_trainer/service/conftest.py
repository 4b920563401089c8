import os
import secrets
import subprocess
import threading
from functools import partial
from urllib.request import ProxyHandler, build_opener

import grpc
import numpy as np
import pytest
import sqlalchemy as sql

from cloud_trainer.personalization import Personalizer
from cloud_trainer.service import Security, serve
from cloud_trainer.service.servicer import assign_pseudonyms
from edge_sdk.cloud import CloudClient
from edge_sdk.cloud.voicekin_pb2 import PersonalizeRequest
from edge_sdk.cloud.voicekin_pb2_grpc import PersonalizationStub
from tests.support.polling import wait_until
from tests.support.profiles import make_profiles, run_head
from tests.support.stub_model import build_stub_bundle


@pytest.fixture(scope="session")
def serve_stub(stub_bundle):
    return partial(serve, [stub_bundle])


@pytest.fixture(scope="session")
def profiles():
    return make_profiles(10)


@pytest.fixture(scope="session")
def bundle_id(stub_bundle):
    return stub_bundle.manifest.bundle_id


@pytest.fixture(scope="session")
def personalizer(stub_bundle):
    return Personalizer(stub_bundle)


@pytest.fixture(scope="session")
def newer_bundle():
    """A bundle in the stub's space, whose scores are 0.25 higher."""
    return build_stub_bundle(score_offset=0.25)


@pytest.fixture(scope="session")
def is_head_of(personalizer):
    """A function that returns True if a served head equals the one fitted to a profile alone."""
    pseudonyms = assign_pseudonyms(personalizer.bundle.bank.speakers)

    def compare_head(head, profile):
        (weights,) = personalizer.fit([profile])
        scores_match = np.allclose(run_head(head.onnx), run_head(personalizer.head(weights)), atol=2e-3)
        return scores_match and head.neighbours == tuple(map(pseudonyms.get, weights.neighbours))

    return compare_head


@pytest.fixture(scope="session")
def make_request(stub_bundle):
    ids = {"bundle_id": stub_bundle.manifest.bundle_id, "space_id": stub_bundle.manifest.space_id}
    return lambda profile, **fields: PersonalizeRequest(**ids, profile=profile.to_bytes(), **fields)


@pytest.fixture(scope="session")
def wait_for_metric():
    """A function that blocks until a server's metrics contain a line."""

    def fetch_metrics(server):
        with build_opener(ProxyHandler({})).open(server.metrics_url) as response:
            return response.read().decode().splitlines()

    return lambda server, line: wait_until(lambda: line in fetch_metrics(server))


@pytest.fixture(scope="session")
def tokens():
    return "first-token-0123456789", "second-token-0123456789"


@pytest.fixture
def create_certificate(tmp_path):
    """A function that returns `Security`'s keyword arguments for a new self-signed certificate."""

    def create(name="server", subject="IP:127.0.0.1", key_type="ec -pkeyopt ec_paramgen_curve:P-256"):
        certificate, key = tmp_path / f"{name}.pem", tmp_path / f"{name}.key"
        command = f"openssl req -x509 -newkey {key_type} -nodes -days 1 -subj /CN=test -addext subjectAltName={subject}"
        subprocess.run([*command.split(), "-out", certificate, "-keyout", key], check=True, capture_output=True)
        return {"tls_certificate": certificate, "tls_key": key}

    return create


@pytest.fixture
def security(create_certificate, tokens, tmp_path):
    (tmp_path / "tokens").write_text(f"# the app\r\n{tokens[0]}\r\n\r\n  {tokens[1]} ", "utf-8-sig")
    return Security(**create_certificate(), token_file=tmp_path / "tokens")


@pytest.fixture
def cloud(stub_server):
    with CloudClient(stub_server.address) as client:
        yield client


@pytest.fixture
def short_backoff(monkeypatch):
    """Speeds up calls that are expected to fail. A short deadline would be flaky on a loaded machine."""
    monkeypatch.setattr("edge_sdk.cloud.client._RETRY_DELAYS_S", (0.01,) * 3)


@pytest.fixture
def grpc_stub(stub_server):
    with grpc.insecure_channel(stub_server.address) as channel:
        yield PersonalizationStub(channel)


@pytest.fixture
def sqlite_url(tmp_path):
    return f"sqlite:///{tmp_path / 'users.db'}"


@pytest.fixture
def postgres_url():
    """The URL of a new schema in the database at VOICEKIN_TEST_POSTGRES."""
    if "VOICEKIN_TEST_POSTGRES" not in os.environ:
        pytest.skip("needs PostgreSQL: set VOICEKIN_TEST_POSTGRES to a URL")
    url, schema = sql.make_url(os.environ["VOICEKIN_TEST_POSTGRES"]), f"test_{secrets.token_hex(8)}"
    engine = sql.create_engine(url.set(drivername="postgresql+psycopg"), isolation_level="AUTOCOMMIT")
    with engine.connect() as connection:
        connection.exec_driver_sql(f"CREATE SCHEMA {schema}")
        yield url.update_query_dict({"options": f"-csearch_path={schema}"}).render_as_string(hide_password=False)
        connection.exec_driver_sql(f"DROP SCHEMA {schema} CASCADE")
    engine.dispose()


@pytest.fixture(params=["sqlite_url", "postgres_url"])
def store_url(request):
    return request.getfixturevalue(request.param)


class BlockingPersonalizer(Personalizer):
    """Blocks in `fit` until `released` is set, so that a test can keep calls open."""

    def __init__(self, bundle):
        super().__init__(bundle)
        self.entered, self.released, self.batch_sizes = threading.Event(), threading.Event(), []

    def fit(self, profiles):
        self.batch_sizes.append(len(profiles))
        self.entered.set()
        assert self.released.wait(60)
        return super().fit(profiles)


@pytest.fixture
def blocking_personalizer(stub_bundle):
    return BlockingPersonalizer(stub_bundle)


@pytest.fixture
def start_server_process(spawn_python, tmp_path):
    """A function that runs `voicekin-cloud serve`, logging to serve.log, and returns the process and its address."""

    def start(*arguments, preamble="pass"):
        code = f"{preamble}; from cloud_trainer.cli import main; main()"
        with (tmp_path / "serve.log").open("w") as log:
            process = spawn_python("-c", code, "serve", "--port", 0, *arguments, stdout=subprocess.PIPE, stderr=log)
        line = process.stdout.readline()
        assert line.startswith("Serving"), (tmp_path / "serve.log").read_text()
        return process, line.split()[-1]

    return start
