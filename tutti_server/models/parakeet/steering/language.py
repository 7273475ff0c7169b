"""How far a word is from belonging to a language: by its script, and by word frequencies."""

import math
import string
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from functools import cache, lru_cache

import numpy as np
from wordfreq.tokens import tokenize

from tutti_server.models.common.word_lists import common_words_of, frequencies, list_name
from tutti_server.models.parakeet.scripts import scripts_of

_WRITTEN_IN = {
    "LATIN": "cs da de en es et fi fr hr hu it lt lv mt nl pl pt ro sk sl sv",
    "CYRILLIC": "bg ru uk",
    "GREEK": "el",
}
SCRIPTS = {code: script for script, codes in _WRITTEN_IN.items() for code in codes.split()}

# Costs are in nats, like the model's log-probabilities.
OTHER_SCRIPT_COST = 50.0
UNLISTED_COST = 3.0
FOREIGN_WEIGHT = 1.5
#: Rarer entries are mostly misspellings and other languages' words.
_RAREST_FREQUENCY = 1e-7
_ALPHABET_FREQUENCY = 2e-6


def languages_of(pieces: Sequence[str]) -> frozenset[str]:
    """A checkpoint does not list its languages, but only the multilingual one has all three scripts."""
    return frozenset(SCRIPTS if scripts_of("".join(pieces)) >= set(_WRITTEN_IN) else {"en"})


@cache
def common_words() -> dict[str, float]:
    """The common words of all the languages, to which the model is drawn, with their summed frequencies."""
    total: dict[str, float] = defaultdict(float)
    for code in SCRIPTS:
        for word, frequency in common_words_of(code).items():
            total[word] += frequency
    return dict(total)


class Language:
    def __init__(self, code: str, pieces: Sequence[str]) -> None:
        self._list_name, self._script = list_name(code), SCRIPTS[code]
        self._frequencies = frequencies(code, "best", _RAREST_FREQUENCY)
        self._words = sorted(self._frequencies)
        #: By token id.
        alphabet = self._alphabet(pieces)
        letters = [set(filter(str.isalpha, piece.casefold())) for piece in pieces]
        self.own_letters = np.flatnonzero([bool(used) and used <= alphabet for used in letters])
        self.other_letters = np.flatnonzero([not used <= alphabet for used in letters])
        self.cost = lru_cache(20_000)(self._cost)

    def _alphabet(self, pieces: Sequence[str]) -> set[str]:
        """The letters of the language's common words, or without a list, those of its script."""
        common = [word for word, frequency in self._frequencies.items() if frequency >= _ALPHABET_FREQUENCY]
        letters = set("".join(common or pieces).casefold() + string.ascii_lowercase)
        return set(filter(self._is_own_script, letters))

    def _is_own_script(self, text: str) -> bool:
        return scripts_of(text) <= {self._script}

    def _cost(self, word: str, ended: bool) -> float:
        """Nothing for a word of this language. One that has not `ended` gets the benefit of the doubt."""
        if not self._is_own_script(word):
            return OTHER_SCRIPT_COST
        if not self._words:
            return 0.0
        parts = [part for part in tokenize(word, self._list_name) if not any(map(str.isdigit, part))]
        if ended or not parts:
            return sum(map(self._word_cost, parts))
        index = min(bisect_left(self._words, parts[-1]), len(self._words) - 1)
        return 0.0 if self._words[index].startswith(parts[-1]) else UNLISTED_COST

    def _word_cost(self, word: str) -> float:
        """Bayes: the model has the word's frequency already, and lacks only P(language | word)."""
        own = self._frequencies.get(word, _RAREST_FREQUENCY)
        elsewhere = max(common_words().get(word, 0.0) - own, 0.0) / len(SCRIPTS)
        return FOREIGN_WEIGHT * math.log1p(elsewhere / own) + UNLISTED_COST * (word not in self._frequencies)
