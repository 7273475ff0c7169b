"""Finds a segment's own words in a row that begins with earlier speech. The seam is where the two meet.

Word times alone cannot do that. The model may write one numeral for words on both sides, as "250" for "two
hundred" and "fifty", and a cut may fall inside a word that the earlier final has or lacks.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

from tutti.events import Word
from tutti_server.recognition.splice import DIGIT_WORDS, is_numeral, shared, spelling

#: A word that ends this long after speech has begun holds some of that speech.
_REACH_S = 0.08
#: Speech this long before the first word may hold a word that the model left out.
_UNWRITTEN_S = 0.4
_GUESS_CONFIDENCE = 0.8
_DIGITS = DIGIT_WORDS | {"oh": "0", "o": "0"}
_DIGIT_STRING = re.compile(r"(\d[\d-]*\d)([.,?!]?)")


def is_clean(context: Sequence[Word], own: Sequence[Word], written: Word | None, onset_s: float) -> bool:
    """Whether the words divide where the speech does, after a pause. `written` ended the earlier finals."""
    if not own or own[0].start > onset_s + _UNWRITTEN_S:
        return False
    if context and written and spelling(context[-1]) == spelling(written):
        return True
    reaches_over = bool(context) and context[-1].end > onset_s + _REACH_S
    return not reaches_over and not any(map(is_numeral, [*context[-1:], own[0]]))


def mended(own: Sequence[Word], alone: Sequence[Word]) -> list[Word]:
    """The segment's words as decoded alone, up to the first that its row with context also has."""
    if not (pairs := shared(alone, own)):
        return list(alone or own)
    i, j = pairs[0]
    return [*alone[:i], *own[j:]] if i or not j or is_numeral(own[j - 1]) else list(own)


def after_cut(written: Sequence[Word], row: Sequence[Word], cut_s: float) -> list[Word] | None:
    """The row's words that follow those written before a cut in running speech.

    None if the cut lies in a numeral that cannot be divided, as "250" after "two hundred".
    """
    old, new = _in_digits(written), _in_digits(row)
    pairs = shared([unit for _, unit in old], [unit for _, unit in new])
    i, j = pairs[-1] if pairs else (-1, -1)
    rest = new[j + 1 :]
    if unmatched := [unit for _, unit in old[i + 1 :]]:
        # The earlier final has other words here. A word that was cut through is written again, whole.
        rest = [
            (at, unit) for at, unit in rest if unit.end > cut_s + _REACH_S or unit.start >= unmatched[-1].end
        ]
        if rest and is_numeral(row[rest[0][0]]) and row[rest[0][0]].start < unmatched[-1].end:
            return None
    return [_rejoined(row[at], [unit for _, unit in run]) for at, run in groupby(rest, lambda pair: pair[0])]


def may_be_half_a_digit(words: Sequence[Word]) -> bool:
    """Whether the last word before a cut in loud speech is a guess that would change a number.

    Any other guess is written, since the speaker may have let go of a talk button, and nothing will follow.
    """
    in_number = any(is_numeral(word) or spelling(word) in _DIGITS for word in words[-2:-1])
    return in_number and words[-1].confidence < _GUESS_CONFIDENCE


def _in_digits(words: Sequence[Word]) -> list[tuple[int, Word]]:
    """Each digit as a word of its own, however it was written, with the index of its word."""
    units = []
    for at, word in enumerate(words):
        found = _DIGIT_STRING.fullmatch(word.word)
        parts = list(found[1].replace("-", "")) if found else [_DIGITS.get(spelling(word), word.word)]
        step = (word.end - word.start) / len(parts)
        units += [
            (at, replace(word, word=part, start=word.start + n * step, end=word.start + (n + 1) * step))
            for n, part in enumerate(parts)
        ]
    return units


def _rejoined(word: Word, units: Sequence[Word]) -> Word:
    """What is left of a word, of which these are the last units."""
    if units[0].start == word.start or not (found := _DIGIT_STRING.fullmatch(word.word)):
        return word
    return replace(word, word="".join(unit.word for unit in units) + found[2], start=round(units[0].start, 3))
