"""Writes a hint in the characters that a model has."""

import re
import unicodedata
from collections.abc import Container


def respell(hint: str, alphabet: Container[str]) -> str:
    """A letter may lose its accent or its capital, and whatever else is lacking becomes a space."""
    written = "".join(_nearest(character, alphabet) for character in _typed(hint))
    return re.sub(r"^\W+|\W+$", "", " ".join(written.split()))


def lost_letters(hint: str, alphabet: Container[str]) -> list[str]:
    """The letters and digits that `respell` cannot keep."""
    return [each for each in _typed(hint) if each.isalnum() and _nearest(each, alphabet) == " "]


def _typed(hint: str) -> str:
    return re.sub("[\u2019\u02bb\u02bc]", "'", unicodedata.normalize("NFKC", hint))


def _nearest(character: str, alphabet: Container[str]) -> str:
    bare = unicodedata.normalize("NFD", character)[0]
    return next((choice for choice in (character, bare, bare.lower()) if choice in alphabet), " ")
