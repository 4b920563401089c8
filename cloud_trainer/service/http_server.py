"""Runs an ASGI application on uvicorn, with the connection limit and the idle timeout that uvicorn lacks."""

import asyncio
import socket
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, Final, cast
from weakref import WeakValueDictionary

import uvicorn
from starlette.types import ASGIApp, Message, Receive, Scope, Send

IDLE_TIMEOUT_S: Final = 30
"""The time that a client has to finish its TLS handshake and send a complete request."""


class Listener(socket.socket):
    """A listening socket that limits the connections that asyncio accepts from it, and closes idle ones.

    A connection is idle unless a complete request on it awaits its response. The checks are at the socket level because
    asyncio accepts its whole backlog, and performs TLS handshakes, before uvicorn sees a connection.
    """

    def __init__(self, host: str, port: int, *, max_connections: int) -> None:
        """Bind to `host`. As in gRPC, the address `::` also accepts IPv4."""
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        super().__init__(fileno=socket.create_server((host, port), family=family, dualstack_ipv6=host == "::").detach())
        self._max_connections = max_connections
        self._connections = WeakValueDictionary[object, socket.socket]()
        self._idle_timers: dict[socket.socket, asyncio.TimerHandle] = {}
        self._has_just_evicted = False

    def accept(self) -> tuple[socket.socket, Any]:
        """Accept a connection. At the limit, evict the longest-idle one, or if none is idle close the new one."""
        if self._has_just_evicted:
            self._has_just_evicted = False
            raise BlockingIOError  # ends asyncio's accept loop for this iteration, so that it can close the descriptor
        connection, address = super().accept()
        if self._is_at_limit():
            if not self._idle_timers:
                connection.close()
                raise BlockingIOError
            self._disconnect(next(iter(self._idle_timers)))
            self._has_just_evicted = True
        with suppress(OSError):  # the client may have disconnected already
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        self._connections[connection.getsockname()[:2], address[:2]] = connection
        self._start_idle_timer(connection)
        return connection, address

    async def track_request(self, application: ASGIApp, scope: Scope, receive: Receive, send: Send) -> None:
        """Run `application`, with the idle timer stopped from the end of the request until the end of the response."""
        if (connection := self._connections.get((scope["server"], scope["client"]))) is None:
            return  # it has been closed

        async def receive_and_track() -> Message:
            message = await receive()
            if not message.get("more_body"):
                self._stop_idle_timer(connection)
            return message

        try:
            await application(scope, receive_and_track, send)
        finally:
            self._start_idle_timer(connection)

    def _is_at_limit(self) -> bool:
        if len(self._connections) >= self._max_connections:
            for key in [key for key, connection in self._connections.items() if connection.fileno() == -1]:
                self._stop_idle_timer(self._connections.pop(key))
        return len(self._connections) >= self._max_connections

    def _start_idle_timer(self, connection: socket.socket) -> None:
        self._stop_idle_timer(connection)
        loop = asyncio.get_running_loop()
        self._idle_timers[connection] = loop.call_later(IDLE_TIMEOUT_S, self._disconnect, connection)

    def _stop_idle_timer(self, connection: socket.socket) -> None:
        if timer := self._idle_timers.pop(connection, None):
            timer.cancel()

    def _disconnect(self, connection: socket.socket) -> None:
        """Shut `connection` down. Its asyncio transport then reads EOF and closes the descriptor."""
        self._stop_idle_timer(connection)
        with suppress(OSError):  # already closed
            connection.shutdown(socket.SHUT_RDWR)


@contextmanager
def run_http_server(
    application: ASGIApp,
    listener: Listener,
    *,
    drain_s: float,
    tls_certificate: Path | None = None,
    tls_key: Path | None = None,
) -> Iterator[None]:
    """Serve `application` on a background thread. On exit, wait up to `drain_s` seconds for open requests."""
    config = uvicorn.Config(
        partial(listener.track_request, application),
        interface="asgi3",
        lifespan="off",
        ws="none",
        proxy_headers=False,  # `scope["client"]` must be the socket's peer address
        ssl_certfile=tls_certificate,
        ssl_keyfile=tls_key,
        timeout_graceful_shutdown=cast(int, drain_s),
        log_config=None,
        access_log=False,  # it would record client addresses
        server_header=False,
    )
    config.load()
    server = uvicorn.Server(config)
    with ThreadPoolExecutor(1, "voicekin-http") as executor:
        # Only the selector loop calls `Listener.accept`.
        running = executor.submit(asyncio.run, server.serve([listener]), loop_factory=asyncio.SelectorEventLoop)
        try:
            yield
        finally:
            server.should_exit = True
            running.result()
