"""Runs a decoder on a thread of its own, one piece at a time, so that it is never ahead of its session."""

import asyncio
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path
from queue import SimpleQueue

from tutti.audio import AudioFile
from tutti_server.gateway.inputs.arriving import Pipe, PlainWav, open_arriving
from tutti_server.session.options import Options


def open_upload(path: Path, split_channels: bool) -> AudioFile:
    """Raises AudioError. No message shows the server's path."""
    return AudioFile(path, split_channels=split_channels, name="the file")


class Then(Enum):
    MORE = auto()
    #: All that the bytes so far can give is out.
    HUNGRY = auto()
    OVER = auto()


@dataclass(frozen=True)
class Piece:
    """At most a second of audio, and what the decoder does next."""

    pcm: bytes
    then: Then


class Decoder:
    """`deliver` gets one piece on the event loop, and the next only after `go_on`.

    It reads `path`, or else what `go_on` gives. The attributes may be read while a piece is in hand.
    """

    def __init__(self, path: Path | None, options: Options, deliver: Callable[[Piece], None]) -> None:
        #: The session's options with the audio's own encoding, rate and channels, once those are known.
        self.options: Options | None = None
        self.duration_s: float | None = None
        self.warning: str | None = None
        self.error: Exception | None = None
        self._loop, self._deliver = asyncio.get_running_loop(), deliver
        self._replies: SimpleQueue[bytes | None] = SimpleQueue()
        self._closed = False
        self._pcm = bytearray()
        threading.Thread(target=self._run, args=(path, options), name="tutti-decoder", daemon=True).start()

    def go_on(self, data: bytes = b"") -> None:
        """For a hungry decoder, `data` is the container's next bytes, and none is its end."""
        self._replies.put(data)

    def close(self) -> None:
        self._replies.put(None)

    def _run(self, path: Path | None, options: Options) -> None:
        try:
            if path:
                self._decode(open_upload(path, options.split_channels), options)
            else:
                pipe = Pipe(lambda: self._hand(len(self._pcm), Then.HUNGRY))
                self._decode(open_arriving(pipe, options.split_channels), options)
                pipe.expect_end()
        except Exception as error:
            self.error = error
        self._hand(len(self._pcm), Then.OVER)

    def _decode(self, audio: PlainWav | AudioFile, asked: Options) -> None:
        encoding = audio.encoding if isinstance(audio, PlainWav) else "pcm_s16le"
        self.duration_s = audio.duration_s
        self.options = asked.model_copy(
            update={"encoding": encoding, "sample_rate": audio.sample_rate, "channels": audio.channels}
        )
        second = self.options.bytes_per_second
        for pcm in audio.pieces():
            self._pcm += pcm
            while len(self._pcm) > second:
                self._hand(second, Then.MORE)
            if self._closed:
                return
        self.warning = audio.warning

    def _hand(self, size: int, then: Then) -> bytes:
        piece = Piece(bytes(self._pcm[:size]), then)
        del self._pcm[:size]
        if self._closed:
            return b""
        # The loop is closed if the server stopped while this piece was decoded.
        with suppress(RuntimeError):
            self._loop.call_soon_threadsafe(self._deliver, piece)
        reply = b"" if then is Then.OVER else self._replies.get()
        self._closed = reply is None
        return reply or b""
