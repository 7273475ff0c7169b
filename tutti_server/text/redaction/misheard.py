"""Finds the words from which a misheard digit could still be read: "Tree, five" for 3 5."""

from collections.abc import Set

from tutti_server.text.redaction.passage import FILLERS, Passage, is_common
from tutti_server.text.rules.lexicon import words
from tutti_server.text.rules.reader import EDGE
from tutti_server.text.rules.redaction import SOUNDALIKES

#: Everyday words that are a sound away from a digit. They count only where no sentence has a place for them.
_RHYMES = words("""
    hero nero zeros when wan on run do through thee far fall floor fire fine file hive life sick sticks heaven
    evan eat hey hate aid eighth night nice line mine none no
    """)
#: One word is too little to tell a language by, and a model may write an English digit as one of these.
_FOREIGN_DIGITS = words("""
    cero uno dos tres cuatro cinco seis siete ocho nueve zéro deux trois quatre cinq sept huit neuf
    null eins zwei drei vier fünf sechs sieben acht neun tre quattro cinque sei sette otto nove
    dois três quatro sete oito nul twee drie vijf zes zeven negen
    """)
#: These lead up to a number, and sound like no digit.
_LEADS = words("is it's was my the that's and number code dollars")
#: A word is unsure under this confidence; in a final that is mostly digits, under the second, or if
#: it is rare, the third.
_UNSURE, _UNSURE_AMONG_DIGITS, _RARE_AMONG_DIGITS = 0.5, 0.7, 0.85
#: With no number beside it, a rare word must be this unsure.
_GUESSED = 0.3
_GROUP_WORDS = 4


def misheard_digits(passage: Passage, hidden: Set[int]) -> set[int]:
    """The words that go with the `hidden` ones, which may be earlier words, or that may be digits alone."""
    if _is_group(passage):
        return set(passage.own) - hidden
    gone = set(hidden)
    among_digits = 2 * sum(at in hidden for at in passage.own) >= len(passage.own)
    for order, step in ((passage.own, 1), (passage.own[::-1], -1)):
        for at in order:
            is_beside = at - step in gone or (passage[at - step].key in FILLERS and at - 2 * step in gone)
            if at not in gone and is_beside and _may_be_digit(passage, at, step, gone, among_digits):
                gone.add(at)
    return gone - hidden


def sounds_like_digit(key: str) -> bool:
    return key in SOUNDALIKES or key in _FOREIGN_DIGITS


def _is_group(passage: Passage) -> bool:
    """Whether the segment may be a group of digits of which none was heard right."""
    signs = [
        sounds_like_digit(passage[at].key)
        or (passage.words[at].confidence < _GUESSED and not is_common(passage[at].key))
        for at in passage.own
    ]
    rest = (at for at, is_sign in zip(passage.own, signs, strict=True) if not is_sign)
    return (
        len(signs) <= _GROUP_WORDS
        and any(signs)
        and all(passage.words[at].confidence < _UNSURE for at in rest)
    )


def _may_be_digit(passage: Passage, at: int, step: int, gone: Set[int], among_digits: bool) -> bool:
    """The hidden word is at `at - step`."""
    token, beyond = passage[at], passage[at + step]
    if token.key in _LEADS or token.key in FILLERS:
        return False
    if passage.words[at].confidence < (_UNSURE_AMONG_DIGITS if among_digits else _UNSURE):
        return True
    if among_digits and not is_common(token.key) and passage.words[at].confidence < _RARE_AMONG_DIGITS:
        return True
    is_edge = at + step not in passage.own or bool((token if step > 0 else beyond).closing)
    is_loose = is_edge or at + step in gone or beyond.key in ("is", "it's") or sounds_like_digit(beyond.key)
    if token.key in _RHYMES:
        is_doubted = is_loose and passage.words[at].confidence < _RARE_AMONG_DIGITS
        return is_doubted or at + step in gone or (among_digits and is_loose and beyond is EDGE)
    return sounds_like_digit(token.key) and (is_loose or token.key not in ("to", "for", "too", "free"))
