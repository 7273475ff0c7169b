"""Text as a search compares it: without case, accents or punctuation, in any script.

The index stores these terms. A change here needs a migration that has every job indexed again.
"""

import re
import unicodedata
from functools import lru_cache

from tutti import scripts

#: Accents, Hebrew's and Arabic's vowel points, Arabic's stretching stroke, and variation selectors.
_OPTIONAL = re.compile("[\u0300-\u036f\u0591-\u05bd\u05bf-\u05c7\u0640\u064b-\u065f\u0670\ufe00-\ufe0f]")
#: Letters whose stroke or missing dot is no separate mark in Unicode, and ligatures.
_PLAIN = str.maketrans(
    {"\u0131": "i", "\u0111": "d", "\u0142": "l", "\u00f8": "o", "\u0153": "oe", "\u00e6": "ae"}
)
_NOT_PLAIN = re.compile("[^a-z0-9 ]")


def terms_of(text: str) -> list[str]:
    """Its words. In a script without spaces each character is a term, so a phrase is found anywhere."""
    text = unicodedata.normalize("NFKC", text).casefold()
    return _NOT_PLAIN.sub(lambda found: _folded(found[0]), text).split()


@lru_cache(2**15)
def _folded(character: str) -> str:
    kind = unicodedata.category(character)
    if kind == "Cf" and character != "\u200b":
        return ""
    if kind[0] not in "LNM":
        return " "
    # Korean has spaces, but writes a word and its particles as one.
    if scripts.is_unspaced(character) or "\uac00" <= character <= "\ud7a3":
        return f" {character} "
    if character.isdecimal():
        return str(int(character))
    return _OPTIONAL.sub("", unicodedata.normalize("NFD", character)).translate(_PLAIN)
