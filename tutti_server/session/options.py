"""The one table of options. The query's parser, `ready`, jobs, posted files, flags and OpenAPI follow it.

The commands import this on a plain client, so it needs nothing but the standard library.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from enum import Flag, auto
from typing import Any, Literal, get_args, get_origin

MAX_CHANNELS = 8
MAX_SPEAKERS = 16
#: No one waits for a file's finals, so by default only a pause that ends a sentence ends its segments.
FILE_ENDPOINT_MS = 1500
MAX_HINTS = 200
MAX_HINT_CHARS = 100

Encoding = Literal["pcm_s16le", "pcm_f32le", "mulaw", "alaw", "opus", "container"]

_SAMPLE_BYTES = {"pcm_s16le": 2, "pcm_f32le": 4, "mulaw": 1, "alaw": 1, "opus": 2, "container": 2}
_JSON_TYPES = {bool: "boolean", int: "integer", float: "number", str: "string"}


class Scope(Flag):
    """What an option is about, which decides who takes it."""

    #: The clients set these themselves, so they have no flags.
    CONNECTION = auto()
    LIVE = auto()
    SPEECH = auto()
    #: Which parts of a recording are transcribed.
    CHANNELS = auto()
    JOB = auto()


FOR_STREAMS = Scope.CONNECTION | Scope.LIVE | Scope.SPEECH | Scope.CHANNELS
FOR_FILES = Scope.SPEECH | Scope.CHANNELS
FOR_JOBS = FOR_FILES | Scope.JOB


@dataclass(frozen=True)
class Option:
    """A line of the table. An option whose type is a tuple may be given many times."""

    default: Any
    help: str
    scope: Scope = Scope.SPEECH
    #: Whether a `configure` message may change it.
    configure: bool = False
    range: tuple[float, float] | None = None
    #: A value outside the range that turns it off.
    off: int | None = None
    file_default: Any = None
    #: Applied to each value as it was typed. One that comes out empty counts as not given.
    tidy: Callable[[str], str] | None = None
    #: Whether one value may hold several, with commas between them.
    commas: bool = False
    most_values: int = MAX_HINTS
    most_chars: int = MAX_HINT_CHARS
    #: These two are the field's.
    name: str = ""
    type: Any = None

    @property
    def repeats(self) -> bool:
        return get_origin(self.type) is tuple

    @property
    def choices(self) -> tuple[str, ...]:
        return get_args(self._item)

    @property
    def kind(self) -> Any:
        """The class of one value: bool, int, float or str."""
        return str if self.choices else self._item

    @property
    def schema(self) -> dict[str, Any]:
        """For the OpenAPI description of a file's upload."""
        one: dict[str, Any] = {"type": _JSON_TYPES[self.kind]} | (
            {"enum": self.choices} if self.choices else {}
        )
        one.update(zip(("minimum", "maximum"), self.range or (), strict=False))
        schema = ({"type": "array", "items": one} if self.repeats else one) | {"description": self.help}
        default = self.default if self.file_default is None else self.file_default
        return schema if default is None else schema | {"default": default}

    @property
    def _item(self) -> Any:
        return self.type if get_origin(self.type) in (None, Literal) else get_args(self.type)[0]


def _option(default: Any, help: str, scope: Scope = Scope.SPEECH, **more: Any) -> Any:
    return field(default=default, metadata={"option": Option(default, help, scope, **more)})


def tidy_language(code: str) -> str:
    """Models know languages, not regions: en-US is en. Only Chinese keeps its script, if Traditional."""
    language, *rest = code.strip().lower().replace("_", "-").split("-")
    if language == "zh" and "hans" not in rest and {"hant", "tw", "hk", "mo"} & set(rest):
        return "zh-Hant"
    return language.strip()


def _phrase(text: str) -> str:
    return " ".join(text.split())


@dataclass(frozen=True, kw_only=True)
class Options:
    """A session's options. Only `parse_options` checks them."""

    encoding: Encoding = _option("pcm_s16le", "How the audio is coded.", Scope.CONNECTION)  # noqa: RUF009
    sample_rate: int = _option(16_000, "Samples a second.", Scope.CONNECTION, range=(8000, 192_000))
    channels: int = _option(1, "How many are interleaved.", Scope.CONNECTION, range=(1, MAX_CHANNELS))
    resumable: bool = _option(False, "Outlive a dropped connection.", Scope.CONNECTION)
    relabel: bool = _option(False, "Label the speakers again at the end.", Scope.CONNECTION)

    language: str | None = _option(
        None, "A code such as en; by default it is detected.", configure=True, tidy=tidy_language
    )
    languages: tuple[str, ...] = _option(
        (),
        "The only languages that may be spoken, with commas.",
        configure=True,
        tidy=tidy_language,
        commas=True,
    )
    model: str | None = _option(
        None, "Use only this one of the server's models.", tidy=str.strip, most_chars=1000
    )
    translate: Literal["en"] | None = _option(None, "Also give a translation into this language.")
    hint: tuple[str, ...] = _option((), "A word or phrase to favour.", configure=True, tidy=_phrase)
    expect: Literal["digits", "letters"] | None = _option(
        None, "What is being dictated; needs a language.", configure=True
    )
    numerals: bool = _option(False, "Write numbers, dates and money in one form.", configure=True)
    redact: tuple[Literal["numbers", "identifiers", "names"], ...] = _option(
        (), "Hide every number, what identifies a person, or people and places.", commas=True
    )
    replace: tuple[str, ...] = _option((), "Write a word or phrase your way, as heard:written.", tidy=_phrase)
    spoken_punctuation: bool = _option(False, 'Turn "comma" and "new paragraph" into what they name.')
    fillers: bool = _option(True, 'Keep "um" and "uh".')
    speakers: bool = _option(False, "Label who speaks.")
    max_speakers: int = _option(MAX_SPEAKERS, "The most voices to tell apart.", range=(1, MAX_SPEAKERS))
    endpoint_ms: int = _option(
        500,
        "The pause that ends a segment.",
        configure=True,
        range=(100, 10_000),
        file_default=FILE_ENDPOINT_MS,
    )
    max_segment_s: float = _option(15, "The longest segment.", range=(2, 30))

    split_channels: bool = _option(False, "Transcribe each channel by itself.", Scope.CHANNELS)
    track: int | None = _option(None, "Which audio track, from 0.", Scope.CHANNELS, range=(0, 255))

    keep_audio: bool = _option(False, "Keep the audio for as long as the job, to listen to it.", Scope.JOB)

    partial_ms: int = _option(
        500, "The gap between partials; 0 turns them off.", Scope.LIVE, range=(100, 10_000), off=0
    )
    turns: bool = _option(False, "Join segments into whole turns.", Scope.LIVE)
    stall_ms: int = _option(
        4000, "The wait for overdue audio during speech.", Scope.LIVE, range=(500, 60_000)
    )
    turn_min_ms: int = _option(
        0, "The shortest pause that ends a turn.", Scope.LIVE, configure=True, range=(0, 60_000)
    )
    turn_max_ms: int = _option(
        2000, "The longest pause inside a turn.", Scope.LIVE, configure=True, range=(100, 10_000)
    )

    @property
    def frame_bytes(self) -> int:
        """The size of one sample of every channel."""
        return _SAMPLE_BYTES[self.encoding] * self.channels

    @property
    def bytes_per_second(self) -> int:
        return self.frame_bytes * self.sample_rate

    def values(self, scope: Scope) -> dict[str, Any]:
        return {name: getattr(self, name) for name in table(scope)}


TABLE: dict[str, Option] = {
    each.name: replace(each.metadata["option"], name=each.name, type=each.type) for each in fields(Options)
}
CONFIGURABLE = tuple(name for name, option in TABLE.items() if option.configure)
FILE_DEFAULTS = {name: each.file_default for name, each in TABLE.items() if each.file_default is not None}


def table(scope: Scope) -> dict[str, Option]:
    return {name: option for name, option in TABLE.items() if option.scope in scope}
