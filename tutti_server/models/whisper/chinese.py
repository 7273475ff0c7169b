"""Writes Chinese in the script that its code asks for. Whisper has one token for both, and mixes them."""

from collections.abc import Sequence
from functools import cache
from itertools import accumulate, pairwise

from opencc import OpenCC

TRADITIONAL = "zh-Hant"
#: Mixed text is made Simplified first, as that is what the conversion to Traditional expects.
_CONVERSIONS = {"zh": ("t2s",), TRADITIONAL: ("t2s", "s2tw")}
_converter = cache(OpenCC)


def in_script(words: Sequence[str], language: str) -> list[str]:
    """The words are converted together, since a character's form can depend on its neighbours."""
    text = "".join(words)
    for conversion in _CONVERSIONS.get(language, ()):
        text = _converter(conversion).convert(text)
    # These conversions replace each character by one.
    starts = accumulate(map(len, words[:-1]), initial=0)
    return [text[start:end] for start, end in pairwise([*starts, len(text)])]
