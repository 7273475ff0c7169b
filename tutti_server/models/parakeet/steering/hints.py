"""Follows a text through a set of hints, character by character, so that any split into tokens matches."""

import math
import re
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import takewhile
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tutti_server.models.alphabet import respell
from tutti_server.models.parakeet.steering.language import common_words

# Rewards are in nats, like the model's log-probabilities. The longer a word, the less likely it is by chance.
REWARD_PER_LETTER = 1.1
MOST_REWARD = 11.0
#: No word is made likelier than this.
HINTED_FREQUENCY = 0.01
#: The share that a hint earns in another case than the user's.
OTHER_CASE_SHARE = 0.7


class Match(NamedTuple):
    """Where a text stands with the hints."""

    #: The ends of the text that begin a word and may yet become a hint, longest first.
    begun: tuple[str, ...] = ()
    earned: float = 0.0
    #: What the longest of them has earned already, as a shorter hint.
    paid: float = 0.0

    @property
    def promised(self) -> float:
        """An advance, which keeps a rare word in the beam until it is whole."""
        return max(_reward(self.begun[0]) - self.paid, 0.0) if self.begun else 0.0


def _reward(text: str) -> float:
    return min(REWARD_PER_LETTER * (len(text) - text.count(" ")), MOST_REWARD)


def _whole_reward(hint: str) -> float:
    """The model expects a common word already, and a full reward would put it everywhere."""
    frequencies = (common_words().get(word, 1e-9) for word in hint.lower().split())
    return min(_reward(hint), sum(max(math.log(HINTED_FREQUENCY / each), 0.0) for each in frequencies))


class Hints:
    def __init__(self, hints: Sequence[str], token_ids: Mapping[str, int]) -> None:
        self._token_ids, self._longest_piece = token_ids, max(map(len, token_ids))
        written = [text for hint in hints if (text := respell(hint, token_ids))]
        shares = {case(text): OTHER_CASE_SHARE for text in written for case in (str.lower, str.title)}
        shares |= {form: 1.0 for text in written for form in (text, text[0].upper() + text[1:])}
        self._rewards = {f" {form}": share * _whole_reward(form) for form, share in shares.items()}
        # Sorted, they serve as a trie at a fraction of its size.
        self._forms = sorted(self._rewards)
        self.words = frozenset(word for text in written for word in re.findall(r"\w+", text.lower()))
        self.next_tokens = lru_cache(256)(self._next_tokens)

    def follow(self, match: Match, piece: str) -> Match:
        begun, earned, paid = match
        for character in piece:
            if not begun and character != " ":
                continue
            # A hint counts only as whole words.
            if not character.isalnum():
                reward = max((self._rewards.get(text, 0.0) for text in begun), default=0.0)
                earned, paid = earned + max(reward - paid, 0.0), max(reward, paid)
            longer = (text + character for text in (*begun, ""))
            begun = tuple(text for text in longer if any(self._forms_from(text)))
            if not begun or begun == (" ",):
                paid = 0.0
        return Match(begun, earned, paid)

    def _forms_from(self, start: str) -> Iterator[str]:
        indices = range(bisect_left(self._forms, start), len(self._forms))
        return takewhile(lambda form: form.startswith(start), map(self._forms.__getitem__, indices))

    def _next_tokens(self, start: str) -> NDArray[np.intp]:
        """The tokens that take `start` further into a hint."""
        sizes = range(1, self._longest_piece + 1)
        pieces = {form[len(start) : len(start) + size] for form in self._forms_from(start) for size in sizes}
        return np.array(sorted(self._token_ids[piece] for piece in pieces & self._token_ids.keys()), np.intp)
