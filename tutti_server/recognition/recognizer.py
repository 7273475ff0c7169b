"""One source's recognizer: segment bounds and results in; requests, drafts and words out. No I/O or clock.

Each partial and each final is a generator that yields the rows which it needs decoded, so a repair or a
speculative final is an ordinary request. Results may come in any order, and finals go out in theirs.
"""

import sys
from collections import deque
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, field, replace

from tutti_server.batcher.records import (
    SAMPLE_RATE,
    Cache,
    Failure,
    Kind,
    ModelInfo,
    Request,
    Result,
    Row,
    Transcript,
)
from tutti_server.recognition.buffer import AudioBuffer
from tutti_server.recognition.choice import Choice
from tutti_server.recognition.finals import FinalPlan
from tutti_server.recognition.partials import RunningText
from tutti_server.recognition.plain import PlainStrategy
from tutti_server.recognition.records import Draft, Recognized, Settings, Steps, Window
from tutti_server.recognition.segments import Closed, Opened, Paused
from tutti_server.recognition.timed import TimedStrategy

Output = Request | Draft | Recognized
#: As `Steps`, but it may also yield None, to wait for the final before its own.
_Work = Generator[Row | None, Transcript, Recognized | None]


class _Failed(Exception):
    """Raised inside the work whose row has failed."""


@dataclass(eq=False)
class _Task:
    work: _Work
    segment: "_Segment"
    kind: Kind
    end_sample: int
    #: The row that it waits for.
    row: Row | None = None
    result: Recognized | None = None


@dataclass(eq=False)
class _Segment:
    opened: Opened
    text: RunningText
    #: How far its partials have been asked for, and how far they have come back.
    asked_sample: int
    drafted_sample: int = 0
    #: VAD is not yet sure that it is speech.
    doubtful: bool = True
    closed: Closed | None = None
    #: Its newest partial or speculative final, and once it has closed, its final.
    task: _Task | None = None
    cache: Cache = field(default_factory=Cache)


@dataclass(frozen=True, eq=False)
class _Request(Request):
    task: _Task = field(kw_only=True)

    @property
    def cancelled(self) -> bool:
        return self.task.segment.task is None


class Recognizer:
    def __init__(
        self, source: str, buffer: AudioBuffer, models: Sequence[ModelInfo], settings: Settings
    ) -> None:
        #: Set while the source runs ahead of real time.
        self.bulk = False
        #: A last step for each final that has text, given it and the one before. Its rows are the final's.
        self.annotate: Callable[[Recognized, Recognized], Steps[Recognized]] | None = None
        self._source, self._models, self._settings = source, models, settings
        self._choice = Choice(models, settings)
        self._timed, self._plain = TimedStrategy(buffer, settings.turns), PlainStrategy(buffer)
        #: Those whose finals are not out.
        self._segments: deque[_Segment] = deque()
        self._last = Recognized(0.0, 0.0)
        self._outputs: list[Output] = []

    @property
    def owed_sample(self) -> int | None:
        """The start of the first audio whose final is not out, if there is any."""
        if self._last.ends_early:
            return round(self._last.end * SAMPLE_RATE)
        return self._segments[0].opened.start_sample if self._segments else None

    @property
    def owes_a_word(self) -> bool:
        """The last final left one for the next."""
        return self._last.ends_early

    @property
    def partial_sample(self) -> int:
        """While speech goes on, `look_ahead` has nothing to do before this."""
        segment = self._segments[-1]
        if gap := self._settings.partial_ms * SAMPLE_RATE // 1000:
            return segment.asked_sample + gap
        return 0 if segment.task else sys.maxsize

    @property
    def _strategy(self) -> TimedStrategy | PlainStrategy:
        return self._timed if self._choice.first.exact_times else self._plain

    def configure(self, settings: Settings) -> None:
        """The settings hold for every segment that has not closed."""
        first = self._choice.first
        self._settings, self._choice = settings, Choice(self._models, settings)
        if self._segments and not (segment := self._segments[-1]).closed:
            segment.task = None
            if self._choice.first is not first:
                # Another model cannot go on from the words that were called stable.
                segment.asked_sample = segment.drafted_sample = sys.maxsize

    def open(self, opened: Opened) -> None:
        self._timed.open(opened)
        self._segments.append(_Segment(opened, self._strategy.running_text(opened), opened.onset_sample))

    def look_ahead(self, now_sample: int, pause: Paused | None, *, doubtful: bool) -> list[Output]:
        """The partial or the speculative final that the open segment is due."""
        segment, settings = self._segments[-1], self._settings
        segment.doubtful = doubtful
        if pause is None:
            gap = settings.partial_ms * SAMPLE_RATE // 1000
            if not gap:
                # Speech has resumed, and a speculative final has no partial to serve as.
                segment.task = None
            elif now_sample - segment.asked_sample >= gap and not doubtful:
                self._start_partial(segment, now_sample)
        elif not _speculation(segment, end := pause.end_sample):
            # A busy batcher may not speculate; with a long endpoint the last words need a partial then.
            if 0 < settings.partial_ms < settings.endpoint_ms and end > segment.asked_sample:
                self._start_partial(segment, end)
            onset = segment.opened.onset_sample
            closed = Closed(
                pause.segment, pause.start_sample, onset, end, pause.speech_end_sample, "pause", doubtful, end
            )
            self._start_final(segment, closed, Kind.SPECULATIVE)
        return self._release()

    def catch_up(self, now_sample: int) -> list[Output]:
        """No audio is coming for now, so ask for a partial of all that the open segment has."""
        segment = self._segments[-1]
        is_speculating = segment.task and segment.task.kind is Kind.SPECULATIVE
        if (
            self._settings.partial_ms
            and now_sample > segment.asked_sample
            and not (segment.doubtful or is_speculating)
        ):
            self._start_partial(segment, now_sample)
        return self._release()

    def close(self, closed: Closed) -> list[Output]:
        segment = self._segments[-1]
        segment.closed = closed
        segment.cache.state.clear()
        if closed.heard_sample == closed.end_sample and (task := _speculation(segment, closed.end_sample)):
            # The batcher may have passed over its row. If that is running, it does not run twice.
            task.kind = Kind.FINAL
            self._ask(task)
        else:
            self._start_final(segment, closed, Kind.FINAL)
        self._timed.close(closed)
        return self._release()

    def skip(self, closed: Closed) -> None:
        """Close the open segment with no final. All before it must have been skipped too."""
        self._segments.pop()
        self._timed.close(closed)

    def take(self, result: Result) -> list[Output]:
        request = result.request
        assert isinstance(request, _Request)
        if request.task.row is request.row:
            self._advance(request.task, result.outcome)
        return self._release()

    def _start_partial(self, segment: _Segment, end_sample: int) -> None:
        segment.asked_sample = end_sample
        template = self._choice.template
        # Hints and dictation decode a row again from its start, which needs frames of the row's own.
        if self._choice.first.takes_cache and not (template.hints or template.expect):
            template = replace(template, cache=segment.cache, end_sample=end_sample)
        window, steps = self._strategy.partial(segment.text, end_sample, template)
        segment.task = _Task(self._partial(segment, window, steps), segment, Kind.PARTIAL, end_sample)
        self._advance(segment.task)

    def _start_final(self, segment: _Segment, closed: Closed, kind: Kind) -> None:
        plan = self._strategy.final(closed, self._choice.template, self._timed.lead)
        segment.task = _Task(self._final(segment, plan, self._choice), segment, kind, closed.heard_sample)
        self._advance(segment.task)

    def _partial(self, segment: _Segment, window: Window, steps: Steps[Transcript]) -> _Work:
        self._draft(segment, window, (yield from steps))
        return None

    def _final(self, segment: _Segment, plan: FinalPlan, choice: Choice) -> _Work:
        if plan.closed.handed_over:
            yield from self._wait_for_earlier(segment)
            nothing = plan.wordless(self._last)
            return replace(
                nothing, end=nothing.start, ends_early=self._last.ends_early, no_text="other_final"
            )
        try:
            try:
                transcript = yield from plan.decode()
            except _Failed:
                if not plan.window.row.context_s:
                    raise
                # The fault may lie in an earlier segment's audio.
                yield from self._wait_for_earlier(segment)
                plan = plan.without_context(self._last)
                transcript = yield from plan.decode()
            if not segment.closed:
                self._draft(segment, plan.window, transcript)
            yield from self._wait_for_earlier(segment)
            last = self._last
            final = yield from choice.settle(plan, (yield from plan.pick(transcript, last)), last)
            if final.words or final.text:
                final = yield from choice.translate(plan, final, last)
                final = (yield from self.annotate(final, last)) if self.annotate else final
            if final.words and self._settings.speakers:
                final = yield from plan.embed(final, last, choice.embedder)
            return final
        except _Failed as error:
            yield from self._wait_for_earlier(segment)
            return plan.failed(self._last, error.args[0])

    def _wait_for_earlier(self, segment: _Segment) -> Generator[None, Transcript, None]:
        while not self._segments or segment is not self._segments[0]:
            yield None

    def _draft(self, segment: _Segment, window: Window, transcript: Transcript) -> None:
        is_news = segment in self._segments and window.end_sample > segment.drafted_sample
        if is_news and self._settings.partial_ms and not segment.doubtful:
            segment.drafted_sample, text = window.end_sample, segment.text
            text.update(window, transcript)
            if self._choice.may_show(text.words, self._last):
                words = [*text.words]
                self._outputs.append(Draft(segment.opened.segment, words, text.settled, window.end_sample))

    def _advance(self, task: _Task, outcome: Transcript | Failure | None = None) -> None:
        """Give a task its row's outcome; or with none, start it, or let it see whether it must still wait."""
        try:
            if isinstance(outcome, Failure):
                task.row = task.work.throw(_Failed(outcome))
            else:
                task.row = next(task.work) if outcome is None else task.work.send(outcome)
        except StopIteration as stop:
            task.row, task.result = None, stop.value
        self._ask(task)

    def _ask(self, task: _Task) -> None:
        """Work that a newer task has overtaken gets no more rows."""
        segment = task.segment
        if task.row and task is segment.task:
            urgent = not segment.closed or segment.closed.reason != "length"
            number = segment.opened.segment
            self._outputs.append(
                _Request(self._source, number, task.kind, task.row, self.bulk, urgent, task=task)
            )

    def _release(self) -> list[Output]:
        while self._segments and (task := self._segments[0].task) and task.kind is not Kind.PARTIAL:
            if not task.result and not task.row:
                self._advance(task)
            if task.kind is not Kind.FINAL or not task.result:
                break
            # The two refer to each other, and the task may hold seconds of audio.
            self._segments.popleft().task = None
            self._last = task.result
            self._outputs.append(task.result)
        outputs, self._outputs = self._outputs, []
        return outputs


def _speculation(segment: _Segment, end_sample: int) -> _Task | None:
    task = segment.task
    return task if task and task.kind is Kind.SPECULATIVE and task.end_sample == end_sample else None
