"""One source's text: the model's results in; partials, finals and turns out.

A final's words pass, in order: `FinalWords`, which picks them from its row; `Speakers`; `format_words`.
"""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

from tutti.events import Error, Event, Final, Partial, Word
from tutti_server.batcher.records import SAMPLE_RATE, Failure, Kind, ModelInfo, Request, Result, Transcript
from tutti_server.recognition.context import Earlier
from tutti_server.recognition.finals import (
    FinalWords,
    capitalised,
    context_words,
    end_sample_of,
    join,
    seconds,
)
from tutti_server.recognition.partials import AgreedText, WindowedText
from tutti_server.recognition.segments import Closed, Opened
from tutti_server.session.options import Options
from tutti_server.session.turns import OpenTurn, Turns
from tutti_server.text.formatting import format_partial, format_words
from tutti_server.text.speakers import Speakers, main_speaker


@dataclass
class Segment:
    """A segment from its onset until its final is out."""

    opened: Opened
    #: Those in force when it opened, and then when it closed.
    options: Options
    partial: WindowedText | AgreedText
    closed: Closed | None = None
    #: The earlier segments that its final's row decodes again.
    sentence: Sequence[Earlier] = ()
    #: How far its partials have reached.
    heard_sample: int = 0
    #: VAD is not yet sure that it is speech.
    doubtful: bool = True


class SourceTranscript:
    def __init__(self, channel: int | None, options: Options, model: ModelInfo) -> None:
        self.segments_closed = self.segments_answered = self.awaited_samples = 0
        self._channel, self._exact_times = channel, model.exact_times
        self._segments: deque[Segment] = deque()
        self._final_words = FinalWords()
        self._has_context, self._after_stop = model.wants_context, False
        self._speakers = Speakers(options.max_speakers) if options.speakers else None
        self._turns = Turns(channel, options) if options.turns else None
        #: For each cut that waits for finals: how many segments lie before it, and its sample.
        self._cuts: deque[tuple[int, int]] = deque()

    @property
    def newest(self) -> Segment:
        return self._segments[-1]

    @property
    def in_turn(self) -> bool:
        return bool(self._turns and (self._segments or self._turns.start_s is not None))

    @property
    def owed_sample(self) -> int | None:
        """The start of the first audio whose final is not out, if there is any."""
        if early_end := self._final_words.early_end:
            return round(early_end * SAMPLE_RATE)
        return self._segments[0].opened.start_sample if self._segments else None

    def open(self, opened: Opened, options: Options) -> None:
        partial = (WindowedText if self._exact_times else AgreedText)(opened.start_sample)
        self._segments.append(Segment(opened, options, partial))

    def close(self, closed: Closed, options: Options, sentence: Sequence[Earlier]) -> None:
        self.newest.closed, self.newest.options, self.newest.sentence = closed, options, sentence
        self.segments_closed += 1
        self.awaited_samples += closed.end_sample - closed.start_sample

    def skip(self) -> None:
        """Close the open segment with no final. All before it must have been skipped too."""
        self._segments.pop()
        self.segments_closed += 1
        self.segments_answered += 1

    def restore(self, turn: OpenTurn, options: Options) -> None:
        assert self._turns
        self._turns.restore(turn, options)

    def cut(self, sample: int) -> list[Event]:
        """The turn ends at `sample`, once the segments closed so far have their finals."""
        self._cuts.append((self.segments_closed, sample))
        return self._due_cuts()

    def pause_until(self, sample: int) -> list[Event]:
        """No segment begins before `sample`, but those that have opened already."""
        if not self._turns:
            return []
        return [*self._turns.end_if_due(self._segments[0].opened.onset_sample if self._segments else sample)]

    def take(self, result: Result) -> list[Event]:
        if result.request.kind is Kind.FINAL:
            return [self._final(result.request, result.outcome), *self._due_cuts()]
        return self._partial(result.request, result.outcome) if isinstance(result.outcome, Transcript) else []

    def _due_cuts(self) -> list[Event]:
        events: list[Event] = []
        while self._cuts and self._cuts[0][0] <= self.segments_answered:
            _, sample = self._cuts.popleft()
            events += self._turns.end(sample) if self._turns else []
        return events

    def _final(self, request: Request, outcome: Transcript | Failure) -> Final | Error:
        segment = self._segments.popleft()
        closed, options = segment.closed, segment.options
        assert closed and closed.segment == request.segment, "finals arrived out of order"
        self.segments_answered += 1
        self.awaited_samples -= closed.end_sample - closed.start_sample
        start, end, words = self._final_words.of(closed, request, outcome)
        if isinstance(outcome, Failure):
            return Error(
                code=outcome.code,
                message=f"segment {closed.segment} ({start:g}-{end:g} s) failed: {outcome.message}",
                fatal=False,
                segment=closed.segment,
                start=start,
                end=end,
                channel=self._channel,
            )
        if words and self._has_context:
            words = words if segment.sentence or not self._after_stop else capitalised(words)
            self._after_stop = words[-1].word.endswith((".", "?", "!"))
        if self._speakers:
            words = self._speakers.label(words, outcome.words, request.origin_sample / SAMPLE_RATE)
        # Some models give no words, and some write no spaces between them.
        has_own_text = not self._exact_times and bool(words or not outcome.words)
        said = words or [Word(word, start, end, 1.0) for word in outcome.text.split() if has_own_text]
        if self._turns:
            if said:
                since_s = seconds(segment.sentence[0].start_sample) if segment.sentence else None
                self._turns.revise(context_words(request, outcome, segment.sentence), since_s)
            self._turns.add(closed, start, end, said, options)
        written = format_words(said, options)
        return Final(
            segment=closed.segment,
            text=outcome.text if has_own_text and written == said and not options.redact else join(written),
            start=start,
            end=end,
            words=tuple(written if words else ()),
            reason=closed.reason,
            channel=self._channel,
            speaker=main_speaker(written),
        )

    def _partial(self, request: Request, transcript: Transcript) -> list[Event]:
        place, end_sample = request.segment - self.segments_answered, end_sample_of(request)
        if place < 0:
            return []
        segment = self._segments[place]
        if not segment.options.partial_ms or end_sample <= segment.heard_sample or segment.doubtful:
            return []
        segment.heard_sample = end_sample
        segment.partial.update(request, transcript)
        text, stable = format_partial(segment.partial.words, segment.partial.settled, segment.options)
        # An earlier final may yet end a turn, which no text of the next one may precede.
        if not text or (self._turns and place):
            return []
        return [
            Partial(
                segment=request.segment,
                text=text,
                stable=stable,
                start=seconds(segment.opened.start_sample),
                end=seconds(end_sample),
                channel=self._channel,
            )
        ]
