"""Finds the samples of a WAV or an AIFF. FFmpeg does not tell how many the header promised."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from tutti.audio.source import MOST_BLOCK_BYTES, MOST_PIPED_PACKET_BYTES
from tutti.audio.unread import ANOTHER_FILE

#: A program that cannot know a WAV's length writes 0, or a size from here up.
_UNKNOWN_BYTES = 0x7FFF0000


@dataclass(frozen=True)
class WavHeader:
    order: Literal["big", "little"]
    #: The first 16 bytes of the chunk that describes the samples.
    format: bytes
    header_bytes: int
    #: 0 if that is unknown.
    sample_bytes: int

    def chunk_bytes(self, head: bytes) -> int:
        """The length of a chunk after the samples, with the byte of padding that may precede it; or 0."""
        padding = head.startswith(b"\0")
        size = int.from_bytes(head[padding + 4 : padding + 8], self.order)
        is_chunk = re.match(rb"\0?[\w ]{4}", head) and not ANOTHER_FILE.match(head, padding)
        return padding + 8 + size if is_chunk and size < MOST_BLOCK_BYTES else 0


def read_header(peek: Callable[[int, int], bytes]) -> WavHeader | None:
    """`peek` takes a position and a size. None for any other file, and for one with no samples."""
    head = peek(0, 12)
    if head[8:] not in (b"WAVE", b"AIFF", b"AIFC"):
        return None
    order: Literal["big", "little"] = "big" if head[:4] in (b"RIFX", b"FORM") else "little"
    at, format = len(head), b""
    while at < MOST_PIPED_PACKET_BYTES and len(chunk := peek(at, 8)) == 8:
        name, size, at = chunk[:4], int.from_bytes(chunk[4:], order), at + 8
        if name in (b"fmt ", b"COMM"):
            format = peek(at, 16)
        elif name in (b"data", b"SSND"):
            if head.startswith(b"RF64"):
                size = int.from_bytes(peek(28, 8), order)
            elif size >= _UNKNOWN_BYTES:
                size = 0
            return WavHeader(order, format, at, size if format else 0)
        at += size + size % 2
    return None
