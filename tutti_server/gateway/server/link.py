"""uvicorn's WebSocket connection, with a ping for routes and fewer steps for audio that has piled up."""

import asyncio
from collections import deque
from typing import Any

from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol
from websockets.frames import Frame
from websockets.http11 import Request
from websockets.protocol import State

_MOST_JOINED_BYTES = 16_000


class _Messages(asyncio.Queue[Any]):
    """Joins binary messages that wait. A step costs more than its audio, so a late loop can catch up."""

    _queue: deque[dict[str, Any]]

    def _put(self, item: dict[str, Any]) -> None:
        earlier, data = self._queue and self._queue[-1].get("bytes"), item.get("bytes")
        if earlier and data and len(earlier) + len(data) <= _MOST_JOINED_BYTES:
            self._queue[-1]["bytes"] = earlier + data
        else:
            self._queue.append(item)


class Link(WebSocketsSansIOProtocol):
    """ASGI has no ping, so a route finds this as `state.link`."""

    _pinged_at = _answered_at = float("-inf")

    def handle_connect(self, event: Request) -> None:
        self.app_state = self.app_state | {"link": self}
        self.queue = _Messages()
        super().handle_connect(event)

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
