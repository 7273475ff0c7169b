"""Tells that a file stops before its end, for the formats in which FFmpeg passes over that in silence."""

import re

#: Enough to hold the start of a recorder's last cluster.
TAIL_BYTES = 2**19
#: A program that cannot know a WAV's length writes 0, or a size from here up.
UNKNOWN_WAV_BYTES = 0x7FFF0000
_CLUSTER = b"\x1f\x43\xb6\x75"
_OGG_HEADER_BYTES = 27


def stops_early(head: bytes, tail: bytes, size: int) -> bool:
    """`head` and `tail` are the first and last bytes of `size`. False where that cannot be told."""
    if head.startswith(b"OggS"):
        return _in_a_page(tail)
    if head.startswith(b"\x1a\x45\xdf\xa3"):
        return _in_an_element(tail)
    if head[4:8] == b"ftyp" and b"mvex" in head:
        return _in_a_fragment(tail)
    if head.startswith((b"RIFF", b"RIFX")):
        stated_bytes = int.from_bytes(head[4:8], "little" if head.startswith(b"RIFF") else "big")
        return size < stated_bytes < UNKNOWN_WAV_BYTES
    if head.startswith(b"RF64"):
        return size < int.from_bytes(head[20:28], "little")
    # An MP3's first frame may state how many frames and bytes follow.
    if head.startswith((b"ID3", b"\xff")) and (
        found := re.search(rb"(?:Xing|Info)\0\0\0[\x03\x07\x0b\x0f]....(....)", head, re.DOTALL)
    ):
        return size < int.from_bytes(found[1])
    return False


def _in_a_page(tail: bytes) -> bool:
    if (at := tail.rfind(b"OggS\0")) < 0:
        return False
    table_at = at + _OGG_HEADER_BYTES
    segments = sum(tail[table_at - 1 : table_at])
    return table_at + segments + sum(tail[table_at : table_at + segments]) > len(tail)


def _in_a_fragment(tail: bytes) -> bool:
    if (at := tail.rfind(b"moof\0\0\0\x10mfhd") - 4) < 0:
        return False
    # A fragment is two boxes, each led by its size: the index, and then the samples.
    at += int.from_bytes(tail[at : at + 4])
    return at + max(8, int.from_bytes(tail[at : at + 4])) > len(tail)


def _in_an_element(tail: bytes) -> bool:
    if (at := tail.rfind(_CLUSTER)) < 0:
        return False
    # A live recorder's cluster has no size, so step into it and over each thing that it holds.
    at, _ = _number(tail, at + len(_CLUSTER))
    # Chrome ends each chunk with the first byte of the next block; no audio is missing then.
    while at < len(tail) - 1 and tail[at]:
        at, size = _number(tail, _number(tail, at)[0])
        at += size
    return at > len(tail)


def _number(data: bytes, at: int) -> tuple[int, int]:
    """Where the EBML number at `at` ends, and its value."""
    length = 9 - int.from_bytes(data[at : at + 1]).bit_length()
    return at + length, int.from_bytes(data[at : at + length]) % 2 ** (7 * length)
