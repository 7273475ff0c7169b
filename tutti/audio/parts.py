"""Follows a container's framing while FFmpeg reads it, for what FFmpeg passes over in silence.

That is a broken middle, an early end, and the start of a second recording that is joined to the first.
"""

import os
import re
import struct
import zlib
from collections import deque

from tutti.audio.source import MOST_PIPED_PACKET_BYTES, Source

#: A program that cannot know a WAV's length writes 0, or a size from here up.
UNKNOWN_WAV_BYTES = 0x7FFF0000
#: An odd size may be followed by a byte of padding.
NEXT_WAV = re.compile(rb"\0?(?=RIF[FX]....WAVE)", re.DOTALL)

_HEAD_BYTES = 4096
_MOST_BREAKS = 1000
_EBML = b"\x1a\x45\xdf\xa3"
_MOST_BLOCK_BYTES = 64 << 20
_REVERSED_BITS = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))


class Part:
    """One recording as FFmpeg sees it: a file with no name to go by."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.head = b""
        #: The positions at which the framing is broken, in order.
        self.breaks: deque[int] = deque(maxlen=_MOST_BREAKS)
        self._start = source.position

    def read(self, size: int) -> bytes:
        at, data = self.tell(), self.source.read(size)
        if at == len(self.head) < _HEAD_BYTES:
            self.head += data
        return data

    def seekable(self) -> bool:
        return self.source.seekable

    def seek(self, offset: int, whence: int) -> int:
        origin = {os.SEEK_SET: self._start, os.SEEK_CUR: self.source.position}.get(whence, self.source.size)
        try:
            self.source.seek((origin or 0) + offset)
        except (OSError, ValueError, OverflowError):
            return -1
        return self.tell()

    def tell(self) -> int:
        return self.source.position - self._start

    def missing_bytes(self) -> int:
        """How far the file falls short of what its framing states; 0 where that cannot be told."""
        size = self.source.size
        return 0 if size is None else max(0, self._start + self._stated_bytes() - size)

    def breaks_off(self, last_position: int) -> bool:
        """Whether more was meant to follow the last packet that FFmpeg found."""
        return bool(self.breaks)

    def go_to_next(self) -> bool:
        """When this part has been decoded, move the source to the one that follows, if one does."""
        return False

    def _stated_bytes(self) -> int:
        if self.head.startswith(b"RF64"):
            return int.from_bytes(self.head[20:28], "little")
        # An MP3's first frame may state how many frames and bytes follow.
        if self.head.startswith((b"ID3", b"\xff")) and (
            found := re.search(rb"(?:Xing|Info)\0\0\0[\x03\x07\x0b\x0f]....(....)", self.head, re.DOTALL)
        ):
            return int.from_bytes(found[1])
        return 0


class WavPart(Part):
    def __init__(self, source: Source) -> None:
        super().__init__(source)
        head = source.peek(8)
        stated = int.from_bytes(head[4:], "little" if head.startswith(b"RIFF") else "big")
        self._end = 8 + stated if 0 < stated < UNKNOWN_WAV_BYTES else 0

    def read(self, size: int) -> bytes:
        left = self._end - self.tell()
        if self._end and not left and NEXT_WAV.match(self.source.peek(13)):
            return b""
        return super().read(min(size, left) if left > 0 else size)

    def breaks_off(self, last_position: int) -> bool:
        """A recorder that crashes leaves too small a size. A chunk or a tag would start with a name."""
        if not self.seekable() or last_position >= self._end:
            return False
        self.seek(self._end, os.SEEK_SET)
        rest = self.source.peek(_HEAD_BYTES)
        return len(rest) == _HEAD_BYTES and any(rest) and not re.match(rb"\0?(?:[\w ]{4}|ID3|TAG)", rest)

    def go_to_next(self) -> bool:
        if self.seekable():
            self.seek(self._end, os.SEEK_SET)
        while self.tell() < self._end and self.read(2**16):
            pass
        found = NEXT_WAV.match(self.source.peek(13)) if 0 < self._end == self.tell() else None
        if found and found[0]:
            self.source.read(1)
        return bool(found)

    def _stated_bytes(self) -> int:
        # Some programs count the first eight bytes too.
        return self._end - 8


class OggPart(Part):
    """One link of a chain, with only its sound pages: FFmpeg gives up at a new rate or a long hole."""

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self._page = b""
        self._given = 0
        #: By serial number, the page that is due in each stream that has not ended.
        self._due: dict[int, int] = {}
        self._begun = self._has_next = False

    def read(self, size: int) -> bytes:
        self._page = self._page or self._next_page()
        data, self._page = self._page[:size], self._page[size:]
        self._given += len(data)
        self.head = self.head or data
        return data

    def seekable(self) -> bool:
        return False

    def tell(self) -> int:
        return self._given

    def go_to_next(self) -> bool:
        return self._has_next

    def _stated_bytes(self) -> int:
        return 0

    def _next_page(self) -> bytes:
        while not (page := self._peek_page()):
            if not self.source.peek(1):
                return b""
            # A tag may follow the last page.
            if self._due:
                self.breaks.append(self._given)
            self.source.skip_to(b"OggS")
        flags, serial, number = struct.unpack_from("<5xB8xII", page)
        first, last = flags & 2, flags & 4
        if first and self._begun:
            self._has_next = True
            return b""
        self._begun = self._begun or not first
        # Someone who joins a broadcast gets its headers, which have no time, and then its current page.
        if number > self._due.pop(serial, number):
            self.breaks.append(self._given)
        if not last:
            self._due[serial] = number + 1 if any(page[6:14]) else 2**32
        return self.source.read(len(page))

    def _peek_page(self) -> bytes | None:
        header = self.source.peek(27)
        if len(header) < 27 or not header.startswith(b"OggS\0"):
            return None
        table = self.source.peek(27 + header[26])[27:]
        page = self.source.peek(27 + len(table) + sum(table))
        # Ogg's checksum is zlib's with the bits in the other order, and with no inversions.
        mirrored = (page[:22] + bytes(4) + page[26:]).translate(_REVERSED_BITS)
        checksum = zlib.crc32(mirrored, 0xFFFFFFFF) ^ 0xFFFFFFFF
        return page if checksum.to_bytes(4).translate(_REVERSED_BITS) == page[22:26] else None


class _NestedPart(Part):
    """Elements that each state their size. FFmpeg may seek about, but it reads every header on its way."""

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self._next = 0
        self._held = b""
        #: Set when the header that is next starts another recording.
        self._has_next = False

    def read(self, size: int) -> bytes:
        if self._has_next:
            return super().read(min(size, self._next - self.tell())) if self.tell() < self._next else b""
        at, data = self.tell(), super().read(size)
        wanted = self._next + len(self._held) - at
        if 0 <= wanted < len(data):
            held, used = self._held + data[wanted:], 0
            while used < len(held) and (step := self._step(held, used)):
                used, self._next = used + step, self._next + step
            self._held = held[used:]
        if self._has_next:
            self.source.unread(self._held)
        return data[: max(0, self._next - at)] if self._has_next or self.source.refusal else data

    def go_to_next(self) -> bool:
        if self.seekable() and not self._has_next:
            self.seek(self._next + len(self._held), os.SEEK_SET)
            self.read(16)
        if self.seekable() and self._has_next:
            self.seek(self._next, os.SEEK_SET)
        return self._has_next

    def _step(self, data: bytes, at: int) -> int:
        """How far it is from the header at `at` to the next one, or 0 if more data is needed."""
        raise NotImplementedError

    def _stated_bytes(self) -> int:
        # Chrome ends each chunk with the first byte of the next block; no audio is missing then.
        return self._next + len(self._held) + (len(self._held) > 1 and not self._has_next)


class MatroskaPart(_NestedPart):
    _SEGMENT, _CLUSTER, _BLOCK_GROUP = b"\x18\x53\x80\x67", b"\x1f\x43\xb6\x75", b"\xa0"
    _BLOCKS = (b"\xa3", b"\xa1")
    #: What else a file, a segment, a cluster or a block group can hold, by RFC 9559.
    _OTHERS = frozenset(
        bytes.fromhex(each)
        for group in (
            "1a45dfa3 ec bf",
            "114d9b74 1549a966 1654ae6b 1c53bb6b 1941a469 1043a770 1254c367",
            "e7 5854 a7 ab af",
            "a2 75a1 9b fa fb fd a4 75a2 8e c8",
        )
        for each in group.split()
    )

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self._end = 0
        self._lost = False

    def _step(self, data: bytes, at: int) -> int:
        if self._lost:
            found = data.find(self._CLUSTER, at)
            if found != at:
                return found - at if found > 0 else max(0, len(data) - at - 3)
            self._lost = False
        size_at = at + 9 - data[at].bit_length()
        name = data[at:size_at]
        if data[at] and size_at >= len(data):
            return 0
        if name == _EBML and self._next:
            self._has_next = True
            return 0
        entered = name in (self._SEGMENT, self._CLUSTER, self._BLOCK_GROUP)
        if not (entered or name in self._BLOCKS or name in self._OTHERS) or not data[size_at]:
            self._lost = True
            if self._next != self._end:
                self.breaks.append(self._next)
            return 1
        length = 9 - data[size_at].bit_length()
        if size_at + length > len(data):
            return 0
        unknown = 2 ** (7 * length) - 1
        header, size = size_at + length - at, int.from_bytes(data[size_at : size_at + length]) & unknown
        if name == self._SEGMENT and size not in (0, unknown):
            self._end = self._next + header + size
        if name in self._BLOCKS and self._is_too_large(size):
            self.source.refusal = f"it declares a block of {size >> 20} MiB; export the sound alone"
            return 0
        return header if entered else header + size

    def _is_too_large(self, size: int) -> bool:
        if not self.seekable():
            return size > MOST_PIPED_PACKET_BYTES
        # A size beyond the file's is damage, which FFmpeg steps over.
        return _MOST_BLOCK_BYTES < size < (self.source.size or 0)

    def _stated_bytes(self) -> int:
        return max(self._end, 0 if self._lost else super()._stated_bytes())


class Mp4Part(_NestedPart):
    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self._last_box = b""
        self._fragmented = self._lost = False

    def _step(self, data: bytes, at: int) -> int:
        if self._lost:
            return len(data) - at
        size, name = int.from_bytes(data[at : at + 4]), data[at + 4 : at + 8]
        if len(data) - at < (16 if size == 1 else 8):
            return 0
        if name == b"ftyp" and self._next:
            self._has_next = True
            return 0
        size = int.from_bytes(data[at + 8 : at + 16]) if size == 1 else size
        if size < 8 or not re.fullmatch(rb"[ -~]{4}", name):
            self._lost = True
            # Samples may run to the end with no size, and cameras add trailers of their own.
            if self._fragmented and name != b"mdat" and self._last_box != b"mfra":
                self.breaks.append(self._next)
            return 1
        self._last_box = name
        self._fragmented |= name == b"moof"
        return size

    def _stated_bytes(self) -> int:
        if self._lost or not self._fragmented:
            return 0
        # A fragment is two boxes: the index, and then the samples.
        return super()._stated_bytes() + (self._last_box == b"moof")


def open_part(source: Source) -> Part:
    head = source.peek(8)
    if head[4:] == b"ftyp":
        return Mp4Part(source)
    kinds = {b"RIFF": WavPart, b"RIFX": WavPart, b"OggS": OggPart, _EBML: MatroskaPart}
    return kinds.get(head[:4], Part)(source)
