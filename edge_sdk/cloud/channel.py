"""The connection to a server: verified TLS, except on loopback or when the caller opts out."""

import re
from ipaddress import ip_address
from pathlib import Path
from typing import Final

import grpc

from edge_sdk.errors import CloudError

TOKEN: Final = re.compile(r"[!-~]+")
"""The characters of a bearer token that a header can carry."""

_ADDRESS: Final = re.compile(r"(?P<host>[\w.-]+|\[[0-9a-fA-F:.]+\])(:(?P<port>\d{1,5}))?", re.ASCII)
_OPTIONS: Final = (
    # By default, reconnection backs off for up to two minutes, and new clients share that state.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    ("grpc.use_local_subchannel_pool", 1),
    # A NAT timeout or a change of network leaves a half-open connection, which gRPC would use indefinitely.
    # So an idle connection is closed, and an active one is dropped when a keepalive ping times out.
    ("grpc.client_idle_timeout_ms", 2000),
    ("grpc.keepalive_time_ms", 10_000),
    ("grpc.keepalive_timeout_ms", 15_000),
    ("grpc.http2.ping_timeout_ms", 15_000),  # some versions of gRPC use only this option
    ("grpc.keepalive_permit_without_calls", 1),
)


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def open_channel(address: str, *, insecure: bool, root_certificates: bytes | str | Path | None) -> grpc.Channel:
    match = _ADDRESS.fullmatch(address)
    if not match or int(match["port"] or 0) > 65535:
        raise CloudError(f"a server's address is HOST:PORT, such as localhost:50051, not {address!r}")
    if insecure and root_certificates is not None:
        raise CloudError("pass root_certificates (--ca) or insecure=True (--insecure), not both")
    loopback = is_loopback(match["host"])
    target = f"dns:///{address}"  # so that no host is read as another of gRPC's schemes
    options = [*_OPTIONS, ("grpc.enable_http_proxy", int(not loopback))]  # a proxy would see loopback's plain text
    if insecure or (loopback and root_certificates is None):
        return grpc.insecure_channel(target, options)
    if isinstance(root_certificates, str | Path):
        try:
            root_certificates = Path(root_certificates).read_bytes()
        except OSError as error:
            raise CloudError(f"cannot read the root certificates in {error.filename}: {error.strerror}") from error
    if root_certificates is not None and b"-----BEGIN" not in root_certificates:
        raise CloudError("the root certificates are not in PEM format")
    return grpc.secure_channel(target, grpc.ssl_channel_credentials(root_certificates), options)


def add_tls_hint(details: str) -> str:
    """Prefix gRPC's `details` of a connection failure with a hint, if only one side appears to use TLS."""
    if "WRONG_VERSION_NUMBER" in details:
        return f"it does not use TLS, so omit --ca (root_certificates) or pass --insecure; {details}"
    was_closed = re.search(
        r"failed to connect.*(socket closed|reset by peer|end of tcp stream)", details, re.IGNORECASE
    )
    if was_closed and "handshake" not in details.lower():
        return (
            f"it closed the connection, so it may need TLS: pass --ca (root_certificates), and no --insecure; {details}"
        )
    return details
