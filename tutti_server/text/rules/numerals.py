"""Decides which English words are a number, and how far a string of digits reaches."""

import re
from dataclasses import replace
from itertools import pairwise

from tutti_server.text.rules.amounts import Amount, amount
from tutti_server.text.rules.cardinals import YEAR, groups, nth, ordinal
from tutti_server.text.rules.dates import date, time_of_day
from tutti_server.text.rules.lexicon import (
    CARDINALS,
    DECADES,
    DIGITS,
    LABELS,
    MEASURES,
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
#: After these, it is a digit; and before these.
_LABELS = LABELS | words("minus negative")
_MEASURES = MEASURES - {"day"} | {"o'clock"}
_DURATIONS = {f"{period}s" for period in PERIODS} | {"times"}
_RANKED = words("floor street avenue grade century edition anniversary birthday")
#: These follow a dictated number, where other words show that a number opens a phrase.
_AFTER_DICTATION = words("and is was please thanks thank that's i my okay yes yeah uh um then so but")
_INSIDE_DIGITS = re.compile(r"[,.?!;\u2026]*")
_COMPOUND = re.compile(
    rf"(?:({'|'.join(TENS)})-)?({'|'.join(DIGITS | TEENS | TENS)})"
    r"(-(?:year|month|week|day|hour|minute|digit|mile|foot|inch|star|page|dollar)\b.*)"
)


def unhyphenated(reader: Reader, at: int) -> Rewrite | None:
    """Parts "twenty-five" and "five-five-five" into words, for `numeral` to read."""
    *first, last = parts = reader[at].key.split("-")
    if not first or parts == ["fifty", "fifty"] or parts[0] in SCALES or set(parts) <= OH:
        return None
    is_ordinal = first[-1] in TENS and ORDINALS.get(last, 10) < 10
    if all(part in CARDINALS or part in OH for part in (first if is_ordinal else parts)):
        return reader.merge(at, at + 1, " ".join(parts))
    return None


def numeral(reader: Reader, at: int) -> Rewrite | None:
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
    return date(reader, at) or time_of_day(reader, at) or _ordinal(reader, at) or _digits(reader, at)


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
    if found.end == at + 1 and reader[at].key in ORDINALS:
        previous, following = reader.previous(at), reader.joined(found.end)
        is_day = (reader.previous(at - 1), previous, following) == ("on", "the", "")
        # "A second", "at first" and "one third" rank nothing.
        is_share = previous in ("a", "one") and not is_number(reader.previous(at - 1))
        if (found.value <= 2 or is_share) and following not in _RANKED and not is_day:
            return None
    return reader.merge(at, found.end, nth(found.value))


def _digits(reader: Reader, at: int) -> Rewrite | None:
    """An amount, with the further digits that are dictated after it."""
    first = amount(reader, at)
    if first is None or _stays_words(reader, at, first):
        return None
    if not first.is_digits:
        return reader.merge(at, first.end, first.text)
    parts = _dictated(reader, first)
    if _is_oh(reader, at, first.end) and not _is_leading_zero(reader, parts):
        return reader.keep(at, first.end)
    if len(parts) == 1 and first.end == at + 1 and reader[at].key == "one" and not _is_digit_one(reader, at):
        return None
    starts = [at, *(part.end for part in parts[:-1])]
    if _is_list(reader, starts, parts):
        each = (reader.merge(start, *part) for start, part in zip(starts, parts, strict=True))
        return Rewrite(parts[-1].end, [word for merged in each for word in merged.words])
    end, [word] = reader.merge(at, parts[-1].end, "".join(part.text for part in parts))
    if len(parts) > 1 and reader[first.end - 1].closing == ")":
        word = replace(word, word=word.word.replace("(", "", 1))
    return Rewrite(end, [word])


def _stays_words(reader: Reader, at: int, first: Amount) -> bool:
    key, previous = reader[at].key, reader.previous(at)
    if key == "o" and len(reader[at - 1].key) == 1 and reader[at - 1].key.isalpha():
        return True
    if key == "one" and previous in _DETERMINERS and first.is_digits and len(first.text) < 3:
        return True
    following = reader.joined(first.end)
    is_fraction = following.endswith("s") and following[:-1] in ORDINALS and following != "seconds"
    return first.end == at + 1 and (is_fraction or following == "quarters")


def _dictated(reader: Reader, first: Amount) -> list[Amount]:
    """`first`, and the digits that only punctuation parts from it."""
    parts = [first]
    while True:
        at = parts[-1].end
        last = reader[at - 1]
        is_area_code = len(parts) == 1 and (last.opening, len(last.key), last.closing) == ("(", 3, ")")
        if not last.closing or not (is_area_code or _INSIDE_DIGITS.fullmatch(last.closing)):
            break
        part = None if reader[at].opening else amount(reader, at)
        if (
            part is None
            or not part.is_digits
            or time_of_day(reader, at)
            or _opens_phrase(reader, parts, part)
        ):
            break
        parts.append(part)
    # In "70023. Oh, and my name", it is the interjection.
    while len(parts) > 1 and _is_oh(reader, parts[-2].end, parts[-1].end):
        if reader[parts[-1].end - 1].ends_sentence or reader[parts[-1].end] is EDGE:
            break
        parts.pop()
    return parts


def _opens_phrase(reader: Reader, parts: list[Amount], part: Amount) -> bool:
    """As do the last numbers of "It is 70023. Two people live there" and "two, three days"."""
    following = reader.joined(part.end)
    is_new_sentence = reader[parts[-1].end - 1].ends_sentence
    if following in ("is", "was") and is_new_sentence:
        # "I have three. One is broken."
        return len(parts) == 1 and len(part.text) < 3
    if not following or following in _AFTER_DICTATION:
        return False
    is_key = following == "pound"
    if (is_counted(following) and not is_key) or following in ("of", "more", "moment", "o'clock"):
        return True
    if len(parts) == 1:
        is_telephone = len(parts[0].text) >= 3 and len(part.text) >= 4
        return not is_telephone
    return len(part.text) < 3 and (is_new_sentence or len(part.text) > 1 or len(parts[-1].text) > 1)


def _is_list(reader: Reader, starts: list[int], parts: list[Amount]) -> bool:
    """Whether these are numbers in their own right: "10, 20, 30", "1990, 1991", "2, 3 or 4"."""
    texts, end = [part.text for part in parts], parts[-1].end
    if len(parts) == 1 or any(text[0] == "0" for text in texts):
        return False
    if all(YEAR.fullmatch(text) for text in texts):
        return True
    # Digits that are said one by one are dictated.
    is_whole = (len(groups(reader, start)) == 1 for start in starts)
    if not all(is_whole):
        return False
    rises = all((len(a), a) < (len(b), b) for a, b in pairwise(texts))
    is_last_to_come = reader[end].key in ("and", "or") and not reader[end - 1].ends_sentence
    if is_last_to_come and is_number(reader.joined(end + 1)) and len(texts[-1]) < 3:
        return rises or max(map(len, texts)) == 2
    if not rises:
        return False
    if all(len(text) == 2 for text in texts):
        low, high = int(texts[0]), int(texts[-1])
        return len(texts) > 2 or high - low <= 2 or low % 5 == high % 5 == 0
    return all(len(text) == 2 or text.endswith("00") for text in texts)


def _is_oh(reader: Reader, start: int, end: int) -> bool:
    return all(reader[at].key in OH for at in range(start, end))


def _is_leading_zero(reader: Reader, parts: list[Amount]) -> bool:
    """In "Oh, two, one, three" the "oh" is written like the digits; in "Oh, two one three" it is not."""
    digits = sum(len(part.text) for part in parts)
    if len(parts) == 1 or reader[parts[0].end - 1].closing == "!":
        return False
    return digits == 5 or (len(parts) > 2 and len(parts[1].text) == 1)


def _is_digit_one(reader: Reader, at: int) -> bool:
    previous, following = reader.previous(at), reader.joined(at + 1)
    if following in _MEASURES or (previous in _LABELS and following != "of"):
        return True
    if following in ("or", "to") and is_number(reader.joined(at + 2)) and reader[at + 2].key != "one":
        return True
    return not following and previous in ("", "is", "it's", "just", "was", "at", "say", "said")
