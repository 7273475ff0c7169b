"""Writes a run of adjacent numbers: as one where they were dictated as one, and otherwise apart.

Joining two numbers makes a value that no one said, while parting one loses nothing. So a join needs a sign.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from tutti.events import Word
from tutti_server.text.rules.cardinals import YEAR, Group, digits_of, is_digit_by_digit
from tutti_server.text.rules.lexicon import (
    LABELS,
    MEASURES,
    OH,
    SCALES,
    is_counted,
    is_number,
    is_unit,
    words,
)
from tutti_server.text.rules.reader import EDGE, Reader

#: These announce a string of digits, a few words ahead.
_CODES = words(
    "number zip zipcode postal postcode code pin passcode phone telephone cell mobile fax extension"
    " card account id reference digits address ending"
)
#: How many digits a postal code, a telephone number or a card number has; then rarer kinds of them.
_COMPLETE_LENGTHS = (5, 7, 10, 16)
_USUAL_LENGTHS = (*_COMPLETE_LENGTHS, 9, 11, 15)
_USUAL_GROUPS = ([3, 4], [3, 2, 4])
_CARD_LENGTH = 16
#: A month and a day in either order, and a year. The groups are parted by spaces.
_DATE = re.compile(
    r"""((?:0\ ?)?[1-9]|[12][0-9]|3[01])\ ((?:0\ ?)?[1-9]|[12][0-9]|3[01])
    \ ((?:19|20)\ ?(?:[0-9]{2}|0\ [1-9])|[1-9][0-9])""",
    re.VERBOSE,
)
#: After these, "one" is a digit; and before these.
_LABELS = LABELS | words("minus negative")
_MEASURES = MEASURES - {"day"} | {"o'clock"}


def written(reader: Reader, run: Sequence[Group], expects_digits: bool) -> list[Word]:
    """A run that is not one number is parted at its strongest punctuation, and each part is tried again."""
    start, end = run[0].start, run[-1].end
    is_interjection = all(reader[at].key in OH for at in range(start, end))
    if is_interjection or (end == start + 1 and reader[start].key == "one" and _is_pronoun(reader, start)):
        return reader.keep(start, end).words
    if date := _date(run):
        return [word for part in date for word in _joined(reader, part)]
    if len(run) == 1 or _is_one_number(reader, run, expects_digits):
        return _joined(reader, run)
    for marks in ("?", ".!", ",;)\u2026"):
        if len(parts := _parted(reader, run, marks)) > 1:
            return [word for part in parts for word in written(reader, part, expects_digits)]
    if len(digits_of(run)) == len(run) and reader[start].key not in OH:
        return [word for each in run for word in _joined(reader, [each])]
    # "Six forty-five" may be a time, a price or 645.
    return reader.keep(start, end).words


def _joined(reader: Reader, run: Sequence[Group]) -> list[Word]:
    [word] = reader.merge(run[0].start, run[-1].end, digits_of(run)).words
    has_area_code = len(run) > 1 and reader[run[0].end - 1].closing == ")"
    return [replace(word, word=word.word.replace("(", "", 1)) if has_area_code else word]


def _parted(reader: Reader, run: Sequence[Group], marks: str) -> list[list[Group]]:
    parts = [[run[0]]]
    for each in run[1:]:
        if any(mark in reader[each.start - 1].closing for mark in marks):
            parts.append([])
        parts[-1].append(each)
    return parts


def _date(run: Sequence[Group]) -> list[Sequence[Group]]:
    """The three parts of "seven, fifteen, nineteen seventy", if the run is such a date."""
    found = _DATE.fullmatch(" ".join(each.digits for each in run))
    if not found or min(int(part.replace(" ", "")) for part in found.groups()[:2]) > 12:
        return []
    first, second, year = (part.split() for part in found.groups())
    # "One five twenty" and "one oh five twenty" are more often dictated.
    is_dictated = len("".join(year)) == 2 and max(map(len, first + second)) == 1
    if is_dictated or YEAR.fullmatch(run[0].digits + run[1].digits):
        return []
    return [run[: len(first)], run[len(first) : -len(year)], run[-len(year) :]]


def _is_one_number(reader: Reader, run: Sequence[Group], expects_digits: bool) -> bool:
    start, end, digits = run[0].start, run[-1].end, digits_of(run)
    is_announced = expects_digits or any(
        reader[at].key in _CODES and reader[at + 1].key != "of" for at in range(start - 4, start)
    )
    sentences = _parted(reader, run, ".?!")
    if len(sentences) > 1 and not _is_read_with_pauses(reader, sentences, is_announced):
        return False
    is_unbroken, following = _is_unbroken(reader, run), reader.joined(end)
    is_named = is_announced or (is_unbroken and reader.previous(start) in LABELS)
    # "Six, seven" and "two three four days" are guesses.
    is_guess = len(run) <= 3 and len(digits) <= 4 and len(set(digits)) > 1 and _rises(run, 1)
    if is_guess and not is_named and (is_counted(following) or not is_unbroken):
        return False
    if is_unbroken and (is_named or is_unit(following)):
        return True
    if is_digit_by_digit(reader, run):
        # "Six two" is a height or a score.
        return len(digits) > 2 or expects_digits or (digits[0] == "0" and reader[start].key not in OH)
    return (len(sentences) == 1 and _is_year(reader, run)) or _is_in_groups(reader, run, is_announced)


def _is_unbroken(reader: Reader, run: Sequence[Group]) -> bool:
    return all(reader.joined(each.start) for each in run[1:])


def _is_year(reader: Reader, run: Sequence[Group]) -> bool:
    """With no "in" before it, "fifteen twenty" is more often a guess, and "nineteen, twenty" a list."""
    start, digits = run[0].start, digits_of(run)
    if not (reader[start].key.isalpha() and len(run[0].digits) == 2 and YEAR.fullmatch(digits)):
        return False
    is_plain = _is_unbroken(reader, run) and (digits > "19" or not _is_list(run))
    return is_plain or reader.previous(start) in ("in", "since")


def _is_in_groups(reader: Reader, run: Sequence[Group], is_announced: bool) -> bool:
    """Whether whole numbers, as in "fifty-one fifty-six" or "555, 1234", are the groups of one."""
    start, end, sizes = run[0].start, run[-1].end, [len(each.digits) for each in run]
    is_unbroken, following = _is_unbroken(reader, run), reader.joined(end)
    is_street = following not in ("", "i") and reader[end].body.istitle()
    # A house's number, or a blood pressure.
    if is_unbroken and (is_street or following == "over"):
        return sizes in ([1, 2], [2, 2])
    if _is_list(run) or sizes == [2, 1]:
        return False
    if sizes in _USUAL_GROUPS or (sum(sizes) >= 10 and min(sizes[1:]) > 2):
        return True
    is_alone = reader[start - 1] is EDGE and reader[end] is EDGE and len(_parted(reader, run, ".?!")) == 1
    is_time = bool(re.fullmatch("([1-9]|1[0-2])(15|30|45)", digits_of(run)))
    is_quantity = any(reader[at].key in SCALES for at in range(start, end))
    is_series = not is_unbroken and (sizes == [2, 2, 2] or (max(sizes) > 2 and sum(sizes) < 10))
    return not is_quantity and (is_announced or (is_alone and not is_time and not is_series))


def _is_read_with_pauses(reader: Reader, sentences: list[list[Group]], is_announced: bool) -> bool:
    """Whether these may be the groups of one number. The model ends each with a stop, or asks it."""
    texts = [digits_of(sentence) for sentence in sentences]
    length, half = sum(map(len, texts)), len(texts) // 2
    is_repeated = texts[:half] == texts[half:] and length != _CARD_LENGTH
    is_asked = any("?" in reader[sentence[-1].end - 1].closing for sentence in sentences)
    if is_repeated or length < (3 if is_announced and not is_asked else 4):
        return False
    if len(sentences) > 2:
        return True
    # An answer or an echo repeats digits of the question; the rest of a number makes it whole.
    if is_asked:
        return length in _USUAL_LENGTHS and not texts[0].endswith(texts[1]) and texts[0] not in texts[1]
    is_dictated = (is_digit_by_digit(reader, each) or len(digits_of(each)) == 1 for each in sentences)
    return length in _USUAL_LENGTHS or (all(is_dictated) and len(texts[0]) not in _COMPLETE_LENGTHS)


def _is_list(run: Sequence[Group]) -> bool:
    """Whether these look like numbers in their own right: "10, 25, 300", "1990, 1995" or "41, 42"."""
    texts = [each.digits for each in run]
    return (
        all(YEAR.fullmatch(text) for text in texts)
        or all(text.endswith("0") or (len(text) < 3 and text.endswith("5")) for text in texts)
        or _rises(run, 2)
    )


def _rises(run: Sequence[Group], most_step: int) -> bool:
    is_small = all(len(each.digits) < 4 and each.digits[0] != "0" for each in run)
    return is_small and all(0 <= int(b.digits) - int(a.digits) <= most_step for a, b in pairwise(run))


def _is_pronoun(reader: Reader, at: int) -> bool:
    previous, following = reader.previous(at), reader.joined(at + 1)
    if following in _MEASURES or (previous in _LABELS and following != "of"):
        return False
    if following in ("or", "to") and is_number(reader.joined(at + 2)) and reader[at + 2].key != "one":
        return False
    return bool(following) or previous not in ("", "is", "it's", "just", "was", "at", "say", "said")
