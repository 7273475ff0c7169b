"""A file's audio as PCM at one rate, on the file's clock."""

import os
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import chain, groupby
from typing import IO, Self

import av
import numpy as np
from numpy.typing import NDArray

from tutti.audio.mixer import Mixer
from tutti.audio.pages import Pages
from tutti.audio.parts import Part
from tutti.audio.recording import Recording, open_container
from tutti.audio.source import Source
from tutti.audio.timeline import Timeline, describe
from tutti.audio.unread import Unread, judge
from tutti.errors import AudioError

AudioSource = str | os.PathLike[str] | IO[bytes]

_MODEL_RATE = 16_000
_LOWEST_RATE = 8_000
_MOST_CHANNELS = 8
_CHUNK_S = 0.1
#: An unreadable recording can cost megabytes of reading, and one of a rare format the whole rest of the file.
_MOST_COSTLY = 16


class AudioFile:
    """Iterate once, for chunks of `pcm_s16le` at `sample_rate` with `channels` interleaved.

    Channels are mixed unless `split_channels`. By default, audio under 16 kHz keeps its rate, because the
    server has its own way to raise it. `track` counts audio tracks from 0. Raises AudioError. A damaged file
    gives what it holds, and then sets `warning`. Messages call it `name`, or else by its path.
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
        self._track = track
        self._timeline = Timeline()
        self._cut_short = False
        self._costly = 0
        with ExitStack() as stack, self._reading():
            file = (
                stack.enter_context(self._open(source)) if isinstance(source, str | os.PathLike) else source
            )
            self._source = Source(file)
            self._recording = Recording(self._source, 0, track, self.name)
            stack.callback(lambda: self._recording.close())
            #: Says that there are other tracks, unless `track` chose one.
            self.notice = self._recording.notice
            #: The length that the file states, if it states one.
            self.duration_s = _paged_duration_s(self._recording.part) or self._recording.duration_s
            first = self._recording.first.audio
            self.channels = first.layout.nb_channels if split_channels else 1
            if self.channels > _MOST_CHANNELS:
                raise AudioError(
                    f"{self.name}: more than {_MOST_CHANNELS} channels cannot be split; mix them"
                )
            self._resources = stack.pop_all()
        self.sample_rate = sample_rate or min(max(first.sample_rate, _LOWEST_RATE), _MODEL_RATE)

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
        with self, self._reading():
            # Concatenated recordings change their rate or layout on the way, and a resampler takes only one.
            for _, run in groupby(self._placed(), lambda each: _shape(each[1])):
                yield from self._converted(run)
        held_s, faults = self._timeline.end_s, []
        if self._timeline.damage:
            faults.append(f"is damaged {describe(self._timeline.damage)}")
        if self._cut_short:
            faults.append(f"is cut short or damaged after {held_s:.1f} s")
        if faults:
            self.warning = f"{self.name} {', and '.join(faults)}; using the audio that it holds"

    def _open(self, path: str | os.PathLike[str]) -> IO[bytes]:
        try:
            return open(path, "rb")
        except IsADirectoryError:
            raise AudioError(f"{self.name}: it is a folder; name the files in it") from None
        except OSError as error:
            raise AudioError(f"{self.name}: {error.strerror}; check the path") from None

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except av.FFmpegError as error:
            raise AudioError(f"{self.name}: its audio cannot be converted: {error.strerror}") from None
        except OSError as error:
            raise AudioError(f"{self.name}: reading failed: {error}") from None

    def _placed(self) -> Iterator[tuple[float, av.AudioFrame]]:
        """Each frame of each recording in the file, after the seconds of silence that go before it."""
        while True:
            recording = self._recording
            self._timeline.start_clock(recording.start_s)
            for frame in recording.frames:
                gap_s = self._timeline.place(
                    frame.time_s,
                    frame.length_s,
                    damaged=frame.after_damage or self._cut_short,
                    longest_gap_s=recording.longest_gap_s(frame),
                )
                self._cut_short = False
                yield gap_s, frame.audio
            unread = recording.rest()
            self._judge_end(recording, unread)
            if not self._open_next(unread):
                return

    def _judge_end(self, recording: Recording, unread: Unread) -> None:
        timeline, reached = self._timeline, recording.reached_stated_end()
        lacks_bytes = recording.part.missing_bytes() > 0
        if reached and lacks_bytes:
            # The end is there, so what is missing was in the middle.
            timeline.damage = timeline.damage or timeline.gaps
            self._cut_short = not timeline.damage
        elif not reached:
            self._cut_short |= reached is False or lacks_bytes or unread.breaks_off

    def _open_next(self, unread: Unread) -> bool:
        source = self._source
        self._recording.close()
        self._costly += type(self._recording.part) is Part
        while (start := unread.next_at) and self._costly < _MOST_COSTLY:
            self._cut_short |= unread.holds_audio
            with suppress(AudioError):
                self._recording = Recording(source, start, self._track, self.name)
                return True
            self._cut_short, self._costly = True, self._costly + 1
            unread = judge(source, max(start + 1, source.first))
        if source.refusal:
            raise AudioError(f"{self.name}: {source.refusal}")
        self._cut_short |= unread.holds_audio or bool(unread.next_at)
        return False

    def _converted(self, run: Iterator[tuple[float, av.AudioFrame]]) -> Iterator[bytes]:
        first = next(run)
        channels = first[1].layout.nb_channels
        mixer = None if channels == self.channels else Mixer(channels, self.sample_rate)
        resampler = av.AudioResampler("flt" if mixer else "s16", first[1].layout, self.sample_rate, threads=1)
        for gap_s, frame in chain([first], run, [(0, None)]):
            gap = round(gap_s * self.sample_rate)
            for at in range(0, gap, self.sample_rate):
                yield bytes(2 * self.channels * min(self.sample_rate, gap - at))
            for each in resampler.resample(frame):
                data = bytes(each.planes[0])[: each.samples * channels * each.format.bytes]
                if mixer:
                    mixed = mixer.mix(np.frombuffer(data, np.float32).reshape(-1, channels))
                    data = on_first_channel(mixed, self.channels)
                yield data


def on_first_channel(samples: NDArray[np.float32], channels: int) -> bytes:
    """[sample, 1] as `pcm_s16le`. On every channel of a split source, its words would be repeated."""
    wide = np.zeros((len(samples), channels), "<i2")
    wide[:, :1] = (samples * 32768).round().clip(-32768, 32767)
    return wide.tobytes()


def read_audio(source: AudioSource) -> NDArray[np.int16]:
    """A whole file as mono samples at 16 kHz. Raises AudioError, and warns of a damaged file."""
    audio = AudioFile(source, sample_rate=_MODEL_RATE)
    samples = np.frombuffer(bytearray().join(audio), np.int16)
    if audio.warning:
        warnings.warn(audio.warning, stacklevel=2)
    return samples


def _shape(frame: av.AudioFrame) -> tuple[str, str, int]:
    return frame.format.name, frame.layout.name, frame.sample_rate


def _paged_duration_s(part: Part) -> float | None:
    """It is told by the last page, and pages are otherwise read only forwards."""
    if part.source.seekable and isinstance(part, Pages):
        with suppress(av.FFmpegError), open_container(Part(part.source, 0)) as whole:
            return whole.duration / av.time_base if whole.duration else None
    return None
