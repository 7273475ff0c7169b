"""Finds the next of several recordings that are joined end to end, past the tags and padding between them."""

import re
from dataclasses import dataclass

from tutti.audio.source import PATTERN_BYTES, Source

#: How containers start. These are too long to occur in audio by chance.
_SIGNATURES = (
    rb"RIF[FX]....WAVE|RF64....WAVE|riff\x2e\x91\xcf\x11|FORM....AIF[FC]|caff\0\x01\0\0|\.snd\0\0..........\0[\x01-\x1b]"
    rb"|OggS\0\x02|fLaC[\0\x80]\0\0\x22|#!AMR(?:-WB)?\n|\x1a\x45\xdf\xa3.{1,8}\x42[\x82\x86\xf7]"
    rb"|\0\0\0.ftyp(?!avi|hei|mif)|\x30\x26\xb2\x75\x8e\x66\xcf\x11|FLV\x01.\0\0\0\x09"
)
#: The first bytes of MP3, ADTS, AC-3 and MPEG-TS, which mean something only where a recording may start.
_SYNC_WORDS = rb"\xff[\xe2\xe3\xf2-\xf5\xfa-\xfd][\x10-\xeb]|\xff[\xf0\xf1\xf8\xf9]|\x0b\x77|G\x40[\0\x11]"
_ID3 = rb"ID3[\x02-\x04]\0.[\0-\x7f]{4}"
_TAGS = _ID3 + rb"|TAG|APETAGEX|LYRICSBEGIN"
#: An Ogg page, a Matroska cluster or an MP4 fragment, whose recording has lost its header.
_FRAMING = rb"OggS\0[\0\x01\x04\x05]|\x1f\x43\xb6\x75.{1,8}[\xe7\xbf][\x81-\x84]|moof\0\0\0\x10mfhd"
_PICTURES = rb"\xff\xd8\xff|\x89PNG|GIF8"

CONTAINER = re.compile(_SIGNATURES, re.DOTALL)
CONTAINER_OR_ID3 = re.compile(_SIGNATURES + b"|" + _ID3 + rb"[A-Z]{3}", re.DOTALL)
#: What shows that the recording before it has ended.
JOINT = re.compile(b"|".join([_SIGNATURES, _SYNC_WORDS, _TAGS, _PICTURES]), re.DOTALL)
#: One MP3 or ADTS sync word, again and again at a frame's distance.
FRAMES = re.compile(rb"(\xff[\xe2\xe3\xf0-\xf3\xf9-\xfd])(?>.{20,1500}?\1){15}", re.DOTALL)

_RECORDING = re.compile(_SIGNATURES + b"|" + _SYNC_WORDS, re.DOTALL)
_LANDMARK = re.compile(b"|".join([_SIGNATURES, _FRAMING, _ID3, rb"APETAGEX|LYRICS(?:200|END)"]), re.DOTALL)
_NOT_ZERO = re.compile(rb"\0\0\0.ftyp|[^\0]", re.DOTALL)
_TEXT_OR_PICTURE = re.compile(rb"[ -~\s]{8}|" + _PICTURES)
#: More than this between two recordings was a third, unless it fills up a block.
_MOST_PADDING_BYTES, _BLOCK_BYTES = 1024, 512
_FEWEST_SAMPLE_BYTES = 4096


@dataclass(frozen=True)
class Joint:
    #: The source stands at another recording, and not at its end.
    has_next: bool = False
    #: Audio was passed over on the way.
    damaged: bool = False


def skip_to_recording(source: Source, *, after_samples: bool = False) -> Joint:
    """From the end of a recording. With `after_samples`, bytes of no known kind are taken for more audio."""
    unknown = zeros = samples = 0
    has_framing = False
    while head := source.peek(PATTERN_BYTES):
        at = source.position
        if _RECORDING.match(head):
            padding = _MOST_PADDING_BYTES if at % _BLOCK_BYTES else _FEWEST_SAMPLE_BYTES
            return Joint(True, has_framing or unknown + zeros > padding)
        if size := tag_bytes(source, 0):
            source.skip(size)
            # These may have no header, so what came before was the tag's own.
            if head.startswith((b"APETAGEX", b"LYRICS")):
                unknown = samples = 0
        elif not head[0]:
            source.skip_to(_NOT_ZERO)
            zeros += source.position - at
        else:
            has_framing |= bool(re.match(_FRAMING, head, re.DOTALL))
            source.skip_to(_LANDMARK)
            if not _TEXT_OR_PICTURE.match(head):
                unknown += source.position - at
                samples += after_samples * (source.position - at)
    return Joint(False, has_framing or samples >= _FEWEST_SAMPLE_BYTES)


def tag_bytes(source: Source, at: int) -> int:
    """The length of the ID3 or APE tag that is `at` bytes ahead, or of a Lyrics3 tag's footer; else 0."""
    head = source.peek(10, at)
    if re.match(_ID3, head, re.DOTALL):
        footer = 10 * bool(head[5] & 0x10)
        return 10 + footer + sum(byte << 7 * place for place, byte in enumerate(reversed(head[6:])))
    if head.startswith(b"APETAGEX"):
        head = source.peek(32, at)
        is_header = int.from_bytes(head[20:24], "little") >> 29 & 1
        return 32 + is_header * int.from_bytes(head[12:16], "little")
    if head.startswith((b"LYRICS200", b"LYRICSEND")):
        return 9
    return 227 if head.startswith(b"TAG+") else 128 * head.startswith(b"TAG")
