"""Reads what other protocols' clients send: their JSON, their audio and their settings."""

import io
import json
import wave
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from tutti.errors import OptionError
from tutti.events import Final, TurnEnd
from tutti_server.batcher.records import ModelInfo
from tutti_server.gateway.access.refusal import Refusal
from tutti_server.gateway.settings import MOST_VALUES
from tutti_server.gateway.streams.stream import Stream
from tutti_server.recognition.candidates import candidates, languages_of, plain_code
from tutti_server.session.options import MAX_HINT_CHARS, MAX_HINTS, Options, tidy_language
from tutti_server.session.parsing import pairs_of, parse_options, usable_hints

#: Frameworks ask for 10 or 25 ms. Cutting at every gap that short would cost words.
SHORTEST_PAUSE_MS = 300
LONGEST_PAUSE_MS = 10_000
_ANY_LANGUAGE = ("", "multi", "auto")
_WAV_HEADER_BYTES = 8192
#: The VAD's frames and the resampler move a time by less than this.
_TIME_TOLERANCE_S = 0.05

_Model = TypeVar("_Model", bound=BaseModel)


def parse_object(text: str | bytes, most_chars: int) -> dict[str, Any]:
    """Raises ValueError, with words for the client."""
    if len(text) > most_chars:
        raise ValueError(f"a message is longer than {most_chars} characters")
    text = text if isinstance(text, str) else text.decode(errors="replace")
    if len(text) > MOST_VALUES and sum(map(text.count, ",[{")) > MOST_VALUES:
        raise ValueError(f"a message holds more than {MOST_VALUES} values")
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        raise ValueError("a message is not JSON") from None
    if not isinstance(value, dict):
        raise ValueError("a message is not a JSON object, so it has no type")
    return value


def validated(shape: type[_Model], value: object, name: str) -> _Model:
    """Raises Refusal, which names the field at fault by its path from `name`."""
    try:
        return shape.model_validate(value)
    except ValidationError as error:
        first = error.errors()[0]
        cause = "it should be an object" if first["type"] == "model_type" else first["msg"]
        where = ascii(".".join(str(part)[:40] for part in (name, *first["loc"])))[1:-1]
        raise bad_option(f"{where} is not valid: {cause.replace('Input', 'it', 1)}", name) from None


def write_audio(stream: Stream, data: bytes) -> None:
    stream.write(data if stream.received_bytes else past_wav_header(data, stream.options))


def past_wav_header(data: bytes, options: Options) -> bytes:
    """Other servers let a WAV file pass as PCM. A header that disagrees stays, and the session says why."""
    if options.encoding == "pcm_s16le":
        head = io.BytesIO(data[:_WAV_HEADER_BYTES])
        # `wave` raises RuntimeError for a chunk that runs past its parent.
        with suppress(wave.Error, EOFError, RuntimeError), wave.open(head) as wav:
            if wav.getparams()[:3] == (options.channels, 2, options.sample_rate):
                return data[head.tell() :]
    return data


def options_for(
    models: Sequence[ModelInfo],
    *,
    model: str | None = None,
    language: str | None = None,
    languages: Sequence[str] = (),
    hints: Iterable[str] = (),
    endpoint_ms: float | None = None,
    turn_max_ms: float | None = None,
    preferred: Mapping[str, object] | None = None,
    exact: Mapping[str, object] | None = None,
    **more_exact: object,
) -> Options:
    """What only tunes is clamped, or left out where the model has no use for it. Raises Refusal.

    A `preferred` option is left out where the model or the language cannot honour it. A `model` counts only
    if it is one of the server's, since clients send their own provider's names.
    """
    query = pairs_of({**(exact or {}), **more_exact})
    for name, pause_ms in (("endpoint_ms", endpoint_ms), ("turn_max_ms", turn_max_ms)):
        if pause_ms is not None:
            query.append((name, str(round(min(max(pause_ms, SHORTEST_PAUSE_MS), LONGEST_PAUSE_MS)))))
    named = [each for each in models if each.name == model]
    query += [("model", each.name) for each in named]
    query += _language_options(named or models, language, languages)
    try:
        writer = models[candidates(models, parse_options(query, models))[0]]
        query += [("hint", hint) for hint in _usable(hints, writer)]
        options = parse_options(query, models)
    except OptionError as error:
        raise bad_option(str(error), error.option) from None
    for name, value in (preferred or {}).items():
        with suppress(OptionError):
            options = parse_options([*query, (name, str(value))], models)
            query.append((name, str(value)))
    return options


def is_one_language(code: str | None) -> bool:
    return (code or "").lower() not in _ANY_LANGUAGE


def _language_options(
    models: Sequence[ModelInfo], language: str | None, languages: Sequence[str]
) -> list[tuple[str, str]]:
    if not (known := languages_of(models)):
        return []
    if language and is_one_language(language):
        return [("language", language)]
    codes = [tidy_language(code) for code in languages]
    # Speech in a language that the server lacks must not be taken for one of the others.
    lacks_one = len(codes) > 1 and not all(plain_code(code) in known for code in codes)
    return (
        [] if lacks_one or not all(map(is_one_language, codes)) else [("languages", code) for code in codes]
    )


def languages_in(events: Iterable[Final | TurnEnd]) -> list[str]:
    """Their languages, the one with the most words first."""
    words: Counter[str] = Counter()
    for event in events:
        if event.language and event.text:
            words[event.language] += len(event.words) or len(event.text.split())
    return [code for code, _ in words.most_common()]


def changes_between(old: Options, new: Options) -> dict[str, object]:
    """As a `configure` message would give them."""
    return {name: value for name, value in vars(new).items() if value != getattr(old, name)}


def ended_at(turn: TurnEnd, time_s: float) -> bool:
    """Whether the turn lasted until this time, so that what came then is what ended it."""
    return turn.time >= time_s - _TIME_TOLERANCE_S


def _usable(hints: Iterable[str], model: ModelInfo) -> list[str]:
    tidy = dict.fromkeys(" ".join(hint.split()) for hint in hints)
    fitting = (hint for hint in tidy if 0 < len(hint) <= MAX_HINT_CHARS and hint.isprintable())
    return usable_hints(islice(fitting, MAX_HINTS), model)


def bad_option(message: str, option: str | None = None) -> Refusal:
    return Refusal(400, "bad_option", message, option)


def shown(value: object) -> str:
    """A client's value, short and safe to quote back."""
    return ascii(value[:40]) if isinstance(value, str) else f"of type {type(value).__name__}"
