"""Applies a rule to words from left to right, and knows which of its results can no longer change."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from tutti.events import Word
from tutti_server.text.rules.lexicon import ENGLISH_ONLY, ENGLISH_PAIRS, is_number

_OPENING = "\"'([\u201c\u2018\u201e\u00ab\u00bf\u00a1"
_CLOSING = "\"')].,;:!?\u2026\u201d\u2019\u00bb\n"
#: What stands for hidden words keeps its brackets, so that no rule takes it for a word.
_MARK = re.compile(r"(\W*)(\[(?:number|identifier|name|place|\u2026)\])(\W*)")


class Token(NamedTuple):
    """A word, apart from the punctuation around it. `key` is its body in lower case."""

    opening: str
    body: str
    closing: str
    key: str

    @classmethod
    def of(cls, text: str) -> "Token":
        if "[" in text and (mark := _MARK.fullmatch(text)):
            return cls(mark[1], mark[2], mark[3], mark[2])
        rest = text.lstrip(_OPENING)
        body = rest.rstrip(_CLOSING)
        return cls(text.removesuffix(rest), body, rest[len(body) :], body.lower().replace("\u2019", "'"))

    @property
    def ends_sentence(self) -> bool:
        return any(mark in self.closing for mark in ".?!")


#: What lies before the first word and after the last.
EDGE = Token("", "", ".", "")


class Rewrite(NamedTuple):
    """`words` stand for those from where the rule was tried, up to `end`."""

    end: int
    words: list[Word]


class Reader:
    """A rule's only view of the words. It records how far the rule has looked."""

    def __init__(self, words: Sequence[Word]) -> None:
        self._words = words
        self._tokens = [Token.of(word.word) for word in words]
        self.furthest = 0

    def __getitem__(self, at: int) -> Token:
        self.furthest = max(self.furthest, at)
        return self._tokens[at] if 0 <= at < len(self._tokens) else EDGE

    def joined(self, at: int) -> str:
        """The key at `at`, if no punctuation parts it from the word before."""
        return "" if self[at - 1].closing or self[at].opening else self[at].key

    def previous(self, at: int) -> str:
        """The key before `at`, if no punctuation parts the two."""
        return self[at - 1].key if self.joined(at) else ""

    def is_english(self) -> bool:
        """Whether one of the words is English alone, or all of them are English numbers."""
        if self[self._first_english] is not EDGE:
            return True
        return self._all_numbers

    @cached_property
    def _first_english(self) -> int:
        for at, token in enumerate(self._tokens):
            pairs = ((earlier.key, token.key) for earlier in self._tokens[max(at - 2, 0) : at])
            if token.key.split("-")[0] in ENGLISH_ONLY or not ENGLISH_PAIRS.isdisjoint(pairs):
                return at
        return len(self._tokens)

    @cached_property
    def _all_numbers(self) -> bool:
        return all(is_number(token.key) or token.key == "oh" for token in self._tokens)

    def respelled(self, at: int, text: str) -> Word:
        return replace(self._words[at], word=text)

    def keep(self, start: int, end: int) -> Rewrite:
        return Rewrite(end, list(self._words[start:end]))

    def merge(self, start: int, end: int, body: str, closing: str | None = None) -> Rewrite:
        """`body` in place of these words, with their times and their outer punctuation."""
        words = self._words[start:end]
        text = self[start].opening + body + (self[end - 1].closing if closing is None else closing)
        whole = replace(words[0], end=words[-1].end, confidence=min(word.confidence for word in words))
        *first, last = text.split(" ")
        if not first:
            return Rewrite(end, [replace(whole, word=text)])
        # Of "3:30 PM", the last part takes the time of the last word.
        cut = words[-1].start if len(words) > 1 else whole.end
        parts = [replace(whole, word=part, end=cut) for part in first]
        return Rewrite(end, [*parts, replace(whole, word=last, start=cut)])


Rule = Callable[[Reader, int], Rewrite | None]


def apply(rule: Rule, words: Sequence[Word], settled: int) -> tuple[list[Word], int]:
    """The rewritten words, and how many of them depend on the first `settled` words alone."""
    reader, at, stable = Reader(words), 0, 0
    written: list[Word] = []
    while at < len(words):
        at, more = rule(reader, at) or (at + 1, [words[at]])
        written += more
        if max(reader.furthest, at - 1) < settled:
            stable = len(written)
    return written, stable
