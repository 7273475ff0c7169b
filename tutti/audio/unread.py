"""Judges the bytes that FFmpeg left unread: metadata, padding, another recording, or audio that was lost."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from tutti.audio.source import Source

#: Enough bytes to tell what starts at a position.
HEAD_BYTES = 32
#: How containers start. These are too long to occur in audio by chance.
_SIGNATURES = (
    rb"RIF[FX]....WAVE|RF64....WAVE|riff\x2e\x91\xcf\x11|FORM....AIF[FC]|caff\0\x01\0\0"
    rb"|\.snd\0\0..........\0[\x01-\x1b]|OggS\0\x02|fLaC[\0\x80]\0\0\x22|#!AMR(?:-WB)?\n"
    rb"|\x1a\x45\xdf\xa3.{1,8}\x42[\x82\x86\xf7]|\0\0\0.ftyp(?!avi|hei|mif)"
    rb"|\x30\x26\xb2\x75\x8e\x66\xcf\x11|FLV\x01.\0\0\0\x09"
)
#: The first bytes of MP3, ADTS, AC-3 and MPEG-TS, which mean something only where a recording may start.
_SYNC_WORDS = rb"\xff[\xe2\xe3\xf2-\xf5\xfa-\xfd][\x10-\xeb]|\xff[\xf0\xf1\xf8\xf9]|\x0b\x77|G\x40[\0\x11]"
_ID3 = rb"ID3[\x02-\x04]\0.[\0-\x7f]{4}"
#: An Ogg page, a Matroska cluster or an MP4 fragment.
_FRAMING = rb"OggS\0[\0\x01\x04\x05]|\x1f\x43\xb6\x75.{1,8}[\xe7\xbf][\x81-\x84]|moof\0\0\0\x10mfhd"
_PICTURES = rb"\xff\xd8\xff|\x89PNG|GIF8"


def _any_of(*patterns: bytes) -> re.Pattern[bytes]:
    return re.compile(b"|".join(patterns), re.DOTALL)


CONTAINER = _any_of(_SIGNATURES)
CONTAINER_OR_ID3 = _any_of(_SIGNATURES, _ID3 + rb"[A-Z]{3}")
#: What shows that the recording before it has ended.
ANOTHER_FILE = _any_of(_SIGNATURES, _SYNC_WORDS, _ID3, _PICTURES, rb"TAG|APETAGEX|LYRICSBEGIN")
_RECORDING = _any_of(_SIGNATURES, _SYNC_WORDS)
_LANDMARK = _any_of(_SIGNATURES, _FRAMING, _ID3, rb"APETAGEX|LYRICS(?:200|END)")
_NOT_ZERO = _any_of(rb"\0\0\0.ftyp|[^\0]")
_TEXT_OR_PICTURE = _any_of(rb"[ -~\s]{8}", _PICTURES)
#: Matroska's cues and an MP4's index of fragments, which are written when a recording is closed.
_LAST_INDEX = _any_of(rb"\x1c\x53\xbb\x6b|....mfra")
#: What a Matroska file holds besides clusters, and what follows a block in its group (RFC 9559).
_ELEMENT = _any_of(
    rb"\x1a\x45\xdf\xa3|\x11\x4d\x9b\x74|\x15\x49\xa9\x66|\x16\x54\xae\x6b|\x1c\x53\xbb\x6b|\x19\x41\xa4\x69",
    rb"\x10\x43\xa7\x70|\x12\x54\xc3\x67|\x75[\xa1\xa2]|[\xec\xbf\x9b\xfb]",
)
#: More than this between two recordings was a third, unless it fills up a block.
_MOST_PADDING_BYTES, _BLOCK_BYTES = 1024, 512
_FEWEST_SAMPLE_BYTES = 4096

#: The length of the metadata that starts with these bytes, or 0.
Measure = Callable[[bytes], int]


@dataclass(frozen=True)
class Unread:
    #: Where another recording starts.
    next_at: int | None = None
    holds_audio: bool = False
    #: They start like the rest of a recording that was broken off.
    breaks_off: bool = False


def tag_bytes(head: bytes) -> int:
    """Of an ID3 or APE tag, or of a Lyrics3 tag's footer."""
    if re.match(_ID3, head, re.DOTALL):
        footer = 10 * bool(head[5] & 0x10)
        return 10 + footer + sum(byte << 7 * place for place, byte in enumerate(reversed(head[6:10])))
    if head.startswith(b"APETAGEX"):
        is_header = int.from_bytes(head[20:24], "little") >> 29 & 1
        return 32 + is_header * int.from_bytes(head[12:16], "little")
    if head.startswith((b"LYRICS200", b"LYRICSEND")):
        return 9
    return 227 if head.startswith(b"TAG+") else 128 * head.startswith(b"TAG")


def box_bytes(head: bytes) -> int:
    """Of an MP4 box that holds no audio."""
    return (
        int.from_bytes(head[:4])
        if re.match(rb"[\0-\x0f]...(?!ftyp|moof|mdat)[a-z]{4}", head, re.DOTALL)
        else 0
    )


def element_bytes(head: bytes) -> int:
    """Of a Matroska element that holds no audio."""
    found = _ELEMENT.match(head)
    return found.end() + sum(ebml_size(head[found.end() :])) if found else 0


def ebml_size(head: bytes) -> tuple[int, int]:
    """The length of a size field, and the size that it states, or 0 if that is unknown."""
    length = 9 - int.from_bytes(head[:1]).bit_length()
    unknown = 2 ** (7 * length) - 1
    return length, (int.from_bytes(head[:length]) & unknown) % unknown


def judge(source: Source, at: int, metadata: Measure = tag_bytes, *, after_samples: bool = False) -> Unread:
    """From the end of a recording's audio. With `after_samples`, unknown bytes are taken for more of it."""
    unknown = zeros = 0
    has_framing = is_closed = False
    while (head := source.peek(at, HEAD_BYTES)) and not _RECORDING.match(head):
        start = at
        if size := tag_bytes(head) or metadata(head):
            at += size
            is_closed |= not unknown and bool(_LAST_INDEX.match(head))
            # These may have no header, so what came before was the tag's own.
            if head.startswith((b"APETAGEX", b"LYRICS")):
                unknown = 0
        elif not head[0]:
            at = source.find(_NOT_ZERO, at + 1)
            zeros += at - start
        else:
            has_framing |= bool(re.match(_FRAMING, head, re.DOTALL))
            at = source.find(_LANDMARK, at + 1)
            unknown += 0 if _TEXT_OR_PICTURE.match(head) else at - start
    # Chrome ends each chunk with the first byte of the next block; no audio is missing then.
    breaks_off = not is_closed and (unknown > 1 or zeros > _FEWEST_SAMPLE_BYTES)
    if head:
        padding = _MOST_PADDING_BYTES if at % _BLOCK_BYTES else _FEWEST_SAMPLE_BYTES
        return Unread(at, has_framing or unknown + zeros > padding, breaks_off)
    return Unread(None, has_framing or (after_samples and unknown >= _FEWEST_SAMPLE_BYTES), breaks_off)
