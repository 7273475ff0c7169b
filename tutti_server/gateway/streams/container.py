"""A stream whose bytes go through a decoder on their way to the session."""

import json
from collections.abc import Callable
from pathlib import Path

from tutti.errors import AudioError
from tutti.events import Ack, Error, Event
from tutti_server.batcher.batcher import Batcher
from tutti_server.gateway.inputs.decoder import Decoder, Piece, Then
from tutti_server.gateway.metrics.stats import Stats
from tutti_server.gateway.settings import Limits
from tutti_server.gateway.streams.inbox import Control, ControlMessage
from tutti_server.gateway.streams.stream import Stream
from tutti_server.session.options import Options
from tutti_server.session.session import Session
from tutti_server.session.source import Output

#: The most that the decoder is given at once, and that is taken between two acks.
_BITE_BYTES = 2**16


class ContainerStream(Stream):
    """The inbox is touched only while the decoder is hungry, which keeps controls in order with the audio."""

    def __init__(
        self,
        make_session: Callable[[Options], Session],
        options: Options,
        owner: str,
        batcher: Batcher,
        stats: Stats,
        limits: Limits,
        path: Path | None = None,
    ) -> None:
        # Only the header tells the rate and the channels. Until then, a session with no audio answers.
        super().__init__(make_session(options), owner, batcher, stats, limits)
        self._make_session = make_session
        self._decoder = Decoder(path, options, self._on_piece)
        self._piece: Piece | None = None
        self._hungry = False
        self._given_bytes = self._used_bytes = 0
        self._ack = Ack(bytes=0)
        self._last: Error | None = None

    def write(self, data: bytes) -> None:
        if self._hear() and data:
            self.received_bytes += len(data)
            self._keep(lambda: self._inbox.put_audio(data))

    def tick(self, now: float) -> None:
        self._acknowledge()
        super().tick(now)

    def stop(self, code: str, message: str, *, resent: bool = False) -> None:
        """Use all that the decoder holds: it is acknowledged, and a container's rest cannot be resent."""
        if self._takes_audio:
            self._close_input()
            self._last = Error(code=code, message=message, fatal=True)
            self._wake_pump()

    def close(self) -> None:
        self._decoder.close()
        super().close()

    def _has_backlog(self) -> bool:
        return not self._hungry or super()._has_backlog()

    def _can_take(self) -> bool:
        if self.over:
            return False
        return self._piece is not None or (self._hungry and (bool(self._inbox) or not self._takes_audio))

    def _on_piece(self, piece: Piece) -> None:
        self._piece = piece
        self._wake_pump()

    def _take_from_inbox(self) -> list[Output]:
        piece, self._piece = self._piece, None
        if piece:
            return self._take_piece(piece)
        item = self._inbox.take(_BITE_BYTES) if self._inbox else ControlMessage(Control.END)
        if not isinstance(item, bytes) and item.control is Control.CONFIGURE:
            return self._session.configure(json.loads(item.changes or "{}"))
        if not isinstance(item, bytes) and item.control is Control.FINALIZE:
            self._acknowledge()
            return self._session.finalize()
        if not isinstance(item, bytes):
            self._close_input()
            if not self._given_bytes:
                return self._session.end(self._last)
            item = b""
        self._given_bytes += len(item)
        self._hungry = False
        self._decoder.go_on(item)
        return []

    def _take_piece(self, piece: Piece) -> list[Output]:
        self._hungry = piece.then is Then.HUNGRY
        if piece.then is Then.MORE:
            self._decoder.go_on()
        else:
            self._used_bytes = self._given_bytes
        if piece.then is Then.OVER or self._used_bytes - self._ack.bytes >= _BITE_BYTES:
            self._acknowledge()
        outputs = self._feed(piece) if self._decoder.options and (piece.pcm or self._hungry) else []
        return outputs + self._finish() if piece.then is Then.OVER else outputs

    def _feed(self, piece: Piece) -> list[Output]:
        if self._session.options.encoding == "container" and self._decoder.options:
            self._adopt(self._make_session(self._decoder.options))
        # How much audio the waiting bytes hold is not known: at least as much as PCM of their size.
        waiting_bytes = self._inbox.waiting_bytes + (piece.then is not Then.HUNGRY)
        return self._session.feed(piece.pcm, self._loop.time(), waiting_bytes)

    def _adopt(self, session: Session) -> None:
        for source in self._session.sources:
            self._batcher.close(source)
        self._session = session
        for source in session.sources:
            self._batcher.open(source, self._take)

    def _finish(self) -> list[Output]:
        error, warning = self._decoder.error, self._decoder.warning
        if error and not isinstance(error, AudioError):
            raise error
        self._close_input()
        if error and not self._last:
            self._last = Error(code="bad_audio", message=str(error), fatal=True)
        notes: list[Output] = []
        if warning and not self._last:
            notes.append(Error(code="damaged_audio", message=warning, fatal=False))
        return [*notes, *self._session.end(self._last)]

    def _acknowledge(self) -> None:
        if self._used_bytes > self._ack.bytes:
            self._emit(self._ack)

    def _emit(self, event: Event) -> None:
        if isinstance(event, Ack):
            # The session counts decoded bytes, and the client its own.
            event = self._ack = Ack(bytes=self._used_bytes, settled=event.settled)
        super()._emit(event)
