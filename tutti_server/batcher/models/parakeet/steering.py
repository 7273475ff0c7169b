"""Holds a row's decoding to its language's script, and leans it towards its hints."""

import unicodedata
from collections.abc import Sequence

import numpy as np

from tutti_server.batcher.models.parakeet.features import Floats
from tutti_server.batcher.models.parakeet.greedy import Rule
from tutti_server.batcher.models.parakeet.words import Token
from tutti_server.batcher.records import Row

SCRIPTS = {
    **dict.fromkeys("cs da de en es et fi fr hr hu it lt lv mt nl pl pt ro sk sl sv".split(), "LATIN"),  # noqa: SIM905
    **dict.fromkeys(("bg", "ru", "uk"), "CYRILLIC"),
    "el": "GREEK",
}
HINT_BOOST = 3.0


class Steering:
    def __init__(self, pieces: Sequence[str]) -> None:
        self._pieces = pieces
        self._scripts = [{unicodedata.name(c).split()[0] for c in piece if c.isalpha()} for piece in pieces]
        self._foreign = {
            script: np.flatnonzero([bool(used - {script}) for used in self._scripts])
            for script in set(SCRIPTS.values())
        }
        multilingual = set().union(*self._scripts) >= set(SCRIPTS.values())
        self.languages = frozenset(SCRIPTS if multilingual else {"en"})

    def rule(self, row: Row) -> Rule | None:
        if row.language is not None and row.language not in self.languages:
            raise ValueError(f"the model lacks language {row.language!r}")
        if not row.language and not row.hints:
            return None
        hints = [f" {hint.lower()}" for hint in row.hints]

        def steer(logits: Floats, tokens: Sequence[Token]) -> None:
            if row.language:
                logits[self._foreign[SCRIPTS[row.language]]] = -np.inf
            if hints and logits.argmax() < len(self._pieces):
                text = "".join(self._pieces[token.id] for token in tokens).lower()
                word = text[text.rfind(" ") :]
                for token in np.flatnonzero(logits[: len(self._pieces)] > logits.max() - HINT_BOOST):
                    if any(hint.startswith(word + self._pieces[token].lower()) for hint in hints):
                        logits[token] += HINT_BOOST

        return steer
