"""Finds spelled letters and e-mail addresses."""

import re
from collections.abc import Set
from itertools import groupby

from tutti_server.text.redaction.numbers import has_cue
from tutti_server.text.redaction.passage import FILLERS, Passage, is_common, is_frequent, is_function_word
from tutti_server.text.rules.emails import PROVIDERS, SIGNS
from tutti_server.text.rules.lexicon import REPEATS, words
from tutti_server.text.rules.reader import EDGE
from tutti_server.text.rules.redaction import is_any_number

_JOINED_LETTERS = re.compile(r"([a-z]|[a-z]{2}-[a-z])([-.][a-z])+('s)?")
_NOT_SPELLED = words("a.m p.m u.s u.k e.g i.e o.k ok am pm covid")
#: The radio alphabet, and letters as a model writes their names.
_LETTER_NAMES = words("""
    alpha alfa bravo charlie delta echo foxtrot golf hotel india juliet juliett kilo lima mike november oscar
    papa quebec romeo sierra tango uniform victor whiskey whisky x-ray yankee zulu
    ay bee cee dee ee eff gee aitch jay kay el em en pee cue ar ess tee vee ex zed zee
    """)
#: These are letters only between two others.
_HOMOPHONES = words("oh are you why see sea be tea eye and")
_ASKING = words("spell spelled spelt spelling name surname initial initials letter letters that's")
_ARTICLES = words("a an the my your our his her their any")
_PRONOUNS = words("me us it you him her them")
_DOMAIN = re.compile(r"([\w-]+\.)+[a-z]{2,}")
_ENDINGS = words("com org net edu gov info biz io ai co dev app me us uk ca au nz ie in de fr es it nl eu")
_MAIL = words("email e-mail email's e-mail's emails mail username")
_BEFORE_ADDRESS = FILLERS | words("is it's that's it would be address please for you sure yes yeah okay so")
#: The most words on either side of an address's "at".
_PART_WORDS = 8


def spelled_letters(passage: Passage, hidden: Set[int]) -> set[int]:
    """`hidden` has the words that are known to belong to identifiers, earlier ones too."""
    found: set[int] = set()
    for is_letters, group in groupby(passage.own, lambda at: _letters(passage, at) > 0):
        run = list(group)
        start, end = run[0], run[-1] + 1
        if is_letters and _is_spelled(passage, start, end, start - 1 in hidden or end in hidden):
            found.update(run)
    for at in passage.own:
        # "B as in boy", "B for Bravo", "B, Bravo".
        key, after = passage[at].key, passage[at + 1].key
        link = 2 if passage.keys(at + 1, at + 3) == ["as", "in"] else after == "for"
        is_capital = _is_plain_letter(key) and passage[at].body.isupper()
        link = link or (is_capital and after == "like")
        is_letter = len(key) == 1 and passage[at + link + 1].key.startswith(key)
        is_pair = is_capital and passage.is_capitalized(at + 1)
        if (is_letter and (link or is_pair)) or (link == 2 and has_cue(passage, at)):
            found.update(range(at, at + link + 2))
    return found & set(passage.own)


def _letters(passage: Passage, at: int) -> int:
    """How many letters the word may spell."""
    token = passage[at]
    key = token.key.rstrip("-")
    if key in _NOT_SPELLED:
        return 0
    if key in REPEATS or key == "capital":
        return len(passage[at + 1].key) == 1 and passage[at + 1].key.isalpha()
    if _JOINED_LETTERS.fullmatch(key):
        return len(key) // 2 + 1
    if key.replace("-", "").isalpha() and token.body.isupper() and passage.is_cased:
        return len(key)
    if key in _HOMOPHONES:
        sides = (passage.keys(at - 2, at)[::-1], passage.keys(at + 1, at + 3))
        nearest = (next((each for each in side if each not in _HOMOPHONES), "") for side in sides)
        return all(map(_is_plain_letter, nearest))
    return key in _LETTER_NAMES or (len(key) == 1 and key.isalpha())


def _is_plain_letter(key: str) -> bool:
    return len(key) == 1 and key.isalpha() and key not in "ai"


def _is_spelled(passage: Passage, start: int, end: int, is_beside_identifier: bool) -> bool:
    keys, is_bare = passage.keys(start, end), passage.is_bare(start, end)
    if set(keys) <= {"a", "i"} and len(keys) < 3 + (len(set(keys)) == 1):
        # These are words, unless they stand alone.
        is_alone = passage[end - 1].closing or passage[end] is EDGE or passage[start].body == "A"
        return bool(is_alone) and (is_beside_identifier or has_cue(passage, start) or keys == ["a"] * is_bare)
    if set(keys) <= _LETTER_NAMES | {"a", "i"}:
        return sum(key in _LETTER_NAMES for key in keys) > 1 or is_beside_identifier
    others = [key for key in keys if key not in ("a", "i")]
    # "A N A" spells a word, and "I d I did" is a false start.
    is_word = (
        len(keys) > 2 and len(others[0]) == 1 and not (passage.is_cased and _has_small(passage, start, end))
    )
    if is_bare or is_beside_identifier or len(others) > 1 or is_word:
        return True
    if _JOINED_LETTERS.fullmatch(others[0].rstrip("-")):
        return True
    # One letter, or one word in capitals, which is more often "vitamin D" or "an ECG".
    before = passage.keys(start - 6, start)
    if keys[0] == "a" or passage[start - 1].key in _ARTICLES:
        return len(others[0]) == 1 and "with" in passage.keys(start - 2, start)
    is_asked_for = not _ASKING.isdisjoint(before)
    is_stated = has_cue(passage, start) and passage[start - 1].key in ("is", "it's")
    is_repeated = any(passage[at].body == others[0].capitalize() for at in range(start - 6, start))
    return is_asked_for or is_stated or len(others[0]) > 4 or is_repeated


def _has_small(passage: Passage, start: int, end: int) -> bool:
    return any(passage[at].body.islower() for at in range(start, end))


def email_addresses(passage: Passage, hidden: Set[int]) -> set[int]:
    """Also the parts of one that is said across several finals."""
    found: set[int] = set()
    for at in passage.own:
        key, before, after = passage[at].key, passage[at - 1].key, passage[at + 1].key
        if "@" in key or (key == "at" and (_domain_end(passage, at + 1) or after in PROVIDERS)):
            found.update(
                range(_name_start(passage, at), _domain_end(passage, at + 1) or _host_end(passage, at))
            )
        elif key.partition(".")[0] in PROVIDERS and "." in key:
            # Its "at" was misheard.
            found.update(range(_name_start(passage, at), at + 1))
        elif key in ("dot", "underscore") and before not in _ARTICLES and not passage[at].ends_sentence:
            found.update(range(_name_start(passage, at), at + 2))
        elif _DOMAIN.fullmatch(key) and (
            at - 1 in hidden or before == "at" or key.rpartition(".")[2] not in _ENDINGS
        ):
            found.update([at] if len(key.partition(".")[0]) > 1 or at - 1 in hidden else [])
        elif _goes_on(passage, at, at - 1 in hidden or at - 1 in found):
            found.update(range(at, _host_end(passage, at)))
        if _starts_address(passage, at):
            found.update(range(at, _sentence_end(passage, at)))
    return found & set(passage.own)


def _goes_on(passage: Passage, at: int, follows_hidden: bool) -> bool:
    """Whether the word may be the next part of an address that was announced and has not ended."""
    key, is_ended = passage[at].key, passage[at - 1].key.rpartition(".")[2] in _ENDINGS | PROVIDERS
    is_part = key == "at" or not (is_frequent(key) or is_ended)
    is_part &= follows_hidden or (not is_common(key) and passage.is_bare(at, at + 1))
    return is_part and not _MAIL.isdisjoint(passage.keys(at - 2 * _PART_WORDS, at))


def _starts_address(passage: Passage, at: int) -> bool:
    """After "my email is", or as the answer to "what is your email address?"."""
    if passage[at].key in FILLERS or (is_frequent(passage[at].key) and len(passage[at].key) > 1):
        return False
    start = at
    while at - start < _PART_WORDS and passage[start - 1].key in _BEFORE_ADDRESS:
        start -= 1
    is_stated = any(key in ("is", "be") or key.endswith("'s") for key in passage.keys(start - 1, at))
    is_stated |= passage.keys(start - 3, start - 1) == ["and", "your"] and passage.opens_sentence(at)
    is_stated |= any("?" in passage[each].closing for each in range(start - 1, at))
    return passage[start - 1].key in _MAIL and is_stated and passage[at].key != "i"


def _sentence_end(passage: Passage, at: int) -> int:
    for end in range(at + 1, at + 2 * _PART_WORDS):
        last = passage[end - 1]
        if (last.ends_sentence and len(last.key) > 1) or (passage[end].key in ("and", "but", "so", "if")):
            return end
        if _DOMAIN.fullmatch(last.key.rpartition("@")[2]) and last.key.rpartition(".")[2] in _ENDINGS:
            return end
    return end


def _name_start(passage: Passage, at: int) -> int:
    """Where the words begin that may be the part before the "at"."""
    start = at
    while at - start < _PART_WORDS and start > passage.own.start:
        token = passage[start - 1]
        is_part = token.key in SIGNS or passage[start].key in SIGNS or is_any_number(token)
        is_part |= len(token.key) == 1 or (passage[start].key == "at" and token.key[2:] != "")
        is_part |= token.key == "will" or (token.key == "at" and passage[start - 2].key not in _PRONOUNS)
        if not is_part and (is_function_word(token.key) or token.key in _MAIL | _BEFORE_ADDRESS):
            break
        start -= 1
    return start


def _domain_end(passage: Passage, start: int) -> int | None:
    """The end of "example dot co dot uk" or "my firm.com", if one begins here."""
    end = None
    if passage[start].key in ("the", "our", "your"):
        return None
    for at in range(start, start + _PART_WORDS):
        key = passage[at].key
        if _DOMAIN.fullmatch(key) or (key in _ENDINGS and passage[at - 1].key == "dot"):
            end = at + 1
        elif key != "dot" and (end or passage[at].ends_sentence or (at > start + 2 and len(key) > 1)):
            break
    return end


def _host_end(passage: Passage, at: int) -> int:
    return at + 1 + (passage[at].key in ("at", "@"))
