"""Reads the value of an English number, in words or in digits."""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from tutti_server.text.rules.lexicon import (
    DIGITS,
    MEASURES,
    OH,
    ORDINALS,
    PERIODS,
    REPEATS,
    SCALES,
    TEENS,
    TENS,
    is_number,
    is_unit,
    words,
)
from tutti_server.text.rules.reader import Reader

YEAR = re.compile(r"(1[5-9]|20)[0-9]{2}")
#: "4111", "4,111", "7-0-0-2-3", "555-1234" and "555.123.4567", but no range, date or decimal.
_WRITTEN = re.compile(
    r"""[0-9]+(,[0-9]+)*
    | (?!(19|20)[0-9]{2}-[01][0-9]-[0-3][0-9]$|[0-9]{1,2}-[0-9]{1,2}-(19|20)?[0-9]{2}$) [0-9]+(-[0-9]+){2,}
    | (?!(1[5-9]|20)[0-9]{2}-(1[5-9]|20)[0-9]{2}$|[0-9]+0-[0-9]+00$) (?=.{8}) [0-9]{3,}-[0-9]{3,}
    | [0-9]{3}\.[0-9]{3}\.[0-9]{4}""",
    re.VERBOSE,
)
_SMALL = DIGITS | TEENS | TENS
_VAGUE = words("few several couple many some half per")
#: "Another thirty second break" has no ordinal.
_BEFORE_DURATION = words("a another every each quick short brief")
_AMOUNTS = {f"{name}s" for name in MEASURES - PERIODS - {"cent"}} | {"dollars", "euros"}
_COMPARING = words("more less fewer of off over under above below from away short extra each per")
_AFTER_INTERJECTION = words("no yes yeah well wait sorry i i'm my okay right dear god that's it's clock")


class Cardinal(NamedTuple):
    end: int
    value: int
    is_ordinal: bool = False


class Group(NamedTuple):
    """Digits that are said as one: "seven", "double oh", "twenty-five", "eight hundred"."""

    start: int
    end: int
    digits: str


def cardinal(reader: Reader, at: int, below: int = 10**15) -> Cardinal | None:
    """The longest cardinal or ordinal at `at` whose scale words are all under `below`."""
    key = reader[at].key
    found = _under_hundred(reader, at) or _half_written(reader, at)
    if found is None and reader.previous(at) not in _VAGUE:
        if key == "a" and reader.joined(at + 1) in SCALES:
            found = Cardinal(at + 1, 1)
        elif key == "hundred":
            found = Cardinal(at, 1)
    while found and found.value and not found.is_ordinal:
        name = key if found.end == at else reader.joined(found.end)
        scale = SCALES.get(name) or ORDINALS.get(name, 0)
        if not max(found.value, 99) < scale < below:
            break
        found = Cardinal(found.end + 1, found.value * scale, name in ORDINALS)
        if not found.is_ordinal and (rest := _remainder(reader, found.end, scale)):
            found = rest._replace(value=found.value + rest.value)
    return found if found and found.end > at else None


def _under_hundred(reader: Reader, at: int) -> Cardinal | None:
    key = reader[at].key
    if key in TENS:
        unit = reader.joined(at + 1)
        is_duration = unit == "second" and reader.previous(at) in _BEFORE_DURATION
        if 0 < ORDINALS.get(unit, 0) < 10 and not is_duration:
            return Cardinal(at + 2, TENS[key] + ORDINALS[unit], True)
        if DIGITS.get(unit):
            return Cardinal(at + 2, TENS[key] + DIGITS[unit])
    if key in _SMALL:
        return Cardinal(at + 1, _SMALL[key])
    if ORDINALS.get(key, 100) < 100:
        return Cardinal(at + 1, ORDINALS[key], True)
    if re.fullmatch("[1-9][0-9]{0,2}", key) and reader.joined(at + 1) in SCALES:
        return Cardinal(at + 1, int(key))
    return None


def _half_written(reader: Reader, at: int) -> Cardinal | None:
    """Reads "20 five" and "200 fifty": after a move, a turn's first words are in digits."""
    key = reader[at].key
    if not re.fullmatch("(19|20|[1-9])?[2-9]0|[1-9][0-9]{0,4}00", key) or not reader.joined(at + 1).isalpha():
        return None
    rest = _remainder(reader, at + 1, 10 ** (len(key) - len(key.rstrip("0"))))
    if rest is None or rest.is_ordinal or is_number(reader[at - 1].key) or is_number(reader.joined(rest.end)):
        return None
    return rest._replace(value=int(key) + rest.value)


def _remainder(reader: Reader, at: int, scale: int) -> Cardinal | None:
    """What adds to a scale word: the "and five" of "two hundred and five"."""
    closing = reader[at - 1].closing
    if closing not in ("", ",") or reader[at].opening:
        return None
    has_and = reader[at].key == "and" and bool(reader.joined(at + 1))
    start = at + has_and
    if reader[start].key in ("a", "hundred"):
        return None
    rest = cardinal(reader, start, scale)
    if rest is None and re.fullmatch("[1-9][0-9]?", reader[start].key):
        rest = Cardinal(start + 1, int(reader[start].key))
    if rest is None or not 0 < rest.value < scale:
        return None
    following = reader.joined(rest.end)
    # "Two hundred, fifty milligrams" has a pause in it, but "two hundred, fifty dollars more" compares.
    is_amount = following in _AMOUNTS and reader.joined(rest.end + 1) not in _COMPARING and rest.value >= 10
    if closing and not has_and and rest.value < 100 and not is_amount:
        return None
    # "One hundred and two hundred" are two numbers, and "eight hundred five five five" is dictated.
    if 100 <= SCALES.get(following, 0) <= scale:
        return None
    if rest.value < 10 and not has_and and (following in DIGITS or following in OH):
        return None
    return rest


def group(reader: Reader, at: int) -> Group | None:
    key = reader[at].key
    if key in REPEATS:
        digit = reader.joined(at + 1)
        digit = "0" if digit in OH else str(DIGITS.get(digit, digit))
        return Group(at, at + 2, digit * REPEATS[key]) if re.fullmatch("[0-9]", digit) else None
    if key in OH:
        return None if reader.joined(at + 1) in _AFTER_INTERJECTION else Group(at, at + 1, "0")
    if found := cardinal(reader, at):
        return None if found.is_ordinal else Group(at, found.end, str(found.value))
    if not _WRITTEN.fullmatch(key):
        return None
    is_range = key.count("-") == 1 and (is_unit(reader.joined(at + 1)) or reader.previous(at) == "between")
    return None if is_range else Group(at, at + 1, re.sub("[-,.]", "", key))


def groups(reader: Reader, at: int) -> list[Group]:
    """The groups from `at` on, as far as no punctuation parts them."""
    found: list[Group] = []
    while (not found or reader.joined(at)) and (more := group(reader, at)):
        found.append(more)
        at = more.end
    # "Six hundred oh and ninety" has no further zero.
    is_interjection = len(found) == 2 and reader[at - 1].key in OH and reader[at - 2].key in SCALES | TENS
    return found[:1] if is_interjection else found


def digits_of(run: Sequence[Group]) -> str:
    return "".join(each.digits for each in run)


def is_digit_by_digit(reader: Reader, run: Sequence[Group]) -> bool:
    """Whether some of it is said as no quantity is: "four one", "double two", "023" or "555-1234"."""
    return any(len(a.digits) == len(b.digits) == 1 for a, b in pairwise(run)) or any(
        each.digits[0] == "0" or reader[each.start].key in REPEATS or "-" in reader[each.start].key
        for each in run
        if len(each.digits) > 1
    )


def ordinal(reader: Reader, at: int) -> Cardinal | None:
    if written := re.fullmatch("([1-9][0-9]{0,8})(st|nd|rd|th)", reader[at].key):
        return Cardinal(at + 1, int(written[1]), True)
    found = cardinal(reader, at)
    return found if found and found.is_ordinal else None


def nth(value: int) -> str:
    suffix = "th" if value % 100 in (11, 12, 13) else {1: "st", 2: "nd", 3: "rd"}.get(value % 10, "th")
    return f"{value}{suffix}"
