"""Reads options from a query or a `configure` message, and checks them against the server's models."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from pydantic import TypeAdapter, ValidationError

from tutti.errors import OptionError
from tutti_server.batcher.records import ModelInfo
from tutti_server.models.alphabet import lost_letters, respell
from tutti_server.recognition.candidates import candidates, has_language, languages_of, plain_code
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


def parse_options(
    query: Iterable[tuple[str, str]], models: Sequence[ModelInfo], scope: Scope = FOR_STREAMS
) -> Options:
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
    if options.relabel and not options.speakers:
        raise _bad("relabel", "relabel needs speakers=true; add that, or leave relabel out")
    if options.encoding == "opus" and options.channels > 2:
        raise _bad("channels", "an Opus packet has 1 or 2 channels; for more, use encoding=container")
    _check_models(options, models)
    return options


def reconfigured(options: Options, changes: Mapping[str, object], models: Sequence[ModelInfo]) -> Options:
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
    return parse_options(pairs_of({**options.values(FOR_STREAMS), **changes}), models)


def pairs_of(values: Mapping[str, object]) -> list[tuple[str, str]]:
    """As a query gives them: a list is repeated, and None is left out."""
    return [(name, str(each)) for name, value in values.items() for each in _listed(value)]


def _listed(value: object) -> Sequence[object]:
    return value if isinstance(value, list | tuple) else [] if value is None else [value]


def _joined(option: Option, texts: list[str]) -> object:
    """One value from all that were given."""
    if option.commas:
        texts = [part.strip() for text in texts for part in text.split(",") if part.strip()] or texts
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


def _check_models(options: Options, models: Sequence[ModelInfo]) -> None:
    allowed = [model for model in models if options.model in (None, model.name)]
    if not allowed:
        way_out = f"use {_names(models)}, or leave it out"
        raise _bad("model", f"this server has no model {_shown(options.model)}; {way_out}")
    _check_languages(options, allowed)
    writers = [models[index] for index in candidates(models, options)]
    _check_writer(options, writers[0])
    translators = [_translator(options, allowed)] if options.translate else []
    if options.speakers and not any(model.embeds_speakers for model in models):
        cause = f"{_names(models)} cannot tell speakers apart on this server"
        raise _bad("speakers", f"{cause}; leave speakers out")
    if "names" in options.redact and not models[0].finds_entities:
        way_out = "start it with --entity-model dslim/bert-base-NER, or leave names out"
        raise _bad("redact", f"redact=names needs an entity model, and this server has none; {way_out}")
    for model in (*writers, *translators):
        if options.max_segment_s > model.max_audio_s:
            cause = f"max_segment_s is more than the {model.max_audio_s:g} s that {model.name} takes"
            raise _bad("max_segment_s", cause)
    check_formatting(options, replace(writers[0], languages=frozenset(languages_of(writers))))


def _check_languages(options: Options, models: Sequence[ModelInfo]) -> None:
    for name in ("language", "languages"):
        for code in map(str, _listed(getattr(options, name))):
            if not any(has_language(model, code) for model in models):
                known = ", ".join(languages_of(models))
                way_out = f"use one of {known}" if known else "leave it out"
                raise _bad(name, f"{_names(models)} cannot be held to {name} {_shown(code)}; {way_out}")
    listed = list(map(plain_code, options.languages))
    if options.language and listed and plain_code(options.language) not in listed:
        cause = f"language {_shown(options.language)} is not among languages {', '.join(listed)}"
        raise _bad("language", f"{cause}; leave one of the two out")


def _translator(options: Options, models: Sequence[ModelInfo]) -> ModelInfo:
    spoken = (options.language,) if options.language else options.languages
    able = [model for model in models if model.translates]
    if not able:
        way_out = "leave translate out, or use a Whisper model that can"
        raise _bad("translate", f"{_names(models)} cannot translate; {way_out}")
    if lacking := [code for code in spoken if not has_language(able[0], code)]:
        raise _bad("translate", f"{able[0].name} cannot translate {_shown(lacking[0])}; leave translate out")
    return able[0]


def _check_writer(options: Options, model: ModelInfo) -> None:
    """Against the first model that may write the words. A later one is given the hints that fit it."""
    for index, hint in enumerate(options.hint):
        if fault := hint_fault(hint, options.hint[:index], model):
            raise _bad("hint", f"{model.name} cannot use hint {_shown(hint)}: {fault}")
    if options.expect and options.language not in model.expect_languages:
        languages = " or ".join(f"language={code}" for code in sorted(model.expect_languages))
        way_out = f"it needs {languages}" if languages else "leave it out"
        raise _bad("expect", f"{model.name} cannot honour expect={options.expect} here; {way_out}")


def usable_hints(hints: Iterable[str], model: ModelInfo) -> list[str]:
    kept: list[str] = []
    for hint in hints:
        if not hint_fault(hint, kept, model):
            kept.append(hint)
    return kept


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


def _names(models: Sequence[ModelInfo]) -> str:
    return " or ".join(model.name for model in models)


def _bad(option: str, message: str) -> OptionError:
    return OptionError(message, option=option)


def _shown(value: object) -> str:
    return repr(str(value)[:40])
