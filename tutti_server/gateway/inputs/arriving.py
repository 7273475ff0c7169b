"""The audio of a container whose bytes are still arriving. Nothing here waits for more than it needs."""

import struct
from collections.abc import Callable, Iterator
from typing import IO, cast

from tutti.audio import AudioFile
from tutti.endings import UNKNOWN_WAV_BYTES
from tutti.errors import AudioError
from tutti_server.session.options import Encoding

_NAME = "the stream"
_LONGEST_WAV_HEADER = 2**16
_TRAILING_BYTES = 256
#: By a WAV's format tag and bits a sample.
_WAV_ENCODINGS: dict[tuple[int, int], Encoding] = {
    (1, 16): "pcm_s16le",
    (3, 32): "pcm_f32le",
    (6, 8): "alaw",
    (7, 8): "mulaw",
}


class Pipe:
    """A file over `more`, which waits for the next bytes and gives none at the end."""

    def __init__(self, more: Callable[[], bytes]) -> None:
        self._more = more
        self._held = b""
        self._ended = False

    def peek(self, size: int) -> bytes:
        while len(self._held) < size and not self._ended:
            data = self._more()
            self._held += data
            self._ended = not data
        return self._held[:size]

    def read(self, size: int) -> bytes:
        self.peek(1)
        data, self._held = self._held[:size], self._held[size:]
        return data

    def expect_end(self) -> None:
        """Raises AudioError if more than a tag follows, as that would be audio that no one transcribes."""
        if len(self.peek(_TRAILING_BYTES + 1)) > _TRAILING_BYTES:
            way_out = "send one container in a session, and give a WAV of unknown length the size 0"
            raise AudioError(f"{_NAME}: its container has ended or is broken, and more follows; {way_out}")


class PlainWav:
    """Samples that a session takes as they are. FFmpeg would hold the first 64 KiB to look for S/PDIF."""

    def __init__(self, pipe: Pipe, encoding: Encoding, sample_rate: int, channels: int, head: bytes) -> None:
        self.encoding, self.sample_rate, self.channels = encoding, sample_rate, channels
        self.warning: str | None = None
        self.notice: str | None = None
        self.duration_s: float | None = None
        self._pipe = pipe
        self._audio_bytes = int.from_bytes(head[-4:], "little")
        self._tag_bytes = 8 + int.from_bytes(head[4:8], "little") - len(head) - self._audio_bytes

    def pieces(self) -> Iterator[bytes]:
        if not 0 < self._audio_bytes < UNKNOWN_WAV_BYTES:
            yield from iter(lambda: self._pipe.read(2**16), b"")
            return
        while self._audio_bytes and (data := self._pipe.read(self._audio_bytes)):
            self._audio_bytes -= len(data)
            yield data
        if self._audio_bytes:
            self.warning = f"{_NAME} is cut short by {self._audio_bytes} bytes; using the audio that it holds"
        while self._tag_bytes > 0 and (data := self._pipe.read(self._tag_bytes)):
            self._tag_bytes -= len(data)


def open_arriving(pipe: Pipe, split_channels: bool, track: int | None = None) -> PlainWav | AudioFile:
    """Waits for the container's header. Raises AudioError."""
    plain = None if track else _plain_wav(pipe)
    return plain or AudioFile(cast(IO[bytes], pipe), split_channels=split_channels, track=track, name=_NAME)


def _plain_wav(pipe: Pipe) -> PlainWav | None:
    head = pipe.peek(12)
    if head[:4] + head[8:] != b"RIFFWAVE":
        return None
    at, encoding, rate, channels = len(head), None, 0, 0
    while at < _LONGEST_WAV_HEADER and len(chunk := pipe.peek(at + 8)[at:]) == 8:
        name, size = struct.unpack("<4sI", chunk)
        at += len(chunk)
        if name == b"fmt " and len(fields := pipe.peek(at + 16)[at:]) == 16:
            tag, channels, rate, bits = struct.unpack("<HHI6xH", fields)
            encoding = _WAV_ENCODINGS.get((tag, bits))
        elif name == b"data":
            if not (encoding and 8000 <= rate <= 192_000 and 1 <= channels <= 8):
                break
            return PlainWav(pipe, encoding, rate, channels, pipe.read(at))
        at += size + size % 2
    return None
