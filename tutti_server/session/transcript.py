"""Turns the model's results into the text of partials and the words of finals."""

from itertools import takewhile
from statistics import fmean

from tutti.events import Word
from tutti_server.batcher.records import SAMPLE_RATE, Request, Transcript

#: A word is settled once this much audio follows its end.
SETTLE_S = 0.5
#: A partial hears this much before the unsettled words.
LEFT_CONTEXT_S = 0.8
#: Two decodings place the same word within this of each other.
_JITTER_S = 0.25
_NOISE_WORDS, _NOISE_CONFIDENCE = 3, 0.8


def seconds(sample: int) -> float:
    return round(sample / SAMPLE_RATE, 3)


def end_sample_of(request: Request) -> int:
    return request.origin_sample + len(request.row.audio)


def own_words(request: Request, transcript: Transcript) -> list[Word]:
    """The words of the segment itself, without those of its context, on the source's clock."""
    origin = request.origin_sample / SAMPLE_RATE
    start, end = seconds(request.start_sample), seconds(end_sample_of(request))
    has_context = request.origin_sample < request.start_sample

    def clamp(time: float) -> float:
        return min(max(round(origin + time, 3), start), end)

    return [
        Word(word.word, clamp(word.start), clamp(word.end), round(word.confidence, 3))
        for word in transcript.words
        if not has_context or origin + word.start >= start - _JITTER_S / 2
    ]


def sounds_like_noise(words: list[Word]) -> bool:
    """A model makes a few unsure words of any noise: "Mm.", "Okay.", "Ha ha"."""
    return 0 < len(words) <= _NOISE_WORDS and fmean(word.confidence for word in words) < _NOISE_CONFIDENCE


def join(words: list[Word]) -> str:
    return " ".join(word.word for word in words)


class WindowedText:
    """A segment's text so far, from decodings of its tail alone, so a partial's cost does not grow."""

    def __init__(self, start_sample: int) -> None:
        self.text = self.stable = ""
        self._start_sample = start_sample
        self._settled: list[Word] = []
        self._frontier_s = start_sample / SAMPLE_RATE - _JITTER_S
        self._next_word: Word | None = None

    @property
    def window_sample(self) -> int:
        """Where the next partial's audio starts."""
        wanted = self._frontier_s - LEFT_CONTEXT_S
        # Half a word misleads the model, so start with a whole one if one starts close by.
        starts = [word.start - 0.08 for word in self._settled[-8:] if abs(word.start - wanted) < 0.4]
        start = min(starts, key=lambda time: abs(time - wanted), default=wanted)
        return max(self._start_sample, round(start * SAMPLE_RATE))

    def update(self, request: Request, transcript: Transcript) -> None:
        fresh = self._past_frontier(own_words(request, transcript))
        horizon = end_sample_of(request) / SAMPLE_RATE - SETTLE_S
        # The last word may still gain a syllable or its punctuation, until a long silence follows it.
        ripe = sum(word.end <= horizon for word in fresh[:-1])
        if fresh and fresh[-1].end <= horizon - SETTLE_S:
            ripe = len(fresh)
        self._settled += fresh[:ripe]
        unsettled = fresh[ripe:]
        self._next_word = unsettled[0] if unsettled else None
        next_start = unsettled[0].start if unsettled else horizon - SETTLE_S
        last_start = self._settled[-1].start if self._settled else self._frontier_s
        halfway = (last_start + max(last_start, next_start)) / 2
        self._frontier_s = max(self._frontier_s, halfway, next_start - _JITTER_S)
        self.stable = join(self._settled)
        self.text = join(self._settled + unsettled)

    def _past_frontier(self, words: list[Word]) -> list[Word]:
        """Line the window up with the settled words: by a word that both hold, or else by time."""
        if self._settled and (index := _find(self._settled[-1], words)) is not None:
            return words[index + 1 :]
        if self._next_word and (index := _find(self._next_word, words)) is not None:
            return words[index:]
        return [word for word in words if word.start > self._frontier_s]


def _find(wanted: Word, words: list[Word]) -> int | None:
    close = [
        (abs(word.start - wanted.start), index)
        for index, word in enumerate(words)
        if abs(word.start - wanted.start) <= _JITTER_S and _letters(word) == _letters(wanted)
    ]
    return min(close)[1] if close else None


def _letters(word: Word) -> str:
    return "".join(filter(str.isalnum, word.word)).casefold()


class AgreedText:
    """The same for a model without exact times: it decodes the whole segment, and what repeats is stable."""

    def __init__(self, start_sample: int) -> None:
        self.text = self.stable = ""
        self.window_sample = start_sample

    def update(self, request: Request, transcript: Transcript) -> None:
        text = transcript.text
        if not text.startswith(self.stable):
            text = " ".join([self.stable, *text.split()[len(self.stable.split()) :]])
        pairs = zip(self.text.split(" ")[:-1], text.split(" ")[:-1], strict=False)
        agreed = " ".join(word for word, _ in takewhile(lambda pair: pair[0] == pair[1], pairs))
        self.stable = max(self.stable, agreed, key=len)
        self.text = text
