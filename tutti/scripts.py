"""What differs between writing systems: where a line may break, how wide text is, and which way it runs."""

import re
import unicodedata
from itertools import takewhile

_CHINESE_JAPANESE = "\u2e80-\u2fdf\u3001-\u312f\u31f0-\u9fff\uf900-\ufaff\uff01-\uff9f\U00020000-\U0003ffff"
#: Thai, Lao, Tibetan, Burmese and Khmer. They put spaces between phrases, and none between words.
_SOUTHEAST_ASIAN = "\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff"
#: No line starts with one of these: closing marks, small kana, and the Thai vowels that follow a consonant.
_TRAILING = (
    ",.;:!?%)\\]\u2026\u2019\u201d\u3001\u3002\u3005\u3009\u300b\u300d\u300f\u3011\u30fb\u30fc"
    "\uff01\uff09\uff0c\uff0e\uff1a\uff1b\uff1f\u3041\u3043\u3045\u3047\u3049\u3063\u3083\u3085\u3087"
    "\u30a1\u30a3\u30a5\u30a7\u30a9\u30c3\u30e3\u30e5\u30e7\u0e30\u0e32\u0e33\u0e45\u0e46"
)
#: No line ends with one of these: opening marks, and the Thai and Lao vowels that precede a consonant.
_LEADING = "(\\[\u2018\u201c\u3008\u300a\u300c\u300e\u3010\uff08\u0e40-\u0e44\u0ec0-\u0ec4"

_UNSPACED = re.compile(f"[{_CHINESE_JAPANESE}{_SOUTHEAST_ASIAN}]")
_NEVER_SPACED = re.compile(f"[{_CHINESE_JAPANESE}]")
_BINDS_BACK, _BINDS_ON = re.compile(f"[{_TRAILING}]"), re.compile(f"[{_LEADING}]")
#: With spoken punctuation, a final may begin with the end of the one before.
_DICTATED = re.compile(r"\n|[,.](\s|$)")
RIGHT_TO_LEFT_MARK = "\u200f"


def is_unspaced(character: str) -> bool:
    """Whether its script writes no spaces between words."""
    return bool(_UNSPACED.match(character))


def gap_between(before: str, after: str) -> str:
    """What goes between two texts that were written apart."""
    if before.endswith("\n") or _DICTATED.match(after):
        return ""
    return "" if _NEVER_SPACED.match(before[-1:]) and _NEVER_SPACED.match(after) else " "


def may_break(before: str, after: str) -> bool:
    """Whether a line may break between two texts that have no space between them."""
    return not (_BINDS_ON.match(before[-1:]) or _BINDS_BACK.match(after) or _is_mark(after[0]))


def count_opening(text: str) -> int:
    """How many characters at its end belong to the word after it, as an opening bracket does."""
    return sum(1 for _ in takewhile(_BINDS_ON.match, reversed(text)))


def split(text: str) -> list[tuple[str, str]]:
    """Each word with the white space before it. In a script without spaces, a character counts as a word."""
    found = []
    for gap, run in re.findall(r"(\s*)(\S+)", text.rstrip()):
        start = 0
        for at in range(1, len(run) if _UNSPACED.search(run) else 0):
            if _UNSPACED.search(run, at - 1, at + 1) and may_break(run[at - 1], run[at]):
                found.append((gap, run[start:at]))
                gap, start = "", at
        found.append((gap, run[start:]))
    return found


def width(text: str) -> int:
    """In Latin letters. A Chinese, Japanese or Korean character takes two, and a combining mark none."""
    if text.isascii():
        return len(text)
    shown = (each for each in text if unicodedata.category(each) not in ("Mn", "Me", "Cf"))
    return sum(2 if unicodedata.east_asian_width(each) in "WF" else 1 for each in shown)


def runs_right_to_left(text: str) -> bool:
    """By most of its letters."""
    directions = [] if text.isascii() else list(map(unicodedata.bidirectional, text))
    return directions.count("R") + directions.count("AL") > directions.count("L")


def as_right_to_left(line: str) -> str:
    """A line takes the direction of its first letter. If that is a Latin one, a mark goes before it."""
    first = next((each for each in map(unicodedata.bidirectional, line) if each in ("L", "R", "AL")), "L")
    return RIGHT_TO_LEFT_MARK * (first == "L") + line


def _is_mark(character: str) -> bool:
    return unicodedata.category(character).startswith("M")
