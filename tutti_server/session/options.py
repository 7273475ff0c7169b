"""A session's options: their defaults, their ranges, and how they are read from a query."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Literal

from pydantic import BaseModel, ConfigDict, ValidationError

from tutti.errors import OptionError
from tutti_server.batcher.alphabet import lost_letters, respell
from tutti_server.batcher.records import ModelInfo
from tutti_server.session.text.formatting import check_formatting

MAX_CHANNELS = 8
MAX_SPEAKERS = 16
#: No one waits for a file's finals, so by default only a pause that ends a sentence ends its segments.
FILE_ENDPOINT_MS = 1500
MAX_HINTS = 200
MAX_HINT_CHARS = 100

Encoding = Literal["pcm_s16le", "pcm_f32le", "mulaw", "alaw", "container"]

_SAMPLE_BYTES = {"pcm_s16le": 2, "pcm_f32le": 4, "mulaw": 1, "alaw": 1, "container": 2}
_RANGES = {
    "sample_rate": (8000, 192_000),
    "channels": (1, MAX_CHANNELS),
    "partial_ms": (100, 10_000),
    "endpoint_ms": (100, 10_000),
    "max_segment_s": (2, 30),
    "turn_max_ms": (100, 10_000),
    "max_speakers": (1, MAX_SPEAKERS),
    "track": (0, 255),
}


class Options(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    encoding: Encoding = "pcm_s16le"
    sample_rate: int = 16_000
    channels: int = 1
    split_channels: bool = False
    language: str | None = None
    hint: tuple[str, ...] = ()
    partial_ms: int = 500
    endpoint_ms: int = 500
    max_segment_s: float = 15
    resumable: bool = False
    numerals: bool = False
    expect: Literal["digits", "letters"] | None = None
    turns: bool = False
    turn_max_ms: int = 2000
    speakers: bool = False
    max_speakers: int = MAX_SPEAKERS
    redact: Literal["numbers"] | None = None
    fillers: bool = True
    #: Which of a container's audio tracks, from 0. By default, the one that a player would choose.
    track: int | None = None

    @property
    def frame_bytes(self) -> int:
        """The size of one sample of every channel."""
        return _SAMPLE_BYTES[self.encoding] * self.channels

    @property
    def bytes_per_second(self) -> int:
        return self.frame_bytes * self.sample_rate


#: The options that a `configure` message can change.
CONFIGURABLE = ("language", "hint", "expect", "endpoint_ms", "turn_max_ms", "numerals")
_JSON_TYPES = {int: (int, "a whole number"), bool: (bool, "true or false")}


def reconfigured(options: Options, changes: Mapping[str, object], model: ModelInfo) -> Options:
    """`options` with a `configure` message's JSON values, of which null means the default.

    Raises OptionError.
    """
    pairs: list[tuple[str, object]] = []
    for name, value in changes.items():
        if name not in CONFIGURABLE:
            raise _bad(
                name[:40], f"configure cannot change {_shown(name)}; it takes {', '.join(CONFIGURABLE)}"
            )
        values = value if name == "hint" and isinstance(value, list) else [] if value is None else [value]
        wanted, named = _JSON_TYPES.get(type(getattr(options, name)), (str, "text"))
        if any(type(each) is not wanted for each in values):
            raise _bad(name, f"{name} {_shown(value)} is not valid: it should be {named}")
        pairs += [(name, each) for each in values]
    for name, value in options.model_dump(exclude=set(changes), exclude_defaults=True).items():
        pairs += [(name, each) for each in (value if name == "hint" else [value])]
    return parse_options([(name, str(value)) for name, value in pairs], model)


def parse_options(query: Iterable[tuple[str, str]], model: ModelInfo) -> Options:
    """The options in a query's name-value pairs. Raises OptionError."""
    values: dict[str, object] = {}
    hints = []
    for name, value in query:
        if name not in Options.model_fields:
            raise _bad(
                name[:40], f"unknown option {_shown(name)}; the options are {', '.join(Options.model_fields)}"
            )
        if name == "hint":
            hints.append(" ".join(value.split()))
        elif values.setdefault(name, value) != value:
            raise _bad(name, f"{name} is given twice, with different values; give it once")
    values["hint"] = tuple(dict.fromkeys(filter(None, hints)))
    # Models know languages, not regions: en-US is en.
    values["language"] = str(values.get("language", "")).replace("_", "-").split("-")[0].lower() or None
    try:
        options = Options.model_validate(values)
    except ValidationError as error:
        first = error.errors()[0]
        cause = first["msg"].replace("Input", "it", 1)
        raise _bad(
            str(first["loc"][0]), f"{first['loc'][0]} {_shown(first['input'])} is not valid: {cause}"
        ) from None
    _check_ranges(options)
    _check_model(options, model)
    check_formatting(options, model)
    return options


def _check_ranges(options: Options) -> None:
    for name, (low, high) in _RANGES.items():
        value = getattr(options, name)
        if value is not None and not low <= value <= high and (name, value) != ("partial_ms", 0):
            raise _bad(name, f"{name} {str(value)[:40]} is outside {low}-{high}")
    if len(options.hint) > MAX_HINTS:
        raise _bad("hint", f"{len(options.hint)} hints are more than the limit of {MAX_HINTS}; send fewer")
    for hint in options.hint:
        if len(hint) > MAX_HINT_CHARS:
            raise _bad("hint", f"hint {_shown(hint)} is longer than {MAX_HINT_CHARS} characters; shorten it")


def _check_model(options: Options, model: ModelInfo) -> None:
    if options.language and options.language not in model.languages:
        way_out = f"use one of {', '.join(sorted(model.languages))}" if model.languages else "leave it out"
        raise _bad(
            "language", f"{model.name} cannot be held to language {_shown(options.language)}; {way_out}"
        )
    for index, hint in enumerate(options.hint):
        if fault := hint_fault(hint, options.hint[:index], model):
            raise _bad("hint", f"{model.name} cannot use hint {_shown(hint)}: {fault}")
    if options.expect and options.language not in model.expect_languages:
        languages = " or ".join(f"language={code}" for code in sorted(model.expect_languages))
        way_out = f"it needs {languages}" if languages else "leave it out"
        raise _bad("expect", f"{model.name} cannot honour expect={options.expect} here; {way_out}")
    if options.speakers and not model.embeds_speakers:
        raise _bad("speakers", f"{model.name} cannot tell speakers apart on this server; leave speakers out")
    if options.max_segment_s > model.max_audio_s:
        raise _bad(
            "max_segment_s", f"max_segment_s is more than the {model.max_audio_s:g} s that {model.name} takes"
        )


def hint_fault(hint: str, earlier: Sequence[str], model: ModelInfo) -> str | None:
    """Why the model cannot honour `hint` beside the `earlier` ones, and the way out."""
    if not model.takes_hints:
        return "it takes none; leave it out"
    if model.hint_alphabet is not None:
        if lost := lost_letters(hint, model.hint_alphabet):
            return f"it cannot write {lost[0]!r}; spell the hint in other letters, or leave it out"
        if not respell(hint, model.hint_alphabet):
            return "it has no letter or digit; leave it out"
    if (room := model.hint_room_bytes) and len(", ".join((*earlier, hint)).encode(errors="replace")) > room:
        return f"with commas between them, the hints pass its limit of {room} bytes; send fewer or shorter"
    return None


def _bad(option: str, message: str) -> OptionError:
    return OptionError(message, option=option)


def _shown(value: object) -> str:
    return repr(str(value)[:40])
