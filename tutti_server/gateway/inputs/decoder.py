"""Containers and files: decoded on a thread, one piece at a time, so never ahead of their session."""

import asyncio
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from queue import SimpleQueue

from tutti.audio import AudioFile
from tutti.events import Ack, Error, Event
from tutti_server.gateway.inputs.arriving import Pipe, PlainWav, open_arriving
from tutti_server.gateway.inputs.input import WINDOW_S, Format, Piece
from tutti_server.session.options import Options


def open_upload(path: Path, options: Options) -> AudioFile:
    """Raises AudioError. No message shows the server's path."""
    return AudioFile(path, split_channels=options.split_channels, track=options.track, name="the file")


class _Decoder(ABC):
    """An `Input`. Its thread runs only between a reply and the next piece, so nothing needs a lock."""

    #: Also the most that is used between two acks.
    slice_bytes = 2**16
    resendable = False

    def __init__(self, options: Options) -> None:
        self.format: Format | None = None
        #: As the header states it.
        self.duration_s: float | None = None
        self.window_bytes = WINDOW_S * options.bytes_per_second
        self.wants_bytes = False
        self._options = options
        self._loop = asyncio.get_running_loop()
        self._replies: SimpleQueue[bytes | None] = SimpleQueue()
        self._pcm = bytearray()
        self._events: list[Event] = []
        self._given_bytes = self._used_bytes = 0
        self._ack = Ack(bytes=0)
        self._more = self._last = self._closed = False

    def start(self, deliver: Callable[[Piece], None]) -> None:
        self._deliver = deliver
        threading.Thread(target=self._run, name="tutti-decoder", daemon=True).start()

    def unpack(self, message: bytes) -> bytes:
        return message

    def give(self, data: bytes) -> None:
        self.wants_bytes = False
        self._given_bytes += len(data)
        self._replies.put(data)

    def end(self) -> Piece | None:
        if self._given_bytes:
            self.give(b"")
            return None
        self.wants_bytes = False
        return Piece(last=True)

    def go_on(self) -> None:
        if self._more:
            self._replies.put(b"")
        else:
            self.wants_bytes, self._used_bytes = not self._last, self._given_bytes

    def acknowledge(self, ack: Ack | None) -> Ack | None:
        if not ack and self._used_bytes == self._ack.bytes:
            return None
        self._ack = Ack(bytes=self._used_bytes, settled=(ack or self._ack).settled)
        return self._ack

    def close(self) -> None:
        self._replies.put(None)

    @abstractmethod
    def _read(self) -> None:
        """On the thread: open the audio, and `_decode` it."""

    def _run(self) -> None:
        fault = None
        try:
            self._read()
        except Exception as error:
            fault = error
        if self._pcm:
            self._hand_over(len(self._pcm), more=True)
        self._hand_over(0, last=True, fault=fault)

    def _decode(self, audio: PlainWav | AudioFile) -> None:
        encoding = audio.encoding if isinstance(audio, PlainWav) else "pcm_s16le"
        self.format, self.duration_s = Format(encoding, audio.sample_rate, audio.channels), audio.duration_s
        self._warn("other_tracks", audio.notice)
        second = replace(self._options, **self.format._asdict()).bytes_per_second
        for pcm in audio.pieces():
            self._pcm += pcm
            while len(self._pcm) > second:
                self._hand_over(second, more=True)
            if self._closed:
                return
        self._warn("damaged_audio", audio.warning)

    def _warn(self, code: str, message: str | None) -> None:
        if message:
            self._events.append(Error(code=code, message=message, fatal=False))

    def _hand_over(
        self, size: int, *, more: bool = False, last: bool = False, fault: Exception | None = None
    ) -> bytes:
        """Waits for the reply, which after a piece with no `more` is the next bytes, or none at their end."""
        if not more and self._given_bytes - self._ack.bytes >= self.slice_bytes:
            # Video can fill the client's window with less audio than a session acknowledges.
            self._events.append(self._ack)
        piece = Piece(bytes(self._pcm[:size]), more, tuple(self._events), last, fault)
        del self._pcm[:size], self._events[:]
        if self._closed:
            return b""
        self._more, self._last = more, last
        # The loop is closed if the server stopped while this piece was decoded.
        with suppress(RuntimeError):
            self._loop.call_soon_threadsafe(self._deliver, piece)
        reply = b"" if last else self._replies.get()
        self._closed = reply is None
        return reply or b""


class ContainerInput(_Decoder):
    def _read(self) -> None:
        pipe = Pipe(lambda: self._hand_over(len(self._pcm)))
        self._decode(open_arriving(pipe, self._options.split_channels, self._options.track))
        pipe.expect_end()


class FileInput(_Decoder):
    """Reads the file itself and wants no bytes, since many files can be read only by seeking."""

    def __init__(self, path: Path, options: Options) -> None:
        super().__init__(options)
        self._path = path

    def _read(self) -> None:
        with open_upload(self._path, self._options) as audio:
            self._decode(audio)
