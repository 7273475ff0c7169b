"""The bytes of a file or a pipe, by position."""

import io
import os
import re
from typing import IO

from tutti.errors import AudioError

#: A demuxer may keep all that it reads until a packet is whole.
MOST_BLOCK_BYTES, MOST_PIPED_PACKET_BYTES = 64 << 20, 16 << 20
#: A video's sound may start minutes after its picture.
MOST_PIPED_BYTES_WITHOUT_AUDIO = 256 << 20
_READ_BYTES = 2**16
_LONGEST_MATCH_BYTES = 512


class Source:
    """Positions count from where the file stood at first. A pipe's bytes are kept until they are released."""

    def __init__(self, file: IO[bytes]) -> None:
        if isinstance(file, io.TextIOBase):
            raise AudioError("the stream is open as text; open it with mode 'rb'")
        self.seekable = hasattr(file, "seekable") and file.seekable()
        #: Why reading stopped. To FFmpeg, which cannot pass an exception on, that looks like the end.
        self.refusal: str | None = None
        #: The first position that can still be read.
        self.first = 0
        self._file, self._read = file, getattr(file, "read1", file.read)
        self._kept = bytearray()
        self._since_packet = self._since_audio = 0
        self._origin = file.tell() if self.seekable else 0
        #: Of a pipe, known only at its end.
        self.size = file.seek(0, os.SEEK_END) - self._origin if self.seekable else None

    def read(self, at: int, most: int = _READ_BYTES, least: int = 1) -> bytes:
        """Waits for no more than `least` bytes, and gives fewer only at the end."""
        if not self.seekable:
            while self.first + len(self._kept) < at + least and self._fill():
                pass
            return bytes(self._kept[at - self.first : at - self.first + most])
        if self.refusal or at >= (self.size or 0):
            return b""
        self._file.seek(self._origin + at)
        return self._file.read(most)

    def peek(self, at: int, size: int) -> bytes:
        return self.read(at, size, size)

    def find(self, pattern: re.Pattern[bytes], at: int) -> int:
        """Where the next match starts, or the source ends."""
        while len(data := self.read(at, least=_LONGEST_MATCH_BYTES + 1)) > _LONGEST_MATCH_BYTES:
            # A match may start in the last bytes, and end in those that are yet to come.
            searched = len(data) - _LONGEST_MATCH_BYTES
            if (found := pattern.search(data)) and found.start() < searched:
                break
            at += searched
        return at + (found.start() if (found := pattern.search(data)) else len(data))

    def release(self, at: int, *, is_audio: bool) -> None:
        """A packet was found at this position, so what precedes it is not needed again."""
        if not self.seekable and at > self.first:
            del self._kept[: at - self.first]
            self.first = at
        self._since_packet, self._since_audio = 0, 0 if is_audio else self._since_audio

    def _fill(self) -> bool:
        if self._since_packet > MOST_PIPED_PACKET_BYTES or self._since_audio > MOST_PIPED_BYTES_WITHOUT_AUDIO:
            mebibytes = self._since_audio >> 20
            self.refusal = f"{mebibytes} MiB of it gave no audio; send the sound alone, or the whole file"
        if self.refusal or self.size is not None:
            return False
        self._kept += (data := self._read(_READ_BYTES))
        self._since_packet += len(data)
        self._since_audio += len(data)
        if not data:
            self.size = self.first + len(self._kept)
        return bool(data)
