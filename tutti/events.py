"""The events a server sends, and their JSON form. Times are seconds of the source's audio."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cache
from typing import Any, ClassVar, TypeVar

T = TypeVar("T")


@dataclass(frozen=True)
class Word:
    word: str
    start: float
    end: float
    confidence: float
    speaker: int | None = None
    #: In a final with `turns` and `numerals`, the words that this one was written from, if they differ.
    spoken: str | None = None


def main_speaker(words: Sequence[Word]) -> int | None:
    """The speaker of most of the words; of equals, the first to speak."""
    return Counter(word.speaker for word in words).most_common(1)[0][0] if words else None


@dataclass(frozen=True, init=False)
class _WithOptions:
    """Each option is also an attribute, such as `language`. The server names them, so none is listed here."""

    options: dict[str, Any] = field(hash=False)

    def __init__(self, options: Mapping[str, Any] | None = None, **values: Any) -> None:
        own = {each.name: values.pop(each.name) for each in fields(self) if each.name != "options"}
        values = {**(options or {}), **values}
        tuples = {name: tuple(value) for name, value in values.items() if isinstance(value, list)}
        vars(self).update(own, options=values | tuples)

    def __getattr__(self, name: str) -> Any:
        try:
            return vars(self)["options"][name]
        except KeyError:
            raise AttributeError(f"{type(self).__name__} has no field or option {name!r}") from None


@dataclass(frozen=True, init=False)
class Ready(_WithOptions):
    """The first event of a connection: the session, the model and the options in force."""

    type: ClassVar[str] = "ready"
    session: str
    model: str
    window_bytes: int


@dataclass(frozen=True, kw_only=True)
class SpeechStart:
    """VAD heard speech begin."""

    type: ClassVar[str] = "speech_start"
    segment: int
    time: float
    channel: int | None = None


@dataclass(frozen=True, kw_only=True)
class SpeechEnd:
    """The segment is over; its final follows."""

    type: ClassVar[str] = "speech_end"
    segment: int
    time: float
    channel: int | None = None


@dataclass(frozen=True, kw_only=True)
class Partial:
    """A segment's whole text so far. Later partials keep the prefix `stable`."""

    type: ClassVar[str] = "partial"
    segment: int
    text: str
    stable: str
    start: float
    end: float
    channel: int | None = None


@dataclass(frozen=True, kw_only=True)
class Final:
    """A segment's settled text, which may be empty. `reason` says what ended the segment."""

    type: ClassVar[str] = "final"
    segment: int
    text: str
    start: float
    end: float
    words: tuple[Word, ...]
    reason: str
    channel: int | None = None
    speaker: int | None = None
    #: Only in a job, once the segment has been corrected: the model's own text, and the job's revision then.
    original_text: str | None = None
    revision: int | None = None
    #: Why `text` is empty: "noise", "fillers", "other_final", or "unrecognized" for speech with no words.
    no_text: str | None = None
    #: A code such as "en", or None where the words cannot tell.
    language: str | None = None
    #: With the option `translate`.
    translation: str | None = None


@dataclass(frozen=True, kw_only=True)
class TurnEnd:
    """The speaker has finished, as was decided at `time`. `text` is the whole turn, formatted as one."""

    type: ClassVar[str] = "turn_end"
    turn: int
    text: str
    start: float
    end: float
    time: float
    words: tuple[Word, ...]
    channel: int | None = None
    #: What ended it, as in a final. "stall" is the network's doing, and not the speaker's.
    reason: str = "pause"
    #: That of most of its speech.
    language: str | None = None
    translation: str | None = None


@dataclass(frozen=True, kw_only=True)
class Relabel:
    """Who spoke when, judged over all of the audio. `changes` has each time and the speaker from then on."""

    type: ClassVar[str] = "relabel"
    changes: tuple[tuple[float, int], ...]
    channel: int | None = None

    def apply(self, event: T) -> T:
        """A final or a turn of this channel with its words labelled again. Other events stay as they are."""
        if not isinstance(event, Final | TurnEnd) or event.channel != self.channel or not event.words:
            return event
        words = tuple(replace(word, speaker=self._speaker_of(word)) for word in event.words)
        if isinstance(event, Final):
            return replace(event, words=words, speaker=main_speaker(words))
        return replace(event, words=words)

    def _speaker_of(self, word: Word) -> int | None:
        count = bisect_right(self.changes, (word.start + word.end) / 2, key=lambda change: change[0])
        return self.changes[count - 1][1] if count else word.speaker


@dataclass(frozen=True, init=False)
class Configured(_WithOptions):
    """Answers one `configure`, with the options in force for the audio after it."""

    type: ClassVar[str] = "configured"


@dataclass(frozen=True, kw_only=True)
class Finalized:
    """Answers one `finalize`, after every final of the audio before it."""

    type: ClassVar[str] = "finalized"


@dataclass(frozen=True, kw_only=True)
class Ack:
    """`bytes` of audio are taken. No final is owed for audio before the time `settled`."""

    type: ClassVar[str] = "ack"
    bytes: int
    settled: float = 0.0


@dataclass(frozen=True, kw_only=True)
class Draining:
    """The server is shutting down, and will end this session at its next pause."""

    type: ClassVar[str] = "draining"


@dataclass(frozen=True, kw_only=True)
class Error:
    """A fatal error ends the session. One with `segment` stands in for that segment's final."""

    type: ClassVar[str] = "error"
    code: str
    message: str
    fatal: bool
    segment: int | None = None
    start: float | None = None
    end: float | None = None
    channel: int | None = None


@dataclass(frozen=True, kw_only=True)
class Done:
    """The last event of a session that ended well."""

    type: ClassVar[str] = "done"


Event = (
    Ready
    | SpeechStart
    | SpeechEnd
    | Partial
    | Final
    | TurnEnd
    | Relabel
    | Finalized
    | Configured
    | Ack
    | Draining
    | Error
    | Done
)

_KINDS: dict[str, type[Event]] = {kind.type: kind for kind in Event.__args__}
#: How the names begin that a connection keeps to itself. The resume token is a secret.
_CONNECTION_FIELDS = ("type", "seq", "resume_", "received_")


def to_wire(event: Event) -> dict[str, Any]:
    """The event as a JSON object. Fields with no value are left out, but options and `language` are null."""
    wire = {"type": event.type} | _valued(event)
    if isinstance(event, _WithOptions):
        wire |= event.options
        del wire["options"]
    if isinstance(event, Final | TurnEnd):
        wire["language"] = event.language
        wire["words"] = list(map(_valued, event.words))
    return wire


def _valued(record: Event | Word) -> dict[str, Any]:
    return {name: value for name, value in vars(record).items() if value is not None}


def from_wire(wire: dict[str, Any]) -> Event | None:
    """The event in a JSON object, or None for a type that this version does not know."""
    kind = _KINDS.get(wire["type"])
    if kind is None:
        return None
    if issubclass(kind, _WithOptions):
        return kind(
            **{name: value for name, value in wire.items() if not name.startswith(_CONNECTION_FIELDS)}
        )
    values = _known(kind, wire)
    if "words" in values:
        values["words"] = tuple(Word(**_known(Word, word)) for word in values["words"])
    if "changes" in values:
        values["changes"] = tuple(map(tuple, values["changes"]))
    return kind(**values)


def _known(kind: type, wire: dict[str, Any]) -> dict[str, Any]:
    return {name: wire[name] for name in _field_names(kind) if name in wire}


@cache
def _field_names(kind: type) -> tuple[str, ...]:
    return tuple(each.name for each in fields(kind))
