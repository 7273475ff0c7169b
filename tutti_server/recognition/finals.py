"""Turns the model's results into words on the source's clock."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

from tutti.events import Word
from tutti_server.batcher.records import SAMPLE_RATE, Failure, Request, Transcript
from tutti_server.models.splice import count_before, words_after
from tutti_server.recognition.context import Earlier
from tutti_server.recognition.segments import Closed

_NOISE_WORDS, _NOISE_CONFIDENCE = 3, 0.8
#: In a row that ends abruptly, words are timed early.
_CUT_EARLY_S = 0.08
#: A word that starts this long before a cut was cut through, whatever the error in its time.
_CUT_THROUGH_S = 0.16


def seconds(sample: int) -> float:
    return round(sample / SAMPLE_RATE, 3)


def end_sample_of(request: Request) -> int:
    return request.origin_sample + len(request.row.audio)


def heard_words(request: Request, transcript: Transcript) -> list[Word]:
    """The row's words on the source's clock."""
    origin = request.origin_sample / SAMPLE_RATE
    return [
        Word(word.word, round(origin + word.start, 3), round(origin + word.end, 3), round(word.confidence, 3))
        for word in transcript.words
    ]


def own_words(request: Request, transcript: Transcript) -> list[Word]:
    """The same, without the words of the row's context."""
    return heard_words(request, Transcript.of(request.row.own_words(transcript)))


def context_words(request: Request, transcript: Transcript, sentence: Sequence[Earlier]) -> list[Word]:
    """The words of the row's context. Only those of whole earlier segments have their true times."""
    words = heard_words(request, transcript)
    del words[len(words) - len(request.row.own_words(transcript)) :]
    timed, at_sample = [], request.origin_sample
    for earlier in sentence:
        by_s, at_sample = seconds(earlier.start_sample - at_sample), at_sample + len(earlier.audio)
        count = len(words) if earlier is sentence[-1] else count_before(words, seconds(at_sample))
        start, end = seconds(earlier.start_sample), seconds(earlier.start_sample + len(earlier.audio))
        moved = (
            replace(w, start=round(w.start + by_s, 3), end=round(w.end + by_s, 3)) for w in words[:count]
        )
        timed += [_within(word, start, end) for word in moved]
        del words[:count]
    return timed + words


class FinalWords:
    """Picks each segment's words from its row. The rows on both sides of a forced cut overlap."""

    def __init__(self) -> None:
        #: The words around the last cut, if it was forced, and how many of them its final took.
        self._overlap: tuple[list[Word], int] = ([], 0)
        #: Where the last final ended, if that was before its cut: at the start of a word left for the next.
        self.early_end: float | None = None

    def of(
        self, closed: Closed, request: Request, outcome: Transcript | Failure
    ) -> tuple[float, float, list[Word]]:
        """The segment's start, end and words. A client that moves to another server resends from that end."""
        (old, kept), self._overlap = self._overlap, ([], 0)
        start, end = self.early_end or seconds(closed.start_sample), seconds(closed.end_sample)
        if closed.start_sample == closed.end_sample:
            return start, start, []
        self.early_end = None
        if isinstance(outcome, Failure):
            return start, end, []
        words = words_after(old, kept, heard_words(request, outcome)) if kept else own_words(request, outcome)
        if closed.heard_sample > closed.end_sample:
            kept = count_before(words, end - _CUT_EARLY_S)
            if 0 < kept < len(words) and start < words[kept].start < end - _CUT_THROUGH_S:
                self.early_end = end = words[kept].start
            self._overlap, words = (words, kept), words[:kept]
        if closed.doubtful and _sounds_like_noise(words):
            # Only when both VAD and the model doubt it: either alone would drop real words.
            return start, end, []
        return start, end, [_within(word, start, end) for word in words]


def capitalised(words: list[Word]) -> list[Word]:
    """Behind its context, the model may write a new sentence as if the last one went on."""
    first = words[0].word
    return [replace(words[0], word=first[0].upper() + first[1:]), *words[1:]] if first.islower() else words


def _within(word: Word, start: float, end: float) -> Word:
    return replace(word, start=min(max(word.start, start), end), end=min(max(word.end, start), end))


def _sounds_like_noise(words: list[Word]) -> bool:
    """A model makes a few unsure words of any noise: "Mm.", "Okay.", "Ha ha"."""
    return 0 < len(words) <= _NOISE_WORDS and fmean(word.confidence for word in words) < _NOISE_CONFIDENCE


def join(words: list[Word]) -> str:
    return " ".join(word.word for word in words)
