"""The audio of a container whose bytes are still arriving. Nothing here waits for more than it needs."""

import re
import struct
from collections.abc import Callable, Iterator
from typing import IO, cast

import numpy as np

from tutti.audio import AudioFile
from tutti.audio.file import on_first_channel
from tutti.audio.mixer import Mixer
from tutti.audio.source import MOST_PIPED_PACKET_BYTES
from tutti.audio.wav import WavHeader, read_header
from tutti.errors import AudioError
from tutti_server.session.audio.pcm import g711_table
from tutti_server.session.options import Encoding

_NAME = "the stream"
_LONGEST_WAV_HEADER = 2**16
_TRAILING_BYTES = 256
#: An odd size may be followed by a byte of padding.
_NEXT_WAV = re.compile(rb"\0?(?=RIF[FX]....WAVE)", re.DOTALL)
#: The encoding, the sample rate and the channels.
_Form = tuple[Encoding, int, int]
#: By a WAV's format tag and bits a sample.
_WAV_ENCODINGS: dict[tuple[int, int], Encoding] = {
    (1, 16): "pcm_s16le",
    (3, 32): "pcm_f32le",
    (6, 8): "alaw",
    (7, 8): "mulaw",
}


class Pipe:
    """A file over `more`, which waits for the next bytes and gives none at the end."""

    def __init__(self, more: Callable[[], bytes]) -> None:
        self._more = more
        self._held = b""
        self._ended = False

    def peek(self, size: int) -> bytes:
        while len(self._held) < size and not self._ended:
            data = self._more()
            self._held += data
            self._ended = not data
        return self._held[:size]

    def read(self, size: int) -> bytes:
        self.peek(1)
        data, self._held = self._held[:size], self._held[size:]
        return data

    def expect_end(self) -> None:
        """Raises AudioError if more than a tag follows, as that would be audio that no one transcribes."""
        if len(self.peek(_TRAILING_BYTES + 1)) > _TRAILING_BYTES:
            way_out = "send one container in a session, and give a WAV of unknown length the size 0"
            raise AudioError(f"{_NAME}: its container has ended or is broken, and more follows; {way_out}")


class PlainWav:
    """Samples that need no decoder. FFmpeg would hold the first 64 KiB to look for S/PDIF."""

    def __init__(self, pipe: Pipe, header: WavHeader, form: _Form) -> None:
        self._written, self.sample_rate, self.channels = self._form = form
        self.encoding: Encoding = "pcm_f32le" if self._written == "pcm_f32le" else "pcm_s16le"
        self.warning: str | None = None
        self.notice: str | None = None
        self.duration_s: float | None = None
        self._pipe = pipe
        self._first = header

    def pieces(self) -> Iterator[bytes]:
        """The audio of this WAV, and of any that are joined to it."""
        header: WavHeader | None = self._first
        while header and _plain_form(header) == self._form:
            yield from map(self._linear, self._samples(header))
            if not (joined := _NEXT_WAV.match(self._pipe.peek(13))):
                return
            self._pipe.read(joined.end())
            header = _wav_header(self._pipe)
        yield from self._converted_rest()

    def _linear(self, data: bytes) -> bytes:
        if self._written == self.encoding:
            return data
        return (g711_table(self._written)[np.frombuffer(data, np.uint8)] * 32768).astype("<i2").tobytes()

    def _samples(self, header: WavHeader) -> Iterator[bytes]:
        left, head = header.sample_bytes, self._pipe.read(header.header_bytes)
        if not left:
            yield from iter(lambda: self._pipe.read(2**16), b"")
            return
        while left and (data := self._pipe.read(left)):
            left -= len(data)
            yield data
        if left:
            self.warning = f"{_NAME} is cut short by {left} bytes; using the audio that it holds"
        # Past the limit they are left in the pipe, where `expect_end` finds them.
        file_bytes = 8 + int.from_bytes(head[4:8], "little")
        tag_bytes = min(file_bytes - len(head) - header.sample_bytes, MOST_PIPED_PACKET_BYTES)
        while tag_bytes > 0 and (data := self._pipe.read(tag_bytes)):
            tag_bytes -= len(data)

    def _converted_rest(self) -> Iterator[bytes]:
        """A session keeps the form of its first WAV."""
        rest = AudioFile(
            cast(IO[bytes], self._pipe), sample_rate=self.sample_rate, split_channels=True, name=_NAME
        )
        mixer = Mixer(rest.channels, self.sample_rate)
        for data in rest.pieces():
            if rest.channels != self.channels:
                samples = np.frombuffer(data, "<i2").reshape(-1, rest.channels) / np.float32(32768)
                data = on_first_channel(mixer.mix(samples), self.channels)
            as_float = self.encoding == "pcm_f32le"
            yield (np.frombuffer(data, "<i2") / 32768).astype("<f4").tobytes() if as_float else data
        self.warning = rest.warning


def open_arriving(pipe: Pipe, split_channels: bool, track: int | None = None) -> PlainWav | AudioFile:
    """Waits for the container's header. Raises AudioError."""
    if not track and (header := _wav_header(pipe)) and (form := _plain_form(header)):
        return PlainWav(pipe, header, form)
    return AudioFile(cast(IO[bytes], pipe), split_channels=split_channels, track=track, name=_NAME)


def _wav_header(pipe: Pipe) -> WavHeader | None:
    """It stays in the pipe."""
    if pipe.peek(4) != b"RIFF":
        return None
    return read_header(lambda at, size: pipe.peek(at + size)[at:] if at < _LONGEST_WAV_HEADER else b"")


def _plain_form(header: WavHeader) -> _Form | None:
    """None if the samples need a decoder."""
    tag, channels, rate, bits = struct.unpack("<HHI6xH", header.format.ljust(16, b"\0"))
    encoding = _WAV_ENCODINGS.get((tag, bits))
    return (encoding, rate, channels) if encoding and 8000 <= rate <= 192_000 and 1 <= channels <= 8 else None
