"""Reads options from a query or a `configure` message, and checks them against the model."""

from collections.abc import Iterable, Mapping, Sequence

from pydantic import ValidationError

from tutti.errors import OptionError
from tutti_server.batcher.records import ModelInfo
from tutti_server.models.alphabet import lost_letters, respell
from tutti_server.session.options import MAX_CHANNELS, MAX_HINT_CHARS, MAX_HINTS, MAX_SPEAKERS, Options
from tutti_server.text.formatting import check_formatting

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
