"""Decodes the audio of any file or binary stream to PCM, a little at a time."""

import io
import os
import warnings
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import chain, groupby
from typing import IO, Self

import av
import numpy as np
from numpy.typing import NDArray

from tutti.endings import TAIL_BYTES, stops_early
from tutti.errors import AudioError
from tutti.tracks import choose_track, other_tracks

AudioSource = str | os.PathLike[str] | IO[bytes]

_MODEL_RATE = 16_000
_LOWEST_RATE = 8_000
_MOST_CHANNELS = 8
_CHUNK_S = 0.1
#: Stated and decoded times differ by less than this in a sound file.
_SLACK_S = 0.25
#: A longer jump in the timestamps is a new clock, not a hole in the audio.
_LONGEST_HOLE_S = 60.0
#: A frame is resampled whole, so a few bytes that claim a rate of 1 Hz could fill the memory.
_LONGEST_FRAME_S = 60
#: With no protocol allowed, a playlist cannot make FFmpeg open another file or a URL.
_FILE_OPTIONS = {"protocol_whitelist": "none"}
#: By default FFmpeg studies seconds of a stream before it gives the first sample.
_PIPE_OPTIONS = _FILE_OPTIONS | {
    "probesize": "32",
    "analyzeduration": "1",
    "max_probe_packets": "1",
    "formatprobesize": str(2**16),
}
_INDEX_LAST = (
    "this MP4 is cut short, or its index comes last; "
    "stream a fragmented MP4, or give the whole file, by its path or to /v1/jobs"
)


class AudioFile:
    """Iterate once, for chunks of `pcm_s16le` at `sample_rate` with `channels` interleaved.

    Channels are mixed unless `split_channels`. By default, audio under 16 kHz keeps its rate, because the
    server has its own way to raise it. Raises AudioError. A damaged file gives what it holds, and then
    sets `warning`. Messages call it `name`, or else by its path.
    """

    def __init__(
        self,
        source: AudioSource,
        *,
        sample_rate: int | None = None,
        split_channels: bool = False,
        track: int | None = None,
        name: str | None = None,
    ) -> None:
        is_path = isinstance(source, str | os.PathLike)
        self.name = name or str(source if is_path else getattr(source, "name", "the stream"))
        self.warning: str | None = None
        self._damaged = False
        with ExitStack() as stack:
            try:
                file = (
                    stack.enter_context(open(source, "rb"))
                    if isinstance(source, str | os.PathLike)
                    else source
                )
                self._reader = _Reader(file)
                options = _FILE_OPTIONS if self._reader.seekable() else _PIPE_OPTIONS
                self._container = av.open(self._reader, "r", options=options, metadata_errors="replace")
                stack.enter_context(self._container)
            except (av.FFmpegError, OSError) as error:
                raise AudioError(f"{self.name}: {self._why_unreadable(error)}") from None
            tracks = self._container.streams.audio
            used = choose_track(tracks, track, self.name)
            #: Says that there are other tracks, unless `track` chose one.
            self.notice = other_tracks(tracks, used, self.name) if track is None else None
            self._stream = tracks[used]
            self._frames = self._decode()
            first = next(self._frames, None)
            if first is None and self._is_piped_mp4():
                raise AudioError(f"{self.name}: {_INDEX_LAST}")
            if first is None:
                raise AudioError(f"{self.name}: it holds no audio that can be decoded; it may be cut short")
            if split_channels and first.layout.nb_channels > _MOST_CHANNELS:
                raise AudioError(
                    f"{self.name}: more than {_MOST_CHANNELS} channels cannot be split; mix them"
                )
            self._first = first
            self._resources = stack.pop_all()
        self.sample_rate = sample_rate or min(max(first.sample_rate, _LOWEST_RATE), _MODEL_RATE)
        self.channels = first.layout.nb_channels if split_channels else 1
        #: The length that the file states, if it states one.
        self.duration_s = self._stated_s()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the file. A stream that the caller opened stays open."""
        self._resources.close()

    def __iter__(self) -> Iterator[bytes]:
        size = 2 * self.channels * round(self.sample_rate * _CHUNK_S)
        rest = b""
        with self:
            for pcm in self.pieces():
                rest += pcm
                whole = len(rest) - len(rest) % size
                yield from (rest[at : at + size] for at in range(0, whole, size))
                rest = rest[whole:]
        if rest:
            yield rest

    def pieces(self) -> Iterator[bytes]:
        """In place of iterating: the same audio as it is decoded, with none held back to fill a chunk."""
        total = 0
        with self:
            for pcm in self._pcm():
                total += len(pcm)
                yield pcm
            held_s = total / (2 * self.channels * self.sample_rate)
            if self._damaged or self._is_cut_short(held_s):
                self.warning = f"{self.name} is cut short or damaged; using the {held_s:.1f} s that it holds"

    def _is_piped_mp4(self) -> bool:
        return self._reader.head[4:8] == b"ftyp" and not self._reader.seekable()

    def _why_unreadable(self, error: av.FFmpegError | OSError) -> str:
        if isinstance(error, IsADirectoryError):
            return "it is a folder; name the files in it"
        if not hasattr(self, "_reader"):
            return f"{error.strerror}; check the path"
        if not self._reader.head:
            return "it is empty"
        if self._is_piped_mp4():
            return _INDEX_LAST
        if self._reader.head[4:8] == b"ftyp":
            return "this MP4 has no index, so it is cut short; copy or export it again"
        return "it is not audio or video in a known format, such as WAV, FLAC, MP3, Ogg, MP4 or WebM"

    def _decode(self) -> Iterator[av.AudioFrame]:
        decoder = self._decoder()
        try:
            for packet in self._container.demux(self._stream):
                try:
                    yield from map(self._bounded, decoder.decode(packet))
                except av.FFmpegError:
                    self._damaged = True
        except av.FFmpegError:
            self._damaged = True
        except OSError as error:
            raise AudioError(f"{self.name}: reading failed: {error}") from None

    def _bounded(self, frame: av.AudioFrame) -> av.AudioFrame:
        if frame.samples > _LONGEST_FRAME_S * frame.sample_rate:
            raise AudioError(f"{self.name}: {frame.sample_rate} Hz is too low for speech; check its header")
        return frame

    def _decoder(self) -> av.AudioCodecContext:
        """FFmpeg's own choice, but for two kinds of WAV that it would turn into noise."""
        chosen = self._stream.codec_context
        if chosen is None:
            raise AudioError(f"{self.name}: there is no decoder for its audio; convert it to WAV or FLAC")
        if chosen.name == "pcm_f24le":
            raise AudioError(
                f"{self.name}: it holds 24-bit samples in 4 bytes, which programs lay out in different ways; "
                "save it as 16-bit WAV or FLAC"
            )
        if not (self._reader.head.startswith(b"RIFX") and chosen.name.endswith("le")):
            return chosen
        decoder = av.CodecContext.create(chosen.name.removesuffix("le") + "be", "r")
        assert isinstance(decoder, av.AudioCodecContext)
        decoder.sample_rate, decoder.layout = chosen.sample_rate, chosen.layout
        return decoder

    def _pcm(self) -> Iterator[bytes]:
        layout = self._first.layout if self.channels > 1 else "mono"
        frame_bytes = 2 * self.channels
        due_s = (self._container.start_time or 0) / av.time_base
        # Joined recordings change their rate or layout on the way, and a resampler takes only one.
        for _, frames in groupby(chain([self._first], self._frames), _shape):
            resampler = av.AudioResampler("s16", layout, self.sample_rate, threads=1)
            for frame in chain(frames, [None]):
                if frame is not None and frame.time is not None:
                    # Silence stands in for a late start or a hole, so that subtitles stay with the picture.
                    if _SLACK_S < frame.time - due_s < _LONGEST_HOLE_S:
                        yield bytes(frame_bytes * round((frame.time - due_s) * self.sample_rate))
                    due_s = frame.time + frame.samples / frame.sample_rate
                try:
                    converted = resampler.resample(frame)
                except av.FFmpegError as error:
                    raise AudioError(
                        f"{self.name}: its audio cannot be converted: {error.strerror}"
                    ) from None
                yield from (bytes(each.planes[0])[: each.samples * frame_bytes] for each in converted)

    def _stated_s(self) -> float | None:
        if self._stream.duration and self._stream.time_base:
            return float(self._stream.duration * self._stream.time_base)
        if self._container.duration and len(self._container.streams) == 1:
            return self._container.duration / av.time_base
        return None

    def _is_cut_short(self, held_s: float) -> bool:
        head, kind = self._reader.head, self._container.format.name
        if (ending := self._reader.ending()) and stops_early(head, *ending):
            return True
        # A WAV's size has told all, and from a pipe FFmpeg trusts a count of samples that is often wrong.
        if kind == "wav":
            return False
        # These have no length of their own: FFmpeg guesses it from the first frames' bit rate.
        guessed = kind == "aac" or (kind == "mp3" and b"Xing" not in head and b"Info" not in head)
        return not guessed and held_s < (self.duration_s or 0) - _SLACK_S


def read_audio(source: AudioSource) -> NDArray[np.int16]:
    """A whole file as mono samples at 16 kHz. Raises AudioError, and warns of a damaged file."""
    audio = AudioFile(source, sample_rate=_MODEL_RATE)
    samples = np.frombuffer(bytearray().join(audio), np.int16)
    if audio.warning:
        warnings.warn(audio.warning, stacklevel=2)
    return samples


def _shape(frame: av.AudioFrame) -> tuple[str, str, int]:
    return frame.format.name, frame.layout.name, frame.sample_rate


class _Reader:
    """A stream as FFmpeg sees it: with no name to go by, and never waiting for more than has arrived."""

    def __init__(self, file: IO[bytes]) -> None:
        if isinstance(file, io.TextIOBase):
            raise AudioError("the stream is open as text; open it with mode 'rb'")
        self.head = b""
        self._tail = bytearray()
        self._ended = False
        self._file = file
        self._read = getattr(file, "read1", file.read)
        self._origin = file.tell() if self.seekable() else 0
        self._position = 0

    def read(self, size: int) -> bytes:
        data: bytes = self._read(size)
        if self._position == len(self.head) < 4096:
            self.head += data
        self._position += len(data)
        if not self.seekable():
            self._tail += data
            del self._tail[:-TAIL_BYTES]
        self._ended = not data
        return data

    def ending(self) -> tuple[bytes, int] | None:
        """The last bytes and the whole size, or None for a pipe that has not been read to its end."""
        if not self.seekable():
            return (bytes(self._tail), self._position) if self._ended else None
        size = self.seek(0, os.SEEK_END)
        self.seek(max(0, size - TAIL_BYTES), os.SEEK_SET)
        return (self._file.read(TAIL_BYTES), size) if size > 0 else None

    def seekable(self) -> bool:
        return hasattr(self._file, "seekable") and self._file.seekable()

    def seek(self, offset: int, whence: int) -> int:
        try:
            self._position = (
                self._file.seek(offset + self._origin * (whence == os.SEEK_SET), whence) - self._origin
            )
        except (OSError, ValueError):
            return -1
        return self._position

    def tell(self) -> int:
        return self._position
