"""Generates spoken English numbers of many kinds, writes them as numerals, and reads the values back.

python benchmarks/numerals.py [--library tutti|wetext|nemo] [--cases N] [--seed N]

A case is written if each of its numbers has a right numeral, left if some kept their words instead, and
otherwise wrong. Currency signs, units and separators do not count. Install the other libraries yourself.
"""

import argparse
import importlib
import re
import time
from collections import Counter
from collections.abc import Callable, Iterator
from random import Random
from typing import NamedTuple

from tutti.events import Word
from tutti_server.session.options import Options
from tutti_server.text.formatting import format_words

SMALL = """zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen
    sixteen seventeen eighteen nineteen""".split()  # noqa: SIM905
TENS = ["", "", "twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety"]
SCALES = {"million": 10**6, "thousand": 1000, "hundred": 100}
_NAMES = "|".join([*SMALL, *TENS[2:], *SCALES, "point", "oh", "half"])
_NUMBER = re.compile(rf"\d+(?:[-.:/]\d+)*(?:th)?|\b(?:{_NAMES})(?:th)?\b")


class Number(NamedTuple):
    said: str
    #: A pattern of its right numerals.
    written: str


class Case(NamedTuple):
    kind: str
    sentence: str
    numbers: tuple[Number, ...]

    @property
    def text(self) -> str:
        text = self.sentence
        for number in self.numbers:
            before, _, after = text.partition("{}")
            starts_sentence = not before or before.endswith((". ", "? "))
            text = before + (number.said.capitalize() if starts_sentence else number.said) + after
        return text

    def verdict(self, output: str) -> str:
        read = _read_back(output)
        if re.fullmatch(" ".join(f"({number.written})" for number in self.numbers), read):
            return "written"
        either = (f"({number.written}|{re.escape(_read_back(number.said))})" for number in self.numbers)
        return "left" if re.fullmatch(" ".join(either), read) else "wrong"


def _read_back(text: str) -> str:
    return " ".join(_NUMBER.findall(re.sub(r"(?<=\d),(?=\d{3})", "", text.lower())))


def spelled(value: int, hyphen: str = " ", link: str = " ") -> str:
    for name, size in SCALES.items():
        if value >= size:
            head, rest = f"{spelled(value // size, hyphen, link)} {name}", value % size
            return head + ((link if rest < 100 else " ") + spelled(rest, hyphen, link) if rest else "")
    if value < 20:
        return SMALL[value]
    return TENS[value // 10] + (hyphen + SMALL[value % 10] if value % 10 else "")


class Speaker:
    """Says numbers in the ways that the model writes them."""

    def __init__(self, seed: int) -> None:
        self.random = Random(seed)

    def words(self, value: int) -> str:
        return spelled(value, self.random.choice(" -"), self.random.choice([" ", " and "]))

    def cardinal(self, low: int, high: int) -> Number:
        value = self.random.randint(low, high)
        return Number(self.words(value), str(value))

    def any_size(self, most_digits: int = 3) -> Number:
        """In words, or now and then in digits."""
        number = self.cardinal(2, 10 ** self.random.randint(1, most_digits) - 1)
        return number._replace(said=number.written) if self.random.random() < 0.25 else number

    def year(self) -> Number:
        value = self.random.choice([*range(1910, 2000), *range(2010, 2040)])
        return Number(f"{self.words(value // 100)} {self.words(value % 100)}", str(value))

    def dictated(self, *sizes: int, marks: str = ",.") -> Number:
        groups = ["".join(self.random.choices("0123456789", k=size)) for size in sizes]
        said = [
            group if self.random.random() < 0.25 else " ".join(SMALL[int(digit)] for digit in group)
            for group in groups
        ]
        text = "".join(f"{group}{self.random.choice(marks)} " for group in said)[:-2]
        text = re.sub(r"[.?] [a-z]", lambda start: start[0].upper(), text)
        return Number(text, "-?".join("".join(groups)))

    def cases(self) -> Iterator[Case]:
        """One of each kind."""
        yield from self._single()
        yield from self._neighbours()

    def _single(self) -> Iterator[Case]:
        pick, between, words = self.random.choice, self.random.randint, self.words
        value = int("".join(self.random.choices("000123456789", k=between(1, 8)))) * 10 + between(2, 9)
        yield Case("cardinal", "We counted {} people.", (self.cardinal(value, value),))
        yield Case("money", "It costs {} dollars.", (self.any_size(5),))
        yield Case("year", "She was born in {} in Boston.", (self.year(),))
        a, b, c = between(2, 9), between(1, 9), between(1, 9)
        decimal = Number(f"{words(a)} point {words(b)}", rf"{a}\.{b}")
        yield Case("decimal", "It rose by {} percent.", (decimal,))
        version = Number(f"{decimal.said} point {words(c)}", rf"{decimal.written}\.{c}")
        yield Case("version", "Update to version {} today.", (version,))
        millions = Number(f"{decimal.said} million", f"{decimal.written} million|{a}{b}00000")
        yield Case("millions", "It has {} users.", (millions,))
        half = Number(f"{words(a)} million and a half", rf"{a} million half|{a}\.5 million|{a}500000")
        yield Case("millions", "It sold for {}.", (half,))
        name, size = pick(list(SCALES.items()))
        yield Case("fraction", "She won by {} of a second.", (Number(f"one {name}th", f"1/{size}"),))
        hour, minute = between(1, 12), between(10, 59)
        clock = Number(f"{words(hour)} {words(minute)}", f"0?{hour}:{minute}")
        yield Case("time", pick(["Set an alarm for {}.", "We meet at {}.", "Come at {} p.m."]), (clock,))
        yield Case("time or price", pick(["I woke up and it was {}.", "{} suits me."]), (clock,))
        price = Number(f"{words(a)} ninety nine", rf"{a}\.99|{a} 99")
        yield Case("time or price", pick(["It costs {} a month.", "They want {} for it."]), (price,))
        sizes = pick([(5,), (3, 2), (3, 4), (3, 3, 4), (4, 4, 4, 4)])
        yield Case("dictated", "My number is {}.", (self.dictated(*sizes),))
        yield Case("dictated", "{}.", (self.dictated(*pick([(3, 3, 4), (4, 4, 4, 4)]), marks=",.?"),))
        rest = between(10, 99)
        paused = Number(f"{words(a)} hundred. {words(rest)}", f"{a}{rest}")
        yield Case("pause inside", "Take {} milligrams.", (paused,))

    def _neighbours(self) -> Iterator[Case]:
        pick, between, words = self.random.choice, self.random.randint, self.words
        first, second = self.any_size(), self.any_size()
        sentences = ["I counted {}. {} were left.", "He is {}. {} is too old.", "We had {}. {} came later."]
        yield Case("two sentences", pick(sentences), (first, second))
        yield Case("two sentences", pick(["{}. {}.", "I said {}. {}."]), (self.any_size(2), self.any_size(2)))
        yield Case("two sentences", "It was in {}. {}.", (self.year(), self.year()))
        yield Case("question", pick(["Was it {}? {}.", "Is it {}? {}, I think."]), (first, second))
        echoed = pick([first, self.year(), self.dictated(5), self.dictated(7)])
        yield Case("echo", pick(["{}. {}?", "{}? {}.", "It is {}. {}."]), (echoed, echoed))
        yield Case("list", "They scored {}, {} and {}.", (first, second, self.any_size()))
        yield Case("list", "We got {}, {}, {}.", tuple(self.cardinal(32, 99) for _ in range(3)))
        low = between(2, 8)
        guess = (self.cardinal(low, low), self.cardinal(low + 1, low + 1))
        yield Case("guess", pick(["Maybe {} {}.", "I'd say {}, {}.", "For {}, {} days."]), guess)
        name, size = pick([("hundred", 100), ("thousand", 1000)])
        ends = Number(words(low), str(low * size)), Number(f"{words(low + 1)} {name}", str((low + 1) * size))
        ranges = [
            "We expect {} or {} people.",
            "It is {} to {} dollars.",
            "Between {} and {}.",
            "Some {}, {}.",
        ]
        yield Case("range", pick(ranges), ends)
        share = pick([50, 60, 70, 80])
        shares = self.cardinal(share, share), self.cardinal(100 - share, 100 - share)
        yield Case("pair", "We split it {} {}.", shares)
        yield Case("pair", "We are open {} {}.", (self.cardinal(24, 24), self.cardinal(7, 7)))
        dose = pick([100, 200, 250, 500])
        yield Case("pair", "Take {} {} milligram pills.", (self.cardinal(2, 3), self.cardinal(dose, dose)))
        oh, round_ = Number("oh", "oh"), self.cardinal(low * 100, low * 100)
        yield Case("oh", pick(["I paid {}. {} and {}.", "I paid {}, {}, and {}."]), (round_, oh, second))
        parts = self.cardinal(1, 12), self.cardinal(10, 28), pick([self.year(), self.cardinal(32, 99)])
        mark = pick(["", ","])
        date = Number(
            f"{mark} ".join(each.said for each in parts), "[-/ ]".join(each.written for each in parts)
        )
        yield Case("date", pick(["{}.", "I was born {}."]), (date,))


def _tutti(text: str) -> str:
    words = [Word(word, at, at + 1, 1) for at, word in enumerate(text.split())]
    return " ".join(word.word for word in format_words(words, Options(language="en", numerals=True)))


def load(library: str) -> Callable[[str], str]:
    """The other libraries do better without hyphens."""
    if library == "wetext":
        normalizer = importlib.import_module("wetext").Normalizer(lang="en", operator="itn")
        return lambda text: normalizer.normalize(text.replace("-", " "))
    if library == "nemo":
        module = importlib.import_module("nemo_text_processing.inverse_text_normalization.inverse_normalize")
        normalizer = module.InverseNormalizer(lang="en", input_case="cased")
        return lambda text: normalizer.inverse_normalize(text.replace("-", " "), verbose=False)
    return _tutti


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--library", choices=["tutti", "wetext", "nemo"], default="tutti")
    parser.add_argument("--cases", type=int, default=20, help="of each kind")
    parser.add_argument("--seed", type=int, default=1)
    flags = parser.parse_args()
    speaker, started = Speaker(flags.seed), time.process_time()
    write = load(flags.library)
    cases, loaded = [case for _ in range(flags.cases) for case in speaker.cases()], time.process_time()
    counts: dict[str, Counter[str]] = {}
    for case in cases:
        counts.setdefault(case.kind, Counter())[case.verdict(write(case.text))] += 1
    each_ms = 1000 * (time.process_time() - loaded) / len(cases)
    print("| Kind | Written | Left | Wrong |\n|---|---|---|---|")
    for kind, count in [*counts.items(), ("all", sum(counts.values(), Counter()))]:
        print(f"| {kind} | {count['written']} | {count['left']} | {count['wrong']} |")
    print(f"CPU: {loaded - started:.1f} s to load, and {each_ms:.2f} ms a sentence")


if __name__ == "__main__":
    main()
