"""Writes finals as text, JSON lines, SRT or WebVTT, one final at a time."""

import heapq
import html
import json
import math
import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from enum import StrEnum

from tutti.events import Final, Word, to_wire

LINE_CHARS = 42
LONGEST_CUE_S = 7.0
_CUE_LINES = 2
_CUE_PAUSE_S = 1.0
_SHORTEST_CUE_S = 1.0
_SENTENCE_ENDS = (".", "?", "!", "\u3002", "\uff1f", "\uff01")
_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]+")


class Format(StrEnum):
    TEXT = "text"
    JSONL = "jsonl"
    SRT = "srt"
    VTT = "vtt"


class Formatter:
    """One document: write `header`, what `add` returns for each final, and what `flush` returns."""

    def __init__(self, format: Format | str) -> None:
        self._format = Format(format)
        self._cues = 0
        self._held: list[tuple[float, float, int | None, str]] = []
        self.header = "WEBVTT\n\n" if self._format is Format.VTT else ""

    def add(self, final: Final) -> str:
        """The final's part of the document. An empty final has one only in JSON lines.

        Channels do not finish in the order of time, so their text and cues wait for `flush`.
        """
        if self._format is Format.JSONL:
            return json_line(to_wire(final))
        if text := plain(final.text):
            whole = [(final.start, final.end, text)]
            for start, end, part in whole if self._format is Format.TEXT else _cues(final):
                heapq.heappush(self._held, (start, end, final.channel, part))
        return self.flush() if final.channel is None else ""

    def flush(self, settled: float = math.inf) -> str:
        """What waits and starts before `settled`, in the order of time."""
        pieces = []
        while self._held and self._held[0][0] < settled:
            pieces.append(self._piece(*heapq.heappop(self._held)))
        return "".join(pieces)

    def _piece(self, start: float, end: float, channel: int | None, text: str) -> str:
        label = "" if channel is None else f"[channel {channel}] "
        if self._format is Format.TEXT:
            return f"{label}{text}\n"
        body = "\n".join(_lines(text))
        if self._format is Format.VTT:
            voice = "" if channel is None else f"<v channel {channel}>"
            return f"{_clock(start, '.')} --> {_clock(end, '.')}\n{voice}{html.escape(body, quote=False)}\n\n"
        # SRT has no escapes, and players obey <tags> and {\codes}; look-alikes keep the text as text.
        body = body.translate(str.maketrans("<>{}", "\u2039\u203a()"))
        self._cues += 1
        return f"{self._cues}\n{_clock(start, ',')} --> {_clock(end, ',')}\n{label}{body}\n\n"


def render(finals: Iterable[Final], format: Format | str) -> Iterator[str]:
    """A whole document, in pieces."""
    formatter = Formatter(format)
    yield formatter.header
    yield from map(formatter.add, finals)
    yield formatter.flush()


def plain(text: str) -> str:
    """The text on one line, with nothing that a terminal would obey."""
    return _CONTROLS.sub(" ", text).strip()


def json_line(value: object) -> str:
    line = json.dumps(value, ensure_ascii=False)
    return (
        _CONTROLS.sub(lambda found: json.dumps(found[0]).strip('"').replace("\x7f", r"\u007f"), line) + "\n"
    )


def _cues(final: Final) -> Iterator[tuple[float, float, str]]:
    # Chinese and Japanese words are not parted by spaces.
    gap = " " if " " in final.text.strip() else ""
    groups = list(_split(final.words or _spread(final), gap))
    limits = [group[0].start for group in groups[1:]] + [final.end]
    for group, limit in zip(groups, limits, strict=True):
        start = group[0].start
        end = min(max(group[-1].end, start + _SHORTEST_CUE_S), start + LONGEST_CUE_S, limit)
        yield start, max(end, start + 0.001), _text(group, gap)


def _spread(final: Final) -> list[Word]:
    """Even times, for a model that gives none."""
    words = final.text.split()
    step = (final.end - final.start) / len(words)
    return [
        Word(word, final.start + n * step, final.start + (n + 1) * step, 0) for n, word in enumerate(words)
    ]


def _split(words: Sequence[Word], gap: str) -> Iterator[Sequence[Word]]:
    """Halve the words until each part reads in one glance, at a pause or punctuation near the middle."""
    pauses = {at: words[at].start - words[at - 1].end for at in range(1, len(words))}
    if not pauses or (
        len(_lines(_text(words, gap))) <= _CUE_LINES
        and words[-1].end - words[0].start <= LONGEST_CUE_S
        and max(pauses.values()) < _CUE_PAUSE_S
    ):
        yield words
        return

    def merit(at: int) -> float:
        before = words[at - 1].word
        mark = 0.4 if before.endswith(_SENTENCE_ENDS) else 0.0 if before[-1:].isalnum() else 0.2
        return mark + pauses[at] / _CUE_PAUSE_S - abs(at / len(words) - 0.5)

    best = max(pauses, key=merit)
    yield from _split(words[:best], gap)
    yield from _split(words[best:], gap)


def _text(words: Sequence[Word], gap: str) -> str:
    return gap.join(plain(word.word) for word in words)


def _lines(text: str) -> list[str]:
    """As few lines as fit, of about one length."""
    fewest = textwrap.wrap(text, LINE_CHARS)
    for width in range(math.ceil(len(text) / max(len(fewest), 1)), LINE_CHARS):
        lines = textwrap.wrap(text, max(width, 1), break_long_words=False)
        if len(lines) == len(fewest):
            return lines
    return fewest


def _clock(time: float, point: str) -> str:
    seconds, ms = divmod(round(time * 1000), 1000)
    return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}{point}{ms:03}"
