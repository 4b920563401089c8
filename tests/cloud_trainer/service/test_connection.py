"""Silently dropped connections, and TLS mismatches between client and server."""

import select
import socket
import threading
import time
from contextlib import ExitStack, suppress

import pytest

from cloud_trainer.service import Security, ServiceError
from edge_sdk.cloud import CloudClient
from edge_sdk.errors import CloudError


class TcpProxy:
    """Forwards connections to a loopback server, and can drop them with no FIN or RST, as a NAT router does."""

    def __init__(self, address):
        host, port = address.split(":")
        self.server, self.listener = (host, int(port)), socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self.listener.getsockname()[1]}"
        self.peers, self.is_running = {}, True

    def drop_connections(self):
        self.peers.clear()

    def run(self):
        with self.listener, ExitStack() as sockets:
            while self.is_running:
                for ready in select.select([self.listener, *self.peers], [], [], 0.05)[0]:
                    with suppress(KeyError, OSError):
                        if ready is self.listener:
                            downstream = sockets.enter_context(ready.accept()[0])
                            upstream = sockets.enter_context(socket.create_connection(self.server))
                            self.peers |= {downstream: upstream, upstream: downstream}
                        elif data := ready.recv(2**16):
                            self.peers[ready].sendall(data)
                        else:
                            del self.peers[self.peers.pop(ready)]


@pytest.fixture
def proxy(stub_server):
    proxy = TcpProxy(stub_server.address)
    (thread := threading.Thread(target=proxy.run)).start()
    yield proxy
    proxy.is_running = False
    thread.join()


def test_call_on_a_dropped_connection_reconnects(proxy):
    with CloudClient(proxy.address, timeout_s=50) as cloud:
        manifest = cloud.describe_model()
        proxy.drop_connections()
        assert cloud.describe_model() == manifest


@pytest.mark.parametrize("pause_s", [0, 5], ids=["at once", "after a pause"])
def test_client_with_a_short_timeout_reconnects_on_a_later_call(proxy, pause_s):
    with CloudClient(proxy.address, timeout_s=2) as cloud:
        manifest, response = cloud.describe_model(), None
        proxy.drop_connections()
        for _ in range(20):
            time.sleep(pause_s)
            with suppress(CloudError):
                response = cloud.describe_model()
                break
    assert response == manifest


CURVE = "ec -pkeyopt ec_paramgen_curve:"


@pytest.mark.parametrize("key_type", ["rsa:2048", f"{CURVE}P-256", f"{CURVE}P-384"])
def test_supported_key_types_complete_a_handshake(serve_stub, create_certificate, bundle_id, key_type):
    security = Security(**create_certificate(key_type=key_type))
    with (
        serve_stub(security=security) as server,
        CloudClient(server.address, root_certificates=security.tls_certificate) as cloud,
    ):
        assert cloud.describe_model().bundle_id == bundle_id


@pytest.mark.parametrize("key_type", ["ed25519", "ed448", "rsa-pss", f"{CURVE}P-521"])
def test_unsupported_key_types_are_rejected(serve_stub, create_certificate, key_type):
    with (
        pytest.raises(ServiceError, match=r"server\.pem: use RSA, or ECDSA"),
        serve_stub(security=Security(**create_certificate(key_type=key_type))),
    ):
        pass


def get_error_message(address, ca_file=None):
    with CloudClient(address, root_certificates=ca_file) as cloud, pytest.raises(CloudError) as raised:
        cloud.describe_model()
    return str(raised.value)


def test_tls_mismatch_gets_a_hint(serve_stub, create_certificate, stub_server):
    security = Security(**create_certificate())
    with serve_stub(security=security) as tls_server:
        assert "may need TLS" in get_error_message(tls_server.address)
    assert "TLS" not in get_error_message(tls_server.address)
    assert "does not use TLS" in get_error_message(stub_server.address, security.tls_certificate)
