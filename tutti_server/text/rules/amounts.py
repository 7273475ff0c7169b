"""Reads a number with its decimals and its unit: "2.5 million", "$135.20", "12%"."""

import re
from typing import NamedTuple

from tutti_server.text.rules.cardinals import YEAR, Group, digits_of, group, groups, is_digit_by_digit
from tutti_server.text.rules.lexicon import DECADES, LABELS, SCALES, is_counted, is_unit, words
from tutti_server.text.rules.reader import Reader

_POUND, _EURO = "\u00a3", "\u20ac"
_CURRENCIES = {"dollar": "$", "euro": _EURO, "pound": _POUND}
_CENTS = words("cent cents pence penny")
#: Pounds are also a weight, so they get a sign only near one of these.
_MONEY = words(
    "cost costs pay pays paid price owe owes charge charged fee balance transfer spend spent worth"
    " sterling pence euros dollars"
)
#: After digits, "pound" is the key of a telephone.
_KEYPAD = words("press dial enter key sign")
_WRITTEN = re.compile(r"([$\u20ac\u00a3]?)([0-9]+(?:,[0-9]{3})*|(?=\.))(?:\.([0-9]+))?([%\u00a2]?)")
_LARGE = {name: value for name, value in SCALES.items() if value >= 10**6}


class Amount(NamedTuple):
    end: int
    text: str

    @property
    def is_digits(self) -> bool:
        return self.text.isdigit()


class _Number(NamedTuple):
    end: int
    whole: str
    fraction: str = ""
    scale: str = ""
    unit: str = ""


def amount(reader: Reader, at: int) -> Amount | None:
    number = _written(reader, at) or _spoken(reader, at)
    if number is None:
        return None
    # A version has several points.
    while number.fraction and not number.unit and reader.joined(number.end) == "point":
        more = _with_fraction(reader, number)
        if more is number:
            break
        number = more._replace(fraction=f"{number.fraction}.{more.fraction}")
    number = _with_unit(reader, at, _with_scale(reader, number))
    if number.unit in _CURRENCIES.values():
        return _money(reader, number)
    text = number.whole + (f".{number.fraction}" if number.fraction else "") + number.scale
    return Amount(number.end, text + (" cents" if number.unit == "\u00a2" else number.unit))


def _written(reader: Reader, at: int) -> _Number | None:
    found = _WRITTEN.fullmatch(reader[at].key)
    if not found or not (found[1] or found[3] or found[4]) or (found[1] and found[4]):
        return None
    return _Number(at + 1, found[2].replace(",", "") or "0", found[3] or "", unit=found[1] or found[4])


def _spoken(reader: Reader, at: int) -> _Number | None:
    if reader[at].key == "point" and not reader.previous(at).endswith(("this", "that", "some", "one")):
        # Without a whole part or a unit, "point" is more often the noun.
        number = _with_fraction(reader, _Number(at, "0"))
        has_unit = number.fraction and _with_unit(reader, at, number).unit
        return number if has_unit or (number.fraction and reader[at - 1].closing) else None
    found = groups(reader, at)
    if not found:
        return None
    if len(found) > 1 and _ends_with_quantity(reader, at, found):
        return _Number(found[-2].end, digits_of(found[:-1]))
    number = _Number(found[-1].end, digits_of(found))
    following = reader.joined(number.end)
    if following == "point" and (reader.previous(at), reader[at].key) != ("at", "one"):
        return _with_fraction(reader, number)
    name = reader[number.end - 1].key
    has_half = [reader.joined(number.end + ahead) for ahead in range(3)] == ["and", "a", "half"]
    # The half of "a million and a half" is half a million.
    if has_half and name not in SCALES:
        return number._replace(end=number.end + 3, fraction="5")
    if following in DECADES and number.whole in ("17", "18", "19", "20"):
        return _Number(number.end + 1, f"{number.whole}{DECADES[following]}", unit="s")
    if len(found) == 1 and name in _LARGE and int(number.whole) < 1000 * _LARGE[name]:
        return number._replace(whole=str(int(number.whole) // _LARGE[name]), scale=f" {name}")
    return number


def _ends_with_quantity(reader: Reader, at: int, found: list[Group]) -> bool:
    """As do "two 500 mg tablets", "ten fifteen minutes" and "in 2019 15 people"."""
    head, last = digits_of(found[:-1]), found[-1].digits
    following = reader.joined(found[-1].end)
    if last[0] == "0" or (len(found) > 2 and not YEAR.fullmatch(head) and is_digit_by_digit(reader, found)):
        return False
    if not is_unit(following):
        is_named = reader.previous(at) in LABELS or reader.previous(at) == "at"
        is_year = head in ("18", "19", "20") and len(last) == 2
        return (is_counted(following) or following == "of") and not is_named and not is_year
    if following == "pound" and _is_keypad(reader, at, found[-1].end):
        return False
    # "Three sixty degrees" leaves out its "hundred". In money, "two fifty" may as well be 2.50.
    is_hundreds = len(head) == 1 and len(last) == 2 and head > "0" and last >= "20" and following[-1] == "s"
    is_spoken = reader[at].key.isalpha() and reader[found[0].end].key.isalpha()
    return not (is_hundreds and is_spoken and (head == "1" or following not in ("dollars", "euros")))


def _is_keypad(reader: Reader, start: int, end: int) -> bool:
    return any(reader[near].key in _KEYPAD for near in (*range(start - 4, start), end + 1, end + 2))


def _with_fraction(reader: Reader, number: _Number) -> _Number:
    """`number` ends before a "point"."""
    digits, at = "", number.end + 1
    while reader.joined(at) and (more := group(reader, at)):
        # In "two point five million", the scale is the whole number's.
        if (name := reader[more.end - 1].key) in SCALES and more.end == at + 2:
            digits, at = digits + str(int(more.digits) // SCALES[name]), at + 1
            break
        digits, at = digits + more.digits, more.end
    return number._replace(end=at, fraction=digits) if digits else number


def _with_scale(reader: Reader, number: _Number) -> _Number:
    name = reader.joined(number.end)
    if number.scale or number.unit not in ("", *_CURRENCIES.values()):
        return number
    if SCALES.get(name, 0) < 1000:
        return number
    if name == "thousand" and not number.fraction and not number.unit:
        return number
    return number._replace(end=number.end + 1, scale=f" {name}")


def _with_unit(reader: Reader, at: int, number: _Number) -> _Number:
    name, end = reader.joined(number.end), number.end + 1
    unit = _CURRENCIES.get(name.removesuffix("s"), "")
    if name in ("percent", "%"):
        unit = "%"
    elif name == "per" and reader.joined(end) == "cent":
        unit, end = "%", end + 1
    elif unit == _POUND:
        nearby = {reader[near].key for near in (*range(at - 4, at), *range(end, end + 4))}
        if _MONEY.isdisjoint(nearby) or _is_keypad(reader, at, number.end) or reader.joined(end) == "of":
            return number
    if "." in number.fraction or not unit or number.unit not in ("", unit):
        return number
    if reader.joined(end) in (name, "thousand", *_LARGE):
        return number
    return number._replace(end=end, unit=unit)


def _money(reader: Reader, number: _Number) -> Amount:
    end, whole, cents = number.end, number.whole, number.fraction
    if number.scale == " thousand" and len(cents) <= 3:
        whole, cents = (whole + cents.ljust(3, "0")).lstrip("0") or "0", ""
        number = number._replace(scale="")
    if not cents and not number.scale:
        end, cents = _cents(reader, end) or (end, "")
    if not number.scale:
        cents = cents.ljust(2, "0") if cents.strip("0") else ""
    if (number.unit, whole, len(cents), number.scale) == ("$", "0", 2, ""):
        return Amount(end, "1 cent" if cents == "01" else f"{int(cents)} cents")
    head = len(whole) % 3 or 3
    whole = ",".join([whole[:head], *(whole[at : at + 3] for at in range(head, len(whole), 3))])
    return Amount(end, number.unit + whole + (f".{cents}" if cents else "") + number.scale)


def _cents(reader: Reader, at: int) -> tuple[int, str] | None:
    """Reads "and twenty cents", or the "fifty" that ends "five dollars fifty"."""
    if reader[at - 1].closing not in ("", ","):
        return None
    start = at + (reader[at].key == "and" and not reader[at].closing)
    found = groups(reader, start)
    digits = digits_of(found)
    if not 1 <= len(digits) <= 2:
        return None
    end = found[-1].end
    if reader.joined(end) in _CENTS:
        return end + 1, digits.zfill(2)
    is_bare = start == at and reader.joined(at) and len(digits) == 2 and not reader.joined(end)
    return (end, digits) if is_bare and reader[at].key.isalpha() else None
