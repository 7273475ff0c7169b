"""Decides which English words are a number, and how far a string of digits reaches."""

import re

from tutti_server.text.rules import runs
from tutti_server.text.rules.amounts import Amount, amount
from tutti_server.text.rules.cardinals import Group, digits_of, group, groups, is_digit_by_digit, nth, ordinal
from tutti_server.text.rules.dates import date, time_of_day
from tutti_server.text.rules.lexicon import (
    CARDINALS,
    DECADES,
    DIGITS,
    MONTHS,
    OH,
    ORDINALS,
    PERIODS,
    REPEATS,
    SCALES,
    TEENS,
    TENS,
    is_counted,
    is_number,
    words,
)
from tutti_server.text.rules.reader import EDGE, Reader, Rewrite

_STARTS = {*CARDINALS, *ORDINALS, *DECADES, *REPEATS} | OH | MONTHS | words("a point minus negative")
#: After these, "one" is a pronoun.
_DETERMINERS = words("which no this that the any every each another other some last next only new old")
_DURATIONS = {f"{period}s" for period in PERIODS} | {"times"}
_BEFORE_RANK = words("the my your his her its our their")
_RANKED = words("floor street avenue grade century edition anniversary birthday")
#: These follow a dictated number, where other words show that a number opens a phrase.
_AFTER_DICTATION = words("and please thanks thank that's i my okay yes yeah uh um then so but")
#: A number may go on after these.
_UNFINISHED = {*TENS, *SCALES, "nineteen", "point"}
_INSIDE_DIGITS = re.compile(r"[,.?!;\u2026]*")
_COMPOUND = re.compile(
    rf"(?:({'|'.join(TENS)})-)?({'|'.join(DIGITS | TEENS | TENS)})"
    r"(-(?:year|month|week|day|hour|minute|digit|mile|foot|inch|star|page|dollar)\b.*)"
)


def without_false_stop(reader: Reader, at: int) -> Rewrite | None:
    """Mends "two hundred. fifty". The model ends a final with a stop, but gave the next word no capital."""
    token = reader[at]
    if token.closing != "." or (reader.previous(at) if token.key == "point" else token.key) not in CARDINALS:
        return None
    following = reader[at + 1].body.split("-")[0]
    goes_on = following in SCALES or (token.key in _UNFINISHED and following in CARDINALS)
    if following == "point" or (following == "and" and token.key in SCALES):
        goes_on = reader.joined(at + 2).split("-")[0] in CARDINALS
    return reader.merge(at, at + 1, token.body, "") if goes_on else None


def unhyphenated(reader: Reader, at: int) -> Rewrite | None:
    """Parts "twenty-five" and "five-five-five" into words, for `numeral` to read."""
    *first, last = parts = reader[at].key.split("-")
    if not first or (len(parts) == 2 and last in TENS) or parts[0] in SCALES or set(parts) <= OH:
        return None
    is_ordinal = first[-1] in TENS and ORDINALS.get(last, 10) < 10
    if all(part in CARDINALS or part in OH for part in (first if is_ordinal else parts)):
        return reader.merge(at, at + 1, reader[at].body.replace("-", " "))
    return None


def numeral(reader: Reader, at: int, expects_digits: bool = False) -> Rewrite | None:
    key = reader[at].key
    if key.isalpha() and key not in _STARTS:
        return None
    if key in DECADES:
        return reader.merge(at, at + 1, f"{DECADES[key]}s")
    if compound := _COMPOUND.fullmatch(key):
        value = TENS.get(compound[1], 0) + CARDINALS[compound[2]]
        return reader.merge(at, at + 1, f"{value}{compound[3]}")
    if key in ("minus", "negative"):
        return _negative(reader, at)
    found = date(reader, at) or time_of_day(reader, at) or _ordinal(reader, at) or _ambiguous(reader, at)
    return found or _digits(reader, at, expects_digits)


def _negative(reader: Reader, at: int) -> Rewrite | None:
    previous = reader.previous(at)
    if not reader.joined(at + 1) or previous in ("or", "tested") or is_number(previous):
        return None
    found = amount(reader, at + 1)
    if found is None or _is_oh(reader, at + 1, found.end) or not found.text[0].isdigit():
        return None
    # "It was negative two days ago."
    if reader[at].key == "negative" and reader.joined(found.end) in _DURATIONS | PERIODS:
        return None
    return reader.merge(at, found.end, f"-{found.text}")


def _ordinal(reader: Reader, at: int) -> Rewrite | None:
    found = ordinal(reader, at)
    if found is None:
        return None
    previous, following = reader.previous(at), reader.joined(found.end)
    # "One third", "a twenty-fifth" and "one hundredth of a second" are fractions.
    is_share = previous in ("a", "one") and not is_number(reader.previous(at - 1))
    if found.value >= 100 and reader[found.end - 1].key.removesuffix("th") in SCALES:
        is_share |= following == "of" or (found.end > at + 1 and previous not in _BEFORE_RANK)
    is_day = (reader.previous(at - 1), previous, following) == ("on", "the", "")
    # "A second" and "at first" rank nothing.
    if (found.value <= 2 or is_share) and following not in _RANKED and not is_day:
        return reader.keep(at, found.end)
    return reader.merge(at, found.end, nth(found.value))


def _ambiguous(reader: Reader, at: int) -> Rewrite | None:
    """Leaves the words where digits would give a wrong value: "2 or 300", or "9 $99" for a price."""
    low = amount(reader, at)
    if low and low.is_digits and (first := group(reader, at)):
        low = Amount(first.end, first.digits)
    if low is None or not re.fullmatch(r"[1-9][0-9]{0,2}(\.[0-9]+)?", low.text):
        return None
    is_linked = reader[low.end].key in ("or", "to", "and")
    start = low.end + is_linked
    high = group(reader, start) if reader[low.end - 1].closing in ("", ",") else None
    if high is None or len(high.digits) > 6:
        return None
    following = reader.joined(high.end)
    if following in ("dollars", "euros") and reader[start].key in TENS | TEENS and len(high.digits) == 2:
        is_price = not is_linked and reader.joined(start) and low.text != "1"
        return reader.keep(at, high.end) if is_price else None
    count, rest = divmod(int(high.digits), 1000 if high.digits.endswith("000") else 100)
    step = count - float(low.text)
    is_guess = step == 1 or (step in (5, 10) and low.text[-1] in "05")
    # In "seven eight hundred five five five", further digits show that it is dictated.
    is_range = step > 0 if is_linked else is_guess and not (following and group(reader, high.end))
    return reader.keep(at, high.end) if is_range and not rest else None


def _digits(reader: Reader, at: int, expects_digits: bool) -> Rewrite | None:
    """An amount, with the further digits that follow it."""
    first = amount(reader, at)
    if first is None or _stays_words(reader, at, first):
        return None
    if not first.is_digits:
        return reader.merge(at, first.end, first.text)
    parts = _adjacent(reader, at, first)
    if _is_oh(reader, at, first.end) and not _is_leading_zero(reader, parts):
        return reader.keep(at, first.end)
    run = [each for part in parts for each in part]
    return Rewrite(run[-1].end, runs.written(reader, run, expects_digits))


def _stays_words(reader: Reader, at: int, first: Amount) -> bool:
    key, previous = reader[at].key, reader.previous(at)
    if key == "o" and len(reader[at - 1].key) == 1 and reader[at - 1].key.isalpha():
        return True
    if key == "one" and previous in _DETERMINERS and first.is_digits and len(first.text) < 3:
        return True
    following = reader.joined(first.end)
    is_fraction = following.endswith("s") and following[:-1] in ORDINALS and following != "seconds"
    return first.end == at + 1 and (is_fraction or following == "quarters")


def _adjacent(reader: Reader, at: int, first: Amount) -> list[list[Group]]:
    """The groups of `first`, and those of each further amount that only punctuation parts from it."""
    parts = [[each for each in groups(reader, at) if each.end <= first.end]]
    while True:
        at = parts[-1][-1].end
        last = reader[at - 1]
        is_area_code = len(parts) == 1 and (last.opening, len(last.key), last.closing) == ("(", 3, ")")
        if not last.closing or not (is_area_code or _INSIDE_DIGITS.fullmatch(last.closing)):
            break
        found = None if reader[at].opening else amount(reader, at)
        if found is None or not found.is_digits or time_of_day(reader, at) or _ambiguous(reader, at):
            break
        part = [each for each in groups(reader, at) if each.end <= found.end]
        if _opens_phrase(reader, parts, part):
            break
        parts.append(part)
    # In "70023. Oh, and my name", it is the interjection.
    while len(parts) > 1 and _is_oh(reader, parts[-1][0].start, end := parts[-1][-1].end):
        if reader[end - 1].ends_sentence or reader[end] is EDGE:
            break
        parts.pop()
    return parts


def _opens_phrase(reader: Reader, parts: list[list[Group]], part: list[Group]) -> bool:
    """As do the last numbers of "It is 70023. Two people live there" and "two, three days"."""
    following, digits = reader.joined(part[-1].end), digits_of(part)
    if not following or following in _AFTER_DICTATION:
        return False
    if (is_counted(following) and following != "pound") or following in ("of", "more", "moment", "o'clock"):
        return True
    if is_digit_by_digit(reader, part):
        return False
    if reader[part[0].start - 1].ends_sentence:
        return len(parts) == 1 or len(digits) < 3
    return len(digits) == 2 or (len(digits) == 1 and len(digits_of(parts[-1])) > 1)


def _is_oh(reader: Reader, start: int, end: int) -> bool:
    return all(reader[at].key in OH for at in range(start, end))


def _is_leading_zero(reader: Reader, parts: list[list[Group]]) -> bool:
    """In "Oh, two, one, three" the "oh" is written like the digits; in "Oh, two one three" it is not."""
    texts = [digits_of(part) for part in parts]
    if len(parts) == 1 or reader[parts[0][-1].end - 1].closing == "!":
        return False
    return sum(map(len, texts)) == 5 or (len(parts) > 2 and len(texts[1]) == 1)
