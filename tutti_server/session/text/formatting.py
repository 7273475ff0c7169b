"""Shapes words as a session's options ask: fillers, then numerals, then redaction."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby, takewhile
from typing import Protocol

from tutti.errors import OptionError
from tutti.events import Word
from tutti_server.batcher.records import ModelInfo

_NAMES = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
_DIGITS = {name: str(value) for value, name in enumerate(_NAMES)}


class Formatting(Protocol):
    """The options that shape text."""

    @property
    def language(self) -> str | None: ...
    @property
    def numerals(self) -> bool: ...
    @property
    def redact(self) -> str | None: ...
    @property
    def fillers(self) -> bool: ...


def check_formatting(options: Formatting, model: ModelInfo) -> None:
    """Raises OptionError for an option that cannot be honoured in the session's language."""
    if options.redact and options.language != "en":
        raise OptionError("redact=numbers needs language=en")


def format_words(words: Sequence[Word], options: Formatting) -> list[Word]:
    if not options.fillers:
        words = [word for word in words if word.word.strip(".,?").lower() not in ("um", "uh")]
    if not options.numerals and not options.redact:
        return list(words)
    shaped: list[Word] = []
    for is_number, group in groupby(words, lambda word: bool(_digits(word))):
        run = list(group)
        text = "[number]" if options.redact else "".join(map(_digits, run))
        shaped += [replace(run[0], word=text, end=run[-1].end)] if is_number else run
    return shaped


def format_partial(words: Sequence[Word], settled: int, options: Formatting) -> tuple[str, str]:
    """A partial's text and its stable prefix, where the first `settled` words will not change."""
    while (options.numerals or options.redact) and settled and _digits(words[settled - 1]):
        settled -= 1
    text, stable = (format_words(part, options) for part in (words, words[:settled]))
    return " ".join(word.word for word in text), " ".join(word.word for word in stable)


def ends_mid_number(words: Sequence[Word]) -> bool:
    """Whether the last word is a number or a part of one, in English words or in digits."""
    return bool(words and _digits(words[-1]))


def trailing_digits(words: Sequence[Word]) -> int:
    """How many digits the number that ends the words has."""
    return sum(map(len, takewhile(bool, map(_digits, reversed(words)))))


def _digits(word: Word) -> str:
    key = word.word.strip(".,?").lower()
    return key if key.isdigit() else _DIGITS.get(key, "")
