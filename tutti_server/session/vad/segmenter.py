"""Cuts one source's audio into segments. Every cut depends on the audio alone."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from tutti_server.batcher.records import SAMPLE_RATE, Audio
from tutti_server.recognition.buffer import AudioBuffer
from tutti_server.recognition.quiet import ends_loud, quietest, tame
from tutti_server.recognition.segments import OVERLAP, TAIL, Closed, Mark, Opened, Paused
from tutti_server.session.vad import silero
from tutti_server.session.vad.detectors import SileroVad, Vad
from tutti_server.session.vad.verdicts import Verdict

_MS = SAMPLE_RATE // 1000

PRE_ROLL = 300 * _MS
#: Speech this long opens a segment; a click does not.
ONSET = 60 * _MS
#: Until VAD has been sure for this long, a segment may be a noise.
SURE = 90 * _MS
#: Past this share of the longest segment, a breath is enough for a cut.
LONG_SHARE = 0.5
BREATH = 280 * _MS
#: Who asks for an endpoint this long wants whole sentences. Then only the limit cuts them, with overlap.
LONG_ENDPOINT = 1000 * _MS
#: A forced cut looks for a quiet stretch longer than the closure inside a "p" or a "t"; with a long endpoint,
#: within the quietest stretch as long as a pause between sentences.
QUIET_STRETCH, SENTENCE_PAUSE = 120 * _MS, 400 * _MS
#: Looking up an enum's member is slow.
_SPEECH = Verdict.SPEECH


class Segmenter:
    """The audio of every mark stays on `buffer` until the next `append`."""

    def __init__(self, vad: Vad, endpoint_ms: int, max_segment_s: float, overlapping: bool) -> None:
        self.buffer = AudioBuffer()
        self.open: Opened | None = None
        self.paused: Paused | None = None
        self.segments_opened = 0
        self._vad = vad
        self.set_endpoint(endpoint_ms)
        self._longest = round(max_segment_s * SAMPLE_RATE)
        self._overlap = min(OVERLAP, self._longest // 4) if overlapping else 0
        #: How far the audio has been followed, in all and in whole frames; and the next frames' verdicts.
        self._advanced_sample = self._judged_sample = 0
        self._verdicts: Sequence[int] = ()
        self._run_start_sample = 0
        self._speech_end_sample = 0
        self._last_cut_sample = 0
        self._sure_samples = 0
        #: The last cut was inside a word, so whatever comes next opens a segment there.
        self._goes_on = False

    @property
    def doubtful(self) -> bool:
        return self._sure_samples < SURE

    @property
    def undecided_sample(self) -> int:
        """The earliest sample that a segment not yet closed can hold."""
        if self.open:
            return self.open.start_sample
        return max(self._last_cut_sample, self._run_start_sample - PRE_ROLL)

    @property
    def quiet_sample(self) -> int:
        """The earliest onset of a segment that has not opened."""
        return self._run_start_sample

    @property
    def next_frame_sample(self) -> int:
        """The end of the next frame."""
        return self._judged_sample + self._vad.frame_samples

    @property
    def next_mark_sample(self) -> int:
        """Whatever the audio is, there is no mark before this, and no open segment becomes sure."""
        if self._goes_on:
            return 0
        if not self.open:
            return self._run_start_sample + ONSET
        if self.paused or self.doubtful:
            return self.next_frame_sample
        return min(self._speech_end_sample + self._tail, self.open.start_sample + self._longest)

    def set_endpoint(self, endpoint_ms: int) -> None:
        self._endpoint = endpoint_ms * _MS
        self._tail = min(TAIL, self._endpoint)
        self.paused = None

    def push(self, audio: Audio) -> list[Mark]:
        self.append(audio)
        return self.advance(self.buffer.end_sample)

    def append(self, audio: Audio) -> None:
        """Advance to its end before any `cut`."""
        self.buffer.forget_before(min(self.undecided_sample, self._judged_sample))
        self.buffer.append(audio)

    def advance(self, end_sample: int) -> list[Mark]:
        if end_sample <= self._advanced_sample:
            return []
        self._advanced_sample, size = end_sample, self._vad.frame_samples
        count = (end_sample - self._judged_sample) // size
        if count > len(self._verdicts):
            self._verdicts = [*self._verdicts, *self._vad.judge(tame(self._unjudged()).reshape(-1, size))]
        verdicts, self._verdicts = self._verdicts[:count], self._verdicts[count:]
        marks = self._go_on()
        for verdict in verdicts:
            self._judged_sample += size
            marks += self._on_speech() if verdict else self._on_silence()
            if verdict == _SPEECH:
                self._sure_samples += size
            if self.open and not self.paused:
                marks += self._keep_within_length(self._judged_sample)
        return marks

    @staticmethod
    def judge_together(segmenters: Iterable["Segmenter"]) -> None:
        """Give the appended audio its verdicts in one call, where the detector can. `advance` uses them."""
        able, streams = [], []
        for each in segmenters:
            vad = each._vad
            if isinstance(vad, SileroVad) and isinstance(vad.state, silero.Stream) and not each._verdicts:
                able.append(each)
                streams.append(vad.state)
        if able:
            verdicts = silero.judge(streams, [each._unjudged() for each in able])
            for each, own in zip(able, verdicts, strict=True):
                each._verdicts = own

    def _unjudged(self) -> Audio:
        """The whole frames that have no verdict."""
        size, end_sample = self._vad.frame_samples, self.buffer.end_sample
        return self.buffer.view(
            self._judged_sample + len(self._verdicts) * size, end_sample - end_sample % size
        )

    def cut(self, reason: str) -> list[Mark]:
        """End the open segment with all the audio pushed so far, even part of a frame."""
        marks = self._go_on() if reason != "finalize" else []
        if not self.open:
            return []
        if self.paused:
            return [self._close(self.paused.end_sample, reason)]
        marks += self._keep_within_length(self.buffer.end_sample)
        if not self.open:
            return marks
        now = self.buffer.end_sample
        last_second = self.buffer.view(max(self.open.start_sample, now - SAMPLE_RATE), now)
        closed = self._close(now, reason)
        if reason != "finalize" or closed.doubtful or not ends_loud(last_second):
            return [*marks, closed]
        self._speech_end_sample, self._goes_on = now, True
        return [*marks, replace(closed, in_word=True)]

    def hand_over(self, reason: str) -> list[Mark]:
        """Close a segment that is still being spoken with none of its audio, to be decoded whole elsewhere.

        Even at its quietest point, a cut can fall inside a word, which both sides would then write.
        """
        self._goes_on = False
        if not self.open or self.paused:
            return self.cut(reason)
        self._run_start_sample = self.open.onset_sample
        return [replace(self._close(self.open.start_sample, reason), handed_over=True)]

    def _go_on(self) -> list[Mark]:
        goes_on, self._goes_on = self._goes_on, False
        return [self._open(self._last_cut_sample)] if goes_on else []

    def _on_speech(self) -> list[Mark]:
        now = self._judged_sample
        marks: list[Mark] = []
        if self.paused and self._is_time_to_cut(self.paused):
            marks += [self._close(self.paused.end_sample, "length"), self._open(self._run_start_sample)]
        elif not self.open and now - self._run_start_sample >= ONSET:
            marks.append(self._open(self._run_start_sample))
        self.paused = None
        self._speech_end_sample = now
        return marks

    def _is_time_to_cut(self, pause: Paused) -> bool:
        if self._endpoint >= LONG_ENDPOINT and self._overlap:
            return False
        length = self._judged_sample - pause.start_sample
        breath = self._run_start_sample - self._speech_end_sample >= BREATH
        return length >= self._longest or (
            breath and self._endpoint < LONG_ENDPOINT and length >= LONG_SHARE * self._longest
        )

    def _on_silence(self) -> list[Mark]:
        self._run_start_sample = max(self._judged_sample, self._last_cut_sample)
        if not self.open:
            self._sure_samples = 0
            return []
        silence = self._judged_sample - self._speech_end_sample
        end_sample = self._speech_end_sample + self._tail
        if silence < self._tail or end_sample - self.open.start_sample > self._longest:
            return []
        if silence >= self._endpoint:
            return [self._close(end_sample, "pause")]
        if self.paused:
            return []
        self.paused = Paused(self.open.segment, self.open.start_sample, end_sample, self._speech_end_sample)
        return [self.paused]

    def _keep_within_length(self, now: int) -> list[Mark]:
        assert self.open
        limit = self.open.start_sample + self._longest
        if now <= limit:
            return []
        first, last = limit - self._longest // 2, limit - self._overlap
        if self._endpoint >= LONG_ENDPOINT:
            first += quietest(self.buffer.view(first, last), SENTENCE_PAUSE) - SENTENCE_PAUSE // 2
            last = first + SENTENCE_PAUSE
        cut_sample = first + quietest(self.buffer.view(first, last), QUIET_STRETCH)
        closed = self._close(cut_sample, "length")
        if cut_sample >= self._speech_end_sample:
            return [closed]
        return [replace(closed, heard_sample=cut_sample + self._overlap), self._open(cut_sample)]

    def _open(self, onset_sample: int) -> Opened:
        start_sample = max(self._last_cut_sample, onset_sample - PRE_ROLL)
        self.open = Opened(self.segments_opened, start_sample, onset_sample)
        self.segments_opened += 1
        return self.open

    def _close(self, end_sample: int, reason: str) -> Closed:
        assert self.open
        speech_end = min(self._speech_end_sample, end_sample)
        closed = Closed(
            self.open.segment,
            self.open.start_sample,
            self.open.onset_sample,
            end_sample,
            speech_end,
            reason,
            self.doubtful,
            end_sample,
        )
        self.open = self.paused = None
        self._last_cut_sample = end_sample
        self._run_start_sample = max(self._run_start_sample, end_sample)
        return closed
