"""One ordered run of audio: samples and results in, requests and events out."""

from collections import deque

import numpy as np

from tutti.events import Event, SpeechEnd, SpeechStart
from tutti_server.batcher.records import SAMPLE_RATE, Audio, Kind, ModelInfo, Request, Result, Row
from tutti_server.recognition.context import Context
from tutti_server.recognition.finals import end_sample_of, seconds
from tutti_server.recognition.segments import Closed, Mark, Opened, Paused
from tutti_server.session.audio.resample import Resampler
from tutti_server.session.options import Options
from tutti_server.session.transcript import SourceTranscript
from tutti_server.session.vad.detectors import Vad
from tutti_server.session.vad.segmenter import Segmenter

Output = Event | Request


class Source:
    def __init__(self, name: str, channel: int | None, options: Options, model: ModelInfo, vad: Vad) -> None:
        self.name, self.channel = name, channel
        #: Set while the source runs ahead of real time.
        self.bulk = False
        #: The finals up to this time are known from an earlier run.
        self.known_s = -1.0
        self.transcript = SourceTranscript(channel, options, model)
        self._options = options
        self._partial_gap = options.partial_ms * SAMPLE_RATE // 1000
        self._resampler = Resampler(options.sample_rate)
        self._segmenter = Segmenter(vad, options.endpoint_ms, options.max_segment_s, model.exact_times)
        self._context = Context(self._segmenter.buffer, model, turns=options.turns)
        self._received_samples = 0
        #: Options that take effect at a sample which the resampler still holds.
        self._changes: deque[tuple[int, Options]] = deque()
        #: How far the open segment's partials reach, and its speculative final.
        self._asked_sample = 0
        self._speculation: Request | None = None

    @property
    def speaking(self) -> bool:
        """In a segment, or in a turn."""
        return self._segmenter.open is not None or self.transcript.in_turn

    @property
    def settled_sample(self) -> int:
        """No final is owed for audio before this."""
        owed_sample = self.transcript.owed_sample
        return self._segmenter.undecided_sample if owed_sample is None else owed_sample

    def push(self, audio: Audio, *, caught_up: bool) -> list[Output]:
        """Take audio at the session's rate. Unless `caught_up`, more waits, so a partial would be stale."""
        self._received_samples += len(audio)
        outputs = self._segment(self._resampler.push(audio))
        if caught_up and not self.bulk and self._segmenter.open:
            outputs += self._look_ahead(self._segmenter.open.segment)
        return outputs

    def cut(self, reason: str) -> list[Output]:
        """End the open segment and turn now, with every sample received."""
        outputs = self._segment(self._resampler.flush()) + self._follow(self._segmenter.cut(reason))
        return [*outputs, *self.transcript.cut(self._segmenter.buffer.end_sample)]

    def configure(self, options: Options) -> list[Output]:
        """The options hold for every segment that closes after the audio received so far."""
        sample = self._received_samples * SAMPLE_RATE // options.sample_rate
        if self._changes and self._changes[-1][0] == sample:
            self._changes.pop()
        self._changes.append((sample, options))
        return self._segment(np.zeros(0, np.float32))

    def hand_over(self) -> list[Output]:
        return self._follow(self._segmenter.hand_over("end"))

    def take(self, result: Result) -> list[Event]:
        """Take a result. Finals must come in order."""
        return self.transcript.take(result) + self.transcript.pause_until(self._segmenter.quiet_sample)

    def _segment(self, audio: Audio) -> list[Output]:
        outputs: list[Output] = []
        while self._changes and (head := self._changes[0][0] - self._segmenter.buffer.end_sample) <= len(
            audio
        ):
            outputs += self._follow(self._segmenter.push(audio[: max(0, head)]))
            audio, self._options, self._speculation = audio[max(0, head) :], self._changes.popleft()[1], None
            self._segmenter.set_endpoint(self._options.endpoint_ms)
        outputs += self._follow(self._segmenter.push(audio))
        return [*self.transcript.pause_until(self._segmenter.quiet_sample), *outputs]

    def _follow(self, marks: list[Mark]) -> list[Output]:
        outputs: list[Output] = []
        for mark in marks:
            if isinstance(mark, Opened):
                self.transcript.open(mark, self._options)
                self._context.open(mark)
                self._asked_sample, self._speculation = mark.onset_sample, None
                time = seconds(mark.onset_sample)
                outputs.append(SpeechStart(segment=mark.segment, time=time, channel=self.channel))
            elif isinstance(mark, Closed):
                # By `heard_sample`, the segment before a forced cut still runs: the next is spliced to it.
                if seconds(mark.heard_sample) <= self.known_s:
                    self.transcript.skip()
                else:
                    time = seconds(mark.speech_end_sample)
                    outputs.append(SpeechEnd(segment=mark.segment, time=time, channel=self.channel))
                    outputs.append(self._whole(mark, Kind.FINAL))
                    sentence = self._context.sentence(mark.heard_sample - mark.start_sample)
                    self.transcript.close(mark, self._options, sentence)
                self._context.close(mark)
        return outputs

    def _look_ahead(self, number: int) -> list[Request]:
        """The partial or the speculative final that the open segment is due."""
        pause, now = self._segmenter.paused, self._segmenter.buffer.end_sample
        doubtful = self.transcript.newest.doubtful = self._segmenter.doubtful
        if pause is None:
            due = self._partial_gap and now - self._asked_sample >= self._partial_gap
            return [self._tail(number, now)] if due and not doubtful else []
        if self._speculation and end_sample_of(self._speculation) == pause.end_sample:
            return []
        # A busy batcher may not speculate; with a long endpoint the last words need a partial then.
        long_wait = 0 < self._options.partial_ms < self._options.endpoint_ms
        requests = [self._tail(number, pause.end_sample)] if long_wait else []
        self._speculation = self._whole(pause, Kind.SPECULATIVE)
        return [*requests, self._speculation]

    def _tail(self, number: int, end_sample: int) -> Request:
        self._asked_sample = end_sample
        start_sample = min(self.transcript.newest.partial.window_start(end_sample), end_sample)
        start_sample, audio = self._context.window(start_sample, end_sample)
        row = self._row(audio, end_sample - start_sample, draft=True)
        return Request(self.name, number, Kind.PARTIAL, row, end_sample - len(audio), start_sample)

    def _whole(self, span: Paused | Closed, kind: Kind) -> Request:
        end_sample = span.heard_sample if isinstance(span, Closed) else span.end_sample
        if self._speculation and end_sample_of(self._speculation) == end_sample:
            row = self._speculation.row
        else:
            audio = self._context.whole(span.start_sample, end_sample)
            row = self._row(audio, end_sample - span.start_sample)
        origin_sample = end_sample - len(row.audio)
        urgent = not isinstance(span, Closed) or span.reason != "length"
        return Request(
            self.name, span.segment, kind, row, origin_sample, span.start_sample, self.bulk, urgent
        )

    def _row(self, audio: Audio, own_samples: int, *, draft: bool = False) -> Row:
        options, context_s = self._options, seconds(len(audio) - own_samples)
        speakers, narrowband = options.speakers and not draft, options.sample_rate == 8000
        return Row(
            audio, options.language, options.hint, context_s, draft, options.expect, speakers, narrowband
        )
