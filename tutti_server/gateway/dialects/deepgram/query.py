"""Deepgram's query parameters: honoured, ignored or refused."""

import re
from dataclasses import dataclass

from starlette.datastructures import QueryParams

from tutti_server.batcher.records import ModelInfo
from tutti_server.gateway.dialects.reading import bad_option, options_for, shown
from tutti_server.session.options import Options

_RAW = {"linear16": "pcm_s16le", "linear32": "pcm_f32le", "mulaw": "mulaw", "alaw": "alaw"}
_CONTAINED = ("", "flac", "opus", "ogg-opus")
#: A client that asks for one of these would be misled by a plain transcript.
_REFUSED = {
    "callback": "call back",
    "detect_entities": "detect entities",
    "diarize": "label speakers",
    "diarize_model": "label speakers",
    "dictation": "obey spoken punctuation",
    "intents": "recognise intents",
    "profanity_filter": "filter profanity",
    "redact": "redact",
    "replace": "replace words",
    "search": "search audio",
    "sentiment": "judge sentiment",
    "summarize": "summarise",
    "topics": "detect topics",
    "translate": "translate",
}
_OFF = ("", "false", "0", "none")
_NUMBER = r"-?[0-9]{1,12}(\.[0-9]{1,20})?"


@dataclass(frozen=True)
class Query:
    options: Options
    punctuate: bool
    vad_events: bool
    #: False where the client has asked for no `speech_final`.
    endpointing: bool
    utterance_end_s: float | None
    paragraphs: bool
    #: The pause that parts utterances, where they are wanted.
    utterance_split_s: float | None


def read_query(params: QueryParams, model: ModelInfo) -> Query:
    """Raises Refusal."""
    for name, deed in _REFUSED.items():
        if any(value.lower() not in _OFF for value in params.getlist(name)):
            raise bad_option(f"this server cannot {deed}; leave out `{name}`, or set it to false")
    endpointing = params.get("endpointing", "true").lower()
    language = [] if _is_on(params, "detect_language") else params.getlist("language")[-1:]
    keywords = [re.sub(f":{_NUMBER}$", "", word) for word in params.getlist("keywords") if ":-" not in word]
    options = options_for(
        model,
        languages=language or params.getlist("language_hint"),
        hints=params.getlist("keyterm") + keywords,
        endpoint_ms=None if endpointing in ("true", "false") else _number(params, "endpointing"),
        partial_ms=None if _is_on(params, "interim_results") else 0,
        split_channels=_is_on(params, "multichannel"),
        channels=params.get("channels"),
        encoding=_encoding(params),
        sample_rate=params.get("sample_rate") if params.get("encoding", "").lower() in _RAW else None,
    )
    utterance_end_ms = _number(params, "utterance_end_ms")
    return Query(
        options=options,
        punctuate=_is_on(params, "punctuate", "smart_format", "paragraphs"),
        vad_events=_is_on(params, "vad_events"),
        endpointing=endpointing != "false",
        utterance_end_s=utterance_end_ms / 1000 if utterance_end_ms else None,
        paragraphs=_is_on(params, "paragraphs", "smart_format"),
        utterance_split_s=(_number(params, "utt_split") or 0.8) if _is_on(params, "utterances") else None,
    )


def _encoding(params: QueryParams) -> str:
    name = params.get("encoding", "").lower()
    if name in _CONTAINED:
        return "container"
    if name not in _RAW:
        way_out = f"use one of {', '.join(_RAW)}, or leave it out and send audio in a container"
        raise bad_option(f"encoding {shown(name)} is not supported; {way_out}")
    if "sample_rate" not in params:
        raise bad_option(f"encoding={name} needs sample_rate, as raw audio does not tell its own")
    return _RAW[name]


def _is_on(params: QueryParams, *names: str) -> bool:
    return any(params.get(name, "").lower() not in _OFF for name in names)


def _number(params: QueryParams, name: str) -> float | None:
    value = params.get(name, "")
    if re.fullmatch(_NUMBER, value):
        return float(value)
    if value.lower() in _OFF:
        return None
    raise bad_option(f"{name} {shown(value)} is not a number")
