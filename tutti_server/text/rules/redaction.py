"""Replaces every English number with a mark. Where a word may be a number, it is taken for one."""

import re
import unicodedata

from tutti_server.text.rules.lexicon import CARDINALS, DECADES, OH, ORDINALS, REPEATS, words
from tutti_server.text.rules.marks import NUMBER
from tutti_server.text.rules.reader import EDGE, Reader, Rewrite, Token

_NAMES = {*CARDINALS, *ORDINALS, *DECADES} | words("naught nil niner fourty ninty dozen zeroth lakh crore")
_NAME = "|".join(sorted(_NAMES))
#: Also "sixes", "tenfold", and words that a model ran together, such as "fiveohfive".
_SPELLED = re.compile(rf"(?!seconds$)(double|triple|oh)*({_NAME})({_NAME}|oh|and)*(e?s|fold|ish|some)?")
_ROMAN = re.compile(r"(?=..)X{0,3}(IX|IV|V?I{0,3})")
#: Parts of a number when they stand beside one.
_BESIDE = OH | set(REPEATS) | words("ohs o's half quarter quarters")
#: How a model mishears digits. They count between two numbers, or at the end of one.
SOUNDALIKES = words("to too tu for fore won juan ate tree free sex sics nein owe")
_FILLERS = words("uh uhh uhm um umm er erm ah eh")
_LINKS = SOUNDALIKES | _FILLERS | words("point dot dash")


def redact(reader: Reader, at: int) -> Rewrite | None:
    end = at
    while reader[end].key in _BESIDE or (end > at and reader[end].key in _FILLERS):
        end += 1
    if not is_any_number(reader[end]):
        return _without_number(reader, at, end)
    while True:
        while is_any_number(reader[end]) or reader[end].key in _BESIDE:
            end += 1
        after = end
        while reader[after].key in _LINKS or (reader[after].key, reader[after - 1].key) == ("and", "hundred"):
            after += 1
        if after == end:
            break
        if is_any_number(reader[after]) or reader[after].key in _BESIDE:
            end = after
            continue
        while after > end and reader[after - 1].key in _FILLERS:
            after -= 1
        if after > end and reader[after - 1].key in SOUNDALIKES and not reader.joined(after):
            end = after
        break
    return reader.merge(at, end, NUMBER)


def _without_number(reader: Reader, at: int, end: int) -> Rewrite | None:
    """Zeros alone: "double oh", "oh oh", or a last "oh", whose number may go on after a pause."""
    keys = [reader[index].key for index in range(at, end) if reader[index].key not in _FILLERS]
    is_spelled = keys == ["o"] and len(reader[at - 1].key) == 1
    if OH & set(keys) and not is_spelled and (len(keys) > 1 or reader[end] is EDGE):
        return reader.merge(at, end, NUMBER)
    return reader.keep(at, end) if keys else None


def may_become_number(text: str) -> bool:
    """Whether a partial's last word may be the start of a number, or of a number's name."""
    key = Token.of(text).key
    return key in _BESIDE or key in _LINKS or (len(key) > 1 and any(name.startswith(key) for name in _NAMES))


def is_any_number(token: Token) -> bool:
    """Whether the word may be one, in any of the ways in which a model writes them."""
    if any(character.isnumeric() for character in token.body) or _ROMAN.fullmatch(token.body):
        return True
    letters = [each for each in unicodedata.normalize("NFKD", token.key) if not unicodedata.combining(each)]
    # A multilingual model can write an English number in Cyrillic or Greek, which cannot be checked.
    if any(each.isalpha() and not unicodedata.name(each, "").startswith("LATIN") for each in letters):
        return True
    if "@" in token.key and re.search(_NAME, token.key):
        return True
    parts = re.findall("[a-z]+", "".join(letters))
    is_zeros = len(parts) > 1 and parts[-1] in OH and all(part in OH or part in REPEATS for part in parts)
    return is_zeros or any(map(_SPELLED.fullmatch, parts))
