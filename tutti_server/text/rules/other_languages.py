"""Numerals in the languages that text2num reads."""

import re
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from text_to_num import find_numbers  # type: ignore[import-untyped]

from tutti_server.text.rules.lexicon import words
from tutti_server.text.rules.reader import EDGE, Reader, Rewrite

LANGUAGES = frozenset({"da", "de", "es", "fr", "it", "nl", "pt"})
#: A lone number under this stays a word, as "un", "ein" and "sei" are more often something else.
_LONE_BELOW = 10
_MILLION = 10**6
_POINTS = words("punto point punkt ponto punt")
#: After these, "hundred" and "thousand" give no value: "por ciento", "quelques cents", "ein paar tausend".
_VAGUE = words("por pour per cuantos varios quelques plusieurs mehrere einige paar par enkele flere nogle")


@dataclass(frozen=True)
class _Token:
    key: str
    follows_punctuation: bool = False

    def text(self) -> str:
        return self.key

    def nt_separated(self, previous: object) -> bool:
        return self.follows_punctuation

    def not_a_number_part(self) -> bool:
        return False


class _Number(NamedTuple):
    start: int
    end: int
    text: str
    value: float
    is_ordinal: bool = False


def numeral(language: str, reader: Reader, at: int) -> Rewrite | None:
    def is_number(index: int) -> bool:
        return _value(language, reader, index) is not None

    if not is_number(at):
        return None
    # One word may link two numbers: "vingt et un", "dos coma cinco".
    end = at + 1
    while is_number(end) or is_number(end + 1):
        end += 1
    digits = [
        _Number(index, index + 1, reader[index].key, value)
        for index in range(at, end)
        if reader[index].key[:1].isdigit() and (value := _value(language, reader, index)) is not None
    ]
    numbers = sorted(_found(language, reader, at, end, 0) + digits)
    if any(_are_tied(reader, *pair) for pair in pairwise(numbers)):
        return reader.keep(at, end)
    is_answer = at == 0 and reader[1] is EDGE
    written, done = [], at
    for number in _found(language, reader, at, end, 0 if is_answer else _LONE_BELOW):
        if text := _text(language, reader, number):
            closing = reader[number.end - 1].closing
            # A German ordinal's stop also ends its sentence.
            closing = closing.removeprefix(".") if text.endswith(".") else closing
            written += reader.keep(done, number.start).words
            written += reader.merge(number.start, number.end, text, closing).words
            done = number.end
    return Rewrite(end, written + reader.keep(done, end).words)


def _found(language: str, reader: Reader, start: int, end: int, lone_below: int) -> list[_Number]:
    tokens = [_Token(reader[at].key.rstrip("-"), not reader.joined(at)) for at in range(start, end)]
    return [
        _Number(start + each.start, start + each.end, each.text, each.value, each.is_ordinal)
        for each in find_numbers(tokens, language, lone_below)
    ]


def _value(language: str, reader: Reader, at: int) -> float | None:
    """That of one word, which may be in digits."""
    if re.fullmatch("[0-9]{1,15}([,.][0-9]+)?", key := reader[at].key):
        return float(key.replace(",", "."))
    return next((number.value for number in _found(language, reader, at, at + 1, 0)), None)


def _are_tied(reader: Reader, first: _Number, second: _Number) -> bool:
    """Whether one number's value depends on the other, which text2num does not see."""
    if second.start > first.end + 1 or reader[first.end - 1].ends_sentence:
        return False
    # "Dos o tres mil".
    if any(second.value % scale == 0 and 0 < first.value < second.value / scale for scale in (100, 1000)):
        return True
    if not reader.joined(first.end) or not reader.joined(second.start):
        return False
    # "3 mil" and "tres décimas".
    is_multiplied = second.value in (100, 1000) or (second.is_ordinal and second.value > 2)
    # "Dos mil 500".
    zeros = len(first.text) - len(first.text.rstrip("0"))
    is_remainder = zeros > 1 and 0 < second.value < 10**zeros
    is_version = "." in first.text and reader[first.end].key in _POINTS
    return (is_multiplied and first.end == second.start) or is_remainder or is_version


def _text(language: str, reader: Reader, number: _Number) -> str:
    """Empty where the words stay."""
    first, last = (_value(language, reader, at) or 0 for at in (number.start, number.end - 1))
    is_plural = number.end == number.start + 1 and reader[number.start].key.endswith("s")
    is_vague = first in (100, 1000) and (is_plural or reader.previous(number.start) in _VAGUE)
    # A hundredth is a fraction or a coin far more often than a rank.
    if is_vague or first >= _MILLION or (number.is_ordinal and number.value >= 100):
        return ""
    if last >= _MILLION:
        count, *more = _found(language, reader, number.start, number.end - 1, 0)
        if not more and count.value < _MILLION:
            return f"{count.text} {reader[number.end - 1].body}"
    is_decimal = not number.text.isdigit() and not number.is_ordinal
    return "" if is_decimal and last >= 1000 else number.text
