"""Starts the gRPC, Connect and metrics ports, and shuts them down gracefully."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Final

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection
from prometheus_client import make_asgi_app

from cloud_trainer.bundle import Bundle
from cloud_trainer.personalization import Personalizer
from cloud_trainer.service.batching import Batcher
from cloud_trainer.service.http_server import IDLE_TIMEOUT_S, Listener, run_http_server
from cloud_trainer.service.interceptor import MAX_REQUEST_BYTES, AdmissionInterceptor
from cloud_trainer.service.metrics import Metrics
from cloud_trainer.service.security import Security, ServiceError
from cloud_trainer.service.servicer import SERVICE, ServedBundle, Servicer
from cloud_trainer.service.store import Store
from cloud_trainer.service.web import create_web_application
from edge_sdk.cloud import voicekin_pb2_grpc

SERVICE_NAME: Final = SERVICE.full_name

_HEALTH_THREADS: Final = 32
_MAX_DESCRIPTORS: Final = 2**16
_RESERVED_DESCRIPTORS: Final = 64  # for the store, the metrics port and the process itself
_MAX_METRICS_CONNECTIONS: Final = 16
_MIN_PING_INTERVAL_MS: Final = 5000


@dataclass(frozen=True)
class Server:
    """The addresses of a running server."""

    address: str
    """HOST:PORT, for gRPC."""
    metrics_url: str | None
    web_url: str | None
    """The base URL for Connect clients, such as browsers."""


@contextmanager
def serve(
    bundles: Sequence[Bundle] | None = None,
    *,
    host: str = "127.0.0.1",
    port: int = 0,
    web_port: int | None = None,
    web_origins: Sequence[str] = (),
    store: str | None = None,
    security: Security | None = None,
    personalizer: Callable[[Bundle], Personalizer] = Personalizer,
    max_calls: int = 128,
    drain_s: float = 20,
    metrics_host: str = "127.0.0.1",
    metrics_port: int | None = None,
    whisper: Path | None = None,
    on_download: Callable[[str], None] | None = None,
) -> Iterator[Server]:
    """Run a server for the duration of the `with` block.

    Args:
        bundles: The bundles to serve, newest first. Defaults to the starter.
        host: The address to listen on. A non-loopback address requires TLS and tokens, or a proxy, in `security`.
        port: The gRPC port. For every port, 0 selects a free one.
        web_port: The port for browsers, which use the Connect protocol.
        web_origins: The origins that may call `web_port`, such as "https://app.example".
        store: The SQLAlchemy URL of the database for the profiles that users ask to store. If None, nothing is stored.
        security: The TLS certificate and bearer tokens, for `port` and `web_port`.
        personalizer: A factory for each bundle's `Personalizer`, which sets the settings and the torch device.
        max_calls: The maximum number of concurrent calls per method, over both ports.
        drain_s: The time that open calls have to finish when the block exits.
        metrics_host: The address for `metrics_port`.
        metrics_port: The port for Prometheus metrics.
        whisper: A directory with Whisper's weights, for a bundle that would otherwise download them.
        on_download: Called with a message before pretrained weights are downloaded.

    Raises:
        ServiceError: A port is in use, or the host, a key, a token or an origin is invalid.
        StoreError: The store cannot be opened.
    """
    if web_origins and web_port is None:
        raise ServiceError("--web-origin has no effect without --web-port")
    security = security or Security()
    security.check_host(host)
    credentials, authorize, metrics = security.load_credentials(), security.load_authorizer(), Metrics()
    max_connections = _compute_connection_limit(port_count=1 if web_port is None else 2)
    with ExitStack() as stack:
        record_store = None if store is None else stack.enter_context(Store(store))
        served_bundles = []
        for bundle in bundles or [Bundle.load(None)]:
            bundle_personalizer = personalizer(bundle)
            manifest, files = bundle.export_device_model(whisper=whisper, on_download=on_download)
            batcher = stack.enter_context(closing(Batcher(bundle_personalizer.fit)))
            served_bundles.append(ServedBundle(manifest, files, bundle_personalizer, batcher))
        servicer = stack.enter_context(closing(Servicer(served_bundles, record_store, metrics)))
        metrics_url = None
        if metrics_port is not None:
            listener = stack.enter_context(_listen_http(metrics_host, metrics_port, _MAX_METRICS_CONNECTIONS))
            metrics_url = f"http://{_format_address(metrics_host, listener.getsockname()[1])}/metrics"
            stack.enter_context(run_http_server(make_asgi_app(metrics.registry), listener, drain_s=1))

        interceptor = stack.enter_context(closing(AdmissionInterceptor(authorize, metrics, max_calls)))
        health_executor = stack.enter_context(ThreadPoolExecutor(_HEALTH_THREADS, "voicekin-health"))
        server = grpc.server(health_executor, interceptors=[interceptor], options=_build_grpc_options(max_connections))
        voicekin_pb2_grpc.add_PersonalizationServicer_to_server(servicer, server)
        health_servicer = health.HealthServicer()
        health_servicer.set(SERVICE_NAME, health_pb2.HealthCheckResponse.SERVING)
        health_pb2_grpc.add_HealthServicer_to_server(health_servicer, server)
        reflection.enable_server_reflection([SERVICE_NAME, health.SERVICE_NAME, reflection.SERVICE_NAME], server)

        address = _listen_grpc(server, host, port, credentials)
        server.start()
        stack.callback(lambda: server.stop(drain_s).wait())
        web_url = None
        if web_port is not None:
            application = create_web_application(servicer, interceptor, web_origins)
            listener = stack.enter_context(_listen_http(host, web_port, max_connections))
            web_url = f"{'https' if credentials else 'http'}://{_format_address(host, listener.getsockname()[1])}"
            tls_files = {"tls_certificate": security.tls_certificate, "tls_key": security.tls_key}
            stack.enter_context(run_http_server(application, listener, drain_s=drain_s, **tls_files))
            stack.callback(server.stop, drain_s)  # non-blocking, so both ports drain concurrently
        stack.callback(health_servicer.enter_graceful_shutdown)
        yield Server(address, metrics_url, web_url)


def _compute_connection_limit(port_count: int) -> int:
    """Split the process's file descriptors among the ports, so that one port's connections cannot stop another."""
    descriptor_limit = os.sysconf("SC_OPEN_MAX") if os.name == "posix" else -1
    if not 0 < descriptor_limit < _MAX_DESCRIPTORS:
        descriptor_limit = _MAX_DESCRIPTORS
    return max(1, (descriptor_limit - _RESERVED_DESCRIPTORS) // port_count)


def _build_grpc_options(max_connections: int) -> list[tuple[str, int]]:
    return [
        ("grpc.so_reuseport", 0),  # otherwise a second server would silently share the port
        ("grpc.max_receive_message_length", MAX_REQUEST_BYTES),
        ("grpc.max_allowed_incoming_connections", max_connections),
        ("grpc.server_handshake_timeout_ms", int(1000 * IDLE_TIMEOUT_S)),
        # CloudClient sends a keepalive ping every 10 s, which gRPC's default policy can answer with GOAWAY.
        ("grpc.http2.min_ping_interval_without_data_ms", _MIN_PING_INTERVAL_MS),
        ("grpc.keepalive_permit_without_calls", 1),
        # These release the slot of a client that disappears, or that stalls with no deadline.
        ("grpc.keepalive_time_ms", 60_000),
        ("grpc.max_connection_age_ms", 300_000),
        ("grpc.max_connection_age_grace_ms", 120_000),
    ]


def _format_address(host: str, port: int) -> str:
    return f"[{host.strip('[]')}]:{port}" if ":" in host else f"{host}:{port}"


def _listen_grpc(server: grpc.Server, host: str, port: int, credentials: grpc.ServerCredentials | None) -> str:
    address = _format_address(host, port)
    try:
        port = server.add_secure_port(address, credentials) if credentials else server.add_insecure_port(address)
    except RuntimeError:
        raise _create_bind_error(address) from None
    return _format_address(host, port)


def _listen_http(host: str, port: int, max_connections: int) -> Listener:
    try:
        return Listener(host.strip("[]"), port, max_connections=max_connections)
    except OSError:
        raise _create_bind_error(_format_address(host, port)) from None


def _create_bind_error(address: str) -> ServiceError:
    return ServiceError(f"cannot listen on {address}: it is in use, or not an address of this machine")
