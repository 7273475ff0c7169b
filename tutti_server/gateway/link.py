"""A WebSocket connection that can tell a client with nothing to send from one that is cut off."""

from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol
from websockets.frames import Frame
from websockets.http11 import Request
from websockets.protocol import State


class Link(WebSocketsSansIOProtocol):
    """ASGI has no ping, so a route finds this as `state.link`."""

    _pinged_at = _answered_at = float("-inf")

    def handle_connect(self, event: Request) -> None:
        self.app_state = self.app_state | {"link": self}
        super().handle_connect(event)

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
