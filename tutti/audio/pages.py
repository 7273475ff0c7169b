"""Ogg and MPEG-TS, of which FFmpeg is given only the intact pages, up to where their streams change.

Left alone, it gives up at a long hole or a new sample rate, and PyAV gives no packet of a new stream.
"""

import re
import struct
import zlib

from tutti.audio import unread
from tutti.audio.parts import Packet, Part
from tutti.audio.source import Source
from tutti.audio.unread import HEAD_BYTES, Unread

_REVERSED_BITS = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))


class Pages(Part):
    #: Where to look for a page after a broken one.
    _PAGE: bytes

    def __init__(self, source: Source, start: int) -> None:
        super().__init__(source, start)
        self._page, self._page_at = b"", start
        #: Whether more pages must follow. None if the format cannot tell.
        self._is_open: bool | None = None
        self._ended = False

    def seekable(self) -> bool:
        return False

    def note(self, packet: Packet, *, is_audio: bool) -> None:
        self.source.release(self._page_at, is_audio=is_audio)

    def rest(self, failed: bool) -> Unread:
        # FFmpeg may have given up before the last page.
        while self.read(2**16):
            pass
        rest = unread.judge(self.source, self._page_at)
        broken = failed or bool(self.breaks) or (rest.breaks_off and self._is_open is not False)
        return Unread(rest.next_at, rest.holds_audio, broken)

    def _next_bytes(self, size: int) -> bytes:
        while not (self._page or self._ended):
            self._page = self._intact_page()
            self._page_at += len(self._page)
            if not (self._page or self._ended):
                self._skip_damage()
        data, self._page = self._page[:size], self._page[size:]
        return data

    def _skip_damage(self) -> None:
        head = self.source.peek(self._page_at, HEAD_BYTES)
        self._ended = self._is_open is False or bool(unread.ANOTHER_FILE.match(head))
        if not self._ended:
            marks = re.compile(self._PAGE + b"|" + unread.CONTAINER.pattern, re.DOTALL)
            at = self.source.find(marks, self._page_at + 1)
            self._ended = not re.match(self._PAGE, self.source.peek(at, 512), re.DOTALL)
            if not self._ended or (head and self._is_open):
                self.breaks.append(self._at)
                self._page_at = at

    def _intact_page(self) -> bytes:
        """The next page. Nothing if it is broken, or if it starts other streams, which sets `_ended`."""
        raise NotImplementedError


class Ogg(Pages):
    """One link of a chain."""

    _PAGE = b"OggS"

    def __init__(self, source: Source, start: int) -> None:
        super().__init__(source, start)
        #: By serial number, the page that is due in each stream that has not ended.
        self._due: dict[int, int] = {}
        self._begun = self._is_open = False

    def _intact_page(self) -> bytes:
        header = self.source.peek(self._page_at, 27)
        if len(header) < 27 or not header.startswith(b"OggS\0"):
            return b""
        table = self.source.peek(self._page_at + 27, header[26])
        page = self.source.peek(self._page_at, 27 + len(table) + sum(table))
        # Ogg's checksum is zlib's with the bits in the other order, and with no inversions.
        mirrored = (page[:22] + bytes(4) + page[26:]).translate(_REVERSED_BITS)
        checksum = zlib.crc32(mirrored, 0xFFFFFFFF) ^ 0xFFFFFFFF
        if checksum.to_bytes(4).translate(_REVERSED_BITS) != page[22:26]:
            return b""
        flags, time, serial, number = struct.unpack_from("<5xBQII", page)
        first, last = flags & 2, flags & 4
        self._ended, self._begun = bool(first) and self._begun, self._begun or not first
        if self._ended:
            return b""
        if number > self._due.pop(serial, number):
            self.breaks.append(self._at)
        if not last:
            # Someone who joins a broadcast gets its headers, which have no time, and then its current page.
            self._due[serial] = number + 1 if time else 2**32
        self._is_open = bool(self._due)
        return page


class Transport(Pages):
    """MPEG-TS, until its tables drop a programme or an audio stream."""

    _PAGE, _PACKET_BYTES = rb"G.{187}G.{187}G", 188
    #: A packet that starts a table of programmes (0), or of one programme's streams (2).
    _TABLE = rb"G[\x40-\x5f].[\x10-\x1f]\0[\0\x02][\xb0-\xb3]"
    _PAYLOADS = re.compile(rb"(?:(?!" + _TABLE + rb")G.{187})++", re.DOTALL)
    #: MPEG audio, private data, AAC in ADTS and LATM, AC-3 and E-AC-3, by ISO 13818-1 and ATSC A/52.
    _AUDIO_TYPES = b"\x03\x04\x06\x0f\x11\x81\x87"

    def __init__(self, source: Source, start: int) -> None:
        super().__init__(source, start)
        self._tables: dict[bytes, set[bytes]] = {}

    def _intact_page(self) -> bytes:
        size = self._PACKET_BYTES
        data = self.source.read(self._page_at, 64 * size, size)
        if payloads := self._PAYLOADS.match(data):
            return payloads[0]
        if len(data) < size or not data.startswith(b"G"):
            return b""
        # The next recording needs the table of programmes that comes just before its table of streams.
        for packet in data[:size], self.source.peek(self._page_at + size, size):
            if len(packet) == size and re.match(self._TABLE, packet, re.DOTALL):
                self._ended |= self._drops_entry(packet[5:])
        return b"" if self._ended else data[:size]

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
