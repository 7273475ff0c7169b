"""The listening socket, and the HTTP server over it."""

import asyncio
import errno
import ipaddress
import logging
import os
import socket
import ssl
import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

import uvicorn
from starlette.types import ASGIApp

from tutti_server.gateway.server.connection import Connection
from tutti_server.gateway.server.link import Link
from tutti_server.gateway.server.pending import Pending
from tutti_server.gateway.settings import Limits, Settings, StartError

log = logging.getLogger(__name__)

_BACKLOG = 2048
_GOODBYE_S = 5
_OUT_OF_FILES_S = 0.1


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        # uvicorn would close every socket on SIGTERM, before its finals are out.
        yield

    async def accept(self, sock: socket.socket, limits: Limits) -> None:
        """uvicorn would show a connection only after its TLS handshake. Closes the socket at the end."""
        loop, pending = asyncio.get_running_loop(), Pending(_most_pending(limits), limits.request_head_s)
        tasks = self.server_state.tasks
        with sock:
            sock.setblocking(False)
            while True:
                try:
                    client, _ = await loop.sock_accept(sock)
                except OSError as error:
                    await asyncio.sleep(0 if error.errno == errno.ECONNABORTED else _OUT_OF_FILES_S)
                    continue
                given = {"config": self.config, "server_state": self.server_state, "app_state": {}}
                tasks.add(task := loop.create_task(Connection(pending, limits, **given).open(client)))
                task.add_done_callback(tasks.discard)


def _most_pending(limits: Limits) -> int:
    """Most of the process's files are for the connections at work."""
    if sys.platform == "win32":
        return limits.connections_pending
    return min(limits.connections_pending, os.sysconf("SC_OPEN_MAX") // 4)


@asynccontextmanager
async def listen(
    app: ASGIApp, settings: Settings, shared_until: asyncio.Future[None] | None = None
) -> AsyncIterator[str]:
    """Serve `app` while the block runs, and give its URL. Raises StartError.

    With `shared_until`, other processes may listen on the port too, and get every newcomer from then on.
    """
    server = _Server(_config(app, settings))
    with bind(settings.host, settings.port, shared=bool(shared_until)) as sock:
        if hasattr(socket, "TCP_USER_TIMEOUT"):
            # Otherwise a peer that never reads keeps a closed connection's buffer and descriptor for ever.
            sock.setsockopt(
                socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, round(2000 * settings.limits.unread_s)
            )
        host, port = sock.getsockname()[:2]
        if not settings.has_keys and not ipaddress.ip_address(host).is_loopback:
            log.warning("listening beyond loopback with no --api-key: anyone who reaches the port can use it")
        serving = asyncio.create_task(server.serve([]))
        accepting = asyncio.create_task(server.accept(sock, settings.limits))
        if shared_until:
            shared_until.add_done_callback(lambda _: accepting.cancel())
        scheme = "https" if settings.tls_cert else "http"
        try:
            yield f"{scheme}://{f'[{host}]' if ':' in host else host}:{port}"
        finally:
            accepting.cancel()
            server.should_exit = True
            await asyncio.gather(serving, asyncio.wait([accepting]))


def bind(host: str, port: int, *, shared: bool = False) -> socket.socket:
    """Raises StartError."""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        sock = socket.create_server((host, port), family=family, backlog=_BACKLOG, reuse_port=shared)
    except (OSError, UnicodeError, TypeError) as error:
        if getattr(error, "errno", None) == errno.EADDRINUSE:
            raise StartError(
                f"port {port} is in use; stop the program that holds it, or choose another"
            ) from None
        raise StartError(
            f"cannot listen on {host!r}, port {port}: {error}; check --host and --port"
        ) from None
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return sock


def _config(app: ASGIApp, settings: Settings) -> uvicorn.Config:
    if settings.tls_key and not settings.tls_cert:
        raise StartError("--tls-key needs --tls-cert")
    config = uvicorn.Config(
        app,
        http="h11",
        h11_max_incomplete_event_size=settings.limits.request_head_bytes,
        ws=Link,
        ws_max_size=settings.limits.message_bytes,
        # Audio hardly deflates, and the attempt costs more than VAD.
        ws_per_message_deflate=False,
        lifespan="off",
        log_config=None,
        access_log=False,
        server_header=False,
        timeout_graceful_shutdown=_GOODBYE_S,
        ssl_certfile=settings.tls_cert,
        ssl_keyfile=settings.tls_key,
    )
    try:
        config.load()
    except (ssl.SSLError, OSError) as error:
        way_out = "give --tls-cert and --tls-key a PEM certificate and its key"
        raise StartError(f"cannot use the TLS files ({error}); {way_out}") from None
    return config
