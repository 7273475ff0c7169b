"""What a voice activity detector says of a frame."""

from enum import IntEnum


class Verdict(IntEnum):
    SILENCE = 0
    #: Enough for a segment, but a tick or a bark scores this too.
    LIKELY = 1
    SPEECH = 2
