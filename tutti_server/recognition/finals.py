"""What the finals of all models have in common."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from tutti.events import Word
from tutti_server.batcher.records import SAMPLE_RATE, Row, Transcript
from tutti_server.recognition.records import Recognized, Steps, Window, own_words, seconds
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

    @abstractmethod
    def decode(self) -> Steps[Transcript]:
        """The whole row's words. This need not wait for earlier segments."""

    @abstractmethod
    def pick(self, transcript: Transcript, last: Recognized) -> Steps[Recognized]:
        """The segment's own words, given the final before it."""

    def embed(self, recognized: Recognized, transcript: Transcript) -> Steps[Recognized]:
        if not recognized.words or not (words := tuple(own_words(self.window.row, transcript))):
            return recognized
        embedded = yield Row(self.window.row.audio, task="embed", words=words)
        return replace(recognized, embedded=embedded.words, origin_s=self.window.origin_sample / SAMPLE_RATE)

    def wordless(self, last: Recognized) -> Recognized:
        start = last.end if last.ends_early else seconds(self.closed.start_sample)
        return Recognized(start, seconds(self.closed.end_sample), recent=last.recent)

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
