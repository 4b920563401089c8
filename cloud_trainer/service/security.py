"""TLS and bearer-token configuration."""

import base64
import hashlib
import re
import ssl
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Final

import grpc

from edge_sdk.cloud.channel import TOKEN, is_loopback
from edge_sdk.errors import VoicekinError

MIN_TOKEN_LENGTH: Final = 16

_CERTIFICATE: Final = re.compile(rb"-----BEGIN [A-Z0-9 ]*CERTIFICATE-----([^-]*)")
# The DER-encoded algorithm identifiers of the key types that gRPC clients accept.
_KEY_ALGORITHM_OIDS: Final = (
    bytes.fromhex("06092a864886f70d010101"),  # RSA
    bytes.fromhex("06072a8648ce3d020106082a8648ce3d030107"),  # ECDSA on P-256
    bytes.fromhex("06072a8648ce3d020106052b81040022"),  # ECDSA on P-384
)


class ServiceError(VoicekinError):
    """The server cannot start with the given configuration."""


@dataclass(frozen=True, kw_only=True)
class Security:
    """A server's TLS certificate and bearer tokens. Without them it listens only on loopback, or behind a proxy."""

    tls_certificate: Path | None = None
    """The certificate chain in PEM format, leaf first."""
    tls_key: Path | None = None
    token_file: Path | None = None
    """One bearer token a line. A line that starts with # is a comment."""
    behind_proxy: bool = False
    """Asserts that a reverse proxy provides whichever of TLS and tokens is not configured here."""

    def check_host(self, host: str) -> None:
        """Raise `ServiceError` if listening on `host` would expose the server without TLS and tokens."""
        if not (is_loopback(host) or self.behind_proxy or (self.tls_certificate and self.token_file)):
            raise ServiceError(
                f"{host} is not loopback, so it needs TLS and tokens (--tls-certificate, --tls-key and --token-file),"
                " or --behind-proxy if a proxy provides them"
            )

    def load_credentials(self) -> grpc.ServerCredentials | None:
        """Return gRPC's TLS credentials, or None without a certificate. An unusable pair raises `ServiceError`."""
        certificate, key = self.tls_certificate, self.tls_key
        if not certificate and not key:
            return None
        if not certificate or not key:
            raise ServiceError("TLS needs both a certificate and its key")
        try:
            # gRPC would report an invalid pair only as a bind failure.
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(certificate, key, password="")
            pair = key.read_bytes(), certificate.read_bytes()
        except OSError as error:
            raise ServiceError(
                f"{certificate} and {key} are not a PEM certificate and its unencrypted key: {error.strerror}"
            ) from error
        leaf_certificate = base64.b64decode(_CERTIFICATE.findall(pair[1])[0])
        if not any(oid in leaf_certificate for oid in _KEY_ALGORITHM_OIDS):
            raise ServiceError(
                f"no gRPC client could connect with the key in {certificate}: use RSA, or ECDSA on P-256 or P-384,"
                " and not Ed25519 or P-521"
            )
        return grpc.ssl_server_credentials([pair])

    def load_authorizer(self) -> Callable[[str], bool]:
        """Read `token_file`, and return a function that validates an `authorization` header."""
        if not self.token_file:
            return lambda _: True
        digests = set(map(_hash_token, _read_tokens(self.token_file)))  # comparing hashes avoids a timing leak

        def authorize(header: str) -> bool:
            scheme, _, token = header.partition(" ")
            return scheme.lower() == "bearer" and _hash_token(token) in digests

        return authorize


def _hash_token(token: str) -> bytes:
    return hashlib.sha256(token.encode(errors="replace")).digest()


def _read_tokens(path: Path) -> list[str]:
    try:
        lines = path.read_text("utf-8-sig", errors="replace").splitlines()
    except OSError as error:
        raise ServiceError(f"cannot read the tokens in {path}: {error.strerror}") from error
    tokens = {number: line for number, line in enumerate(map(str.strip, lines), 1) if line and line[0] != "#"}
    for number, token in tokens.items():
        if len(token) < MIN_TOKEN_LENGTH or not TOKEN.fullmatch(token):
            raise ServiceError(f"{path}:{number}: a token is {MIN_TOKEN_LENGTH} or more ASCII characters, no spaces")
    if not tokens:
        raise ServiceError(f"{path} contains no token")
    return list(tokens.values())
