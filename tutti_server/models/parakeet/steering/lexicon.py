"""The symbols that a speaker may dictate, and the tokens in which the model may write each."""

import string
from collections import defaultdict
from collections.abc import Mapping
from itertools import pairwise

from tutti_server.models.parakeet.steering.branches import History

DIGITS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
_DIGIT_SPELLINGS = {word: (word, word.title(), str(value)) for value, word in enumerate(DIGITS)}
#: By `Row.expect`. Codes and addresses mix digits with their letters.
SPELLINGS: dict[str, dict[str, tuple[str, ...]]] = {
    "digits": _DIGIT_SPELLINGS | {"oh": ("oh", "Oh", "O", "o")},
    "letters": _DIGIT_SPELLINGS | {letter: (letter, letter.lower()) for letter in string.ascii_uppercase},
}
#: Words that sound the same. They score for their symbol, but in a first pass they may well mean themselves.
_HOMOPHONES = {"be": "B", "see": "C", "eye": "I", "oh": "O", "are": "R", "tea": "T", "you": "U", "why": "Y"}
#: What a model must be able to write.
CHARACTERS = frozenset(f" {string.ascii_letters}")
_LONG_SYMBOLS = frozenset({"zero", "seven", "W"})


class Lexicon:
    def __init__(self, expect: str, token_ids: Mapping[str, int], *, is_word: bool = False) -> None:
        """With `is_word`, the one symbol is the word `expect`, in lower case."""
        self._token_ids = token_ids
        spellings = {expect: (expect, expect.title())} if is_word else SPELLINGS[expect]
        #: Those of more than one syllable.
        self.long_symbols = {expect} if is_word else _LONG_SYMBOLS
        #: The symbol that each spelling stands for.
        self.symbols = {form: symbol for symbol, forms in spellings.items() for form in forms}
        self.tokens = {symbol: self.tokenize(symbol) for symbol in spellings}
        self.punctuation = [token_ids[mark] for mark in ",.?!-" if mark in token_ids]
        arcs: dict[History, set[tuple[int, str]]] = defaultdict(set)
        alike = {form: symbol for word, symbol in _HOMOPHONES.items() for form in (word, word.title())}
        for form, symbol in (self.symbols | (alike if "A" in spellings else {})).items():
            tokens = self.tokenize(form) if token_ids.keys() >= set(form) else ()
            for done, token in enumerate(tokens):
                arcs[tokens[:done]].add((token, symbol if done == len(tokens) - 1 else ""))
        #: A trie. After the first tokens of a spelling: each next token, and the symbol that it ends, if any.
        self.arcs = {begun: sorted(following) for begun, following in arcs.items()}
        self.histories = list(dict.fromkeys([*self.arcs, *self.tokens.values()]))

    def tokenize(self, word: str) -> History:
        """Byte-pair encoding, as in the model's training: of two merges, that with the lower id is first."""
        ids, pieces = self._token_ids, list(f" {word}")
        while merges := [(ids[a + b], at) for at, (a, b) in enumerate(pairwise(pieces)) if a + b in ids]:
            _, at = min(merges)
            pieces[at : at + 2] = [pieces[at] + pieces[at + 1]]
        return tuple(ids[piece] for piece in pieces)
