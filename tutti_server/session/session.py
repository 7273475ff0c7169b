"""One client's stream: bytes, controls and results in, requests and events out, in order."""

from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence

from tutti.audio.mixer import Mixer
from tutti.errors import OptionError
from tutti.events import Ack, Configured, Done, Error, Event, Finalized
from tutti_server.batcher.bucket import TokenBucket
from tutti_server.batcher.records import SAMPLE_RATE, ModelInfo, Result
from tutti_server.session.audio.pcm import PcmDecoder
from tutti_server.session.options import CONFIGURABLE, Options
from tutti_server.session.parsing import reconfigured
from tutti_server.session.source import Output, Source
from tutti_server.session.turns import OpenTurn
from tutti_server.session.vad.detectors import Vad
from tutti_server.session.vad.segmenter import Segmenter

#: Once audio is this long overdue, the words so far go out as a partial.
_CATCH_UP_S = 0.5
#: A session may send this much at once and still count as live.
BURST_S = 10.0
_CLOCK_TOLERANCE = 1.05
_ACK_EVERY_S = 0.5
_ACK_AFTER_QUIET_S = 0.25


class Session:
    """`now` is seconds on any steady clock. It decides ranks, acks and stalls, and nothing else."""

    def __init__(
        self,
        name: str,
        options: Options,
        models: Sequence[ModelInfo],
        make_vad: Callable[[], Vad],
        *,
        bulk: bool = False,
    ) -> None:
        channels = range(options.channels) if options.split_channels else [None]
        sources = [
            Source(f"{name}/{each or 0}", each, options, models, make_vad(), self._due_answers)
            for each in channels
        ]
        self.sources = {source.name: source for source in sources}
        self.taken_bytes = 0
        self.name, self.options, self._models = name, options, models
        #: Set while the session runs ahead of real time.
        self.bulk = self._always_bulk = bulk
        self._bytes_per_second, self._frame_bytes = options.bytes_per_second, options.frame_bytes
        self._decoder = PcmDecoder(options)
        mixes = options.channels > 1 and not options.split_channels
        self._mixer = Mixer(options.channels, options.sample_rate) if mixes else None
        self._acked_bytes = 0
        self._caught_up = True
        self._held, self._hold_until_byte = b"", 0
        self._fed_at = float("-inf")
        self._credit = TokenBucket(BURST_S)
        self._burst_s = 0.0
        #: When more audio is due.
        self._due_at = float("inf")
        self._answers: deque[tuple[list[int], Event]] = deque()

    @property
    def speaking(self) -> bool:
        return any(source.speaking for source in self.sources.values())

    @property
    def awaited_s(self) -> float:
        """Seconds of audio whose finals are with the batcher."""
        return sum([source.transcript.awaited_samples for source in self.sources.values()]) / SAMPLE_RATE

    def feed(self, data: bytes, now: float, waiting_bytes: int = 0) -> list[Output]:
        return self.advance() if self.receive(data, now, waiting_bytes) else []

    def receive(self, data: bytes, now: float, waiting_bytes: int = 0) -> bool:
        """Take audio, behind which `waiting_bytes` more have arrived. Raises AudioError.

        If it returns true, until `advance` the session may only `take` results and join `judge_together`.
        Otherwise the audio is too little to cause anything, and is held to share the cost of a later step.
        """
        per_s = self._bytes_per_second
        self.bulk = self._pace(len(data) / per_s, now, waiting_bytes / per_s)
        self._caught_up = not waiting_bytes
        self._held += data
        if is_due := self.taken_bytes + len(data) >= self._hold_until_byte or self.bulk:
            self._decode_held()
        self.taken_bytes += len(data)
        return is_due

    def advance(self) -> list[Output]:
        outputs: list[Output] = []
        for source in self.sources.values():
            outputs += source.advance(caught_up=self._caught_up)
        ack_bytes = round(_ACK_EVERY_S * self._bytes_per_second)
        if self.taken_bytes - self._acked_bytes >= ack_bytes:
            outputs += self._ack()
        # The first bytes are not held, as they may be a container's; nor those after a step with no partial.
        if self._acked_bytes and self._caught_up and not self.bulk:
            sample = min([source.next_output_sample for source in self.sources.values()])
            byte = sample * self.options.sample_rate // SAMPLE_RATE * self._frame_bytes
            self._hold_until_byte = min(byte, self._acked_bytes + ack_bytes)
        return outputs

    def skip(self, known: Mapping[int | None, float]) -> None:
        """Give no finals for the segments that end by each channel's time. Later ones are cut the same."""
        for source in self.sources.values():
            source.known_s = known.get(source.channel, -1.0)

    def finalize(self) -> list[Output]:
        return self._cut("finalize", Finalized())

    def configure(self, changes: Mapping[str, object]) -> list[Output]:
        """Change options from here in the audio. A bad change is answered with an error, and none is made."""
        self._stop_holding()
        try:
            changes = dict(changes)
            turn = changes.pop("open_turn", None)
            options = reconfigured(self.options, changes, self._models)
            if turn is not None:
                self._restore(OpenTurn.parse(turn), options)
        except OptionError as error:
            return self._answer([], Error(code="bad_option", message=str(error), fatal=False))
        self.options = options
        outputs = [output for source in self.sources.values() for output in source.configure(options)]
        return self._answer(outputs, Configured({name: getattr(options, name) for name in CONFIGURABLE}))

    def end(self, last: Event | None = None) -> list[Output]:
        """No more audio. `last`, by default `done`, follows the remaining finals."""
        return self._cut("end", last or Done())

    def relabel(self) -> list[Event]:
        """Who spoke when in each source that had speech. It needs the option `relabel`, and every final."""
        return [event for source in self.sources.values() for event in source.transcript.relabel()]

    def hand_over(self, last: Event) -> list[Output]:
        """End before any unfinished sentence, for a client that will send the rest elsewhere."""
        self._stop_holding()
        return self._answer(
            [output for source in self.sources.values() for output in source.hand_over()], last
        )

    def is_quiet(self, now: float) -> bool:
        """Whether audio has paused. Until then, `tick` has nothing to do."""
        return now - self._fed_at >= _ACK_AFTER_QUIET_S

    def tick(self, now: float, is_present_since: Callable[[float], bool] | None = None) -> list[Output]:
        """Call often while the client is connected and has no audio waiting.

        A stall waits until `is_present_since` the time when it fell due.
        """
        if not self.is_quiet(now):
            return []
        self._stop_holding()
        outputs = self._ack()
        stall_at = self._due_at + max(self.options.stall_ms, self.options.turn_min_ms) / 1000
        if self._due_at + _CATCH_UP_S <= now < stall_at:
            outputs += [output for source in self.sources.values() for output in source.catch_up()]
        elif now >= stall_at and (not is_present_since or is_present_since(stall_at)):
            self._due_at = float("inf")
            for source in self.sources.values():
                # Cutting flushes the resampler, so a stall in silence must leave the source alone.
                outputs += source.cut("stall") if source.speaking else []
        return outputs

    def postpone_stall(self, now: float) -> None:
        """The gap in the audio was a lost connection's, and the rest is on its way."""
        self._due_at = now

    def take(self, result: Result) -> list[Output]:
        """Take the result of one of the session's requests. They may come in any order."""
        return self.sources[result.request.source].take(result)

    def _restore(self, turn: OpenTurn, options: Options) -> None:
        source = next((each for each in self.sources.values() if each.channel == turn.channel), None)
        if self.taken_bytes or not options.turns or not source:
            message = "open_turn needs turns=true and a channel of this session, and goes before any audio"
            raise OptionError(message, option="open_turn")
        source.transcript.restore(turn, options)

    def _decode_held(self) -> None:
        data, self._held, self._hold_until_byte = self._held, b"", 0
        samples = self._decoder.decode(data)
        if self._mixer:
            samples = self._mixer.mix(samples)
        for channel, source in enumerate(self.sources.values()):
            source.recognizer.bulk = self.bulk
            source.receive(samples[:, channel])

    def _stop_holding(self) -> None:
        """Before whatever must follow the audio so far. What was held gives no outputs."""
        if self._held:
            self._decode_held()
            outputs = [each for source in self.sources.values() for each in source.advance(caught_up=False)]
            assert not outputs
        self._hold_until_byte = 0

    def _pace(self, audio_s: float, now: float, waiting_s: float) -> bool:
        """Note when the audio came, and say whether the session runs ahead of real time."""
        self._credit.spend(audio_s, _CLOCK_TOLERANCE, now)
        self._fed_at = now
        # A client that sends long messages is not late until the last one would have played out.
        self._burst_s = min(BURST_S, self._burst_s + audio_s)
        self._due_at = now + self._burst_s
        if not waiting_s:
            self._burst_s = 0.0
        return self._always_bulk or not self._credit.level(_CLOCK_TOLERANCE, now) or waiting_s > BURST_S

    def _cut(self, reason: str, answer: Event) -> list[Output]:
        self._stop_holding()
        return self._answer(
            [output for source in self.sources.values() for output in source.cut(reason)], answer
        )

    def _answer(self, outputs: list[Output], answer: Event) -> list[Output]:
        """`answer` is due once every segment closed so far has its final."""
        self._answers.append(
            ([source.transcript.segments_closed for source in self.sources.values()], answer)
        )
        return [*outputs, *self._ack(), *self._due_answers()]

    def _due_answers(self) -> list[Event]:
        answered = [source.transcript.segments_answered for source in self.sources.values()]
        due = []
        while self._answers and all(map(int.__ge__, answered, self._answers[0][0])):
            due.append(self._answers.popleft()[1])
        return due

    def _ack(self) -> list[Output]:
        if self._acked_bytes == self.taken_bytes:
            return []
        self._acked_bytes = self.taken_bytes
        settled_ms = min(source.settled_sample for source in self.sources.values()) * 1000 // SAMPLE_RATE
        return [Ack(bytes=self.taken_bytes, settled=settled_ms / 1000)]


def judge_together(sessions: Iterable[Session]) -> None:
    """Run VAD in one call over what the sessions have received. That costs less, and changes no result."""
    Segmenter.judge_together(source.segmenter for session in sessions for source in session.sources.values())
