"""Weighs a row's reading as dictated symbols against the words of its first pass, phrase by phrase."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise
from typing import NamedTuple

from tutti_server.models.parakeet.steering.lexicon import DIGITS, Lexicon
from tutti_server.models.parakeet.steering.symbols import Reading
from tutti_server.models.parakeet.words import Token, Vocabulary


class Odds(NamedTuple):
    """In nats: how much less likely than the first pass's words the model may find symbols in their place."""

    word: float
    reply: float
    #: Where the first pass has nothing.
    gap: float


EXPECTED = Odds(word=7.0, reply=5.5, gap=7.0)
#: Without `expect`: beside other digits, and for a word that is the whole row.
IN_RUN, ALONE = Odds(word=7.0, reply=4.0, gap=7.0), Odds(word=2.0, reply=-math.inf, gap=-math.inf)
#: For a word of any language that is repeated. It only has to be counted.
REPEATED = Odds(word=2.0, reply=-math.inf, gap=7.0)
#: The same for each further symbol, since even a clear one has some doubt.
FURTHER_SYMBOL = 1.5
#: The reward for a symbol that the first pass was sure of.
AGREEMENT = 5.0
#: A phrase with two words this sure stays, and without `expect`, so does one such word.
SURE = 0.9
#: How much likelier a symbol is for being expected. Its confidence counts that.
EXPECTED_GAIN = 20.0

#: What people say instead of dictating, or in the middle of it.
_REPLY = re.compile(
    r"yes|yeah|yep|yup|yay|no|nope|ok(ay)?|right|sure|sorry|what|wait|stop|please|help|hello|hey|hi|bye|thanks?"
    r"|um|uh|h?mm"
)
#: These say what the symbols are, so they never make way for one.
_NUMBER_WORD = re.compile(
    r"double|triple|ten|eleven|twelve|\w+teen|(twen|thir|for|fif|six|seven|eigh|nine)ty.*|hundred|thousand"
    r"|first|second|third|(four|fif|six|seven|eigh|nin)th|point|dot|dash|hyphen|underscore|plus|.*\d(st|nd|rd|th)"
)
_LETTERS = re.compile(r"\w+")
_THRICE = re.compile(r"\b([^\W\d]+)(?:[,.]? \1\b){2}")
_LONG_NUMERAL = re.compile(r"(\d-?){5}")


class Word(NamedTuple):
    #: Without its punctuation.
    text: str
    tokens: list[Token]
    spoken: list[Token]

    @property
    def end_frame(self) -> int:
        return self.spoken[-1].frame + max(self.spoken[-1].frames, 1)

    @property
    def confidence(self) -> float:
        return min(token.probability for token in self.spoken)


def words_of(tokens: Sequence[Token], vocabulary: Vocabulary) -> list[Word]:
    return [
        Word(vocabulary.text(group).strip(".,?!:-"), group, vocabulary.spoken(group))
        for group in vocabulary.groups(tokens)
    ]


def may_be_dictated(text: str) -> bool:
    """False for most rows that `unexpected_odds` would pass over, and far cheaper than their words."""
    runs = _LETTERS.findall(text.lower())
    return len(text.split()) < 2 or not set(runs).isdisjoint(DIGITS) or bool(_LONG_NUMERAL.search(text))


def repeated_word(text: str) -> str | None:
    found = _THRICE.search(text.lower())
    return found[1] if found else None


def unexpected_odds(words: Sequence[Word], language: str | None) -> Odds | None:
    """For a row without `expect`, whose first pass may show that digits are being dictated all the same."""
    if language not in (None, "en"):
        return None
    texts = [word.text.lower() for word in words]
    if any(a in DIGITS and b in DIGITS for a, b in pairwise(texts)):
        return IN_RUN
    if language and any(map(_LONG_NUMERAL.search, texts)):
        return IN_RUN
    return ALONE if language and len(words) == 1 and words[0].confidence < SURE else None


@dataclass
class _Place:
    """A word of the first pass, or a gap between two, and the reading's symbols there, by index."""

    word: Word | None
    symbols: list[int]


@dataclass(frozen=True)
class Dictation:
    lexicon: Lexicon
    words: Sequence[Word]
    odds: Odds
    #: In lower case.
    hinted: frozenset[str]

    def rewards(self) -> dict[tuple[str, int], float]:
        """For agreeing with the first pass, which knows all that went before, and is mostly right."""
        return {
            (symbol, word.tokens[0].frame + shift): AGREEMENT * word.confidence
            for word in self.words
            if (symbol := self.lexicon.symbols.get(word.text)) and (symbol != "oh" or len(self.words) > 1)
            for shift in (0, 1)
        }

    def merge(self, reading: Reading) -> list[Token]:
        if not reading.symbols:
            return [token for word in self.words for token in word.tokens]
        phrases = [list(places) for _, places in groupby(self._places(reading), self._kind)]
        taken = [self._kind(phrase[0]) != "fixed" and self._yields(phrase, reading) for phrase in phrases]
        tokens: list[Token] = []
        for is_taken, run in groupby(zip(taken, phrases, strict=True), lambda pair: pair[0]):
            places = [place for _, phrase in run for place in phrase]
            # The "one" of "which one" is no dictation.
            is_dictated = is_taken and (all(taken) or sum(place.word is not None for place in places) > 1)
            for place in places:
                if is_dictated:
                    tokens += self._written(place, reading, is_first=not tokens)
                elif place.word:
                    tokens += place.word.tokens
        return tokens

    def _places(self, reading: Reading) -> list[_Place]:
        """In order of time. Each gap's symbol has a place of its own."""
        places = [(word.tokens[0].frame, _Place(word, [])) for word in self.words]
        gaps = []
        for index, symbol in enumerate(reading.symbols):
            first, end = symbol.first_frame, symbol.end_frame
            overlaps = [min(end, word.end_frame) - max(first, word.tokens[0].frame) for word in self.words]
            if max(overlaps, default=0) > 0:
                places[overlaps.index(max(overlaps))][1].symbols.append(index)
            else:
                gaps.append((first, _Place(None, [index])))
        return [place for _, place in sorted(places + gaps, key=lambda pair: pair[0])]

    def _kind(self, place: _Place) -> str:
        if not place.word:
            return "gap"
        text = place.word.text
        if text in self.lexicon.symbols:
            return "symbol"
        is_sure = self.odds is not EXPECTED and place.word.confidence >= SURE and not text[-1:].isdigit()
        is_fixed = is_sure or not text or text.lower() in self.hinted or _NUMBER_WORD.fullmatch(text.lower())
        return "fixed" if is_fixed else "other"

    def _yields(self, phrase: list[_Place], reading: Reading) -> bool:
        """Whether the reading is to be believed in this phrase."""
        kind, words = self._kind(phrase[0]), [place.word for place in phrase if place.word]
        symbols = [index for place in phrase for index in place.symbols]
        if kind == "symbol":
            return True
        if not symbols or 2 * len(symbols) < len(words) or sum(word.confidence >= SURE for word in words) > 1:
            return False
        # Any vowel passes for "oh", even a baby's.
        if all(reading.symbols[index].text == "oh" for index in symbols):
            return False
        is_plain = any(
            _REPLY.fullmatch(text.lower()) or text[-1].isdigit() or len(text) == 1 for text, _, _ in words
        )
        allowed = self.odds.gap if kind == "gap" else self.odds.reply if is_plain else self.odds.word
        doubt = -sum(math.log(max(token.probability, 1e-9)) for word in words for token in word.spoken)
        return reading.cost(symbols[0], symbols[-1]) <= doubt + allowed + FURTHER_SYMBOL * (len(symbols) - 1)

    def _written(self, place: _Place, reading: Reading, *, is_first: bool) -> Iterator[Token]:
        """The place's symbols, with the word's own case and punctuation as far as they fit."""
        word = place.word
        for index in place.symbols:
            symbol, confidence = reading.symbols[index], self._confidence(reading, index)
            if word and len(place.symbols) == 1 and self.lexicon.symbols.get(word.text) == symbol.text:
                least = confidence if self.odds is not IN_RUN else 0.0
                yield from (each._replace(probability=max(each.probability, least)) for each in word.tokens)
                return
            text = symbol.text.title() if is_first and index == place.symbols[0] else symbol.text
            frames = symbol.end_frame - symbol.first_frame
            yield from (
                Token(each, symbol.first_frame, frames, confidence) for each in self.lexicon.tokenize(text)
            )
        if word and place.symbols:
            yield from word.tokens[word.tokens.index(word.spoken[-1]) + 1 :]

    def _confidence(self, reading: Reading, index: int) -> float:
        probability = math.exp(-max(reading.cost(index, index), 0.0))
        gain = EXPECTED_GAIN if self.odds is EXPECTED and reading.symbols[index].text != "oh" else 1.0
        return gain * probability / (gain * probability + 1 - probability)
