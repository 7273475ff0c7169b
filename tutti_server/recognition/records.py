"""What a recognizer is given and what it gives back, besides requests and segment bounds."""

from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Protocol, TypeVar

from tutti.events import Word
from tutti.scripts import gap_between
from tutti_server.batcher.records import SAMPLE_RATE, Audio, Failure, Row, TimedWord, Transcript

T = TypeVar("T")
#: Work that yields each row that it wants decoded, is sent the row's transcript, and returns a result.
Steps = Generator[Row, Transcript, T]

#: A word may be timed this much before its row's own audio, and still not be its context's.
EARLY_S = 0.28


class Settings(Protocol):
    """The options that decide what the model is asked."""

    @property
    def language(self) -> str | None: ...
    @property
    def languages(self) -> tuple[str, ...]: ...
    @property
    def model(self) -> str | None: ...
    @property
    def translate(self) -> str | None: ...
    @property
    def hint(self) -> tuple[str, ...]: ...
    @property
    def expect(self) -> str | None: ...
    @property
    def partial_ms(self) -> int: ...
    @property
    def endpoint_ms(self) -> int: ...
    @property
    def turns(self) -> bool: ...
    @property
    def speakers(self) -> bool: ...


@dataclass(frozen=True)
class Window:
    """A row, and where it lies on the source's clock. Any context comes before `start_sample`."""

    row: Row
    start_sample: int
    end_sample: int

    @classmethod
    def of(cls, audio: Audio, start: int, end: int, template: Row, *, draft: bool = False) -> "Window":
        context_s = seconds(len(audio) - (end - start))
        return cls(replace(template, audio=audio, context_s=context_s, draft=draft), start, end)

    @property
    def origin_sample(self) -> int:
        """Where the row would begin, if its context lay right before its own audio."""
        return self.end_sample - len(self.row.audio)

    def placed(self, words: Sequence[TimedWord]) -> list[Word]:
        """The row's words on the source's clock."""
        origin = self.origin_sample / SAMPLE_RATE
        return [
            Word(w.word, round(origin + w.start, 3), round(origin + w.end, 3), round(w.confidence, 3))
            for w in words
        ]


@dataclass(frozen=True)
class Draft:
    """An open segment's words so far, of which the first `settled` will not change."""

    segment: int
    words: Sequence[Word]
    settled: int
    end_sample: int


@dataclass(frozen=True)
class Recognized:
    """A segment's words, or why it has none. A client that moves to another server resends from `end`."""

    start: float
    end: float
    words: Sequence[Word] = ()
    failure: Failure | None = None
    #: Why it has no words, as `Final.no_text` says it.
    no_text: str | None = None
    language: str | None = None
    #: The languages that the model itself heard, with their probabilities, if it says.
    heard_languages: Sequence[tuple[str, float]] = ()
    #: The language that the source was last known to speak.
    usual_language: str | None = None
    translation: str | None = None
    #: The model's own text, where that may not be its words joined by spaces, or it gave no words.
    text: str | None = None
    #: The last words of earlier segments, as they were decoded again with this one.
    context: Sequence[Word] = ()
    #: Where whole segments were: the time from which, and the row's words from then on, its own included.
    sentence: tuple[float, Sequence[Word]] | None = None
    #: The row's words with their speaker embeddings, timed from `origin_s`.
    embedded: Sequence[TimedWord] = ()
    origin_s: float = 0.0
    #: The names of the repairs that changed the words.
    repairs: tuple[str, ...] = ()
    #: After a forced cut, all of the row's own words, and how many of them this final took.
    overlap: tuple[Sequence[Word], int] = ((), 0)
    #: `end` lies before the cut, at the start of a word that is left for the next final.
    ends_early: bool = False
    #: The source's last words so far, from a model with exact times. None after another, or a failure.
    recent: Sequence[Word] | None = ()
    #: Since this time, that model has written every final.
    revisable_from: float = 0.0
    #: The entity model's labels, by the words that have them.
    entities: Mapping[str, str] = field(default_factory=dict)

    @property
    def said(self) -> list[Word]:
        """Its words; or if the model gave none, those of its text, each with the whole segment's times."""
        return list(self.words) or [
            Word(word, self.start, self.end, 1.0) for word in (self.text or "").split()
        ]


def own_words(row: Row, transcript: Transcript) -> list[TimedWord]:
    """The words that are not the context's."""
    return [word for word in transcript.words if word.start >= row.context_s - EARLY_S]


def seconds(sample: int) -> float:
    return round(sample / SAMPLE_RATE, 3)


def join(words: Sequence[Word]) -> str:
    """With spaces between the words, where their script has them."""
    texts = [word.word for word in words]
    return "".join(texts[:1] + [gap_between(before, text) + text for before, text in pairwise(texts)])
