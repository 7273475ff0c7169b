"""Follows a container's framing while FFmpeg reads it, for what FFmpeg passes over in silence.

That is a broken middle, an early end, and the start of a second recording that is joined to the first.
"""

import math
import os
import re
import struct
import sys
import zlib
from collections import deque
from typing import Literal

from tutti.audio.joints import CONTAINER, CONTAINER_OR_ID3, FRAMES, JOINT, Joint, skip_to_recording, tag_bytes
from tutti.audio.source import MOST_PIPED_PACKET_BYTES, PATTERN_BYTES, Source

#: A program that cannot know a WAV's length writes 0, or a size from here up.
UNKNOWN_WAV_BYTES = 0x7FFF0000
#: An odd size may be followed by a byte of padding.
NEXT_WAV = re.compile(rb"\0?(?=RIF[FX]....WAVE)", re.DOTALL)

_HEAD_BYTES = 4096
_LONGEST_HEADER_BYTES = MOST_PIPED_PACKET_BYTES
_MOST_PADDING_BYTES = 4096
_MOST_BREAKS = 1000
_EBML = b"\x1a\x45\xdf\xa3"
MOST_BLOCK_BYTES = 64 << 20
_OGG_PAGE_OR_CONTAINER = re.compile(b"OggS|" + CONTAINER.pattern, re.DOTALL)
#: Formats in which only the start of another recording shows where one ends.
_UNSIZED = re.compile(rb"ID3|\xff[\xe0-\xff]|\x0b\x77|fLaC|#!AMR|caff|\.snd|riff")
_REVERSED_BITS = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))


class Part:
    """One recording as FFmpeg sees it: a file with no name to go by."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.head = b""
        #: The positions at which the framing is broken, in order.
        self.breaks: deque[int] = deque(maxlen=_MOST_BREAKS)
        #: Of the tags and metadata before bare frames.
        self.header_bytes = 0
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

    def has_trailer(self) -> bool:
        """Whether the file is much longer than it states, so that FFmpeg guesses an MP3's length."""
        return (self.source.size or 0) - self._start > self._stated_bytes() * 17 / 16

    def note_decoded(self, start: int, packet: memoryview) -> None:
        """This packet gave audio."""

    def breaks_off(self, failed: bool) -> bool:
        """Whether more was meant to follow the last audio. `failed` says that FFmpeg met an error there."""
        return failed or bool(self.breaks)

    def go_to_next(self) -> Joint:
        """When this part has been decoded, move the source to the one that follows, if one does."""
        return Joint()

    def _go_to(self, position: int) -> None:
        if self.seekable():
            self.seek(position, os.SEEK_SET)
        self.source.skip(position - self.tell())

    def _stated_bytes(self) -> int:
        if self.head.startswith(b"RF64"):
            return int.from_bytes(self.head[20:28], "little")
        # An MP3's first frame may state how many frames and bytes follow.
        if self.head.startswith((b"ID3", b"\xff")) and (
            found := re.search(rb"(?:Xing|Info)\0\0\0[\x03\x07\x0b\x0f]....(....)", self.head, re.DOTALL)
        ):
            return int.from_bytes(found[1])
        return 0


class UnsizedPart(Part):
    """Frames or samples that run for as long as they decode, or up to another container's signature."""

    def __init__(self, source: Source, header_bytes: int) -> None:
        super().__init__(source)
        self.header_bytes = header_bytes
        self._end: int | None = None
        self._is_flac = source.peek(4, min(_tags_bytes(source), _LONGEST_HEADER_BYTES)) == b"fLaC"
        # A tag among the frames of an MP3 or AAC file does not end it.
        is_mpeg = source.peek(1) in (b"I", b"\xff") and not self._is_flac
        self._pattern = CONTAINER if is_mpeg else CONTAINER_OR_ID3
        self._tail, self._tail_end = b"", 0
        #: What a pipe has given since the start of the last packet that decoded.
        self._kept = bytearray()
        self._last_packet = 0, b""

    def read(self, size: int) -> bytes:
        at = self.tell()
        if self._end is not None and at >= self._end:
            return b""
        data = super().read(size if self._end is None else min(size, self._end - at))
        if not self.seekable():
            self._kept += data
        seen = (self._tail if at == self._tail_end else b"") + data
        self._tail, self._tail_end = seen[-PATTERN_BYTES:], self.tell()
        seen_at = self.tell() - len(seen)
        if found := self._pattern.search(seen, max(0, self.header_bytes + 1 - seen_at)):
            self._end = seen_at + found.start()
            self._go_back_to(self._end)
        return data[: max(0, self.tell() - at)]

    def missing_bytes(self) -> int:
        return super().missing_bytes() if self._end is None else max(0, self._stated_bytes() - self._end)

    def note_decoded(self, start: int, packet: memoryview) -> None:
        self._last_packet = start, bytes(packet)
        del self._kept[: max(0, len(self._kept) - self.tell() + start)]

    def breaks_off(self, failed: bool) -> bool:
        """FFmpeg fails on a tag too, so `go_to_next` judges what is left."""
        return failed and self._is_flac

    def go_to_next(self) -> Joint:
        (start, packet), read_to = self._last_packet, self.tell()
        self._go_back_to(start)
        if self.source.peek(len(packet)) != packet:
            # FFmpeg's positions fall behind by the bytes that it skips between frames.
            behind = self.source.peek(min(read_to - self.tell(), MOST_PIPED_PACKET_BYTES)).rfind(packet)
            if behind < 0:
                self._go_to(read_to)
                return skip_to_recording(self.source)
            self.source.skip(behind)
        # A FLAC frame states no size, so the last packet holds whatever follows it too.
        size = min(len(packet) + 2**16, 2**20, self._end - self.tell() if self._end else sys.maxsize)
        frames = FRAMES.search(self.source.peek(size)) if self._is_flac else None
        self.source.skip(frames.start() if frames else len(packet))
        return skip_to_recording(self.source, after_samples=not self._is_flac)

    def _go_back_to(self, position: int) -> None:
        if self.seekable():
            self._go_to(position)
        elif (size := min(self.tell() - position, len(self._kept))) > 0:
            self.source.unread(bytes(self._kept[-size:]))
            del self._kept[-size:]


class ChunkedPart(Part):
    """A WAV or an AIFF, up to the stated end of its samples."""

    def __init__(self, source: Source, end: int) -> None:
        super().__init__(source)
        self._end = end
        self._order = _byte_order(source)

    def read(self, size: int) -> bytes:
        left = self._end - self.tell()
        return super().read(min(size, left)) if left > 0 else b""

    def go_to_next(self) -> Joint:
        self._go_to(self._end)
        while True:
            head = self.source.peek(PATTERN_BYTES + 1)
            # A chunk of odd size may be followed by a byte of padding.
            padding = head.startswith(b"\0")
            size = int.from_bytes(head[padding + 4 : padding + 8], self._order)
            is_chunk = re.match(rb"\0?[\w ]{4}", head) and size < MOST_BLOCK_BYTES
            if not is_chunk or JOINT.match(head, padding):
                return skip_to_recording(self.source, after_samples=True)
            self.source.skip(padding + 8 + size)

    def _stated_bytes(self) -> int:
        # Some programs count a header's eight bytes too.
        return self._end - 8


class OggPart(Part):
    """One link of a chain, with only its sound pages: FFmpeg gives up at a new rate or a long hole."""

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self._page = b""
        self._given = 0
        #: By serial number, the page that is due in each stream that has not ended.
        self._due: dict[int, int] = {}
        self._begun = self._ended = False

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

    def go_to_next(self) -> Joint:
        # FFmpeg may have given up before the end of the link.
        while self._next_page():
            pass
        return skip_to_recording(self.source)

    def _stated_bytes(self) -> int:
        return 0

    def _next_page(self) -> bytes:
        if self._ended:
            return b""
        while not (page := self._peek_page()):
            head = self.source.peek(PATTERN_BYTES)
            if not head or not self._due or (JOINT.match(head) and not head.startswith(b"OggS")):
                self._ended = True
                return b""
            self.breaks.append(self._given)
            self.source.skip_to(_OGG_PAGE_OR_CONTAINER)
        flags, serial, number = struct.unpack_from("<5xB8xII", page)
        first, last = flags & 2, flags & 4
        if first and self._begun:
            self._ended = True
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
        #: Set when the header that is next does not belong to this recording.
        self._has_next = False
        self._lost = False
        #: How many bytes have been passed over since the framing broke, if all were zeros.
        self._zeros = 0.0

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

    def go_to_next(self) -> Joint:
        if self.seekable() and not self._has_next:
            self.seek(self._next + len(self._held), os.SEEK_SET)
        while not self._has_next and self.read(2**16):
            pass
        if not self._has_next:
            return Joint()
        self._go_to(self._next)
        return skip_to_recording(self.source)

    def breaks_off(self, failed: bool) -> bool:
        is_padded = self._lost and 0 < self._zeros <= _MOST_PADDING_BYTES
        return len(self.breaks) > 1 if is_padded else super().breaks_off(failed)

    def _step_off(self, data: bytes, at: int) -> int:
        """The step where no header is: the recording has ended, or its framing is broken."""
        if self._next and JOINT.match(data, at):
            self._has_next = True
            return 0
        if data[at] and len(data) - at < PATTERN_BYTES:
            return 0
        self._lost, self._zeros = True, math.inf if data[at] else 1
        self.breaks.append(self._next)
        return 1

    def _step_to(self, mark: re.Pattern[bytes], length: int, data: bytes, at: int) -> int:
        """The step towards the `mark` at which broken framing can be taken up again."""
        found = mark.search(data, at)
        step = found.start() - at if found else max(0, len(data) - at - length + 1)
        self._zeros += step if data.count(0, at, at + step) == step else math.inf
        self._lost = not found or bool(step)
        return step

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

    def _step(self, data: bytes, at: int) -> int:
        if self._lost and ((step := self._step_to(re.compile(self._CLUSTER), 4, data, at)) or self._lost):
            return step
        size_at = at + 9 - data[at].bit_length()
        name = data[at:size_at]
        if data[at] and size_at >= len(data):
            return 0
        if name == _EBML and self._next:
            self._has_next = True
            return 0
        entered = name in (self._SEGMENT, self._CLUSTER, self._BLOCK_GROUP)
        if not (entered or name in self._BLOCKS or name in self._OTHERS) or not data[size_at]:
            self._has_next = 0 < self._next == self._end
            return 0 if self._has_next else self._step_off(data, at)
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
        return MOST_BLOCK_BYTES < size < (self.source.size or 0)

    def _stated_bytes(self) -> int:
        return max(self._end, 0 if self._lost else super()._stated_bytes())


class Mp4Part(_NestedPart):
    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self._last_box = b""
        self._fragmented = False

    def _step(self, data: bytes, at: int) -> int:
        if self._lost:
            return len(data) - at
        size, name = int.from_bytes(data[at : at + 4]), data[at + 4 : at + 8]
        if len(data) - at < (16 if size == 1 else 8):
            return 0
        size = int.from_bytes(data[at + 8 : at + 16]) if size == 1 else size
        is_box = size >= 8 and re.fullmatch(rb"[ -~]{4}", name)
        if self._next and name != b"mdat":
            if not is_box and len(data) - at < PATTERN_BYTES:
                return 0
            if name == b"ftyp" or JOINT.match(data, at) or (self._last_box == b"mfra" and not is_box):
                self._has_next = True
                return 0
        if not is_box:
            self._lost = True
            # Samples may run to the end with no size, and cameras add trailers of their own.
            if self._fragmented and name != b"mdat":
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


class TransportPart(_NestedPart):
    """MPEG-TS, until its tables drop a programme or an audio stream: PyAV gives no packet of a new one."""

    _PACKET_BYTES = 188
    #: A packet that starts a table of programmes (0), or of one programme's streams (2).
    _TABLE = rb"G[\x40-\x5f].[\x10-\x1f]\0[\0\x02][\xb0-\xb3]"
    _PAYLOADS = re.compile(rb"(?:(?!" + _TABLE + rb")G.{187})*+", re.DOTALL)
    _IN_STEP = re.compile(rb"G.{187}G.{187}G", re.DOTALL)
    #: MPEG audio, private data, AAC in ADTS and LATM, AC-3 and E-AC-3, by ISO 13818-1 and ATSC A/52.
    _AUDIO_TYPES = b"\x03\x04\x06\x0f\x11\x81\x87"

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self._tables: dict[bytes, set[bytes]] = {}

    def _step(self, data: bytes, at: int) -> int:
        size = self._PACKET_BYTES
        if self._lost and ((step := self._step_to(self._IN_STEP, 2 * size + 1, data, at)) or self._lost):
            return step
        if data[at : at + 1] != b"G":
            return self._step_off(data, at)
        if (payloads := self._PAYLOADS.match(data, at)) and payloads[0]:
            return len(payloads[0])
        if len(data) - at < size:
            return 0
        # The next recording needs the table of programmes that comes just before its table of streams.
        for packet in data[at : at + size], data[at + size : at + 2 * size]:
            if len(packet) == size and re.match(self._TABLE, packet, re.DOTALL):
                self._has_next |= self._drops_entry(packet[5:])
        return 0 if self._has_next else size

    def _drops_entry(self, section: bytes) -> bool:
        end = 3 + (int.from_bytes(section[1:3]) & 0xFFF) - 4
        # MPEG's checksum is like Ogg's, and comes to zero over a whole section.
        if zlib.crc32(section[: end + 4].translate(_REVERSED_BITS)) != 0xFFFFFFFF:
            return False
        if section[0]:
            key, entries, at = section[3:5], set(), 12 + (int.from_bytes(section[10:12]) & 0xFFF)
            while at < end:
                if section[at] in self._AUDIO_TYPES:
                    entries.add(section[at : at + 3])
                at += 5 + (int.from_bytes(section[at + 3 : at + 5]) & 0xFFF)
        else:
            key, entries = section[6:7], {section[at : at + 4] for at in range(8, end, 4)}
        earlier, self._tables[key] = self._tables.get(key, entries), entries
        return not earlier <= entries

    def _stated_bytes(self) -> int:
        return 0


def open_part(source: Source) -> Part:
    head = source.peek(12)
    if head[4:8] == b"ftyp":
        return Mp4Part(source)
    if head[8:] in (b"WAVE", b"AIFF", b"AIFC"):
        start, end = _find_samples(source)
        return ChunkedPart(source, end) if end else UnsizedPart(source, start)
    if _UNSIZED.match(head):
        return UnsizedPart(source, _header_bytes(source))
    if head.startswith(b"G") and source.peek(1, 188) == b"G":
        return TransportPart(source)
    return {b"OggS": OggPart, _EBML: MatroskaPart}.get(head[:4], Part)(source)


def _tags_bytes(source: Source) -> int:
    at = 0
    while at < _LONGEST_HEADER_BYTES and (size := tag_bytes(source, at)):
        at += size
    return at


def _header_bytes(source: Source) -> int:
    """Of the ID3 tags that come first, and of a FLAC's metadata blocks."""
    at = _tags_bytes(source)
    if at < _LONGEST_HEADER_BYTES and source.peek(4, at) == b"fLaC":
        at, block = at + 4, b"\0"
        while block[0] < 0x80 and at < _LONGEST_HEADER_BYTES and (block := source.peek(4, at)):
            at += 4 + int.from_bytes(block[1:])
    return at


def _byte_order(source: Source) -> Literal["big", "little"]:
    return "big" if source.peek(4) in (b"RIFX", b"FORM") else "little"


def _find_samples(source: Source) -> tuple[int, int]:
    """Where a WAV's or an AIFF's samples start, and where FFmpeg may stop reading: 0 if that is unknown."""
    at, order, has_format = 12, _byte_order(source), False
    while at < _LONGEST_HEADER_BYTES and len(chunk := source.peek(8, at)) == 8:
        name, size, at = chunk[:4], int.from_bytes(chunk[4:], order), at + 8
        if name in (b"data", b"SSND"):
            if source.peek(4) == b"RF64":
                size = int.from_bytes(source.peek(8, 28), "little")
            elif size >= UNKNOWN_WAV_BYTES:
                size = 0
            return at, at + size if size and has_format else 0
        has_format |= name in (b"fmt ", b"COMM")
        at += size + size % 2
    return 12, 0
