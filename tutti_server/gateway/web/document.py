"""Formats the finals that a page has posted, in bounded time and memory."""

import json
import time
from typing import Any

from pydantic import TypeAdapter

from tutti.events import Final
from tutti.formats import Format, render
from tutti.scripts import split
from tutti_server.gateway.access.refusal import Refusal
from tutti_server.gateway.jobs.corrections import HIGHEST_NUMBER
from tutti_server.gateway.settings import Limits

_FINAL = TypeAdapter(Final)
#: Over thirty years, and still exact to a millisecond.
_LATEST_S = 1e9


def document_of(body: bytes, format: Format, limits: Limits, **layout: Any) -> str:
    """`layout` is for `render`. It blocks. Raises Refusal."""
    deadline = time.thread_time() + limits.format_cpu_s
    finals, pieces = _finals_of(body, limits), []
    try:
        for piece in render(finals, format, **layout):
            if time.thread_time() > deadline:
                raise too_long()
            pieces.append(piece)
    except ValueError as error:
        raise Refusal(400, "bad_option", str(error)) from None
    return "".join(pieces)


def too_long() -> Refusal:
    return Refusal(413, "too_large", "this transcript is too long to be formatted here; download it as text")


def not_finals() -> Refusal:
    return Refusal(400, "bad_request", "the body is not a JSON list of finals, with times in seconds")


def _finals_of(body: bytes, limits: Limits) -> list[Final]:
    # Parsed, an empty object takes twenty times its bytes. A final of one word has two, and a list.
    if body.count(b"{") + body.count(b"[") > 3 * limits.format_words:
        raise too_long()
    try:
        items = json.loads(body)
        if not isinstance(items, list):
            raise not_finals()
        finals = [final_of(item, limits.format_final_chars) for item in items]
    except (ValueError, RecursionError):
        raise not_finals() from None
    if sum(len(final.words) or len(split(final.text)) for final in finals) > limits.format_words:
        raise too_long()
    return finals


def final_of(item: object, most_chars: int) -> Final:
    """One at a time, since pydantic keeps an error for every bad value. Raises ValueError and Refusal."""
    parts = (item.get("text"), item.get("words")) if isinstance(item, dict) else ()
    if any(isinstance(part, str | list) and len(part) > most_chars for part in parts):
        raise too_long()
    final = _FINAL.validate_python(item)
    times = [final.start, final.end, *(each for word in final.words for each in (word.start, word.end))]
    numbers = [final.channel, final.speaker, *(word.speaker for word in final.words)]
    if not all(abs(each) <= _LATEST_S for each in times):
        raise not_finals()
    if not all(0 <= (each or 0) <= HIGHEST_NUMBER for each in numbers):
        raise not_finals()
    return final
