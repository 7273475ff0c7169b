"""Joins two decodings that overlap, by the words that they share: times alone are too rough."""

from bisect import insort
from collections.abc import Sequence
from typing import Protocol, TypeVar

#: Two decodings time the same word within this of each other.
_DRIFT_S = 0.7
_DIGITS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
DIGIT_WORDS = {word: str(digit) for digit, word in enumerate(_DIGITS)}


class Timed(Protocol):
    @property
    def word(self) -> str: ...
    @property
    def start(self) -> float: ...
    @property
    def end(self) -> float: ...


W = TypeVar("W", bound=Timed)


def words_after(old: list[W], kept: int, new: list[W]) -> list[W]:
    """What follows the first `kept` of the old words, now that their end has been decoded again as `new`."""
    if not kept:
        return new
    pairs = shared(old, new)
    before = [(i, j) for i, j in pairs if i < kept]
    after = [(i, j) for i, j in pairs if i >= kept]
    if before:
        # Kept words past the last shared one were heard differently this time.
        i, j = before[-1]
        return new[min(j + kept - i, after[0][1] if after else len(new)) :]
    if after:
        i, j = after[0]
        return old[kept:i] + new[j:]
    later = [word for word in new if word.start >= old[kept - 1].end]
    return [word for word in old[kept:] if not later or word.end <= later[0].start] + later


def shared(old: Sequence[Timed], new: Sequence[Timed]) -> list[tuple[int, int]]:
    """The indexes of the longest run of words that both hold in order; among equals, the closest in time."""
    chains: list[tuple[float, list[tuple[int, int]]]] = [(0.0, [])]
    places: dict[str, list[int]] = {}
    for j, theirs in enumerate(new):
        places.setdefault(spelling(theirs), []).append(j)
    earliest_s = min((word.start for word in new), default=0.0)
    for i, ours in enumerate(old):
        for j in places.get(spelling(ours), ()) if earliest_s - ours.start <= _DRIFT_S else ():
            if (apart_s := abs(ours.start - new[j].start)) <= _DRIFT_S:
                for score, pairs in reversed(chains):
                    if not pairs or (pairs[-1][0] < i and pairs[-1][1] < j):
                        insort(chains, (score + 1 - apart_s, [*pairs, (i, j)]))
                        break
    return chains[-1][1]


def count_before(words: Sequence[Timed], time_s: float) -> int:
    """How many of the words lie mostly before a time."""
    return sum(word.start + word.end < 2 * time_s for word in words)


def spelling(word: Timed) -> str:
    return "".join(filter(str.isalnum, word.word)).casefold()


def is_numeral(word: Timed) -> bool:
    """One numeral can stand for several spoken words."""
    return any(map(str.isdigit, word.word))
