"""Reads options from a query or a `configure` message, and checks them against the model."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from pydantic import TypeAdapter, ValidationError

from tutti.errors import OptionError
from tutti_server.batcher.records import ModelInfo
from tutti_server.models.alphabet import lost_letters, respell
from tutti_server.session.options import (
    CONFIGURABLE,
    FILE_DEFAULTS,
    FOR_STREAMS,
    TABLE,
    Option,
    Options,
    Scope,
    table,
)
from tutti_server.text.formatting import check_formatting

_OPTIONS = TypeAdapter(Options)
_JSON_TYPES = {
    int: ((int,), "a whole number"),
    float: ((int, float), "a number"),
    bool: ((bool,), "true or false"),
    str: ((str,), "text"),
}


def parse_options(query: Iterable[tuple[str, str]], model: ModelInfo, scope: Scope = FOR_STREAMS) -> Options:
    """The options in a query's name-value pairs, with a file's defaults unless live. Raises OptionError."""
    known = table(scope)
    given: dict[str, list[str]] = {}
    for name, value in query:
        if name not in known:
            fault = f"{name} does not apply here" if name in TABLE else f"unknown option {_shown(name)}"
            raise _bad(name[:40], f"{fault}; the options are {', '.join(known)}")
        given.setdefault(name, []).append(value)
    values = {name: _joined(known[name], texts) for name, texts in given.items()}
    try:
        options = _OPTIONS.validate_python(values if Scope.LIVE in scope else FILE_DEFAULTS | values)
    except ValidationError as error:
        first = error.errors()[0]
        name, cause = str(first["loc"][0]), first["msg"].replace("Input", "it", 1)
        raise _bad(name, f"{name} {_shown(first['input'])} is not valid: {cause}") from None
    for name in values:
        _check_limits(known[name], getattr(options, name))
    _check_model(options, model)
    check_formatting(options, model)
    return options


def reconfigured(options: Options, changes: Mapping[str, object], model: ModelInfo) -> Options:
    """`options` with a `configure` message's JSON values, of which null means the default.

    Raises OptionError.
    """
    for name, value in changes.items():
        if name not in CONFIGURABLE:
            raise _bad(
                name[:40], f"configure cannot change {_shown(name)}; it takes {', '.join(CONFIGURABLE)}"
            )
        values = _listed(value) if TABLE[name].repeats or value is None else [value]
        wanted, named = _JSON_TYPES[TABLE[name].kind]
        if any(type(each) not in wanted for each in values):
            raise _bad(name, f"{name} {_shown(value)} is not valid: it should be {named}")
    return parse_options(pairs_of({**options.values(FOR_STREAMS), **changes}), model)


def pairs_of(values: Mapping[str, object]) -> list[tuple[str, str]]:
    """As a query gives them: a list is repeated, and None is left out."""
    return [(name, str(each)) for name, value in values.items() for each in _listed(value)]


def _listed(value: object) -> Sequence[object]:
    return value if isinstance(value, list | tuple) else [] if value is None else [value]


def _joined(option: Option, texts: list[str]) -> object:
    """One value from all that were given."""
    if option.commas:
        texts = [part.strip() for text in texts for part in text.split(",") if part.strip()]
    distinct = tuple(dict.fromkeys(filter(None, map(option.tidy, texts)) if option.tidy else texts))
    if option.repeats:
        return distinct
    if len(distinct) > 1:
        raise _bad(option.name, f"{option.name} is given twice, with different values; give it once")
    return distinct[0] if distinct else option.default


def _check_limits(option: Option, value: Any) -> None:
    name, values = option.name, _listed(value)
    if option.range and value not in (None, option.off) and not option.range[0] <= value <= option.range[1]:
        raise _bad(name, f"{name} {str(value)[:40]} is outside {option.range[0]}-{option.range[1]}")
    if len(values) > option.most_values:
        limit = f"the limit of {option.most_values}"
        raise _bad(name, f"{name} is given {len(values)} times, which is more than {limit}; send fewer")
    for each in values:
        if isinstance(each, str) and len(each) > option.most_chars:
            raise _bad(
                name, f"{name} {_shown(each)} is longer than {option.most_chars} characters; shorten it"
            )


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
