"""uvicorn's HTTP connection, bounded for the time in which no route and no key answers for it."""

import asyncio
import socket
from contextlib import suppress
from functools import partial
from typing import Any

import h11
from uvicorn.protocols.http.h11_impl import H11Protocol

from tutti_server.gateway.server.link import Link
from tutti_server.gateway.server.pending import Pending, hang_up
from tutti_server.gateway.settings import Limits


class Connection(H11Protocol):
    """Over h11, because uvicorn bounds a request's head only there."""

    def __init__(self, pending: Pending, limits: Limits, **given: Any) -> None:
        super().__init__(**given)
        self._pending, self._head_bytes = pending, limits.request_head_bytes
        self._opening: asyncio.Task[Any] | None = None
        self._authorized = False
        self.app_state = self.app_state | {"on_authorized": self._on_authorized}
        self.ws_protocol_class = partial(Link, pending)  # type: ignore[assignment]

    async def open(self, sock: socket.socket) -> None:
        """A connection is pending from here, since its TLS handshake too may never end."""
        self._opening = asyncio.current_task()
        self._pending.add(self)
        try:
            with suppress(OSError):
                await self.loop.connect_accepted_socket(lambda: self, sock, ssl=self.config.ssl)
        finally:
            self._opening = None
            if not self.transport:
                self._pending.discard(self)

    def drop(self) -> None:
        if self._opening:
            self._opening.cancel()
        else:
            hang_up(self.transport, flush=self._authorized)

    def _on_authorized(self) -> None:
        """A public or refused request leaves the connection pending, as its answer may never be read."""
        self._authorized = True
        self._pending.discard(self)

    def data_received(self, data: bytes) -> None:
        if self.conn.their_state is h11.SEND_BODY and self.cycle.response_complete:
            # The body of a refused upload. Many clients read the refusal only once they have sent it all.
            self._pending.add(self)
        super().data_received(data)

    def handle_websocket_upgrade(self, event: h11.Request) -> None:
        self._pending.discard(self)
        super().handle_websocket_upgrade(event)

    def on_response_complete(self) -> None:
        if not self.transport.is_closing():
            self._pending.add(self)
        super().on_response_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        self._pending.discard(self)
        super().connection_lost(exc)

    def send_400_response(self, msg: str) -> None:
        if self.conn.our_state not in (h11.IDLE, h11.SEND_RESPONSE):
            self.transport.close()
        elif len(self.conn.trailing_data[0]) > self._head_bytes:
            body = b"the URL and headers are over %d bytes; send long options in a form\n" % self._head_bytes
            head = b"HTTP/1.1 431 Request Header Fields Too Large\r\nconnection: close\r\ncontent-length: %d"
            self.transport.write(head % len(body) + b"\r\n\r\n" + body)
            self.transport.close()
        else:
            super().send_400_response(msg)
