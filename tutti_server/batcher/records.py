"""The records that cross the batcher's boundary, and what it asks of a model."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from typing import Any, Literal, Protocol

import numpy as np
from numpy.typing import NDArray

SAMPLE_RATE = 16_000

Floats = NDArray[np.float32]
Audio = Floats


class Cache:
    """What a model may keep from one partial of a segment for the next. It is freed with the segment."""

    def __init__(self) -> None:
        #: A worker takes the state out while it runs, so that no other can use it.
        self.state: deque[Any] = deque(maxlen=1)
        #: The next row costs as much as its audio after this sample of the source.
        self.paid_sample = 0


@dataclass(frozen=True, eq=False)
class Row:
    """One model input: mono audio at 16 kHz in [-1, 1], which the model must not write to."""

    audio: Audio
    language: str | None = None
    hints: tuple[str, ...] = ()
    #: The audio begins with this much earlier speech, whose words no one needs.
    context_s: float = 0.0
    #: The same speech will come again, so it is not worth decoding in parts.
    draft: bool = False
    #: "digits" or "letters", if the speaker is dictating them.
    expect: str | None = None
    #: The model decodes the audio this many times as fast, at that much less cost. Times stay the row's own.
    tempo: float = 1.0
    #: With no `language`, the only ones that the model may detect; or any, if there are none.
    languages: tuple[str, ...] = ()
    #: "translate" writes English. "identify" only names the language. "embed" gives `words` their embeddings.
    #: "entities" labels `words`, and needs no audio.
    task: Literal["transcribe", "translate", "identify", "embed", "entities"] = "transcribe"
    #: The words to embed or to label.
    words: tuple["TimedWord", ...] = ()
    #: Which of the server's models is to run it, counted in their order of preference.
    model: int = 0
    #: For a draft: its segment's cache, and the sample of the source at which the audio ends.
    cache: Cache | None = None
    end_sample: int = 0

    @property
    def seconds(self) -> float:
        return len(self.audio) / SAMPLE_RATE

    @cached_property
    def is_finite(self) -> bool:
        return bool(np.isfinite(self.audio).all())


@dataclass(frozen=True)
class TimedWord:
    """A word with its punctuation. Times are seconds from the start of its row."""

    word: str
    start: float
    end: float
    confidence: float
    #: Of the voice that said it, from the task "embed".
    embedding: Floats | None = field(default=None, compare=False, repr=False)


@dataclass(frozen=True)
class Transcript:
    text: str
    words: tuple[TimedWord, ...] = ()
    #: The names of the recognizer's repairs that changed these words.
    repairs: tuple[str, ...] = field(default=(), compare=False)
    #: The language that the audio was decoded as, if the model says.
    language: str | None = None
    #: Where the model detected the language: codes with their probabilities, likeliest first.
    languages: tuple[tuple[str, float], ...] = ()
    #: From the task "entities", for each of the row's words: "person", "place", "organisation" or None.
    entities: tuple[str | None, ...] = ()

    @classmethod
    def of(cls, words: Sequence[TimedWord]) -> "Transcript":
        """For a model whose text is its words joined by spaces."""
        return cls(" ".join(word.word for word in words), tuple(words))


@dataclass(frozen=True)
class Failure:
    """Why one row has no transcript."""

    message: str
    code: str = "model_error"


@dataclass(frozen=True)
class ModelInfo:
    name: str
    device: str = "cpu"
    #: The codes that `Row.language` may hold. A session that asks for another is refused.
    languages: frozenset[str] = frozenset()
    takes_hints: bool = False
    #: Word times are good to a frame or two, and the text is the words joined by spaces. Only then
    #: may rows overlap, and a partial decode less than its whole segment.
    exact_times: bool = False
    max_audio_s: float = 30.0
    #: The characters that the model can write a hint in, if not all.
    hint_alphabet: frozenset[str] | None = None
    #: The most UTF-8 that a session's hints may make when joined by ", ", if that is bounded.
    hint_room_bytes: int | None = None
    #: The languages in which the model honours `Row.expect`.
    expect_languages: frozenset[str] = frozenset()
    #: The model honours the task "embed".
    embeds_speakers: bool = False
    #: The model honours the task "entities".
    finds_entities: bool = False
    #: The model honours `Row.tempo`.
    takes_tempo: bool = False
    #: The model honours `Row.cache`, and runs in this process.
    takes_cache: bool = False
    #: The model honours the task "identify" and `Row.languages`, and the task "translate".
    identifies_language: bool = False
    translates: bool = False


class Model(Protocol):
    @property
    def info(self) -> ModelInfo: ...

    def transcribe(self, rows: Sequence[Row]) -> list[Transcript]:
        """One transcript per row, as if the row were alone. Several threads may call this at once."""
        ...


class ModelError(Exception):
    """A model cannot be loaded. The message names the cause and the way out."""


class Kind(StrEnum):
    FINAL = "final"
    #: The final as it will be if the pause that has just begun lasts.
    SPECULATIVE = "speculative"
    PARTIAL = "partial"


@dataclass(frozen=True, eq=False)
class Request:
    """Audio that needs the model.

    A final gets exactly one result. The others may be dropped: one of them waits for each source, and a newer
    request takes its place. A final whose very `Row` is running already takes that run's result.
    """

    #: The session's name, and after any slash its channel's.
    source: str
    segment: int
    kind: Kind
    row: Row
    #: No one is waiting live: the source is a file, or runs ahead of real time.
    bulk: bool = False
    #: The speaker has stopped and waits for this final, unlike one that was cut from running speech.
    urgent: bool = True

    @property
    def cancelled(self) -> bool:
        """Its source has no more use for the result. A final is never cancelled."""
        return False


@dataclass(frozen=True)
class Result:
    request: Request
    outcome: Transcript | Failure
