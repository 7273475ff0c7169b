"""Reads what other protocols' clients send: their JSON, their audio and their settings."""

import io
import json
import wave
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

from tutti.errors import OptionError
from tutti_server.batcher.records import ModelInfo
from tutti_server.gateway.access.refusal import Refusal
from tutti_server.gateway.streams.stream import Stream
from tutti_server.session.options import MAX_HINT_CHARS, MAX_HINTS, Options, hint_fault, parse_options

#: A long string is cheap to parse; a million small values would hold the loop for every session.
MOST_VALUES = 10_000
#: Frameworks ask for 10 or 25 ms. Cutting at every gap that short would cost words.
SHORTEST_ENDPOINT_MS = 300
LONGEST_ENDPOINT_MS = 10_000
#: The most text that is held for one answer: about two hours of speech.
TURN_CHARS = 100_000
_ANY_LANGUAGE = ("", "multi", "auto")
_WAV_HEADER_BYTES = 8192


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
    model: ModelInfo,
    *,
    languages: Sequence[str] = (),
    hints: Iterable[str] = (),
    endpoint_ms: float | None = None,
    **exact: object,
) -> Options:
    """What only tunes is clamped, or left out where the model has no use for it. Raises Refusal."""
    query = [(name, str(value)) for name, value in exact.items() if value is not None]
    if endpoint_ms is not None:
        clamped = min(max(endpoint_ms, SHORTEST_ENDPOINT_MS), LONGEST_ENDPOINT_MS)
        query.append(("endpoint_ms", str(round(clamped))))
    query += [("hint", hint) for hint in _usable(hints, model)]
    # With several languages to choose from, the model detects which.
    if model.languages and len(languages) == 1 and languages[0].lower() not in _ANY_LANGUAGE:
        query.append(("language", languages[0]))
    try:
        return parse_options(query, model)
    except OptionError as error:
        raise bad_option(str(error)) from None


def _usable(hints: Iterable[str], model: ModelInfo) -> list[str]:
    kept: list[str] = []
    tidy = dict.fromkeys(" ".join(hint.split()) for hint in hints)
    fitting = (hint for hint in tidy if 0 < len(hint) <= MAX_HINT_CHARS and hint.isprintable())
    for hint in islice(fitting, MAX_HINTS):
        if not hint_fault(hint, kept, model):
            kept.append(hint)
    return kept


def bad_option(message: str) -> Refusal:
    return Refusal(400, "bad_option", message)


def shown(value: object) -> str:
    """A client's value, short and safe to quote back."""
    return ascii(value[:40]) if isinstance(value, str) else f"of type {type(value).__name__}"
