"""One ordered run of audio: samples and results in, requests and events out."""

from collections import deque

from tutti.events import Error, Event, Final, Partial, SpeechEnd, SpeechStart
from tutti_server.batcher.records import SAMPLE_RATE, Audio, Failure, Kind, ModelInfo, Request, Result, Row
from tutti_server.session.audio.resample import Resampler, with_images
from tutti_server.session.options import Options
from tutti_server.session.text.context import Lead
from tutti_server.session.text.finals import FinalWords, end_sample_of, join, seconds
from tutti_server.session.text.partials import AgreedText, WindowedText
from tutti_server.session.vad.detectors import Vad
from tutti_server.session.vad.segmenter import Closed, Mark, Opened, Paused, Segmenter

Output = Event | Request

LONE_WORD = 3 * SAMPLE_RATE // 2


class _Segment:
    """A segment from its onset until its final is out."""

    def __init__(self, opened: Opened, model: ModelInfo) -> None:
        self.start_sample = opened.start_sample
        self.live = (WindowedText if model.exact_times else AgreedText)(opened.start_sample)
        self.asked_sample = opened.onset_sample
        self.heard_sample = 0
        self.doubtful = True
        self.speculation: Request | None = None


class Source:
    def __init__(self, name: str, channel: int | None, options: Options, model: ModelInfo, vad: Vad) -> None:
        self.name = name
        self.segments_answered = 0
        #: Set while the source runs ahead of real time.
        self.bulk = False
        self._channel = channel
        self._options = options
        self._model = model
        self._partial_gap = options.partial_ms * SAMPLE_RATE // 1000
        self._resampler = Resampler(options.sample_rate)
        self._segmenter = Segmenter(vad, options.endpoint_ms, options.max_segment_s, model.exact_times)
        self._segments: dict[int, _Segment] = {}
        self._awaited: deque[Closed] = deque()
        self._final_words = FinalWords()
        self._lead = Lead(self._segmenter.tape, model.exact_times)

    @property
    def speaking(self) -> bool:
        return self._segmenter.open is not None

    @property
    def segments_closed(self) -> int:
        return self.segments_answered + len(self._awaited)

    @property
    def awaited_samples(self) -> int:
        return sum(closed.end_sample - closed.start_sample for closed in self._awaited)

    @property
    def settled_sample(self) -> int:
        """No final is owed for audio before this."""
        if early_end := self._final_words.early_end:
            return round(early_end * SAMPLE_RATE)
        return self._awaited[0].start_sample if self._awaited else self._segmenter.undecided_sample

    def push(self, audio: Audio, *, caught_up: bool) -> list[Output]:
        """Take audio at the session's rate. Unless `caught_up`, more waits, so a partial would be stale."""
        marks = self._segmenter.push(self._resampler.push(audio))
        outputs = self._follow(marks)
        if caught_up and not self.bulk and self._segmenter.open:
            outputs += self._look_ahead(self._segmenter.open.segment)
        return outputs

    def cut(self, reason: str) -> list[Output]:
        """End the open segment now, with every sample received."""
        marks = self._segmenter.push(self._resampler.flush())
        return self._follow(marks + self._segmenter.cut(reason))

    def configure(self, options: Options) -> None:
        self._options = options
        self._segmenter.set_endpoint(options.endpoint_ms)
        for segment in self._segments.values():
            segment.speculation = None

    def hand_over(self) -> list[Output]:
        return self._follow(self._segmenter.hand_over("end"))

    def take(self, result: Result) -> list[Event]:
        """Take a result. Finals must come in order."""
        return [self._final(result)] if result.request.kind is Kind.FINAL else self._partial(result)

    def _follow(self, marks: list[Mark]) -> list[Output]:
        outputs: list[Output] = []
        for mark in marks:
            if isinstance(mark, Opened):
                self._segments[mark.segment] = _Segment(mark, self._model)
                self._lead.open(mark)
                time = seconds(mark.onset_sample)
                outputs.append(SpeechStart(segment=mark.segment, time=time, channel=self._channel))
            elif isinstance(mark, Closed):
                time = seconds(mark.speech_end_sample)
                outputs.append(SpeechEnd(segment=mark.segment, time=time, channel=self._channel))
                outputs.append(self._whole(mark, Kind.FINAL))
                self._awaited.append(mark)
                self._lead.close(mark)
        return outputs

    def _look_ahead(self, number: int) -> list[Request]:
        """The partial or the speculative final that the open segment is due."""
        segment, pause = self._segments[number], self._segmenter.paused
        now = self._segmenter.tape.end_sample
        segment.doubtful = self._segmenter.doubtful
        if pause is None:
            due = self._partial_gap and now - segment.asked_sample >= self._partial_gap
            return [self._tail(number, now)] if due and not segment.doubtful else []
        if segment.speculation and end_sample_of(segment.speculation) == pause.end_sample:
            return []
        # A busy batcher declines to speculate; with a long endpoint the last words need a partial then.
        long_wait = 0 < self._options.partial_ms < self._options.endpoint_ms
        requests = [self._tail(number, pause.end_sample)] if long_wait else []
        segment.speculation = self._whole(pause, Kind.SPECULATIVE)
        return [*requests, segment.speculation]

    def _tail(self, number: int, end_sample: int) -> Request:
        segment = self._segments[number]
        segment.asked_sample = end_sample
        start_sample, audio = self._lead.window(min(segment.live.window_sample, end_sample), end_sample)
        row = self._row(audio, end_sample - start_sample, draft=True)
        return Request(self.name, number, Kind.PARTIAL, row, end_sample - len(audio), start_sample)

    def _whole(self, span: Paused | Closed, kind: Kind) -> Request:
        end_sample = span.heard_sample if isinstance(span, Closed) else span.end_sample
        earlier = self._segments[span.segment].speculation
        if earlier and end_sample_of(earlier) == end_sample:
            row = earlier.row
        else:
            audio, own_samples = (
                self._lead.whole(span.start_sample, end_sample),
                end_sample - span.start_sample,
            )
            if self._options.sample_rate == 8000 and own_samples < LONE_WORD:
                audio = with_images(audio)
            row = self._row(audio, own_samples)
        origin_sample = end_sample - len(row.audio)
        return Request(self.name, span.segment, kind, row, origin_sample, span.start_sample, self.bulk)

    def _row(self, audio: Audio, own_samples: int, *, draft: bool = False) -> Row:
        context_s = seconds(len(audio) - own_samples)
        options = self._options
        speakers = options.speakers and not draft
        return Row(audio, options.language, options.hint, context_s, draft, options.expect, speakers)

    def _final(self, result: Result) -> Final | Error:
        closed, request, outcome = self._awaited.popleft(), result.request, result.outcome
        assert closed.segment == request.segment, "finals arrived out of order"
        del self._segments[closed.segment]
        self.segments_answered += 1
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
        return Final(
            segment=closed.segment,
            text=join(words) if self._model.exact_times or (outcome.words and not words) else outcome.text,
            start=start,
            end=end,
            words=tuple(words),
            reason=closed.reason,
            channel=self._channel,
        )

    def _partial(self, result: Result) -> list[Event]:
        request, outcome = result.request, result.outcome
        segment, end_sample = self._segments.get(request.segment), end_sample_of(request)
        if not segment or not self._partial_gap or isinstance(outcome, Failure):
            return []
        if end_sample <= segment.heard_sample or segment.doubtful:
            return []
        segment.heard_sample = end_sample
        segment.live.update(request, outcome)
        if not segment.live.text:
            return []
        return [
            Partial(
                segment=request.segment,
                text=segment.live.text,
                stable=segment.live.stable,
                start=seconds(segment.start_sample),
                end=seconds(end_sample),
                channel=self._channel,
            )
        ]
