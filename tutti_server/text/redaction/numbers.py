"""Finds the numbers that may identify someone. Each is hidden unless its words show it to be a quantity.

A final cannot wait for the next, so a number that ends one is taken for the first group of a longer one.
"""

import re
from collections.abc import Iterator, Set
from dataclasses import dataclass
from itertools import pairwise

from tutti_server.text.redaction.passage import FILLERS, Passage, is_common
from tutti_server.text.rules.lexicon import (
    CARDINALS,
    DECADES,
    DIGITS,
    MONTHS,
    OH,
    ORDINALS,
    REPEATS,
    SCALES,
    TENS,
    WEEKDAYS,
    is_counted,
    is_unit,
    words,
)
from tutti_server.text.rules.reader import EDGE
from tutti_server.text.rules.redaction import is_any_number

#: These end a street's name even with no capital.
SURE_STREETS = words("street avenue ave road rd lane boulevard blvd terrace crescent highway parkway plaza")
STREETS = SURE_STREETS | words("st drive court place way circle square close trail row gardens grove")
_COMPASS = words("north south east west")
#: What follows one of these soon is an identifier.
_CUES = words("""
    number numbers card account phone telephone mobile cell fax extension zip postal postcode code pin
    passcode password cvv cvc security social ssn id reference policy member license licence passport plate
    routing serial digit digits ending expiry expiration expires born birth birthday birthdate dob address
    live house apartment apt flat suite unit box reach call dial spell spelled spelt valid
    """)
_PARTS = {(verb, "with") for verb in words("starts starting begins beginning ends ending")}
_PARTS |= {(verb, "in") for verb in ("ends", "ending", "born")}
_CUE_WORDS = 12
#: What follows one of these at once is a quantity.
_QUANTITIES = words("""
    amount balance total fee cost costs price pay paid payment transfer transferred send sent deposit withdraw
    owe charge charged limit refund bill spent rent weigh weighs weight temperature fever pressure rate dose
    dosage age aged earn salary income
    """)
_BETWEEN = FILLERS | words("""
    is was it's be will would should of about around like just only me you a okay yes yeah now still today
    currently due
    """)
_QUESTIONS = {("how", each) for each in ("old", "many", "much", "long", "often", "bad")} | {
    ("what", "time"),
    ("a", "scale"),
    ("the", "worst"),
    ("your", "age"),
}
_ROUGHLY = words("about around roughly approximately almost nearly over under than")
_TAKING = words("take takes took taken taking")
_PEOPLE = words("i he she son daughter mom mum mother dad father wife husband brother sister baby")
#: A small number after one of these is a quantity, even at the end of a final.
_ESTIMATES = (
    words("""
    maybe probably like only just least most of have had smoke drink say turned turning type stage grade day
    week step option press
    """)
    | _ROUGHLY
    | _TAKING
)
_DETERMINERS = words("a an the this that which another no each every any my your his her other new old")
#: "One" after these is a number.
_STATING = FILLERS | words("is it's was at in with that's be then plus so and to for like")
_TIMES = words("at around by until till before after from past")
_UNITS = words("""
    am pm a.m p.m o'clock buck grand quid pence penny pennies cc unit tablet pill puff drop pack cup glass
    drink dose celsius fahrenheit yen rupee peso franc iu
    """)
_RANGES = words("or to and over through")
#: These may stand inside one number. "To" and "for" are also how a model mishears digits.
_LINKS = FILLERS | _RANGES | words("point dot dash hyphen slash for too the of")
_MONTHS = MONTHS | words("jan feb apr aug sep sept oct nov dec")
#: One word that says what it counts: "$5", "10%", "45-year-old", "500mg", "3pm", "60s".
_SELF_EVIDENT = re.compile(
    r"-?[$€£¥₹][\d.,]+[km]?|[\d.,-]+(%|°[cf]?)|([\d.,]{1,5}-)?[\d.,]{1,5}(mg|mcg|ml|kg|cm|mm|km|lbs?)"
    r"|(\d{1,3}|[a-z-]+)-(year|month|week|day|hour|minute|dollar|pound|time|digit)s?(-old)?|covid-19|24/7"
    r"|\d{1,3}(,\d{3})+\.\d\d|[\d:.]{1,5}[ap]\.?m"
)
#: "50k", "4g" and "60s" are also flats and parts of postal codes.
_LETTERED = re.compile(r"[\d.]{1,4}[kg]|\d0'?s")
_CLOCK_OR_DECIMAL = re.compile(r"\d{1,2}:[0-5]\d|\d{1,3}\.\d{1,2}|\d/(10|[2-4])")
_ORDINAL = re.compile(r"\d+(st|nd|rd|th)")
#: What a word counts for if its digits cannot be counted.
_MANY = 9


@dataclass(frozen=True)
class _Number:
    """One cardinal, one group of digits or one part of a date."""

    start: int
    end: int
    digits: int


def identifying_numbers(passage: Passage, hidden: Set[int]) -> set[int]:
    """`hidden` has the words that are known to belong to identifiers, earlier ones too."""
    found: set[int] = set()
    doubtful = []
    for run in _runs(passage):
        if _has_unit(passage, run):
            continue
        is_apart = run[1:] and (passage[run[-1].start - 1].closing or run[-2].end < run[-1].start)
        if is_apart and _has_unit(passage, run[-1:]):
            run = run[:-1]
        if _is_quantity(passage, run):
            doubtful.append(run)
        else:
            found.update(range(run[0].start, run[-1].end))
            found.update(_half(passage, run[-1].end))
    # A digit beside an identifier is part of it: "five five, sorry, six".
    for run in (*doubtful, *reversed(doubtful)):
        start, end = run[0].start, run[-1].end
        reach = 1 if _is_pronoun(passage, run) or is_counted(passage[end].key) else 3
        if any(at in found or at in hidden for at in range(start - reach, end + reach)):
            found.update(range(start, end))
    return found


def is_numeric(passage: Passage, at: int) -> bool:
    """Whether the word may be part of a number or a date."""
    key = passage[at].key
    return is_any_number(passage[at]) or key in _MONTHS or key in OH or key in REPEATS


def has_cue(passage: Passage, at: int) -> bool:
    """Whether the last thing that was spoken of, or asked for, is an identifier."""
    for before in range(at - 1, at - 1 - _CUE_WORDS, -1):
        key = passage[before].key
        if key in _QUANTITIES or (passage[before - 1].key, key) in _QUESTIONS:
            return False
        if key in _CUES or (key, passage[before + 1].key) in _PARTS:
            return True
    return False


def _runs(passage: Passage) -> Iterator[list[_Number]]:
    """Numbers with nothing between them but links."""
    run: list[_Number] = []
    for at in passage.own:
        if not _is_member(passage, at):
            continue
        between = passage.keys(run[-1].end, at) if run else []
        # "On a scale of one to ten? One being the least."
        is_scale = len(run) == 2 and "scale" in passage.keys(run[0].start - 4, run[0].start)
        if run and (is_scale or len(between) > 2 or not _LINKS.issuperset(between)):
            yield run
            run = []
        if run and _continues(passage, run[-1], at):
            last = run.pop()
            run.append(_Number(last.start, at + 1, _grown(passage, last, at)))
        else:
            run.append(_Number(at, at + 1, _digits(passage[at].key)))
    if run:
        yield run


def _is_member(passage: Passage, at: int) -> bool:
    token, before, after = passage[at], passage[at - 1], passage[at + 1]
    key = token.key
    if _SELF_EVIDENT.fullmatch(key) or key in DECADES or (token.body.isupper() and key.isalpha() and key[1:]):
        return key in CARDINALS
    if _LETTERED.fullmatch(key):
        return has_cue(passage, at)
    if key in OH:
        # "Oh, two days ago."
        is_interjection = token.closing and passage.opens_sentence(at) and is_unit(passage[at + 2].key)
        beside = (is_numeric(passage, at + 1) and not is_interjection) or is_numeric(passage, at - 1)
        return beside or (after is EDGE and (has_cue(passage, at) or passage.is_bare(at, at + 1)))
    if key in REPEATS:
        return after is EDGE or is_numeric(passage, at + 1)
    if key in ("first", "second"):
        is_date = not _MONTHS.isdisjoint(passage.keys(at - 2, at + 3)) or _digits(after.key) in (2, 4)
        return is_date or before.key in TENS or after.key in STREETS or _is_of_birth(passage, at)
    if key in ("may", "march") and not passage.is_capitalized(at):
        return is_numeric(passage, at + 1) or before.key in ("of", "in") or len(passage.own) == 1
    if key == "may" and after.key in ("i", "we"):
        return False
    return key in _MONTHS or is_any_number(token)


def _continues(passage: Passage, number: _Number, at: int) -> bool:
    """Whether the word goes on with the same cardinal or decimal."""
    last, key = passage[number.end - 1], passage[at].key.split("-")[0]
    between = passage.keys(number.end, at)
    if last.closing:
        return False
    if between:
        return between == ["point"] or (between == ["and"] and last.key in SCALES)
    if key in SCALES or (last.key in SCALES and key in CARDINALS):
        return True
    return last.key in TENS and 0 < (DIGITS.get(key) or ORDINALS.get(key, 0)) < 10


def _grown(passage: Passage, number: _Number, at: int) -> int:
    key = passage[at].key
    if key in SCALES:
        return max(number.digits, len(str(SCALES[key])))
    return max(number.digits, _digits(key))


def _digits(key: str) -> int:
    """How many the word stands for; roughly, if it is a large cardinal."""
    if count := sum(map(str.isdigit, key)):
        return _MANY if re.match("[a-z]{4}", key) else count
    values = [CARDINALS.get(part, ORDINALS.get(part, 0 if part in OH else None)) for part in key.split("-")]
    if None in values:
        return _MANY
    return 2 if key.split("-")[0] in TENS and len(values) == 2 else len("".join(map(str, values)))


def _is_one_value(passage: Passage, run: list[_Number], most_digits: int) -> bool:
    """A cardinal, or two as in "nine ninety-nine" and "5 or 10", which no one says with a leading zero."""
    first = passage[run[0].start].key
    if len(run) == 1:
        return run[0].digits <= most_digits and not re.fullmatch(r"0\d+|.*\d-\d+-\d.*", first)
    between = set(passage.keys(run[0].end, run[1].start))
    is_range = bool(between & _RANGES) and (run[0].digits <= run[1].digits or "over" in between)
    fits = max(each.digits for each in run) <= min(most_digits, 6 if is_range else 3)
    return len(run) == 2 and fits and (is_range or first not in ("oh", "o", "zero", "0"))


def _has_unit(passage: Passage, run: list[_Number]) -> bool:
    end = run[-1].end
    end += len(_half(passage, end))
    end += passage[end].key in ("more", "extra", "us", "canadian", "business", "working", "per")
    unit = passage[end].key.split("/")[0]
    if passage[end - 1].closing or _is_before_street(passage, end):
        return False
    if unit in ("am", "pm", "a.m", "p.m") and _is_time(passage, run):
        return True
    is_named = is_unit(unit) or unit in _UNITS or unit.removesuffix("s") in _UNITS
    is_score = passage.keys(end, end + 2) == ["out", "of"]
    # Only money comes in long numbers where an identifier is expected: "card 4417 years ago".
    is_money = unit.removesuffix("s") in ("dollar", "euro", "pound", "buck")
    is_round = passage[run[-1].end - 1].key.endswith(("00", *SCALES))
    most_digits = 8 if is_money or is_round or not has_cue(passage, run[0].start) else 3
    return (is_named or is_score) and _is_one_value(passage, run, most_digits)


def _is_quantity(passage: Passage, run: list[_Number]) -> bool:
    """By the words around it, which are weaker evidence than a unit."""
    start, end = run[0].start, run[-1].end
    keys, before, after = passage.keys(start, end), passage[start - 1], passage[end]
    # After "Yes, I have." the other side of the call may have asked for anything.
    before = EDGE if before.ends_sentence else before
    is_cued, is_bare = has_cue(passage, start), passage.is_bare(start, end)
    goes_on = after is not EDGE and not passage[end - 1].closing and after.key not in _LINKS - {"of", "for"}
    if not _MONTHS.isdisjoint(keys):
        is_when = before.key in _TIMES | {"in", "since", "last", "next", "this", "early", "late"}
        is_stated = before.key in ("is", "it's") or _is_of_birth(passage, start)
        return len(keys) == 1 and (is_when or goes_on) and not is_stated
    if _is_pronoun(passage, run):
        return True
    if _is_before_street(passage, end):
        return False
    if before.key in ("dollars", "euros", "pounds") and not before.closing and _is_small(passage, run):
        return True
    # A model writes a large amount with a comma or a sign, and an account number with neither.
    is_digit_string = keys[0].isdigit() and not keys[0].endswith("00")
    if _follows_quantity(passage, start) and _is_one_value(passage, run, 4 if is_digit_string else 6):
        return True
    if before.key in ("for", "of") and re.fullmatch(r"\d{1,4}\.\d\d", " ".join(keys)):
        return True
    # A word that may be a street's name follows. After "take two", it is a drug's.
    is_named = passage.is_capitalized(end) or (before.key in ("at", "it's") and not is_common(after.key))
    if goes_on and is_named and after.key not in WEEKDAYS and before.key not in _TAKING:
        return False
    if before.key == "at" and passage[start - 2].key in ("live", "lives", "living", "lived"):
        return False
    is_timed, is_clock = (
        before.key in _TIMES or passage.keys(start - 2, start) == ["quarter", "to"],
        ":" in keys[0],
    )
    if _is_time(passage, run) and is_timed + is_clock + (goes_on or not is_cued) >= 2:
        return True
    if len(run) == 1 and (keys[-1] in ORDINALS or _ORDINAL.fullmatch(keys[-1])):
        return not (is_bare or after is EDGE or _is_of_birth(passage, start)) and run[0].digits <= 2
    if _is_small(passage, run) and before is not EDGE and _is_age(passage, start):
        return True
    is_announced = before.key in _CUES or (is_cued and before.key in ("is", "it's", "was"))
    is_announced |= (passage[start - 2].key, before.key) in _PARTS
    if goes_on and not is_announced and (is_counted(after.key) or after.key == "of"):
        return _is_one_value(passage, run, 2 if is_cued else 4)
    is_round = not SCALES.keys().isdisjoint(keys) or keys[0].endswith("00")
    if not is_cued and not run[1:] and (before.key in _ROUGHLY or (is_round and goes_on and not is_bare)):
        return _is_one_value(passage, run, 7 if is_round else 3)
    if is_cued or not _is_small(passage, run):
        return _is_asked_for(passage, start) and not is_cued and _is_one_value(passage, run, 4)
    lead = passage[start - 2] if before.key in ("a", "an") else before
    if lead.key in _ESTIMATES or _is_asked_for(passage, start):
        return True
    rest = set(passage.keys(end, end + 3)) - FILLERS - _LINKS - {"then"}
    return not is_bare and bool(rest or _CLOCK_OR_DECIMAL.fullmatch(keys[0]) or run[1:])


def _is_small(passage: Passage, run: list[_Number]) -> bool:
    """Up to two digits, a range of such, a decimal, or blood pressure."""
    if len(run) == 1:
        return run[0].digits <= 2 or bool(_CLOCK_OR_DECIMAL.fullmatch(passage[run[0].start].key))
    between = set(passage.keys(run[0].end, run[1].start))
    return bool(between & (_RANGES | {"of"})) and _is_one_value(passage, run, 3 if "over" in between else 2)


def _is_age(passage: Passage, start: int) -> bool:
    """After "I'm", "my son is" or "died at"."""
    subject, verb = passage[start - 2].key, passage[start - 1].key
    if verb.endswith(("'s", "'m")):
        subject, verb = verb[:-2], "is"
    return (subject in _PEOPLE and verb in ("am", "is", "was")) or (subject, verb) == ("died", "at")


def _is_time(passage: Passage, run: list[_Number]) -> bool:
    """An hour, and perhaps its minutes."""
    key, sizes = passage[run[0].start].key, [each.digits for each in run[1:]]
    if re.fullmatch(r"\d{1,2}[:.][0-5]\d", key):
        return not sizes
    hour = int(key) if key.isascii() and key.isdigit() and len(key) < 3 else CARDINALS.get(key, 0)
    is_hour = 1 <= hour <= 12 and run[0].digits <= 2
    return is_hour and (sizes in ([], [2]) or (sizes == [1, 1] and passage[run[1].start].key in OH))


def _is_pronoun(passage: Passage, run: list[_Number]) -> bool:
    """As in "a new one", "no one" and "one moment"."""
    at = run[0].start
    if passage.keys(at, run[-1].end) != ["one"]:
        return False
    if passage[at + 1].key in ("moment", "of", "more", "thing", "other", "last", "sec", "side"):
        return True
    before = passage[at - 1]
    if at == passage.own.start or before.closing or before.key in _CUES or before.key in _STATING:
        return False
    return before.key in ("need", "want", "get") or not _DETERMINERS.isdisjoint(passage.keys(at - 3, at))


def _is_before_street(passage: Passage, end: int) -> bool:
    """As in "12 Elm Street". "Two days on the road" has no name before it."""
    if passage[end].key in _COMPASS or (passage[end].body == "The" and not passage.opens_sentence(end)):
        return True
    end += passage[end].key == "on"
    for at in range(end, end + 4):
        key = passage[at].key
        is_named = at > end and (key in SURE_STREETS or not is_common(passage[at - 1].key))
        if key in STREETS and (passage.is_capitalized(at) or is_named):
            return True
        if key in ("the", "a", "my", "this", "that", "on", "in") or passage[at].ends_sentence:
            return False
    return False


def _follows_quantity(passage: Passage, start: int) -> bool:
    before = [at for at in range(start - 5, start) if passage[at].key not in _BETWEEN]
    # "The balance on your account is".
    phrase = passage.keys(start - 6, start)
    is_balance = phrase[-1:] == ["is"] and "balance" in phrase and "number" not in phrase
    if is_balance or not before or passage[before[-1]].key not in _QUANTITIES:
        return is_balance
    last = next((at for at in range(before[-1], start) if passage.opens_sentence(at + 1)), None)
    # "The amount is" and "I want to send" go on after a pause, but "I want to pay my bill" is complete.
    if last is None or passage[last].key in ("is", "was", "be", "of", "about"):
        return True
    is_verb = passage[before[-1] - 1].key == "to" and not passage[last].closing
    return is_verb or not {"what", "what's"}.isdisjoint(passage.question_before(start))


def _is_asked_for(passage: Passage, start: int) -> bool:
    """Whether the last sentence asked for a quantity."""
    return not _QUESTIONS.isdisjoint(pairwise(passage.question_before(start)))


def _is_of_birth(passage: Passage, at: int) -> bool:
    return any(key.startswith(("birth", "born", "dob", "expir")) for key in passage.keys(at - _CUE_WORDS, at))


def _half(passage: Passage, at: int) -> range:
    return range(at, at + 3 * (passage.keys(at, at + 3) == ["and", "a", "half"]))
