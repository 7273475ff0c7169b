"""uvicorn's WebSocket connection: bounded outside its session, with a ping for routes and joined audio."""

import asyncio
from collections import deque
from collections.abc import Callable
from typing import Any

from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol
from websockets.frames import Frame, Opcode
from websockets.http11 import Request
from websockets.protocol import State

from tutti_server.gateway.server.pending import Pending, hang_up

_BINARY = Opcode.BINARY
_MOST_JOINED_BYTES = 16_000
#: Of one frame, while the client's answer to a close is awaited.
_MOST_CLOSING_BYTES = 2**17


class _Messages(asyncio.Queue[Any]):
    """Joins binary messages that wait. A step costs more than its audio, so a late loop can catch up."""

    _queue: deque[dict[str, Any]]
    joins = True

    def _put(self, item: dict[str, Any]) -> None:
        earlier, data = self._queue and self._queue[-1].get("bytes"), item.get("bytes")
        if self.joins and earlier and data and len(earlier) + len(data) <= _MOST_JOINED_BYTES:
            self._queue[-1]["bytes"] = earlier + data
        else:
            self._queue.append(item)


class Link(WebSocketsSansIOProtocol):
    """ASGI has no ping, so a route finds this as `state.link`."""

    _pinged_at = _answered_at = float("-inf")
    #: Set by a route while it waits to receive. It is offered a binary message that comes alone, and says
    #: whether it took it. That saves a turn of the loop, and the way through the queue and the middleware.
    take_binary: Callable[[bytes], bool] | None = None

    def __init__(self, pending: Pending, **given: Any) -> None:
        super().__init__(**given)
        self._pending = pending
        self._authorized = self._discarding = False
        pending.add(self)

    def drop(self) -> None:
        hang_up(self.transport, flush=self._authorized)

    def connection_lost(self, exc: Exception | None) -> None:
        self._pending.discard(self)
        super().connection_lost(exc)

    def handle_connect(self, event: Request) -> None:
        self.app_state = self.app_state | {"link": self, "on_authorized": self._on_authorized}
        self.queue = _Messages()
        super().handle_connect(event)

    def _on_authorized(self) -> None:
        self._authorized = True
        self._pending.discard(self)

    async def run_asgi(self) -> None:
        """uvicorn keeps the socket after the route has returned, until the client answers its close."""
        await super().run_asgi()
        if not self.disconnected:
            self.queue = _Messages()
            self._bound_closing()
            self._pending.add(self)

    def data_received(self, data: bytes) -> None:
        if not self._discarding:
            super().data_received(data)
            if self.close_sent:
                self._bound_closing()

    def _bound_closing(self) -> None:
        """A half-close, since a full one would reset the connection and could lose the last events."""
        self.frames.clear()
        if len(self.conn.reader.buffer) > _MOST_CLOSING_BYTES:
            self._discarding = True
            self.conn.reader.buffer.clear()
            if self.transport.can_write_eof() and not self.transport.is_closing():
                self.transport.write_eof()

    def handle_events(self) -> None:
        events = self.conn.events
        if len(events) == 1 and isinstance(frame := events[0], Frame) and frame.opcode is _BINARY:
            is_next = frame.fin and self.queue.empty() and not self.close_sent
            if is_next and self.take_binary and self.take_binary(bytes(frame.data)):
                events.clear()
                return
        super().handle_events()

    def keep_messages_apart(self) -> None:
        """For audio whose packets end where their messages do. Call it before accepting."""
        assert isinstance(self.queue, _Messages)
        self.queue.joins = False

    def handle_ping(self) -> None:
        if self.writable.is_set():
            super().handle_ping()
        else:
            # The pongs of a client that does not read would pile up.
            self.conn.data_to_send()

    def handle_bytes(self, event: Frame) -> None:
        if event.fin and not self.close_sent and self.queue.empty():
            # uvicorn would stop and restart reading for every message. Here only a second one stops it.
            self.queue.put_nowait({"type": "websocket.receive", "bytes": bytes(event.data)})
        else:
            super().handle_bytes(event)

    def is_present_since(self, time: float) -> bool:
        """Whether all that the client sent before this time of the loop has been read. Pings to find out."""
        if self._pinged_at < time and self.conn.state is State.OPEN and not self.transport.is_closing():
            self._pinged_at = self.loop.time()
            self.conn.send_ping(self._payload)
            self.transport.write(b"".join(self.conn.data_to_send()))
        return self._answered_at >= time and self.queue.empty()

    def handle_pong(self, event: Frame) -> None:
        if event.data == self._payload:
            self._answered_at = self._pinged_at
        super().handle_pong(event)

    @property
    def _payload(self) -> bytes:
        return self._pinged_at.hex().encode()
