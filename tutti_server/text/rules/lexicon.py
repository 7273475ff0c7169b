"""The English words that several rules share."""

import re


def words(text: str) -> frozenset[str]:
    return frozenset(text.split())


def _counted(text: str, first: int, step: int = 1) -> dict[str, int]:
    return {word: first + step * index for index, word in enumerate(text.split())}


DIGITS = _counted("zero one two three four five six seven eight nine", 0) | {"nought": 0}
TEENS = _counted("ten eleven twelve thirteen fourteen fifteen sixteen seventeen eighteen nineteen", 10)
TENS = _counted("twenty thirty forty fifty sixty seventy eighty ninety", 20, 10)
SCALES = {"hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
CARDINALS = DIGITS | TEENS | TENS | SCALES
ORDINALS = (
    _counted("first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth", 1)
    | {f"{word}th": value for word, value in (TEENS | SCALES).items() if value > 12}
    | {f"{word[:-1]}ieth": value for word, value in TENS.items()}
)
DECADES = {f"{word[:-1]}ies": value for word, value in TENS.items()}
OH = words("oh o")
REPEATS = {"double": 2, "triple": 3, "treble": 3, "quadruple": 4}
MONTHS = words("january february march april may june july august september october november december")
WEEKDAYS = words("monday tuesday wednesday thursday friday saturday sunday")

#: After these, a number names something and counts nothing.
LABELS = words(
    "number press dial option extension room floor apartment suite unit gate line chapter page section step"
    " level version item part zone platform terminal table grade flight route"
)
PERIODS = words("minute hour day week month year")
MEASURES = PERIODS | words("""
    cent degree mile kilometer kilometre meter metre centimeter centimetre millimeter millimetre yard foot
    inch kilogram kilo gram milligram microgram pound ounce liter litre milliliter millilitre gallon
    """)
_UNITS = MEASURES | words("""
    dollar euro percent second digit volt watt gigabyte megabyte feet inches people men women children times
    mg mcg ml kg km cm mm oz lb gb mb mph
    """)
_NOT_PLURAL = words("""
    always besides does ends thanks goes looks means needs perhaps seems sounds starts suits works yes
    comes leaves arrives opens closes begins fits belongs matches says shows expires mondays tuesdays
    wednesdays thursdays fridays saturdays sundays
    """)

#: Common in English, and no word of the other languages that the default model writes.
ENGLISH_ONLY = (
    words("""
    the and you your you're it it's its that that's this these those with they they're their there there's
    she his him our what what's which when where who why how would could should can can't don't didn't isn't
    i'm i'll i've i'd we're we'll let's were been does did not from about into than then because only some
    any much many very really maybe please thanks thank yes sure right well know think like need get got
    going make said say see call pay paid cost costs costing meet wait buy bought lost born lives number
    amount card phone address room price money people today tomorrow yesterday morning afternoon evening
    night o'clock percent pounds seconds hour hours day days weeks month months year years ago next each
    every other another after before between around until something nothing out savings checking payment
    january february march june july october zip twice want wants own
    """)
    | WEEKDAYS
    | {*CARDINALS, *ORDINALS, *DECADES}
) - words("zero one six ten million billion trillion second")
#: Each of these words is also another language's, but not the two together.
ENGLISH_PAIRS = frozenset(
    [("i", verb) for verb in words("have had am was live just")] + [("my", "is"), ("dot", "com")]
)

_WRITTEN_NUMBER = re.compile(r"[-+$\u20ac\u00a3]?[0-9]+([-.,:][0-9]+)*%?")


def is_unit(key: str) -> bool:
    return key in _UNITS or key.removesuffix("s") in _UNITS


def is_counted(key: str) -> bool:
    """Whether a number before this word is a quantity: it is a unit, or looks like a plural."""
    is_plural = (
        bool(re.fullmatch("[a-z]{2,}[^siu'a]s", key)) and key not in _NOT_PLURAL and key not in DECADES
    )
    return is_plural or is_unit(key)


def is_number(key: str) -> bool:
    return all(part in CARDINALS for part in key.split("-")) or bool(_WRITTEN_NUMBER.fullmatch(key))
