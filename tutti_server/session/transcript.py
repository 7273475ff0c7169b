"""One source's events: the recognizer's words in; partials, finals and turns out.

A final's words get their speakers and are redacted, and then `format_words` shapes them.
"""

from collections import deque
from collections.abc import Collection
from dataclasses import dataclass, replace

from tutti.events import Error, Event, Final, Partial, Relabel, main_speaker
from tutti_server.batcher.records import SAMPLE_RATE, Failure
from tutti_server.recognition.records import Draft, Recognized, join, seconds
from tutti_server.recognition.segments import Closed, Opened
from tutti_server.session.options import Options
from tutti_server.session.turns import OpenTurn, Turns, translation, with_spoken
from tutti_server.text.formatting import format_partial, format_words
from tutti_server.text.redaction.redactor import Redactor
from tutti_server.text.rules.punctuation import without_second_mark
from tutti_server.text.speakers.labels import Speakers

_WITHHELD = Failure(
    "its speech does not seem to be English, which is all that redact covers, so its text is withheld",
    "unsupported_language",
)


@dataclass
class _Segment:
    """A segment from its onset until its final is out."""

    opened: Opened
    #: Those in force when it opened, and then when it closed.
    options: Options
    closed: Closed | None = None


class SourceTranscript:
    def __init__(self, channel: int | None, options: Options, languages: Collection[str] = ()) -> None:
        """`languages` are those that a model may write without saying so."""
        self.segments_closed = self.segments_answered = self.awaited_samples = 0
        self._channel = channel
        self._segments: deque[_Segment] = deque()
        self._speakers = Speakers(options.max_speakers, options.relabel) if options.speakers else None
        self._turns = Turns(channel, options) if options.turns else None
        self._redactor = Redactor(options, languages) if options.redact else None
        #: The text of the last final that had any.
        self._last_text = ""
        #: For each cut that waits for finals: how many segments lie before it, its sample and its reason.
        self._cuts: deque[tuple[int, int, str]] = deque()

    @property
    def in_turn(self) -> bool:
        return bool(self._turns and (self._segments or self._turns.start_s is not None))

    def open(self, opened: Opened, options: Options) -> None:
        self._segments.append(_Segment(opened, options))

    def close(self, closed: Closed, options: Options) -> None:
        self._segments[-1].closed, self._segments[-1].options = closed, options
        self.segments_closed += 1
        self.awaited_samples += _work_samples(closed)

    def skip(self) -> None:
        """Close the open segment with no final. All before it must have been skipped too."""
        self._segments.pop()
        self.segments_closed += 1
        self.segments_answered += 1

    def relabel(self) -> list[Event]:
        changes = self._speakers.relabel() if self._speakers else ()
        return [Relabel(changes=tuple(changes), channel=self._channel)] if changes else []

    def restore(self, turn: OpenTurn, options: Options) -> None:
        assert self._turns
        self._turns.restore(turn, options)

    def cut(self, sample: int, reason: str) -> list[Event]:
        """The turn ends at `sample`, once the segments closed so far have their finals."""
        self._cuts.append((self.segments_closed, sample, reason))
        return self._due_cuts()

    def pause_until(self, sample: int) -> list[Event]:
        """No segment begins before `sample`, but those that have opened already."""
        if not self._turns:
            return []
        return [*self._turns.end_if_due(self._segments[0].opened.onset_sample if self._segments else sample)]

    def final(self, recognized: Recognized) -> list[Event]:
        """The events for the oldest segment that has no final."""
        return [self._final(recognized), *self._due_cuts()]

    def partial(self, draft: Draft) -> list[Event]:
        place = draft.segment - self.segments_answered
        segment = self._segments[place]
        # An earlier final may yet end a turn, which no text of the next one may precede, or begin a number.
        if place and (self._turns or self._redactor):
            return []
        words, settled = draft.words, draft.settled
        if self._redactor:
            words, settled = self._redactor.partial(words, settled)
        text, stable = format_partial(words, settled, segment.options)
        if not text:
            return []
        start, end = seconds(segment.opened.start_sample), seconds(draft.end_sample)
        return [
            Partial(
                segment=draft.segment, text=text, stable=stable, start=start, end=end, channel=self._channel
            )
        ]

    def _due_cuts(self) -> list[Event]:
        events: list[Event] = []
        while self._cuts and self._cuts[0][0] <= self.segments_answered:
            _, sample, reason = self._cuts.popleft()
            events += self._turns.end(sample, reason) if self._turns else []
        return events

    def _final(self, recognized: Recognized) -> Final | Error:
        segment = self._segments.popleft()
        closed, options, start, end = segment.closed, segment.options, recognized.start, recognized.end
        assert closed
        self.segments_answered += 1
        self.awaited_samples -= _work_samples(closed)
        failure, said = recognized.failure, recognized.said
        if self._redactor:
            self._redactor.close_segment()
            if said and not self._redactor.covers(said, recognized.language):
                failure = _WITHHELD
            # What is left is English, and its own translation. A model's would be unredacted.
            recognized = replace(recognized, translation=None)
        if failure:
            return Error(
                code=failure.code,
                message=f"segment {closed.segment} ({start:g}-{end:g} s) failed: {failure.message}",
                fatal=False,
                segment=closed.segment,
                start=start,
                end=end,
                channel=self._channel,
            )
        words, own_text = list(recognized.words), recognized.text
        if self._speakers:
            words = self._speakers.label(words, recognized.embedded, recognized.origin_s)
        said = words or said
        shown = self._redactor.final(said, recognized.entities) if self._redactor else said
        if self._turns:
            self._turns.add(closed, recognized, said, options, shown)
        written, no_text = format_words(shown, options), "fillers"
        if options.spoken_punctuation and written:
            written, no_text = without_second_mark(self._last_text, written), "punctuation"
        text = own_text if own_text and written == said and not options.redact else join(written)
        self._last_text = text or self._last_text
        if self._turns and options.numerals and not options.redact:
            written = with_spoken(written, said)
        return Final(
            segment=closed.segment,
            text=text,
            start=start,
            end=end,
            words=tuple(written if words else ()),
            reason=closed.reason,
            channel=self._channel,
            speaker=main_speaker(written),
            no_text=None if text else recognized.no_text or no_text,
            language=recognized.language if text else None,
            translation=translation(text, recognized.translation, options),
        )


def _work_samples(closed: Closed) -> int:
    """A `finalize` can cut a segment of any brevity, but its row also holds context."""
    return max(closed.end_sample - closed.start_sample, SAMPLE_RATE // 2 * (closed.reason == "finalize"))
