"""Shapes words as a session's options ask: fillers, replacements, numerals, punctuation and marks."""

from collections.abc import Iterable, Sequence, Set
from functools import partial
from itertools import groupby
from typing import Protocol

from tutti.errors import OptionError
from tutti.events import Word
from tutti_server.batcher.records import ModelInfo
from tutti_server.text.rules import (
    emails,
    fillers,
    marks,
    numerals,
    other_languages,
    punctuation,
    redaction,
    replacements,
)
from tutti_server.text.rules.lexicon import OH, REPEATS, SCALES, is_number
from tutti_server.text.rules.reader import Reader, Rewrite, Rule, Token, apply

#: No one dictates a number of more words.
_LONGEST_NUMBER_WORDS = 64


class Formatting(Protocol):
    """The options that shape text."""

    @property
    def language(self) -> str | None: ...
    @property
    def languages(self) -> tuple[str, ...]: ...
    @property
    def numerals(self) -> bool: ...
    @property
    def expect(self) -> str | None: ...
    @property
    def redact(self) -> tuple[str, ...]: ...
    @property
    def replace(self) -> tuple[str, ...]: ...
    @property
    def spoken_punctuation(self) -> bool: ...
    @property
    def fillers(self) -> bool: ...


def check_formatting(options: Formatting, model: ModelInfo) -> None:
    """Raises OptionError for an option that cannot be honoured in the session's language."""
    spoken = {options.language} if options.language else set(options.languages or model.languages)
    if options.redact and "en" not in spoken:
        way_out = "set language=en" if "en" in model.languages else f"{model.name} cannot be held to it"
        raise OptionError(f"redact works in English only; {way_out}, or leave redact out", option="redact")
    if options.spoken_punctuation:
        _check_language("spoken_punctuation", "true", options.language, {"en"}, model)
    _check_replacements(options.replace)
    if options.numerals:
        _check_language("numerals", "true", options.language, other_languages.LANGUAGES | {"en"}, model)
    if not options.fillers:
        _check_language("fillers", "false", options.language, fillers.LANGUAGES, model)


def _check_replacements(entries: Sequence[str]) -> None:
    phrases: dict[str, str] = {}
    for entry in entries:
        heard, shown = replacements.heard_of(entry), repr(entry[:40])
        if fault := replacements.fault_of(entry):
            raise OptionError(f"replace {shown} is not valid: {fault}; write heard:written", option="replace")
        if phrases.setdefault(heard, written := entry.partition(":")[2].strip()) != written:
            raise OptionError(f"replace {shown} is for the same words as another; keep one", option="replace")


def _check_language(name: str, value: str, language: str | None, known: Set[str], model: ModelInfo) -> None:
    """With no language, the rules for English apply, so the model must be one that may write it."""
    if language in known or (language is None and ("en" in model.languages or not model.languages)):
        return
    usable = ", ".join(sorted(known & model.languages))
    way_out = f"set language to one of {usable}, or leave {name} out" if usable else "leave it out"
    cause = f"for language {language!r}" if language else f"for {model.name} with no language"
    raise OptionError(f"{name}={value} is not available {cause}; {way_out}", option=name)


def format_words(words: Sequence[Word], options: Formatting) -> list[Word]:
    """The words of a final or of a whole turn, which must not have been formatted before."""
    return _formatted(words, 0, _rules(options))[0]


def respelled(words: Sequence[Word], options: Formatting) -> list[Word]:
    """The words with their replacements, and none of the rules that follow those."""
    return _formatted(words, 0, [*_first_rules(options), replacements.parted])[0]


def punctuated(words: Sequence[Word], options: Formatting) -> list[Word]:
    """The words with marks for any spoken punctuation, so that "comma" parts no number."""
    return _formatted(words, 0, [punctuation.punctuated] if options.spoken_punctuation else [])[0]


def format_partial(words: Sequence[Word], settled: int, options: Formatting) -> tuple[str, str]:
    """A partial's text and its stable prefix, where the first `settled` words will not change."""
    written, stable = _formatted(words, settled, _rules(options))
    texts = [word.word for word in written]
    while "numbers" in options.redact and len(texts) > stable and redaction.may_become_number(texts[-1]):
        texts.pop()
    return " ".join(texts).replace("\n ", "\n"), " ".join(texts[:stable]).replace("\n ", "\n")


def is_english(words: Sequence[Word]) -> bool:
    """Whether the words show it. A name or an "okay" does not."""
    return Reader(words).is_english()


def ends_mid_number(words: Sequence[Word]) -> bool:
    """Whether the last word is a number or a part of one, in English words or in digits."""
    before, last = ["", "", *(Token.of(word.word).key for word in words[-2:])][-2:]
    if last in REPEATS or (last, before in SCALES) == ("and", True):
        return True
    if last == "point" or last in OH:
        return is_number(before) or trailing_digits(words) > 0
    return trailing_digits(words) > 0 if last == "one" else is_number(last)


def trailing_digits(words: Sequence[Word]) -> int:
    """How many digits the string of digits that ends the words has."""
    written, _ = _formatted(words[-_LONGEST_NUMBER_WORDS:], 0, _english_numerals(expects_digits=True))
    key = Token.of(written[-1].word).key if written else ""
    return len(key) if key.isdigit() else 0


def _english_numerals(expects_digits: bool) -> list[Rule]:
    numeral = partial(numerals.numeral, expects_digits=expects_digits)
    return [numerals.unhyphenated, numerals.without_false_stop, numeral]


def _first_rules(options: Formatting) -> list[Rule]:
    rules: list[Rule] = [] if options.fillers else [partial(fillers.filler, options.language)]
    if options.replace:
        # Numbers are hidden before it too, or "seven:siete" would get one through.
        rules += [redaction.redact] if "numbers" in options.redact else []
        if removals := tuple(entry for entry in options.replace if not entry.partition(":")[2].strip()):
            rules.append(partial(replacements.before_removal, removals, options.replace))
        rules.append(partial(replacements.replacement, options.replace))
    return rules


def _rules(options: Formatting) -> list[Rule]:
    rules = _first_rules(options)
    if options.numerals:
        english = [*_english_numerals(options.expect == "digits"), emails.email]
        if options.language is None:
            rules += [partial(_if_english, rule) for rule in english]
        elif options.language == "en":
            rules += english
        else:
            rules.append(partial(other_languages.numeral, options.language))
    if options.spoken_punctuation:
        rules += [
            punctuation.punctuated,
            partial(punctuation.recased, replacements.spellings(options.replace)),
        ]
    rules += [replacements.parted] if options.replace else []
    rules += [redaction.redact] if "numbers" in options.redact else []
    return [*rules, marks.merged] if options.redact else rules


def _if_english(rule: Rule, reader: Reader, at: int) -> Rewrite | None:
    """Polish has a "ten", French a "six cents", and German's "2,500" is two and a half."""
    found = rule(reader, at)
    return found if found is None or reader.is_english() else reader.keep(at, found.end)


def _formatted(words: Sequence[Word], settled: int, rules: Iterable[Rule]) -> tuple[list[Word], int]:
    written = list(words)
    for rule in rules:
        runs = [list(run) for _, run in groupby(written, lambda word: word.speaker)]
        written, left, settled = [], settled, 0
        for run in runs:
            more, stable = apply(rule, run, left)
            written, left, settled = written + more, left - len(run), settled + stable
    return written, settled
