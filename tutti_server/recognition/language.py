"""Weighs the evidence for a segment's language: its words, a model that listens, and the source's past.

Scores are log-odds, in nats.
"""

import math
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from tutti_server.models.common.word_lists import COMMON_FREQUENCY, common_words_of

#: For the language that the source has been speaking.
USUAL_ODDS = 3.0
#: English is the likeliest language of a stray word. Spoken Hindi and Urdu sound alike, and Hindi has about
#: two and a half times the speakers.
_PRIOR_ODDS = {"en": 1.0, "hi": 0.9}
#: What a word counts for in a language whose list lacks it.
_UNLISTED_FREQUENCY = COMMON_FREQUENCY / 10
#: Words of which a model was unsure say at most this much against a language.
_MOST_WORD_ODDS = 2.0
#: The odds that another model's language needs: always, and more for words that are sure and real. A strong
#: accent sounds like the speaker's first language, but still gives real words.
_OTHER_MODEL_ODDS, _REAL_WORDS_ODDS = 1.5, 9.0
_LEAST_PROBABILITY = 1e-6
_LETTERS = re.compile(r"[^\W\d_]+(?:'[^\W\d_]{1,2}\b)?")


@dataclass(frozen=True)
class Reading:
    """What a text says of its language."""

    words: Sequence[str]
    scores: Mapping[str, float]
    #: The share of its words that are common ones in its likeliest language.
    listed_share: float

    @classmethod
    def of(cls, text: str, codes: Collection[str]) -> "Reading":
        """Naive Bayes over word frequencies. Numerals say nothing."""
        lettered = (word for word in text.casefold().split() if not any(map(str.isdigit, word)))
        words = _LETTERS.findall(" ".join(lettered))
        lists = {code: common_words_of(code) if words else {} for code in sorted(codes)}
        scores = {
            code: sum(math.log(listed.get(word, _UNLISTED_FREQUENCY)) for word in words)
            for code, listed in lists.items()
        }
        best = max(scores, key=scores.__getitem__)
        share = sum(word in lists[best] for word in words) / len(words) if words else 1.0
        return cls(words, {code: score - scores[best] for code, score in scores.items()}, share)

    def is_all_in(self, code: str) -> bool:
        return all(word in common_words_of(code) for word in self.words)

    def likeliest(self, usual: str | None) -> tuple[str, float]:
        """The language and its probability."""
        return _likeliest(self.scores, usual)


def identified(
    heard: Sequence[tuple[str, float]],
    usual: str | None,
    reading: Reading | None = None,
    confidence: float = 0,
) -> tuple[str, float]:
    """The language and its probability, from what a model heard, and from another's words in `reading`."""
    own = reading.scores if reading else {}
    probabilities = dict.fromkeys(own, 0.0) | dict(heard)
    scores = {code: math.log(max(each, _LEAST_PROBABILITY)) for code, each in probabilities.items()}
    others = {code: score for code, score in scores.items() if code not in own}
    if reading and others:
        needed = _OTHER_MODEL_ODDS + _REAL_WORDS_ODDS * (confidence * reading.listed_share) ** 2
        usual_odds = USUAL_ODDS * ((usual in others) - (usual in own))
        if _total(others) - _total({code: scores[code] for code in own}) + usual_odds > needed:
            return _likeliest(others, usual)
    return _likeliest(
        {code: scores[code] + max(own[code], -_MOST_WORD_ODDS) for code in own} or others, usual
    )


def _likeliest(scores: Mapping[str, float], usual: str | None) -> tuple[str, float]:
    weighed = {
        code: score + _PRIOR_ODDS.get(code, 0.0) + USUAL_ODDS * (code == usual)
        for code, score in scores.items()
    }
    best = max(weighed, key=weighed.__getitem__)
    return best, math.exp(weighed[best] - _total(weighed))


def _total(scores: Mapping[str, float]) -> float:
    top = max(scores.values())
    return top + math.log(sum(math.exp(score - top) for score in scores.values()))
