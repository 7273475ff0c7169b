"""What the finals of all models have in common."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Self

import numpy as np

from tutti.events import Word
from tutti_server.batcher.records import SAMPLE_RATE, Audio, Failure, Row, TimedWord, Transcript
from tutti_server.recognition.records import Recognized, Steps, Window, seconds
from tutti_server.recognition.segments import Closed
from tutti_server.recognition.splice import DIGIT_WORDS, spelling

_NOISE_WORDS, _NOISE_CONFIDENCE = 3, 0.8
#: The words that a model makes of noise are interjections, so a digit needs less.
_DIGIT_CONFIDENCE = 0.4
#: In less than this, a bark or a tick can give even a sure word.
_SHORTEST_WORD_S = 0.12


@dataclass(frozen=True)
class FinalPlan(ABC):
    """How one segment gets its words. It changes no state, since a speculative final may be thrown away."""

    closed: Closed
    window: Window
    #: The audio right before the segment, if that was cut from running speech.
    lead: Audio

    @abstractmethod
    def decode(self) -> Steps[Transcript]:
        """The whole row's words. This need not wait for earlier segments."""

    @abstractmethod
    def pick(self, transcript: Transcript, last: Recognized) -> Steps[Recognized]:
        """The segment's own words, given the final before it."""

    def embed(self, final: Recognized, last: Recognized, model: int) -> Steps[Recognized]:
        window = self.own_window(last)
        origin_s = window.origin_sample / SAMPLE_RATE
        words = tuple(
            TimedWord(w.word, w.start - origin_s, w.end - origin_s, w.confidence) for w in final.words
        )
        embedded = yield Row(window.row.audio, task="embed", words=words, model=model)
        return replace(final, embedded=embedded.words, origin_s=origin_s)

    def without_context(self, last: Recognized) -> Self:
        return replace(self, window=self.own_window(last, self.window.end_sample))

    def own_window(self, last: Recognized, end: int | None = None) -> Window:
        """The final's own audio, with any word that the one before left for it."""
        start, end, window = self.closed.start_sample, end or self.closed.end_sample, self.window
        left = min(len(self.lead), max(0, start - round(last.end * SAMPLE_RATE))) if last.ends_early else 0
        own = window.row.audio[start - window.origin_sample : end - window.origin_sample]
        return Window.of(
            np.concatenate([self.lead[len(self.lead) - left :], own]), start - left, end, window.row
        )

    def wordless(self, last: Recognized) -> Recognized:
        start = last.end if last.ends_early else seconds(self.closed.start_sample)
        no_text = "noise" if self.closed.doubtful else "unrecognized"
        return Recognized(
            start,
            seconds(self.closed.end_sample),
            no_text=no_text,
            recent=last.recent,
            usual_language=last.usual_language,
            revisable_from=last.revisable_from,
        )

    def failed(self, last: Recognized, failure: Failure) -> Recognized:
        result = self.wordless(last)
        return replace(result, failure=failure, recent=None, revisable_from=result.end)

    def is_noise(self, words: Sequence[Word]) -> bool:
        """A model makes a few unsure words of any noise: "Mm.", "Okay.", "Ha ha".

        VAD must doubt them too, since either test alone would drop real words.
        """
        if not self.closed.doubtful or not 0 < len(words) <= _NOISE_WORDS:
            return False
        is_click = seconds(self.closed.speech_end_sample - self.closed.onset_sample) < _SHORTEST_WORD_S
        is_digit = all(spelling(word) in DIGIT_WORDS for word in words)
        return is_click or fmean(w.confidence for w in words) < (
            _DIGIT_CONFIDENCE if is_digit else _NOISE_CONFIDENCE
        )


def within(words: Sequence[Word], start: float, end: float) -> list[Word]:
    return [replace(w, start=min(max(w.start, start), end), end=min(max(w.end, start), end)) for w in words]
