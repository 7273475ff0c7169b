"""Deepgram's query parameters: honoured, ignored or refused."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, Field
from starlette.datastructures import QueryParams

from tutti_server.batcher.records import ModelInfo
from tutti_server.gateway.access.refusal import OFF, refuse_redact
from tutti_server.gateway.dialects.reading import SHORTEST_PAUSE_MS, bad_option, options_for, shown, validated
from tutti_server.recognition.candidates import languages_of, plain_code
from tutti_server.session.options import FILE_ENDPOINT_MS, Options, tidy_language
from tutti_server.session.parsing import pairs_of
from tutti_server.text.rules import other_languages

_RAW = {"linear16": "pcm_s16le", "linear32": "pcm_f32le", "mulaw": "mulaw", "alaw": "alaw"}
_CONTAINED = ("", "flac", "opus", "ogg-opus")
#: A client that asks for one of these would be misled by a plain transcript.
_REFUSED = {
    "detect_entities": "detect entities",
    "intents": "recognise intents",
    "profanity_filter": "filter profanity",
    "search": "search audio",
    "sentiment": "judge sentiment",
    "summarize": "summarise",
    "topics": "detect topics",
    "translate": "translate",
}
#: Deepgram's values of `redact` and Tutti's own, with the kinds that each stands for.
_REDACTED = dict.fromkeys(("true", "numbers", "aggressive_numbers", "ssn"), ("numbers",)) | {
    "pci": ("identifiers",),
    "pii": ("identifiers", "names"),
    "identifiers": ("identifiers",),
    "names": ("names",),
}
#: Flux's thresholds, and the shortest pause that reaches each. None reaches an `eot_threshold` of 1.
_EOT_THRESHOLDS, _EOT_PAUSES_MS = (0.5, 0.7, 0.9, 0.99), (300, 500, 1000, 1500)
_EOT_THRESHOLD, _EOT_TIMEOUT_MS, _LONGEST_EOT_TIMEOUT_MS = 0.7, 5000, 60_000
_ON = ("true", "1", "yes", "on")
_NUMBER = r"-?[0-9]{1,12}(\.[0-9]{1,20})?"


@dataclass(frozen=True)
class Layout:
    """How results are written. A job with a callback stores it, so a new field needs a default."""

    punctuate: bool = True
    paragraphs: bool = False
    #: The pause that parts utterances, where they are wanted.
    utterance_split_s: float | None = None
    #: They were asked for, and cannot be had in this language.
    lacks_numerals: bool = False


@dataclass(frozen=True)
class Query:
    options: Options
    layout: Layout = Layout()
    vad_events: bool = False
    #: False where the client has asked for no `speech_final`.
    endpointing: bool = True
    utterance_end_s: float | None = None
    #: Flux's, as given.
    thresholds: dict[str, float] = field(default_factory=dict)
    timeout_ms: int = _EOT_TIMEOUT_MS
    hinted: tuple[str, ...] = ()


def read_query(params: QueryParams, models: Sequence[ModelInfo], *, posted: bool = False) -> Query:
    """The query of /v1/listen, for a WebSocket or a `posted` file. Raises Refusal."""
    endpointing = params.get("endpointing", "true").lower()
    endpoint_ms = None if endpointing in ("true", "false") else _number(params, "endpointing")
    asked = _common(params, posted=posted)
    detects = is_on(params, "detect_language")
    # In place of true, `detect_language` may list the languages to choose from.
    listed = [code for code in params.getlist("detect_language") if code.lower() not in (*OFF, *_ON)]
    hinted = params.getlist("language_hint")
    languages = listed or _with_english(hinted, models)
    language = None if detects else params.get("language") or _stated(params, hinted)
    if asked["redact"] and not (language or languages or detects):
        # Deepgram's default, and redaction must know the language.
        language = "en"
    preferred = {"numerals": True} if is_on(params, "numerals", "smart_format") else {}
    if params.get("filler_words") and not is_on(params, "filler_words"):
        preferred["fillers"] = False
    options = options_for(
        models,
        language=language,
        languages=languages,
        endpoint_ms=FILE_ENDPOINT_MS if posted and endpoint_ms is None else endpoint_ms,
        preferred=preferred,
        partial_ms=None if is_on(params, "interim_results") else 0,
        split_channels=is_on(params, "multichannel"),
        speakers=is_on(params, "diarize", "diarize_model"),
        **asked,
    )
    utterance_end_ms = _number(params, "utterance_end_ms")
    layout = Layout(
        punctuate=is_on(params, "punctuate", "smart_format", "paragraphs"),
        paragraphs=is_on(params, "paragraphs", "smart_format"),
        utterance_split_s=(_number(params, "utt_split") or 0.8) if is_on(params, "utterances") else None,
        lacks_numerals="numerals" in preferred and not options.numerals,
    )
    return Query(
        options,
        layout,
        vad_events=is_on(params, "vad_events"),
        endpointing=endpointing != "false",
        utterance_end_s=utterance_end_ms / 1000 if utterance_end_ms else None,
    )


def read_flux_query(params: QueryParams, models: Sequence[ModelInfo]) -> Query:
    """The query of /v2/listen. Raises Refusal."""
    if is_on(params, "diarize", "diarize_model", "multichannel"):
        raise bad_option("Flux has no place for `diarize` or `multichannel`; use /v1/listen for them")
    given = {name: _number(params, name) for name in ("eot_threshold", "eager_eot_threshold")}
    thresholds = {name: value for name, value in given.items() if value is not None}
    for name, value in thresholds.items():
        if not 0 <= value <= 1:
            raise bad_option(f"{name} {value:g} is outside 0-1", name)
    asked_ms = _number(params, "eot_timeout_ms")
    timeout_ms = round(min(max(asked_ms or _EOT_TIMEOUT_MS, SHORTEST_PAUSE_MS), _LONGEST_EOT_TIMEOUT_MS))
    threshold = thresholds.get("eot_threshold", _EOT_THRESHOLD)
    # An eager end is a segment's final, so segments end at the pause of the lower threshold.
    pause_ms, segment_ms = (
        min(round(np.interp(each, _EOT_THRESHOLDS, _EOT_PAUSES_MS)), timeout_ms)
        for each in (threshold, min(threshold, thresholds.get("eager_eot_threshold", 1)))
    )
    english, hinted = params.get("model", "").endswith("-en"), params.getlist("language_hint")
    stated = _stated(params, hinted)
    has_rules = tidy_language(stated or "") in {"en", *(() if _redact(params) else other_languages.LANGUAGES)}
    options = options_for(
        models,
        language="en" if english else stated if has_rules else None,
        languages=_with_english(hinted, models),
        endpoint_ms=segment_ms,
        turn_min_ms=timeout_ms if threshold == 1 else pause_ms,
        # The longest pause also sets how long an unsure turn waits, which the default must not lengthen.
        turn_max_ms=timeout_ms if asked_ms else None,
        turns=True,
        preferred={"numerals": is_on(params, "numerals")},
        **_common(params, posted=False),
    )
    hints = () if english else tuple(map(tidy_language, hinted))
    return Query(options, thresholds=thresholds, timeout_ms=timeout_ms, hinted=hints)


_Terms = Annotated[list[Annotated[str, Field(max_length=1000)]], Field(max_length=1000)]


class _Configure(BaseModel):
    keyterms: _Terms | str | None = None
    language_hints: _Terms | None = None
    numerals: bool | None = None
    profanity_filter: bool | None = None
    thresholds: dict[str, float | None] | None = None
    features: dict[str, bool] | None = None


def configured_params(params: QueryParams, message: dict[str, Any]) -> QueryParams:
    """The query as a `Configure` message leaves it. Raises Refusal."""
    refuse_redact(message.items(), "connect again with it in the query")
    asked = validated(_Configure, message, "Configure")
    thresholds, features = asked.thresholds or {}, asked.features or {}
    known = (*_REFUSED, "numerals", "eot_threshold", "eager_eot_threshold", "eot_timeout_ms")
    if (unknown := next((name for name in (*thresholds, *features) if name not in known), None)) is not None:
        raise bad_option(f"Configure cannot change {shown(unknown)}; connect again with the new query")
    given: dict[str, Any] = {
        "keyterm": asked.keyterms,
        "language_hint": asked.language_hints,
        "numerals": asked.numerals,
        "profanity_filter": asked.profanity_filter,
    }
    new = {name: value for name, value in (given | thresholds | features).items() if value is not None}
    kept = [(name, value) for name, value in params.multi_items() if name not in new]
    return QueryParams([*kept, *pairs_of(new)])


def encoding_fault(params: QueryParams) -> str | None:
    """Why audio with no header of its own cannot be read as the query describes it."""
    name = params.get("encoding", "").lower()
    if name in _RAW and "sample_rate" not in params:
        return f"encoding={name} needs sample_rate, as raw audio does not tell its own"
    if name not in (*_RAW, *_CONTAINED):
        way_out = f"use {', '.join(_RAW)} or opus, or leave it out and send audio in a container"
        return f"encoding {shown(name)} is not supported; {way_out}"
    return None


def is_on(params: QueryParams, *names: str) -> bool:
    return any(params.get(name, "").lower() not in OFF for name in names)


def _with_english(hinted: list[str], models: Sequence[ModelInfo]) -> list[str]:
    """Deepgram's hints only favour languages, and callers in any of them may answer in English."""
    known = languages_of(models)
    are_known = all(plain_code(tidy_language(code)) in known for code in hinted)
    return [*hinted, "en"] if hinted and are_known and "en" in known else hinted


def _stated(params: QueryParams, hinted: Sequence[str]) -> str | None:
    """Hints only limit the choice of language, unless a lone one has to say whose rules write numbers."""
    return hinted[0] if len(hinted) == 1 and is_on(params, "numerals", "smart_format", "redact") else None


def _common(params: QueryParams, *, posted: bool) -> dict[str, Any]:
    """The arguments of `options_for` that every route reads alike."""
    for name, deed in (_REFUSED if posted else _REFUSED | {"callback": "call back about a stream"}).items():
        if any(value.lower() not in OFF for value in params.getlist(name)):
            raise bad_option(f"this server cannot {deed}; leave out `{name}`, or set it to false", name)
    # A posted file may have a header, and then nothing that the query says of its encoding matters.
    if (fault := encoding_fault(params)) and not posted:
        raise bad_option(fault, "encoding")
    encoding = params.get("encoding", "").lower()
    raw = None if fault else _RAW.get(encoding)
    # Packets need a message each, and have neither tracks nor more than two channels.
    packets = encoding == "opus" and not (
        posted or params.get("track") or (_number(params, "channels") or 1) > 2
    )
    keywords = [re.sub(f":{_NUMBER}$", "", word) for word in params.getlist("keywords") if ":-" not in word]
    return {
        "model": params.get("model"),
        "hints": params.getlist("keyterm") + keywords,
        "encoding": "opus" if packets else raw or "container",
        "sample_rate": params.get("sample_rate") if raw else None,
        "channels": params.get("channels"),
        "track": (params.get("track") or None) if posted or not raw else None,
        "redact": _redact(params),
        # A term with no colon is removed.
        "replace": [
            each if ":" in each else f"{each}:"
            for each in params.getlist("replace")
            if each.lower() not in OFF
        ],
        "spoken_punctuation": is_on(params, "dictation"),
    }


def _redact(params: QueryParams) -> list[str]:
    kinds = [
        kind for value in params.getlist("redact") for kind in value.lower().split(",") if kind not in OFF
    ]
    for kind in kinds:
        if kind not in _REDACTED:
            way_out = "use numbers, pci or pii"
            raise bad_option(f"this server cannot redact {shown(kind)}; {way_out}", "redact")
    return [own for kind in kinds for own in _REDACTED[kind]]


def _number(params: QueryParams, name: str) -> float | None:
    value = params.get(name, "")
    if re.fullmatch(_NUMBER, value):
        return float(value)
    if value.lower() in OFF:
        return None
    raise bad_option(f"{name} {shown(value)} is not a number", name)
