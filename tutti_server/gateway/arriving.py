"""The audio of a container whose bytes are still arriving. Nothing here waits for more than it needs."""

import struct
from collections.abc import Callable, Iterator
from contextlib import ExitStack

import av

from tutti.audio import AudioFile, _Reader
from tutti.errors import AudioError
from tutti_server.gateway.endings import TAIL_BYTES, stops_early
from tutti_server.session.options import Encoding

_NAME = "the stream"
_LONGEST_WAV_HEADER = 2**16
_TRAILING_BYTES = 256
_LONGEST_FRAME_S = 60
#: A program that cannot know a WAV's length writes 0, or a size from here up.
_UNKNOWN_WAV_BYTES = 0x7FFF0000
#: By a WAV's format tag and bits a sample.
_WAV_ENCODINGS: dict[tuple[int, int], Encoding] = {
    (1, 16): "pcm_s16le",
    (3, 32): "pcm_f32le",
    (6, 8): "alaw",
    (7, 8): "mulaw",
}
_FFMPEG_OPTIONS = {
    # With no protocol allowed, a playlist cannot make FFmpeg open another file or a URL.
    "protocol_whitelist": "none",
    # By default it studies seconds of a stream before it gives the first sample.
    "probesize": "32",
    "analyzeduration": "1",
    "max_probe_packets": "1",
    "formatprobesize": str(2**16),
}


class Pipe:
    """A file over `more`, which waits for the next bytes and gives none at the end."""

    def __init__(self, more: Callable[[], bytes]) -> None:
        self.tail = bytearray()
        self._more = more
        self._held = b""
        self._ended = False

    def peek(self, size: int) -> bytes:
        while len(self._held) < size and not self._ended:
            data = self._more()
            self._held += data
            self.tail += data
            del self.tail[:-TAIL_BYTES]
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
    """Samples that a session takes as they are. FFmpeg would hold the first 64 KiB to look for S/PDIF."""

    def __init__(self, pipe: Pipe, encoding: Encoding, sample_rate: int, channels: int, head: bytes) -> None:
        self.encoding, self.sample_rate, self.channels = encoding, sample_rate, channels
        self.warning: str | None = None
        self.duration_s: float | None = None
        self._pipe = pipe
        self._audio_bytes = int.from_bytes(head[-4:], "little")
        self._tag_bytes = 8 + int.from_bytes(head[4:8], "little") - len(head) - self._audio_bytes

    def __iter__(self) -> Iterator[bytes]:
        if not 0 < self._audio_bytes < _UNKNOWN_WAV_BYTES:
            yield from iter(lambda: self._pipe.read(2**16), b"")
            return
        while self._audio_bytes and (data := self._pipe.read(self._audio_bytes)):
            self._audio_bytes -= len(data)
            yield data
        if self._audio_bytes:
            self.warning = f"{_NAME} is cut short by {self._audio_bytes} bytes; using the audio that it holds"
        while self._tag_bytes > 0 and (data := self._pipe.read(self._tag_bytes)):
            self._tag_bytes -= len(data)
        self._pipe.expect_end()


class BoundedAudio(AudioFile):
    """A frame is resampled whole, so a few bytes that claim a rate of 1 Hz could fill the memory."""

    def _decode(self) -> Iterator[av.AudioFrame]:
        for frame in super()._decode():
            if frame.samples > _LONGEST_FRAME_S * frame.sample_rate:
                raise AudioError(
                    f"{self.name}: {frame.sample_rate} Hz is too low for speech; check its header"
                )
            yield frame


class ArrivingAudio(BoundedAudio):
    """An AudioFile that starts at once, and holds nothing back to fill a chunk."""

    def __init__(self, pipe: Pipe, split_channels: bool) -> None:
        self.name, self.warning, self._damaged = _NAME, None, False
        self._reader = _Reader(pipe)  # type: ignore[arg-type]
        self._pipe, self._resources = pipe, ExitStack()
        try:
            self._container = av.open(self._reader, "r", options=_FFMPEG_OPTIONS, metadata_errors="replace")
        except av.FFmpegError as error:
            raise AudioError(f"{_NAME}: {self._why_unreadable(error)}") from None
        self._resources.enter_context(self._container)
        with ExitStack() as on_error:
            on_error.push(self)
            self._first = self._start()
            on_error.pop_all()
        self.sample_rate = min(max(self._first.sample_rate, 8000), 16_000)
        self.channels = self._first.layout.nb_channels if split_channels else 1
        self.duration_s = self._stated_s()

    def _start(self) -> av.AudioFrame:
        if self._container.streams.audio:
            self._stream = self._container.streams.audio[0]
            self._frames = self._decode()
            if first := next(self._frames, None):
                return first
        if self._reader.head[4:8] == b"ftyp":
            way_out = "send a fragmented MP4, or upload the file to /v1/jobs"
            raise AudioError(f"{_NAME}: this MP4 has no audio, or its index comes last; {way_out}")
        raise AudioError(f"{_NAME}: it holds no audio that can be decoded; it may be cut short")

    def __iter__(self) -> Iterator[bytes]:
        held_s = 0.0
        with self:
            for pcm in self._pcm():
                held_s += len(pcm) / (2 * self.channels * self.sample_rate)
                yield pcm
            if self._damaged or self._is_cut_short(held_s):
                self.warning = f"{_NAME} is cut short or damaged; using the {held_s:.1f} s that it holds"
        self._pipe.expect_end()

    def _is_cut_short(self, held_s: float) -> bool:
        head = self._reader.head
        if stops_early(head, bytes(self._pipe.tail), self._reader.furthest):
            return True
        # Only with the file's size does FFmpeg correct an RF64's count of samples, which is often wrong.
        return not head.startswith(b"RF64") and super()._is_cut_short(held_s)


def open_arriving(pipe: Pipe, split_channels: bool) -> PlainWav | AudioFile:
    """Waits for the container's header. Raises AudioError."""
    return _plain_wav(pipe) or ArrivingAudio(pipe, split_channels)


def _plain_wav(pipe: Pipe) -> PlainWav | None:
    head = pipe.peek(12)
    if head[:4] + head[8:] != b"RIFFWAVE":
        return None
    at, encoding, rate, channels = len(head), None, 0, 0
    while at < _LONGEST_WAV_HEADER and len(chunk := pipe.peek(at + 8)[at:]) == 8:
        name, size = struct.unpack("<4sI", chunk)
        at += len(chunk)
        if name == b"fmt " and len(fields := pipe.peek(at + 16)[at:]) == 16:
            tag, channels, rate, bits = struct.unpack("<HHI6xH", fields)
            encoding = _WAV_ENCODINGS.get((tag, bits))
        elif name == b"data":
            if not (encoding and 8000 <= rate <= 192_000 and 1 <= channels <= 8):
                break
            return PlainWav(pipe, encoding, rate, channels, pipe.read(at))
        at += size + size % 2
    return None
