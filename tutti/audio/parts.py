"""One recording as FFmpeg sees it: a file with no name, which ends where another recording starts.

FFmpeg passes over much in silence. So a part notes how far the packets reach, and has the rest judged.
"""

import os
import re
from collections import deque
from typing import Any, TypeAlias

import av

from tutti.audio import unread, wav
from tutti.audio.source import MOST_BLOCK_BYTES, MOST_PIPED_PACKET_BYTES, Source
from tutti.audio.unread import HEAD_BYTES, Unread

Packet: TypeAlias = "av.Packet[Any]"

_KEPT_HEAD_BYTES = 4096
_MOST_BREAKS = 1000
#: What precedes a Matroska block: its own header, or its group's or cluster's too. Most are short.
_BLOCK_START = re.compile(rb"[\xa0\xa3].{1,32}|\x1f\x43\xb6\x75.{1,64}", re.DOTALL)
_SHORT_HEADER_BYTES, _LONGEST_HEADER_BYTES = 8, 48
_CLUSTER = b"\x1f\x43\xb6\x75"
_TIME_AND_BLOCK = re.compile(rb"(?:\xe7(?:\x81.|\x82..|\x83...|\x84....))?\xa3", re.DOTALL)
#: One MP3 or ADTS sync word, again and again at a frame's distance.
_FRAMES = re.compile(rb"(\xff[\xe2\xe3\xf0-\xf3\xf9-\xfd])(?>.{20,1500}?\1){15}", re.DOTALL)
#: An MP3's first frame may state how many frames and bytes follow.
_XING_BYTES = re.compile(rb"(?:Xing|Info)\0\0\0[\x03\x07\x0b\x0f]....(....)", re.DOTALL)


class Part:
    """Of any format. Positions count from its start. The subclasses know where their own formats end."""

    #: What ends the part, once `header_bytes` are past.
    _ends_at: re.Pattern[bytes] | None = None
    #: It is written piece by piece, so its length may be only that of the pieces that FFmpeg has found.
    is_live = False

    def __init__(self, source: Source, start: int) -> None:
        self.source, self.start = source, start
        self.head = b""
        self.header_bytes = self.stated_bytes = 0
        #: The positions at which the framing is known to be broken, in order.
        self.breaks: deque[int] = deque(maxlen=_MOST_BREAKS)
        #: Bytes were passed over since the last audio, so a gap in time is damage.
        self.skipped = False
        self._at = self._last_at = 0
        self._last: Packet | bytes = b""
        self._end: int | None = None

    def read(self, size: int) -> bytes:
        # FFmpeg asks for a large packet all at once.
        self._refuse_if_too_large(size)
        data = b"" if self.source.refusal else self._next_bytes(size)
        if self._at == len(self.head) < _KEPT_HEAD_BYTES:
            self.head += data
        self._at += len(data)
        return data

    def seekable(self) -> bool:
        return self.source.seekable

    def seek(self, offset: int, whence: int) -> int:
        at = offset + {os.SEEK_SET: 0, os.SEEK_CUR: self._at}.get(whence, self._source_bytes())
        self._at = self._at if at < 0 else at
        return max(at, -1)

    def tell(self) -> int:
        return self._at

    def note(self, packet: Packet, *, is_audio: bool) -> None:
        """This packet was read, and decoded if it belongs to the track in use."""
        at = self._last_at if packet.pos is None else packet.pos
        if packet.size and at >= self._last_at:
            self._last_at, self._last = at, packet
        self.source.release(self.start + min(self._last_at, self._at - HEAD_BYTES), is_audio=is_audio)

    def missing_bytes(self) -> int:
        """How far the part falls short of what its header states; 0 where that cannot be told."""
        ends = [end for end in (self._end, self._source_bytes()) if end]
        return max(0, self.stated_bytes - min(ends, default=self.stated_bytes))

    def has_trailer(self) -> bool:
        """Whether the file is much longer than it states, so that FFmpeg guesses an MP3's length."""
        return self._source_bytes() > self.stated_bytes * 17 / 16

    def rest(self, failed: bool) -> Unread:
        """Once FFmpeg has finished. `failed` says that it met an error after the last audio."""
        # Some headers hold a WAV's, so only what follows a packet is searched.
        at = self._last_at and self.source.find(unread.CONTAINER, self.start + self._last_at + 1)
        return Unread(at if at and self.source.peek(at, 1) else None, breaks_off=failed)

    def _refuse_if_too_large(self, size: int) -> None:
        if self.source.seekable:
            # FFmpeg steps over a block that exceeds the file.
            too_large = MOST_BLOCK_BYTES < size < (self.source.size or 0)
        else:
            too_large = size > MOST_PIPED_PACKET_BYTES
        if too_large:
            self.source.refusal = f"it declares a block of {size / 2**20:.0f} MiB; export the sound alone"

    def _source_bytes(self) -> int:
        return (self.source.size or self.start) - self.start

    def _peek(self, at: int, size: int) -> bytes:
        return self.source.peek(self.start + at, max(0, size))

    def _past(self, metadata: unread.Measure, at: int = 0) -> int:
        limit = at + MOST_BLOCK_BYTES
        while at < limit and (size := metadata(self._peek(at, HEAD_BYTES))):
            at += size
        return at

    def _next_bytes(self, size: int) -> bytes:
        at = self._at
        if self._end is not None and (size := min(size, self._end - at)) <= 0:
            return b""
        data = self.source.read(self.start + at, size)
        # A signature may have begun in the bytes before these.
        start = max(at - HEAD_BYTES, self.header_bytes + 1)
        seen = self._peek(start, at + len(data) - start) if self._ends_at and start < at + len(data) else b""
        if self._ends_at and (found := self._ends_at.search(seen)):
            self._end = start + found.start()
            return data[: max(0, self._end - at)]
        return data


class Frames(Part):
    """Bare frames or samples, which run for as long as they decode."""

    def __init__(self, source: Source, start: int, header_bytes: int = 0) -> None:
        super().__init__(source, start)
        at = header_bytes or self._past(unread.tag_bytes)
        self._is_flac = self._peek(at, 4) == b"fLaC"
        if self._is_flac:
            at, block = at + 4, b"\0"
            while block[0] < 0x80 and at < MOST_BLOCK_BYTES and (block := self._peek(at, 4)):
                at += 4 + int.from_bytes(block[1:])
        self.header_bytes = at
        # A tag among the frames of an MP3 or AAC file does not end it.
        self._is_mpeg = self._peek(0, 1) in b"I\xff" and not self._is_flac
        self._ends_at = unread.CONTAINER if self._is_mpeg else unread.CONTAINER_OR_ID3

    def read(self, size: int) -> bytes:
        data = super().read(size)
        if self._is_mpeg and self._at == len(self.head) and (found := _XING_BYTES.search(self.head)):
            self.stated_bytes = int.from_bytes(found[1])
        return data

    def note(self, packet: Packet, *, is_audio: bool) -> None:
        if is_audio:
            super().note(packet, is_audio=True)

    def rest(self, failed: bool) -> Unread:
        at, packet = self._last_at, bytes(self._last)
        if self._peek(at, len(packet)) != packet:
            # FFmpeg's positions fall behind by the bytes that it skips between frames.
            behind = self._peek(at, min(self._at - at, MOST_PIPED_PACKET_BYTES)).rfind(packet)
            at, packet = (at + behind, packet) if behind >= 0 else (self._at, b"")
        # A FLAC frame states no size, so the last packet holds whatever follows it too.
        size = min(len(packet) + 2**16, 2**20, self._end - at if self._end else 2**20)
        frames = _FRAMES.search(self._peek(at, size)) if self._is_flac else None
        at += frames.start() if frames else len(packet)
        rest = unread.judge(self.source, self.start + at, after_samples=not self._is_flac)
        # FFmpeg fails on an MP3's last tag too.
        return Unread(rest.next_at, rest.holds_audio, failed and self._is_flac)


class Samples(Part):
    """A WAV or an AIFF that states where its samples end."""

    def __init__(self, source: Source, start: int, header: wav.WavHeader) -> None:
        super().__init__(source, start)
        self._header = header
        self._end = header.header_bytes + header.sample_bytes
        # Some programs count a chunk's own eight bytes too.
        self.stated_bytes = self._end - 8

    def rest(self, failed: bool) -> Unread:
        at = self._past(self._header.chunk_bytes, self.stated_bytes + 8)
        rest = unread.judge(self.source, self.start + at, after_samples=True)
        return Unread(rest.next_at, rest.holds_audio, failed)


class Matroska(Part):
    _ends_at = unread.CONTAINER

    def __init__(self, source: Source, start: int) -> None:
        super().__init__(source, start)
        at = self._past(unread.element_bytes) + 4
        length, size = unread.ebml_size(self._peek(at, 8))
        self.stated_bytes = size and at + length + size
        self.is_live = not size
        #: How far the packets reach.
        self._reach = self._past(unread.element_bytes, at + length)
        self.header_bytes = max(self._reach, self.stated_bytes - 1)

    def read(self, size: int) -> bytes:
        # FFmpeg allocates a block before it asks for it, and if that fails, it searches the rest in silence.
        if not self.source.seekable:
            head = self.source.read(self.start + self._packet_end(), _LONGEST_HEADER_BYTES, least=0)
            if head.startswith(_CLUSTER):
                head = head[4 + unread.ebml_size(head[4:12])[0] :]
            if found := _TIME_AND_BLOCK.match(head):
                self._refuse_if_too_large(unread.ebml_size(head[found.end() :][:8])[1])
        return super().read(size)

    def note(self, packet: Packet, *, is_audio: bool) -> None:
        # The packets of one block share a position.
        if packet.pos is not None and packet.pos > self._last_at:
            if packet.pos - self._reach > _SHORT_HEADER_BYTES:
                at = min(self._past(unread.element_bytes, self._packet_end()), packet.pos)
                self.skipped |= not _BLOCK_START.fullmatch(self._peek(at, min(packet.pos - at, 128)))
            self._reach = packet.pos
        self._reach += packet.size
        super().note(packet, is_audio=is_audio)

    def rest(self, failed: bool) -> Unread:
        return unread.judge(self.source, self.start + self._packet_end(), unread.element_bytes)

    def _packet_end(self) -> int:
        """A block starts with a header of varying length."""
        block = self._peek(self._last_at, min(self._reach + _LONGEST_HEADER_BYTES, self._at) - self._last_at)
        packet = bytes(self._last)
        found = block.find(packet, self._reach - self._last_at - len(packet) + 4) if self._last_at else -1
        return self._reach if found < 0 else self._last_at + found + len(packet)


class Mp4(Part):
    _ends_at = unread.CONTAINER

    def __init__(self, source: Source, start: int) -> None:
        super().__init__(source, start)
        at = self._past(unread.box_bytes, int.from_bytes(self._peek(0, 4)))
        self.is_live = b"mvex" in self._peek(0, min(at, MOST_BLOCK_BYTES))
        # Samples that come in one box need no search, and nor does an index after them.
        if (box := self._peek(at, 16))[4:8] == b"mdat":
            at += int.from_bytes(box[8:] if box[:4] == b"\0\0\0\1" else box[:4])
        self.header_bytes = (self._past(unread.box_bytes, at) if source.seekable else at) - 1

    def note(self, packet: Packet, *, is_audio: bool) -> None:
        if not packet.is_corrupt:
            super().note(packet, is_audio=is_audio)
        if is_audio and (entries := packet.stream.index_entries):
            self.stated_bytes = entries[-1].pos + entries[-1].size

    def rest(self, failed: bool) -> Unread:
        end = self._last_at + len(bytes(self._last))
        return unread.judge(self.source, self.start + end, unread.box_bytes)
