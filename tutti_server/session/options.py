"""A session's options: their defaults and their limits."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

MAX_CHANNELS = 8
MAX_SPEAKERS = 16
#: No one waits for a file's finals, so by default only a pause that ends a sentence ends its segments.
FILE_ENDPOINT_MS = 1500
MAX_HINTS = 200
MAX_HINT_CHARS = 100

Encoding = Literal["pcm_s16le", "pcm_f32le", "mulaw", "alaw", "container"]

_SAMPLE_BYTES = {"pcm_s16le": 2, "pcm_f32le": 4, "mulaw": 1, "alaw": 1, "container": 2}


class Options(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    encoding: Encoding = "pcm_s16le"
    sample_rate: int = 16_000
    channels: int = 1
    split_channels: bool = False
    language: str | None = None
    hint: tuple[str, ...] = ()
    partial_ms: int = 500
    endpoint_ms: int = 500
    max_segment_s: float = 15
    resumable: bool = False
    numerals: bool = False
    expect: Literal["digits", "letters"] | None = None
    turns: bool = False
    turn_max_ms: int = 2000
    speakers: bool = False
    max_speakers: int = MAX_SPEAKERS
    redact: Literal["numbers"] | None = None
    fillers: bool = True
    #: Which of a container's audio tracks, from 0. By default, the one that a player would choose.
    track: int | None = None

    @property
    def frame_bytes(self) -> int:
        """The size of one sample of every channel."""
        return _SAMPLE_BYTES[self.encoding] * self.channels

    @property
    def bytes_per_second(self) -> int:
        return self.frame_bytes * self.sample_rate
