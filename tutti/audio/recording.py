"""Decodes one track of one container to frames, each with its time and with whether damage precedes it."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

import av

from tutti.audio import pages, parts, wav
from tutti.audio.parts import Packet, Part
from tutti.audio.source import Source
from tutti.audio.tracks import choose_track, other_tracks
from tutti.audio.unread import Unread, tag_bytes
from tutti.errors import AudioError

#: Stated and decoded times differ by less than this in a sound file.
_SLACK_S = 0.25
#: A frame is resampled whole, so a few bytes that claim a rate of 1 Hz could fill the memory.
_LONGEST_FRAME_S = 60
#: DSD512 is decoded to 2.8 MHz. At hundreds, a resampler takes seconds to make its filter.
_HIGHEST_RATE = 3_000_000
#: A longer jump is a new clock in a broadcast, and past a file's stated end.
_LONGEST_DOUBTFUL_GAP_S = 60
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
_UNKNOWN_FORMAT = "it is not audio or video in a known format, such as WAV, FLAC, MP3, Ogg, MP4 or WebM"
_BROADCASTS = ("mpegts", "mpeg")
#: Bare frames, with no clock but their count.
_UNTIMED = ("mp3", "aac")
#: Before its first frame, a sound MP3 or AAC file may have padding or the end of a frame.
_MOST_LEADING_BYTES, _LONGEST_MP3_FRAME_BYTES = 4096, 1441
#: A first frame that follows damage, and has a later time than this, is on a broadcast's clock.
_LONGEST_LOST_START_S = 600
#: The sample rate, and the first frame type that holds comfort noise or nothing (3GPP TS 26.101 and 26.201).
_AMR = {"amrnb": (8000, 8), "amrwb": (16_000, 9)}
#: What may stand between or after bare frames: tags, or a little padding.
_TAGS = re.compile(rb"\0*(?:TAG.{125})?(?=ID3|APETAGEX|LYRICS|TAG)|\0{1,4096}\Z", re.DOTALL)
#: Marks the frame that comes before an MP3's audio, and states its length.
_XING = re.compile(b"Xing|Info")
#: Formats in which only the start of another recording shows where one ends.
_UNSIZED = re.compile(rb"ID3|\xff[\xe0-\xff]|\x0b\x77|fLaC|#!AMR|caff|\.snd|riff")


@dataclass
class Frame:
    audio: av.AudioFrame
    time_s: float
    after_damage: bool
    #: Where its packet is in the file.
    position: int

    @property
    def length_s(self) -> float:
        return self.audio.samples / self.audio.sample_rate


class Recording:
    """The container that starts at `start`, and has audio. Raises AudioError, which calls it `name`."""

    def __init__(self, source: Source, start: int, track: int | None, name: str) -> None:
        self._name = name
        self.part = _open_part(source, start)
        try:
            self._container = open_container(self.part)
        except (av.FFmpegError, OSError):
            raise self._no_audio(opened=False) from None
        self._format = self._container.format.name
        #: The time of the first picture or sound, or of a damaged start.
        self.start_s = math.inf
        self._end_s = self._others_end_s = self._held_s = 0.0
        self._damaged = False
        self._tag_end = 0
        try:
            tracks = self._container.streams.audio
            used = choose_track(tracks, track, name)
            self._stream = tracks[used]
            self._decoder = self._choose_decoder()
            self.notice = other_tracks(tracks, used, name) if track is None else None
            self.duration_s = self._stated_s()
            frames = self._timed_frames()
            self.first = next(frames)
        except AudioError:
            self.close()
            raise
        self.frames = chain([self.first], frames)
        self.start_s = min(self.start_s, self.first.time_s)
        is_own_clock = self.first.time_s < (self.duration_s or _LONGEST_LOST_START_S)
        if self.first.after_damage and is_own_clock and self._format not in _BROADCASTS:
            self.start_s = min(self.start_s, 0)

    def close(self) -> None:
        self._container.close()

    def longest_gap_s(self, before: Frame) -> float:
        past_end = self._format != "ogg" and before.time_s > (self.duration_s or math.inf) + _SLACK_S
        is_doubtful = (past_end or self._format in _BROADCASTS) and before is not self.first
        return _LONGEST_DOUBTFUL_GAP_S if is_doubtful else math.inf

    def reached_stated_end(self) -> bool | None:
        """After the last frame. None if the file states no length that can be trusted."""
        # FFmpeg guesses these from the bit rate. A WAV's size tells more than its count of samples.
        guessed = (
            self._format in ("aac", "amr", "wav", "w64")
            or (self._format == "caf" and self._decoder.name.startswith("pcm"))
            or (self._format == "mp3" and (not _XING.search(self.part.head) or self.part.has_trailer()))
        )
        if guessed or not self.duration_s:
            return None
        # Where a track states no length, FFmpeg gives it the whole file's.
        shared = abs(self.duration_s - (self._container.duration or 0) / av.time_base) < 0.001
        if max(self._end_s, self._held_s, shared * self._others_end_s) < self.duration_s - _SLACK_S:
            return False
        return None if self.part.is_live else True

    def rest(self) -> Unread:
        """After the last frame."""
        return self.part.rest(self._damaged)

    def _error(self, cause: str) -> AudioError:
        return AudioError(f"{self._name}: {cause}")

    def _no_audio(self, *, opened: bool) -> AudioError:
        is_mp4 = self.part.head[4:8] == b"ftyp"
        if self.part.source.refusal or not self.part.head:
            return self._error(self.part.source.refusal or "it is empty")
        if is_mp4 and not self.part.seekable():
            return self._error(_INDEX_LAST)
        if opened:
            return self._error("it holds no audio that can be decoded; it may be cut short")
        if is_mp4:
            return self._error("this MP4 has no index, so it is cut short; copy or export it again")
        return self._error(_UNKNOWN_FORMAT)

    def _choose_decoder(self) -> av.AudioCodecContext:
        """FFmpeg's own choice, but for two kinds of WAV that it would turn into noise, and checking FLAC."""
        chosen = self._stream.codec_context
        if chosen is None:
            raise self._error("there is no decoder for its audio; convert it to WAV or FLAC")
        if chosen.name == "pcm_f24le":
            raise self._error(
                "it holds 24-bit samples in 4 bytes, which programs lay out in different ways; "
                "save it as 16-bit WAV or FLAC"
            )
        if chosen.name == "flac":
            chosen.options = {"err_detect": "crccheck+explode"}
        if not (self.part.head.startswith(b"RIFX") and chosen.name.endswith("le")):
            return chosen
        decoder = av.CodecContext.create(chosen.name.removesuffix("le") + "be", "r")
        assert isinstance(decoder, av.AudioCodecContext)
        decoder.sample_rate, decoder.layout = chosen.sample_rate, chosen.layout
        return decoder

    def _stated_s(self) -> float | None:
        if self._stream.duration and self._stream.time_base:
            return float(self._stream.duration * self._stream.time_base)
        if self._container.duration and len(self._container.streams) == 1:
            return self._container.duration / av.time_base
        return None

    def _timed_frames(self) -> Iterator[Frame]:
        frames = self._decode()
        if self._format in _UNTIMED:
            frames = self._timed_by_bytes(frames)
        elif isinstance(self.part, pages.Ogg):
            frames = _backdated(frames)
        for frame in frames:
            self._held_s, self._end_s = self._held_s + frame.length_s, frame.time_s + frame.length_s
            yield frame
        if self.part.source.refusal or not self._held_s:
            raise self._no_audio(opened=True)

    def _decode(self) -> Iterator[Frame]:
        breaks, position, due_s, begun = self.part.breaks, 0, 0.0, False
        for packet in self._packets():
            position = packet.pos or position
            while breaks and breaks[0] <= position:
                breaks.popleft()
                self._damaged = True
            try:
                decoded = self._comfort_noise(packet) or self._decoder.decode(packet)
            except av.FFmpegError:
                self._damaged |= not self._is_tag(packet, position)
                continue
            self.part.note(packet, is_audio=bool(decoded))
            for audio in decoded:
                if audio.samples > _LONGEST_FRAME_S * audio.sample_rate:
                    raise self._error(f"{audio.sample_rate} Hz is too low for speech; check its header")
                if audio.sample_rate > _HIGHEST_RATE:
                    raise self._error(f"{audio.sample_rate} Hz is too high for audio; check its header")
                frame = Frame(audio, due_s if audio.time is None else audio.time, self._damaged, position)
                if not begun:
                    frame.after_damage |= self._skipped_bytes(position) > 0 or self._is_mistimed(packet)
                # A gap in time is damage after skipped bytes, and always in FLAC, which numbers its samples.
                if self.part.skipped or (begun and self._format == "flac"):
                    frame.after_damage |= frame.time_s > due_s + frame.length_s / 2
                self._damaged = self.part.skipped = False
                due_s, begun = frame.time_s + frame.length_s, True
                yield frame

    def _timed_by_bytes(self, frames: Iterator[Frame]) -> Iterator[Frame]:
        """Reckons the length of a damaged stretch from its bytes, and from those that the file lacks."""
        time_s = sound_s = 0.0
        sound_bytes, missing_bytes = 0, self.part.missing_bytes() if self.part.seekable() else 0
        last = None
        for frame in frames:
            if not last:
                time_s = 8 * self._skipped_bytes(frame.position) / (self._decoder.bit_rate or math.inf)
            elif not frame.after_damage:
                sound_s, sound_bytes = sound_s + last.length_s, sound_bytes + frame.position - last.position
            elif sound_bytes:
                span_bytes, missing_bytes = frame.position - last.position + missing_bytes, 0
                time_s += max(0, span_bytes * sound_s / sound_bytes - last.length_s)
            frame.time_s, last = time_s, frame
            time_s += frame.length_s
            yield frame

    def _skipped_bytes(self, position: int) -> int:
        """How much FFmpeg passed over to find the first of a file's bare frames, if that was audio."""
        size, most = position - self.part.header_bytes, _MOST_LEADING_BYTES
        if self._format == "flac":
            return size
        if xing := _XING.search(self.part.head, self.part.header_bytes, position):
            size, most = position - xing.start(), _LONGEST_MP3_FRAME_BYTES
        return size if self._format in _UNTIMED and size > most else 0

    def _is_mistimed(self, first: Packet) -> bool:
        """FFmpeg gives FLAC's frame 0 the time of a later frame if those between are broken."""
        return self._format == "flac" and bytes(first)[4:5] == b"\0" and bool(first.pts)

    def _packets(self) -> Iterator[Packet]:
        """The track's packets. The other streams tell when the file starts and ends."""
        try:
            for packet in self._container.demux(list(self._container.streams)):
                if packet.stream is self._stream:
                    yield packet
                    continue
                self.part.note(packet, is_audio=False)
                if packet.pts is not None and packet.time_base:
                    time_s = float(packet.pts * packet.time_base)
                    self.start_s = min(self.start_s, time_s)
                    end_s = time_s + float((packet.duration or 0) * packet.time_base)
                    self._others_end_s = max(self._others_end_s, end_s)
        except av.FFmpegError:
            self._damaged = True
        except IndexError:
            # After the last packet, PyAV tries to flush streams that appeared midway, which it never listed.
            return

    def _comfort_noise(self, packet: Packet) -> list[av.AudioFrame]:
        """Silence for the frames that a telephone sends in pauses, which FFmpeg's decoder rejects."""
        rate, first_type = _AMR.get(self._decoder.name, (0, 0))
        if not rate or not packet.size or bytes(packet)[0] >> 3 & 15 < first_type:
            return []
        audio = av.AudioFrame("fltp", "mono", rate // 50)
        audio.planes[0].update(bytes(audio.planes[0].buffer_size))
        audio.sample_rate = rate
        return [audio]

    def _is_tag(self, packet: Packet, position: int) -> bool:
        """Joined MP3s have tags between them, and a picture in a tag can pass for many broken frames."""
        if self._format in _UNTIMED and (tag := _TAGS.match(bytes(packet))):
            self._tag_end = position + tag.end() + tag_bytes(bytes(packet)[tag.end() :]) + 1
        return position < self._tag_end


def open_container(part: Part) -> av.container.InputContainer:
    options = _FILE_OPTIONS if part.source.seekable else _PIPE_OPTIONS
    return av.open(part, "r", options=options, metadata_errors="replace")


def _open_part(source: Source, start: int) -> Part:
    head = source.peek(start, 12)
    if header := wav.read_header(lambda at, size: source.peek(start + at, size)):
        if header.sample_bytes:
            return parts.Samples(source, start, header)
        return parts.Frames(source, start, header.header_bytes)
    if head[4:8] == b"ftyp":
        return parts.Mp4(source, start)
    if _UNSIZED.match(head):
        return parts.Frames(source, start)
    if head.startswith(b"G") and source.peek(start + 188, 1) == b"G":
        return pages.Transport(source, start)
    return {b"OggS": pages.Ogg, b"\x1a\x45\xdf\xa3": parts.Matroska}.get(head[:4], Part)(source, start)


def _backdated(frames: Iterator[Frame]) -> Iterator[Frame]:
    """An Ogg page states when it ends, so FFmpeg gives the first one after a hole the time of the hole."""
    page: list[Frame] = []
    for frame in frames:
        jumps = page and frame.time_s - page[-1].time_s > page[-1].length_s + 0.05
        if page and (jumps or frame.position != page[0].position):
            time_s = frame.time_s
            for held in reversed(page):
                held.time_s = time_s = time_s - held.length_s
            yield from page
            page = []
        if page or frame.after_damage:
            page.append(frame)
        else:
            yield frame
    yield from page
