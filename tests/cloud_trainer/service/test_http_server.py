"""Idle connections, the connection limit and TCP options of the HTTP ports."""

import os
import socket
import time
from contextlib import ExitStack, suppress
from urllib.parse import urlsplit

import pytest

from cloud_trainer.service import Security
from cloud_trainer.service.http_server import Listener
from edge_sdk.cloud import CloudClient
from tests.cloud_trainer.service.connect_client import SERVICE_PATH, call_unary, open_stream, read_stream

HEADERS = f"POST {SERVICE_PATH}DescribeModel HTTP/1.1\r\nHost: test\r\nContent-Type: application/proto\r\n".encode()


@pytest.fixture
def short_idle_timeout(monkeypatch):
    for module in ("http_server", "server"):
        monkeypatch.setattr(f"cloud_trainer.service.{module}.IDLE_TIMEOUT_S", 0.5)


def connect(url):
    return socket.create_connection(("127.0.0.1", urlsplit(url).port), timeout=20)


def assert_closed_by_server(connection):
    """Read until EOF or a reset. A connection that stays open raises TimeoutError."""
    with suppress(ConnectionResetError):
        while connection.recv(2**16):
            pass


@pytest.mark.usefixtures("short_idle_timeout")
@pytest.mark.parametrize("use_tls", [False, True])
def test_every_port_closes_a_connection_that_sends_nothing(serve_stub, create_certificate, use_tls):
    security = Security(**create_certificate()) if use_tls else None
    with serve_stub(web_port=0, metrics_port=0, security=security) as server, ExitStack() as stack:
        urls = server.web_url, server.metrics_url, f"//{server.address}"
        for connection in [stack.enter_context(connect(url)) for url in urls]:
            assert_closed_by_server(connection)


@pytest.mark.usefixtures("short_idle_timeout")
@pytest.mark.parametrize(
    "prefix",
    [HEADERS, HEADERS + b"Content-Length: 9000\r\n\r\n", HEADERS + b"Content-Length: 0\r\n\r\n" + HEADERS],
    ids=["headers", "body", "second request"],
)
def test_slow_request_times_out_although_it_keeps_sending(serve_stub, prefix):
    with serve_stub(web_port=0) as server, connect(server.web_url) as connection:
        connection.sendall(prefix)
        with pytest.raises(ConnectionError):  # noqa: PT012
            for _ in range(400):
                connection.sendall(b"x")
                time.sleep(0.05)


@pytest.mark.usefixtures("short_idle_timeout")
def test_call_may_outlast_the_idle_timeout(serve_stub, blocking_personalizer, make_request, profiles):
    with (
        serve_stub(web_port=0, personalizer=lambda _: blocking_personalizer) as server,
        open_stream(server.web_url, "Personalize", make_request(profiles[0])) as call,
    ):
        assert blocking_personalizer.entered.wait(120)
        with connect(server.web_url) as idle:
            assert_closed_by_server(idle)
        blocking_personalizer.released.set()
        assert read_stream(call)[1] is None


def test_connection_limit_never_evicts_a_running_call(
    serve_stub, blocking_personalizer, make_request, profiles, monkeypatch
):
    monkeypatch.setattr("cloud_trainer.service.server._compute_connection_limit", lambda port_count: 2)
    with (
        serve_stub(web_port=0, personalizer=lambda _: blocking_personalizer) as server,
        open_stream(server.web_url, "Personalize", make_request(profiles[0])) as call,
    ):
        assert blocking_personalizer.entered.wait(120)
        with connect(server.web_url) as evicted:
            assert call_unary(server.web_url, "DescribeModel")[0] == 200
            assert_closed_by_server(evicted)
        blocking_personalizer.released.set()
        assert read_stream(call)[1] is None


def test_accepted_sockets_have_tcp_nodelay(serve_stub, monkeypatch):
    accept, options = Listener.accept, []

    def record_option(listener):
        connection, address = accept(listener)
        options.append(bool(connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)))
        return connection, address

    monkeypatch.setattr(Listener, "accept", record_option)
    with serve_stub(web_port=0) as server:
        assert call_unary(server.web_url, "DescribeModel")[0] == 200
    assert options == [True]


@pytest.mark.skipif(os.name != "posix", reason="needs RLIMIT_NOFILE")
def test_idle_connections_do_not_exhaust_file_descriptors(
    start_server_process, stub_bundle_directory, bundle_id, tmp_path
):
    preamble = "import resource; resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))"
    process, address = start_server_process("--bundle", stub_bundle_directory, "--web-port", 0, preamble=preamble)
    web_url = process.stdout.readline().split()[2]
    with ExitStack() as stack:
        for _ in range(300):
            stack.enter_context(connect(web_url))
        assert call_unary(web_url, "DescribeModel")[0] == 200
        with CloudClient(address) as cloud:
            assert cloud.describe_model().bundle_id == bundle_id
        for _ in range(300):
            stack.enter_context(connect(f"//{address}"))
        assert call_unary(web_url, "DescribeModel")[0] == 200
    assert (tmp_path / "serve.log").stat().st_size < 1000
