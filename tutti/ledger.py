"""What a session has sent and received, across connections and servers. It has no I/O and no clock."""

import json
from bisect import bisect
from collections import deque
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from tutti.events import (
    Ack,
    Configured,
    Error,
    Event,
    Final,
    Finalized,
    Partial,
    Ready,
    Relabel,
    SpeechEnd,
    SpeechStart,
    TurnEnd,
    Word,
)

#: The most audio that is kept to be sent again; well above the longest segment, which must fit.
BUFFER_S = 180
CONTAINER_BUFFER_BYTES = 16 << 20
_MESSAGE_BYTES = 32 << 10
#: One silent sample of each encoding that has a fixed rate.
_SILENCE = {"pcm_s16le": bytes(2), "pcm_f32le": bytes(4), "mulaw": b"\xff", "alaw": b"\xd5"}


class _Control(NamedTuple):
    #: The count of audio bytes before it.
    byte: int
    message: dict[str, Any]
    #: It restores a lost session's state, so its answer is not the user's.
    restoring: bool = False


@dataclass
class _Source:
    """What the user has been told of one channel."""

    next_segment: int = 0
    end_s: float = 0.0
    #: The user's number for segment 0 of the server's present session.
    first_segment: int = 0
    last_marked: dict[str, int] = field(default_factory=dict)
    stable: dict[int, str] = field(default_factory=dict)
    next_turn: int = 0
    #: The finals with text since the last `turn_end`.
    open_turn: list[Final] = field(default_factory=list)
    #: A new session cannot know the earlier voices, so its labels go on from those in use.
    speakers: int = 0
    first_speaker: int = 0


class Ledger:
    """Bytes, times and segment numbers are the user's, which run on when the server's start again from 0."""

    def __init__(self, ready: Ready) -> None:
        self._silence = _SILENCE.get(ready.encoding, b"")
        self._frame_bytes = len(self._silence) * ready.channels if self._silence else 0
        #: 0 for a container or Opus, whose bytes have no fixed rate.
        self.bytes_per_second = self._frame_bytes * ready.sample_rate if self._silence else 0
        self.resume_token: str | None = None
        self.seq = 0
        self._sources: dict[int | None, _Source] = {
            channel: _Source() for channel in (range(ready.channels) if ready.split_channels else [None])
        }
        self._audio = bytearray()
        self._first_byte = 0
        #: Each chunk is a packet, which must go as a message of its own.
        self.in_packets = ready.encoding == "opus"
        self._packet_ends: list[int] = []
        self._turns = ready.turns
        #: Those not yet answered.
        self._controls: deque[_Control] = deque()
        #: What `configure` has changed before the audio that is kept, and the changes made within it.
        self._configured: dict[str, Any] = {}
        self._configures: deque[_Control] = deque()
        self._answered_controls = self._sent_controls = 0
        self._origin_byte = self._sent_bytes = self._acked_bytes = self._reported_bytes = 0
        self._window_bytes = 0
        self._origin_s = self._settled_s = self._repeated_until_s = 0.0

    @property
    def room_bytes(self) -> int:
        return (BUFFER_S * self.bytes_per_second or CONTAINER_BUFFER_BYTES) - len(self._audio)

    @property
    def waiting_controls(self) -> int:
        return len(self._controls)

    @property
    def _end_byte(self) -> int:
        return self._first_byte + len(self._audio)

    def add_audio(self, data: bytes) -> None:
        self._audio += data
        if self.in_packets:
            self._packet_ends.append(self._end_byte)

    def add_control(self, message: dict[str, Any]) -> None:
        self._controls.append(_Control(self._end_byte, message))

    def connected(self, ready: dict[str, Any]) -> None:
        """Go on from what the server's `ready` says that it has."""
        self._window_bytes = ready["window_bytes"]
        # Only a resumable session has these.
        self.resume_token = ready.get("resume_token")
        self._sent_bytes = self._origin_byte + ready.get("received_bytes", 0)
        self._sent_controls = ready.get("received_controls", 0)

    def next_message(self) -> bytes | str | None:
        """The next thing to send, if there is one and the window has room."""
        index = self._sent_controls - self._answered_controls
        stop, message, _ = (
            self._controls[index] if index < len(self._controls) else _Control(self._end_byte, {})
        )
        if message and stop <= self._sent_bytes:
            self._sent_controls += 1
            return json.dumps(message)
        start = self._sent_bytes
        stop = min(stop, self._acked_bytes + self._window_bytes, start + _MESSAGE_BYTES)
        if stop <= start:
            return None
        if self.in_packets:
            stop = self._packet_ends[bisect(self._packet_ends, start)]
        self._sent_bytes = stop
        return bytes(self._audio[start - self._first_byte : stop - self._first_byte])

    def take(self, event: Event) -> Event | None:
        """The server's event as the user should see it, or None if the user has had its news."""
        match event:
            case Ack():
                return self._ack(event)
            case Finalized() | Configured() | Error(code="bad_option"):
                return self._answered(event)
            case TurnEnd():
                return self._turn_end(event)
            case Relabel():
                first = self._source(event.channel).first_speaker
                return replace(
                    event, changes=tuple((self._time(at), first + who) for at, who in event.changes)
                )
            case SpeechStart() | SpeechEnd():
                return self._mark(event)
            case Partial():
                return self._partial(event)
            case Final() | Error() if event.segment is not None:
                return self._answer(event)
        return event

    def restart(self) -> None:
        """Prepare for a new session on the server, from the first audio that is still owed a final."""
        self._repeated_until_s = max(self._repeated_until_s, self._sent_bytes / self.bytes_per_second)
        self._forget_before(self._first_owed_byte())
        self._origin_byte = self._sent_bytes = self._acked_bytes = self._first_byte
        self._origin_s = self._origin_byte / self.bytes_per_second
        self._answered_controls = self._sent_controls = self.seq = 0
        self.resume_token = None
        for channel, source in self._sources.items():
            source.first_segment, source.first_speaker = source.next_segment, source.speakers
            if channel is not None:
                self._mute(channel, self._byte_at(source.end_s) - self._first_byte)
        self._restore()

    def _restore(self) -> None:
        """Have the new session configured as the last one was, and go on with each open turn."""
        changes = [self._configured] if self._configured else []
        changes += [
            {"open_turn": self._open_turn(channel, source)}
            for channel, source in self._sources.items()
            if source.open_turn
        ]
        self._controls = deque(
            [
                *(_Control(self._origin_byte, each | {"type": "configure"}, True) for each in changes),
                *(control._replace(restoring=True) for control in self._configures),
                *(control for control in self._controls if not control.restoring),
            ]
        )

    def _open_turn(self, channel: int | None, source: _Source) -> dict[str, Any]:
        """On the new session's clock, and by its labels."""
        words = [
            _moved(word, -self._origin_s, -source.first_speaker)
            for final in source.open_turn
            for word in final.words
            or [Word(each, final.start, final.end, 1.0) for each in final.text.split()]
        ]
        start, end = source.open_turn[0].start - self._origin_s, source.open_turn[-1].end - self._origin_s
        return {"channel": channel, "start": start, "end": end, "words": list(map(vars, words))}

    def _mute(self, channel: int, stop: int) -> None:
        """Channels restart together, so one that is further on gets silence for what it has answered."""
        frames = max(0, stop) // self._frame_bytes
        for at, value in enumerate(self._silence, channel * len(self._silence)):
            self._audio[at : frames * self._frame_bytes : self._frame_bytes] = bytes([value]) * frames

    def _first_owed_byte(self) -> int:
        return self._byte_at(max(self._settled_s, min(source.end_s for source in self._sources.values())))

    def _byte_at(self, time: float) -> int:
        frames = round(time * self.bytes_per_second / self._frame_bytes)
        return min(frames, self._end_byte // self._frame_bytes) * self._frame_bytes

    def _forget_before(self, byte: int) -> None:
        if byte > self._first_byte:
            del self._audio[: byte - self._first_byte]
            del self._packet_ends[: bisect(self._packet_ends, byte)]
            self._first_byte = byte
        while self._configures and self._configures[0].byte <= self._first_byte:
            self._configured |= self._configures.popleft().message

    def _time(self, time: float) -> float:
        return round(self._origin_s + time, 3)

    def _ack(self, ack: Ack) -> Ack | None:
        self._acked_bytes = self._origin_byte + ack.bytes
        self._settled_s = max(self._settled_s, self._time(ack.settled))
        if self._frame_bytes:
            whole_bytes = self._acked_bytes - self._acked_bytes % self._frame_bytes
            self._forget_before(min(whole_bytes, self._first_owed_byte()))
        else:
            self._forget_before(self._acked_bytes)
        if self._acked_bytes <= self._reported_bytes:
            return None
        self._reported_bytes = self._acked_bytes
        return Ack(bytes=self._acked_bytes, settled=self._settled_s)

    def _answered(self, answer: Finalized | Configured | Error) -> Event | None:
        control = self._controls.popleft()
        self._answered_controls += 1
        if isinstance(answer, Configured):
            if control.restoring:
                return None
            self._configures.append(control)
            self._forget_before(self._first_byte)
        return answer

    def _turn_end(self, turn: TurnEnd) -> TurnEnd:
        source = self._source(turn.channel)
        words = tuple(_moved(word, self._origin_s, source.first_speaker) for word in turn.words)
        start, end, time = map(self._time, (turn.start, turn.end, turn.time))
        turn = replace(turn, turn=source.next_turn, start=start, end=end, time=time, words=words)
        if any(final.translation not in (None, final.text) for final in source.open_turn):
            # After a move, the server has the translations of only the later finals.
            turn = replace(turn, translation=" ".join(final.translation or "" for final in source.open_turn))
        source.next_turn, source.open_turn = turn.turn + 1, []
        return turn

    def _source(self, channel: int | None) -> _Source:
        # A container says how many channels it has only after `ready`.
        return self._sources.setdefault(channel, _Source())

    def _mark(self, mark: SpeechStart | SpeechEnd) -> Event | None:
        source = self._source(mark.channel)
        segment, time = source.first_segment + mark.segment, self._time(mark.time)
        if segment <= source.last_marked.get(mark.type, -1) and time <= self._repeated_until_s:
            return None
        source.last_marked[mark.type] = segment
        return replace(mark, segment=segment, time=time)

    def _partial(self, partial: Partial) -> Partial | None:
        source = self._source(partial.channel)
        segment = source.first_segment + partial.segment
        # A new session decodes the segment from its start, and has to catch up with what was called stable.
        if not partial.stable.startswith(source.stable.get(segment, "")):
            return None
        source.stable[segment] = partial.stable
        start = max(self._time(partial.start), source.end_s)
        return replace(partial, segment=segment, start=start, end=self._time(partial.end))

    def _answer(self, answer: Final | Error) -> Final | Error:
        source = self._source(answer.channel)

        def time(value: float | None) -> float:
            # After a restart, a segment's lead-in may reach into the muted end of the one before.
            return max(self._time(value or 0.0), source.end_s)

        if isinstance(answer, Final):
            words = tuple(
                replace(_moved(word, 0, source.first_speaker), start=time(word.start), end=time(word.end))
                for word in answer.words
            )
            speaker = None if answer.speaker is None else answer.speaker + source.first_speaker
            answer = replace(answer, words=words, speaker=speaker)
            source.speakers = max([source.speakers, *(w.speaker + 1 for w in words if w.speaker is not None)])
        segment = source.first_segment + (answer.segment or 0)
        answer = replace(answer, segment=segment, start=time(answer.start), end=time(answer.end))
        source.stable.pop(segment, None)
        source.next_segment = segment + 1
        source.end_s = answer.end or 0.0
        if self._turns and isinstance(answer, Final) and answer.text:
            source.open_turn.append(answer)
        return answer


def _moved(word: Word, by_s: float, by_speakers: int) -> Word:
    speaker = None if word.speaker is None else word.speaker + by_speakers
    return replace(word, start=round(word.start + by_s, 3), end=round(word.end + by_s, 3), speaker=speaker)
