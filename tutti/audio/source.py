"""The bytes of a file or a pipe."""

import io
import os
import re
from typing import IO

from tutti.errors import AudioError

#: A demuxer may keep all that it reads until a packet is whole.
MOST_PIPED_PACKET_BYTES = 16 << 20
#: A video's sound may start minutes after its picture.
MOST_PIPED_BYTES_WITHOUT_AUDIO = 256 << 20
_READ_BYTES = 2**16
#: No pattern that is looked for is longer.
PATTERN_BYTES = 16


class Source:
    """Never waits for more than it is asked for. Positions count from where the file stood at first."""

    def __init__(self, file: IO[bytes]) -> None:
        if isinstance(file, io.TextIOBase):
            raise AudioError("the stream is open as text; open it with mode 'rb'")
        self.seekable = hasattr(file, "seekable") and file.seekable()
        self.position = 0
        #: Why reading stopped. To FFmpeg, which cannot pass an exception on, that looks like the end.
        self.refusal: str | None = None
        #: Of a pipe, known only at its end.
        self.size: int | None = None
        self._file = file
        self._read = getattr(file, "read1", file.read)
        self._ahead = bytearray()
        self._packet_position = self._audio_position = 0
        if self.seekable:
            self._origin = file.tell()
            self.size = file.seek(0, os.SEEK_END) - self._origin
            file.seek(self._origin)

    def peek(self, size: int, at: int = 0) -> bytes:
        """The `size` bytes that are `at` bytes ahead, or fewer at the end."""
        while len(self._ahead) < at + size and (data := self._more(_READ_BYTES)):
            self._ahead += data
        return bytes(self._ahead[at : at + size])

    def read(self, size: int) -> bytes:
        """Up to `size` bytes, and none only at the end."""
        data = bytes(self._ahead[:size]) or self._more(size)
        del self._ahead[:size]
        self.position += len(data)
        return data

    def unread(self, data: bytes) -> None:
        self._ahead[:0] = data
        self.position -= len(data)

    def skip(self, size: int) -> None:
        while size > 0 and (data := self.read(min(size, _READ_BYTES))):
            size -= len(data)

    def skip_to(self, pattern: re.Pattern[bytes]) -> None:
        """Go to the next match after this position, or to the end."""
        self.read(1)
        while True:
            ended = len(self.peek(PATTERN_BYTES)) < PATTERN_BYTES
            found = pattern.search(self._ahead)
            # A match may start in the last bytes, and end in those that are yet to come.
            searched = len(self._ahead) if ended else len(self._ahead) - PATTERN_BYTES + 1
            at = min(found.start(), searched) if found else searched
            self.skip(at)
            if ended or at < searched:
                return

    def seek(self, position: int) -> None:
        self._file.seek(self._origin + position)
        self._ahead.clear()
        self.position = position

    def note_packet(self, *, is_audio: bool) -> None:
        self._packet_position = self.position
        if is_audio:
            self._audio_position = self.position

    def _more(self, size: int) -> bytes:
        if not self.seekable and (
            self.position - self._packet_position > MOST_PIPED_PACKET_BYTES
            or self.position - self._audio_position > MOST_PIPED_BYTES_WITHOUT_AUDIO
        ):
            mebibytes = (self.position - self._audio_position) >> 20
            self.refusal = f"{mebibytes} MiB of it gave no audio; send the sound alone, or the whole file"
        if self.refusal or (self.size is not None and not self.seekable):
            return b""
        data: bytes = self._read(size)
        if not data and not self.seekable:
            self.size = self.position + len(self._ahead)
        return data
