"""Finds people and places: by the entity model, by the words that introduce them, and by memory."""

import re
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from tutti.events import Word
from tutti_server.batcher.records import Row, TimedWord
from tutti_server.recognition.records import Steps
from tutti_server.text.redaction.numbers import STREETS, SURE_STREETS
from tutti_server.text.redaction.passage import FILLERS, Passage, is_common, is_frequent, is_function_word
from tutti_server.text.rules.lexicon import MONTHS, WEEKDAYS, is_number, words
from tutti_server.text.rules.marks import NAME, PLACE

#: A source remembers this many words of names, and then forgets the oldest.
MOST_NAMES = 10_000
#: A short final is labelled behind the words before it, up to this many in all.
_LABELLED_WORDS = 12
_MARKS = {"person": NAME, "place": PLACE}
_TITLES = words("mr mrs ms miss mister dr doctor professor nurse")
_INTRODUCTIONS = {("this", "is"), ("speaking", "with"), ("speaking", "to"), ("i", "am"), ("call", "me")}
_ADDRESS = words("address street avenue road live lives living city town")
#: Frequent words that are also first names.
_AMBIGUOUS = words("will may")
#: With these, whoever asked for a name thanks for it.
_THANKS = words("great perfect good right excellent wonderful lovely awesome brilliant got")
_MOST_WORDS = 3
_PARTS = re.compile(r"[^\W\d_]{2,}")


def labelled(earlier: Sequence[Word], own: Sequence[Word]) -> Steps[dict[str, str]]:
    """The entity model's label for each of the `own` words that gets one, by the word's key."""
    passage = Passage(earlier[max(0, len(earlier) + len(own) - _LABELLED_WORDS) :], own)
    # The model was trained on text with capitals, and needs them most on rare words.
    texts = [
        word.word if passage.is_cased or is_common(passage[at].key) else word.word.capitalize()
        for at, word in enumerate(passage.words)
    ]
    row = Row(np.zeros(0, np.float32), task="entities", words=tuple(TimedWord(t, 0, 0, 1) for t in texts))
    labels = (yield row).entities
    # Where one spelling has two labels, the one that hides it comes last.
    places = sorted(passage.own, key=lambda at: labels[at] in _MARKS)
    return {passage[at].key: label for at in places if (label := labels[at])}


class Names:
    """One source's."""

    def __init__(self) -> None:
        self._known: dict[str, str] = {}

    def find(self, passage: Passage, labels: Mapping[str, str]) -> dict[int, str]:
        """Each name's mark, by its index."""
        found = {}
        for at in passage.own:
            key = passage[at].key
            if labels.get(key) in _MARKS and _may_be_name(passage, at, labels) and not is_number(key):
                found[at] = _MARKS[labels[key]]
            elif mark := self._recalled(passage, at):
                found[at] = mark
        for at in passage.own:
            if labels.get(passage[at].key) != "organisation" or _follows_name_is(passage, at):
                found |= {each: found.get(each, NAME) for each in _introduced(passage, at)}
            found |= {each: found.get(each, NAME) for each in _answered(passage, at)}
            found |= {each: found.get(each, PLACE) for each in _addressed(passage, at)}
            # The model often takes only half of a name that has no capitals.
            is_lower = at in found and passage[at].body.islower() and not passage[at].closing
            if (
                is_lower
                and (at - 1 not in found or passage[at - 1].closing)
                and at + 1 in passage.own
                and not is_frequent(passage[at + 1].key)
            ):
                found.setdefault(at + 1, found[at])
        return found

    def remember(self, passage: Passage, found: Mapping[int, str]) -> None:
        for at, mark in found.items():
            for part in _parts(passage[at].key):
                self._known.setdefault(part, mark)
        while len(self._known) > MOST_NAMES:
            del self._known[next(iter(self._known))]

    def _recalled(self, passage: Passage, at: int) -> str | None:
        for part in _parts(passage[at].key):
            if not (mark := self._known.get(part)):
                continue
            is_proper = passage.is_capitalized(at) and not passage.opens_sentence(at)
            beside = (near for near in (at - 1, at + 1) if not passage[min(at, near)].closing)
            has_neighbour = any(passage[near].key in self._known for near in beside)
            if is_proper or not is_common(part):
                return mark
            # A name such as Will or Main is also an everyday word.
            if not is_frequent(part) and (mark == NAME or has_neighbour or passage.is_capitalized(at)):
                return mark
            if passage.is_capitalized(at) and (has_neighbour or passage[at].closing):
                return mark
        return None


def awaits_model(passage: Passage, at: int) -> bool:
    """Whether only the entity model can clear the word."""
    key = passage[at].key
    if key in WEEKDAYS or not _PARTS.search(key) or is_number(key) or key.startswith("i'"):
        return False
    if passage.is_capitalized(at):
        return not (passage.opens_sentence(at) and is_frequent(key) and key not in _AMBIGUOUS)
    if is_frequent(key):
        return False
    before = passage[at - 1]
    follows_name = passage.is_capitalized(at - 1) and not (before.closing or is_frequent(before.key))
    is_led_up_to = before.key in ("in", "from", "with", "is", "it's", "i'm", "hi", "hello", "thanks")
    return follows_name or not (passage.is_cased and is_common(key)) or is_led_up_to


def _parts(key: str) -> list[str]:
    """Of "Smith-Jones's" or "ann.lee@example.com", the runs of letters."""
    return _PARTS.findall(key.removesuffix("'s")) if "'" not in key or not is_frequent(key) else []


def _may_be_name(passage: Passage, at: int, labels: Mapping[str, str]) -> bool:
    """The labels go by spelling, and "Will" says nothing of "will"."""
    key = passage[at].key
    is_likely = key in _AMBIGUOUS or labels.get(passage[at + 1].key) in _MARKS
    return not is_frequent(key) or passage.is_capitalized(at) or (not passage.is_cased and is_likely)


def _follows_name_is(passage: Passage, at: int) -> bool:
    before = [key for key in passage.keys(at - 4, at) if key not in FILLERS]
    return before[-2:] in (["name", "is"], ["surname", "is"]) or before[-1:] == ["name's"]


def _answered(passage: Passage, start: int) -> range:
    """A sentence of a few words that begins or goes on here, after "what is your name?"."""
    end = start + 1
    while not passage[end - 1].closing and end < passage.own.stop:
        end += 1
    keys = set(passage.keys(start, end)) - _AMBIGUOUS
    is_short = end - start <= _MOST_WORDS and not any(is_function_word(key) or key in _THANKS for key in keys)
    if not (is_short and (passage.opens_sentence(start) or passage[start - 1].key in ("it's", *FILLERS))):
        return range(0)
    asked = passage.question_before(start)
    is_asked = not {"name", "surname"}.isdisjoint(asked[-2:]) and not {"your", "maiden", "last"}.isdisjoint(
        asked
    )
    return range(start, end if is_asked else start)


def _introduced(passage: Passage, start: int) -> Iterator[int]:
    """The name that begins here after "my name is", "this is" or a title."""
    before = passage[start - 1]
    is_sure = _follows_name_is(passage, start) or before.key in ("mr", "mrs", "mister")
    is_introduced = (passage[start - 2].key, before.key) in _INTRODUCTIONS or before.key == "i'm"
    is_introduced = (is_introduced or before.key in _TITLES) and not passage.opens_sentence(start)
    if not (is_sure or is_introduced or before.key in ("dr", "ms")):
        return
    for at in range(start, min(start + _MOST_WORDS, passage.own.stop)):
        key = passage[at].key
        if (
            key in FILLERS
            or key in _TITLES
            or key in ("spelled", "spelt")
            or (not is_sure and key in WEEKDAYS | MONTHS)
        ):
            return
        is_unusual = not is_frequent(key) or (at == start and key in _AMBIGUOUS)
        if not (passage.is_capitalized(at) or (is_sure and is_unusual and at < start + 2)):
            return
        yield at
        if passage[at].closing and len(key) > 1:
            return


def _addressed(passage: Passage, at: int) -> Iterator[int]:
    """A street's name, or a town's in an address. Both are often made of everyday words."""
    key = passage[at].key
    if key in STREETS and (passage.is_capitalized(at) or key in SURE_STREETS):
        start = at
        while at - start < _MOST_WORDS and start > passage.own.start and _is_proper(passage, start - 1):
            start -= 1
        if start < at and (passage.is_capitalized(start) or is_number(passage[start - 1].key)):
            yield from range(start, at + 1)
    elif passage[at - 1].key == "in" and not _ADDRESS.isdisjoint(passage.keys(at - 8, at)):
        for each in range(at, min(at + _MOST_WORDS, passage.own.stop)):
            if (
                is_frequent(passage[each].key)
                or is_number(passage[each].key)
                or passage[each + 1].key == "of"
            ):
                return
            yield each
            if passage[each].closing:
                return


def _is_proper(passage: Passage, at: int) -> bool:
    token = passage[at]
    if token.closing or is_number(token.key):
        return False
    return not is_frequent(token.key) or (passage.is_capitalized(at) and not passage.opens_sentence(at))
