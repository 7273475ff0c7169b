"""Recognition with a model that has exact word times: rows have context, and their words are repaired."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tutti.events import Word
from tutti_server.batcher.records import Transcript
from tutti_server.recognition.buffer import AudioBuffer
from tutti_server.recognition.context import Context, Earlier
from tutti_server.recognition.finals import FinalPlan, within
from tutti_server.recognition.partials import RunningText, WindowedText
from tutti_server.recognition.records import Recognized, Settings, Steps, Window, own_words, seconds
from tutti_server.recognition.repairs import decode_and_repair
from tutti_server.recognition.segments import Closed, Opened
from tutti_server.recognition.splice import count_before, words_after

#: In a row that ends abruptly, words are timed early.
_CUT_EARLY_S = 0.08
#: A word that starts this long before a cut was cut through, whatever the error in its time.
_CUT_THROUGH_S = 0.16


class TimedStrategy:
    def __init__(self, buffer: AudioBuffer, turns: bool) -> None:
        self._context = Context(buffer, turns=turns)

    def open(self, opened: Opened) -> RunningText:
        self._context.open(opened)
        return WindowedText(opened.start_sample)

    def partial(self, text: RunningText, end: int, settings: Settings) -> tuple[Window, Steps[Transcript]]:
        start, audio = self._context.window(min(text.window_start(end), end), end)
        window = Window.of(audio, start, end, settings, draft=True)
        return window, decode_and_repair(window.row)

    def final(self, closed: Closed, settings: Settings) -> FinalPlan:
        start, end = closed.start_sample, closed.heard_sample
        window = Window.of(self._context.whole(start, end), start, end, settings)
        return _TimedFinal(closed, window, self._context.sentence(end - start))

    def close(self, closed: Closed) -> None:
        self._context.close(closed)


@dataclass(frozen=True)
class _TimedFinal(FinalPlan):
    #: The earlier segments that the row decodes again.
    sentence: Sequence[Earlier]

    def decode(self) -> Steps[Transcript]:
        return decode_and_repair(self.window.row)

    def pick(self, transcript: Transcript, last: Recognized) -> Recognized:
        result, placed = self.wordless(last), self.window.placed(transcript.words)
        first_own = len(placed) - len(own_words(self.window.row, transcript))
        old, kept = last.overlap
        words = words_after(list(old), kept, placed) if kept else placed[first_own:]
        if self.closed.heard_sample > self.closed.end_sample:
            kept = count_before(words, result.end - _CUT_EARLY_S)
            if 0 < kept < len(words) and result.start < words[kept].start < result.end - _CUT_THROUGH_S:
                result = replace(result, end=words[kept].start, ends_early=True)
            result, words = replace(result, overlap=(words, kept)), words[:kept]
        if not words or self.is_noise(words):
            return result
        if last.after_stop and not self.sentence:
            words = _capitalised(words)
        return replace(
            result,
            words=within(words, result.start, result.end),
            context=self._retimed(placed[:first_own]),
            context_since=seconds(self.sentence[0].start_sample) if self.sentence else None,
            repairs=transcript.repairs,
            after_stop=words[-1].word.endswith((".", "?", "!")),
        )

    def _retimed(self, words: list[Word]) -> list[Word]:
        """The context's words. Only those of whole earlier segments can be given their true times."""
        timed, at_sample = [], self.window.origin_sample
        for earlier in self.sentence:
            by_s, at_sample = seconds(earlier.start_sample - at_sample), at_sample + len(earlier.audio)
            count = len(words) if earlier is self.sentence[-1] else count_before(words, seconds(at_sample))
            moved = [
                replace(w, start=round(w.start + by_s, 3), end=round(w.end + by_s, 3)) for w in words[:count]
            ]
            timed += within(
                moved, seconds(earlier.start_sample), seconds(earlier.start_sample + len(earlier.audio))
            )
            del words[:count]
        return timed + words


def _capitalised(words: list[Word]) -> list[Word]:
    """Behind its context, the model may write a new sentence as if the last one went on."""
    first = words[0].word
    return [replace(words[0], word=first[0].upper() + first[1:]), *words[1:]] if first.islower() else words
