"""Recognition with a model that has exact word times: rows have context, and their words are repaired."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from tutti.events import Word
from tutti_server.batcher.records import Audio, Row, Transcript
from tutti_server.recognition import seams
from tutti_server.recognition.buffer import AudioBuffer
from tutti_server.recognition.context import Context, Earlier
from tutti_server.recognition.finals import FinalPlan, within
from tutti_server.recognition.partials import RunningText, WindowedText
from tutti_server.recognition.records import Recognized, Steps, Window, own_words, seconds
from tutti_server.recognition.repairs import decode_and_repair
from tutti_server.recognition.segments import Closed, Opened
from tutti_server.recognition.splice import count_before, words_after

#: In a row that ends abruptly, words are timed early.
_CUT_EARLY_S = 0.08
#: A word that starts this long before a cut was cut through, whatever the error in its time.
_CUT_THROUGH_S = 0.16
#: The most that is left of a word after a quiet moment in it. After a loud one, twice as much is.
_REMAINDER_S = 0.3
#: More than the audio before a cut in a row can hold.
_RECENT_WORDS = 32


class TimedStrategy:
    def __init__(self, buffer: AudioBuffer, turns: bool) -> None:
        self._context, self._turns = Context(buffer, turns=turns), turns

    @property
    def lead(self) -> Audio:
        return self._context.lead

    def open(self, opened: Opened) -> None:
        self._context.open(opened)

    def running_text(self, opened: Opened) -> RunningText:
        return WindowedText(opened.start_sample)

    def partial(self, text: RunningText, end: int, template: Row) -> tuple[Window, Steps[Transcript]]:
        start, audio = self._context.window(min(text.window_start(end), end), end)
        window = Window.of(audio, start, end, template, draft=True)
        return window, decode_and_repair(window.row)

    def final(self, closed: Closed, template: Row, lead: Audio) -> FinalPlan:
        start, end, context = closed.start_sample, closed.heard_sample, self._context
        window = Window.of(context.whole(start, end), start, end, template)
        return _TimedFinal(
            closed,
            window,
            lead,
            context.sentence(end - start),
            context.abuts,
            context.starts_in_word,
            self._turns,
        )

    def close(self, closed: Closed) -> None:
        self._context.close(closed)


@dataclass(frozen=True)
class _TimedFinal(FinalPlan):
    #: The earlier segments that the row decodes again.
    sentence: Sequence[Earlier]
    #: The segment before was cut from running speech with no look-ahead, and the row has both sides.
    abuts: bool
    starts_in_word: bool
    #: A turn will want the words of the whole sentence.
    turns: bool

    def decode(self) -> Steps[Transcript]:
        return decode_and_repair(self.window.row)

    def without_context(self, last: Recognized) -> Self:
        return replace(super().without_context(last), sentence=(), abuts=False)

    def pick(self, transcript: Transcript, last: Recognized) -> Steps[Recognized]:
        result, placed = self.wordless(last), self.window.placed(transcript.words)
        first_own = len(placed) - len(own_words(self.window.row, transcript))
        context, own = placed[:first_own], placed[first_own:]
        words, is_mended = yield from self._own(context, own, last)
        if self.closed.heard_sample > self.closed.end_sample:
            kept = count_before(words, result.end - _CUT_EARLY_S)
            if 0 < kept < len(words) and result.start < words[kept].start < result.end - _CUT_THROUGH_S:
                result = replace(result, end=words[kept].start, ends_early=True)
            own = own[: max(0, len(own) - len(words) + kept)]
            result, words = replace(result, overlap=(words, kept)), words[:kept]
        elif self.closed.in_word and words and seams.may_be_half_a_digit([*(last.recent or ()), *words]):
            *words, fragment = words
            result = replace(result, end=min(max(result.start, fragment.start), result.end), ends_early=True)
            own = own[:-1]
        if not words or self.is_noise(words):
            is_elsewhere = result.ends_early or (
                not self.closed.doubtful and self._is_remainder(placed, last)
            )
            return replace(result, no_text="other_final") if is_elsewhere else result
        if (
            last.recent
            and last.recent[-1].word.endswith((".", "?", "!"))
            and not (self.sentence or self.abuts)
        ):
            words = _capitalised(words)
        if self.turns and self.sentence and seconds(self.sentence[0].start_sample) >= last.revisable_from:
            sentence = self._retimed(context) + within(own, result.start, result.end)
            result = replace(result, sentence=(seconds(self.sentence[0].start_sample), sentence))
        return replace(
            result,
            words=within(words, result.start, result.end),
            no_text=None,
            context=context if last.recent else (),
            repairs=(*transcript.repairs, *["mend_seam"] * is_mended),
            recent=[*(last.recent or ()), *words][-_RECENT_WORDS:],
        )

    def _own(self, context: list[Word], own: list[Word], last: Recognized) -> Steps[tuple[list[Word], bool]]:
        """The segment's words, and whether they needed a decoding with no context."""
        old, kept = last.overlap
        if kept:
            return words_after(list(old), kept, context + own), False
        if last.recent is None:
            # The speech before failed or was another model's, so the context's words mean nothing.
            if not self.window.row.context_s:
                return own, False
            own = []
        elif self.abuts:
            words = seams.after_cut(last.recent, context + own, seconds(self.closed.start_sample))
            if words or (words is not None and self._is_remainder(context + own, last)):
                return words, False
        elif (
            self.closed.doubtful
            or not self.window.row.context_s
            or seams.is_clean(
                context, own, last.recent[-1] if last.recent else None, seconds(self.closed.onset_sample)
            )
        ):
            return own, False
        alone = self.without_context(last).window
        words = seams.mended(
            [] if self.abuts else own, alone.placed((yield from decode_and_repair(alone.row)).words)
        )
        return words, words != own

    def _is_remainder(self, row: list[Word], last: Recognized) -> bool:
        """Whether the speech may be just the end of a word that the final before a cut has."""
        cut_s, end_s = seconds(self.closed.start_sample), seconds(self.closed.speech_end_sample)
        # The final before can have guessed a word that had hardly begun.
        begins_there = bool(row) and abs(row[-1].start - cut_s) < _CUT_THROUGH_S
        longest_s = _REMAINDER_S * (2 if self.starts_in_word or last.overlap[1] or begins_there else 1)
        return bool(self.abuts or last.overlap[1]) and end_s - cut_s < longest_s

    def _retimed(self, words: list[Word]) -> list[Word]:
        """The context's words. Only those of whole earlier segments can be given their true times."""
        timed, words, at_sample = [], [*words], self.window.origin_sample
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
