"""One ordered run of audio: samples and results in, requests and events out."""

from collections import Counter, deque
from collections.abc import Callable, Iterable, Sequence
from functools import partial

from tutti.events import Event, SpeechEnd, SpeechStart
from tutti_server.batcher.records import SAMPLE_RATE, Audio, ModelInfo, Request, Result
from tutti_server.recognition.candidates import candidates, languages_of
from tutti_server.recognition.recognizer import Recognizer
from tutti_server.recognition.records import Draft, Recognized, seconds
from tutti_server.recognition.segments import Closed, Mark, Opened
from tutti_server.session.audio.resample import Resampler
from tutti_server.session.options import Options
from tutti_server.session.transcript import SourceTranscript
from tutti_server.session.vad.detectors import Vad
from tutti_server.session.vad.segmenter import Segmenter
from tutti_server.text.redaction.redactor import with_entities

Output = Event | Request


class Source:
    def __init__(
        self,
        name: str,
        channel: int | None,
        options: Options,
        models: Sequence[ModelInfo],
        vad: Vad,
        after_final: Callable[[], list[Event]],
    ) -> None:
        """`after_final` gives the events that were waiting for a final."""
        self.name, self.channel, self._after_final = name, channel, after_final
        #: The finals up to this time are known from an earlier run.
        self.known_s = -1.0
        #: How many finals each repair has changed, since someone last cleared this.
        self.repairs: Counter[str] = Counter()
        self._options = options
        self._resampler = Resampler(options.sample_rate)
        overlapping = models[candidates(models, options)[0]].exact_times
        self.segmenter = Segmenter(vad, options.endpoint_ms, options.max_segment_s, overlapping)
        self.recognizer = Recognizer(name, self.segmenter.buffer, models, options)
        if "names" in options.redact:
            self.recognizer.annotate = partial(with_entities, options)
        written = languages_of([model for model in models if not model.identifies_language])
        self.transcript = SourceTranscript(channel, options, written)
        self._received_samples = 0
        #: Options that take effect at a sample which the resampler still holds.
        self._changes: deque[tuple[int, Options]] = deque()

    @property
    def speaking(self) -> bool:
        """In a segment, a turn or a word."""
        return self.segmenter.open is not None or self.transcript.in_turn or self.recognizer.owes_a_word

    @property
    def settled_sample(self) -> int:
        """No final is owed for audio before this."""
        owed_sample = self.recognizer.owed_sample
        return self.segmenter.undecided_sample if owed_sample is None else owed_sample

    @property
    def next_output_sample(self) -> int:
        """Whatever the audio is, `advance` gives nothing before this."""
        segmenter = self.segmenter
        if self._changes:
            return 0
        if segmenter.open:
            return min(segmenter.next_mark_sample, self.recognizer.partial_sample)
        if self.transcript.in_turn:
            return min(segmenter.next_mark_sample, segmenter.next_frame_sample)
        return segmenter.next_mark_sample

    def receive(self, audio: Audio) -> None:
        """Take audio at the session's rate."""
        self._received_samples += len(audio)
        self.segmenter.append(self._resampler.push(audio))

    def advance(self, *, caught_up: bool) -> list[Output]:
        """Follow the audio received. Unless `caught_up`, more waits, so a partial would be stale."""
        outputs, segmenter = self._segment(), self.segmenter
        if caught_up and not self.recognizer.bulk and segmenter.open:
            now = segmenter.buffer.end_sample
            outputs += self._written(
                self.recognizer.look_ahead(now, segmenter.paused, doubtful=segmenter.doubtful)
            )
        return outputs

    def catch_up(self) -> list[Output]:
        now = self.segmenter.buffer.end_sample
        return self._written(self.recognizer.catch_up(now)) if self.segmenter.open else []

    def cut(self, reason: str) -> list[Output]:
        """End the open segment and turn now, with every sample received."""
        self.segmenter.append(self._resampler.flush())
        outputs = self._segment() + self._follow(self.segmenter.cut(reason))
        return [*outputs, *self.transcript.cut(self.segmenter.buffer.end_sample, reason)]

    def configure(self, options: Options) -> list[Output]:
        """The options hold for every segment that closes after the audio received so far."""
        sample = self._received_samples * SAMPLE_RATE // options.sample_rate
        if self._changes and self._changes[-1][0] == sample:
            self._changes.pop()
        self._changes.append((sample, options))
        return self._segment()

    def hand_over(self) -> list[Output]:
        return self._follow(self.segmenter.hand_over("end"))

    def take(self, result: Result) -> list[Output]:
        outputs = self._written(self.recognizer.take(result))
        return [*outputs, *self.transcript.pause_until(self.segmenter.quiet_sample)]

    def _segment(self) -> list[Output]:
        outputs: list[Output] = []
        end_sample = self.segmenter.buffer.end_sample
        while self._changes and self._changes[0][0] <= end_sample:
            outputs += self._follow(self.segmenter.advance(self._changes[0][0]))
            self._options = self._changes.popleft()[1]
            self.segmenter.set_endpoint(self._options.endpoint_ms)
            self.recognizer.configure(self._options)
        outputs += self._follow(self.segmenter.advance(end_sample))
        return [*outputs, *self.transcript.pause_until(self.segmenter.quiet_sample)]

    def _follow(self, marks: list[Mark]) -> list[Output]:
        outputs: list[Output] = []
        for mark in marks:
            if isinstance(mark, Opened):
                self.transcript.open(mark, self._options)
                self.recognizer.open(mark)
                outputs += self.transcript.pause_until(mark.onset_sample)
                time = seconds(mark.onset_sample)
                outputs.append(SpeechStart(segment=mark.segment, time=time, channel=self.channel))
            # By `heard_sample`, the segment before a forced cut still runs: the next is spliced to it.
            elif isinstance(mark, Closed) and seconds(mark.heard_sample) <= self.known_s:
                self.transcript.skip()
                self.recognizer.skip(mark)
            elif isinstance(mark, Closed):
                time = seconds(mark.speech_end_sample)
                outputs.append(SpeechEnd(segment=mark.segment, time=time, channel=self.channel))
                self.transcript.close(mark, self._options)
                outputs += self._written(self.recognizer.close(mark))
        return outputs

    def _written(self, recognized: Iterable[Request | Draft | Recognized]) -> list[Output]:
        outputs: list[Output] = []
        for each in recognized:
            if isinstance(each, Recognized):
                self.repairs.update(each.repairs)
                # Several finals may come at once, and a turn may end between two of them.
                outputs += self.transcript.pause_until(self.segmenter.quiet_sample)
                outputs += self.transcript.final(each) + self._after_final()
            else:
                outputs += self.transcript.partial(each) if isinstance(each, Draft) else [each]
        return outputs
