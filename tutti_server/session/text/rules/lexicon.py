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


def is_number(key: str) -> bool:
    return all(part in CARDINALS for part in key.split("-")) or bool(_WRITTEN_NUMBER.fullmatch(key))
