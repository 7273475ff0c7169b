"""One source's redaction: each word that must be hidden becomes a mark, with its times and punctuation."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from difflib import SequenceMatcher

from tutti.events import Word
from tutti_server.recognition.language import Reading
from tutti_server.recognition.records import Recognized, Steps
from tutti_server.text.formatting import Formatting, punctuated, respelled
from tutti_server.text.redaction.misheard import misheard_digits, sounds_like_digit
from tutti_server.text.redaction.names import Names, awaits_model, labelled
from tutti_server.text.redaction.numbers import identifying_numbers, is_numeric
from tutti_server.text.redaction.passage import Passage, is_common, is_frequent, is_function_word
from tutti_server.text.redaction.spelling import email_addresses, spelled_letters
from tutti_server.text.rules.marks import HELD, IDENTIFIER, NAME, NUMBER, PLACE
from tutti_server.text.rules.redaction import is_any_number

#: How many earlier words a segment is judged with.
_EARLIER_WORDS = 32
#: The most words after a number that can change its verdict.
_DECIDING_WORDS = 4
#: A partial ends on a word of this confidence, since half of a digit sounds like "Hey" or "On".
_SURE = 0.8
#: Text is another language's from this probability.
_FOREIGN = 0.99

Marks = dict[int, str]


def with_entities(options: Formatting, final: Recognized, last: Recognized) -> Steps[Recognized]:
    """The final with the entity model's labels, for its words as heard and as `replace` has them."""
    labels: dict[str, str] = {}
    heard = final.said
    written = respelled(heard, options)
    for words in (written, heard) if options.replace and written != heard else (heard,):
        labels |= yield from labelled(last.recent or (), words)
    return replace(final, entities=labels)


class Redactor:
    """`languages` are those that the source's words may be written in."""

    def __init__(self, options: Formatting, languages: Collection[str] = ()) -> None:
        self._options, self._kinds, self._languages = options, options.redact, {*languages, "en"}
        self._names = Names()
        self._earlier: list[Word] = []
        #: Which of the earlier words were hidden as parts of numbers or identifiers.
        self._hidden: list[bool] = []
        #: The open segment's first words, as a partial has shown them for good.
        self._stable: list[Word] = []

    def covers(self, words: Sequence[Word], language: str | None = None) -> bool:
        """Whether the words may be English. A model that is held to English can still write another."""
        if language not in (None, "en"):
            return False
        passage = Passage((), words)
        # A name says nothing of the language around it, and nor does a spelled letter.
        plain = (at for at in passage.own if passage.opens_sentence(at) or not passage.is_capitalized(at))
        reading = Reading.of(
            " ".join(passage[at].key for at in plain if passage[at].key[1:]), self._languages
        )
        code, probability = reading.likeliest("en")
        listed = round(reading.listed_share * len(reading.words))
        if code != "en" and probability >= _FOREIGN and listed >= max(2, len(reading.words) / 3):
            return False
        # Rare words tell no language, as in a list of drugs, unless they have its letters.
        is_english = 2 * sum(map(is_common, reading.words)) >= len(reading.words)
        return is_english or len(reading.words) < 2 or "".join(reading.words).isascii()

    def final(self, words: Sequence[Word], labels: Mapping[str, str]) -> list[Word]:
        """`labels` are the entity model's. Numbers that `redact=numbers` hides are left to its own rule."""
        passage = Passage(self._earlier, words)
        marks = self._marks(passage, labels, remember=True)
        self._hidden += [
            marks.get(at) in (IDENTIFIER, NUMBER) or ("numbers" in self._kinds and is_any_number(passage[at]))
            for at in passage.own
        ]
        self._earlier, self._hidden = passage.words[-_EARLIER_WORDS:], self._hidden[-_EARLIER_WORDS:]
        return _marked(passage, marks)

    def close_segment(self) -> None:
        self._stable = []

    def partial(self, words: Sequence[Word], settled: int) -> tuple[list[Word], int]:
        """The words that can be shown, and how many of them will not change."""
        if not self.covers(words):
            return self._stable, len(self._stable)
        passage = Passage(self._earlier, words)
        marks, first = self._marks(passage, {}), passage.own.start
        judged = self._judged(passage, marks, passage.own.stop, first + settled)
        firm = self._judged(passage, marks, min(first + settled, judged), first + settled)
        if "names" in self._kinds:
            held = [at for at in range(first, judged) if at not in marks and awaits_model(passage, at)]
            marks |= dict.fromkeys(held, HELD)
            firm = min([firm, *(at for at in held if at >= first + len(self._stable))])
        if "numbers" in self._kinds:
            marks = {at: NUMBER for at in passage.own[judged - first :] if is_any_number(passage[at])} | marks
        marked = _marked(passage, marks)
        self._stable = [*self._stable, *marked[len(self._stable) : firm - first]]
        rest = (at for at in passage.own[len(self._stable) :] if at < judged or at in marks)
        return [*self._stable, *(marked[at - first] for at in rest)], len(self._stable)

    def typed(self, words: Sequence[Word], before: Sequence[Word]) -> list[Word]:
        """A person's correction of the words `before`. No model reads it, so a new capital makes a name."""
        passage, old = Passage((), words), Passage((), before)
        marks = self._marks(passage, {})
        if "names" in self._kinds:
            proper = (
                at for at in passage.own if passage.is_capitalized(at) or not is_common(passage[at].key)
            )
            marks = {at: NAME for at in proper if awaits_model(passage, at)} | marks
        typed: Marks = {}
        changes = SequenceMatcher(None, old.keys(0, len(before)), passage.keys(0, len(words)))
        for change, old_start, old_end, start, end in changes.get_opcodes():
            new = range(start, end) if change != "equal" else ()
            if not {NAME, PLACE}.isdisjoint(old.keys(old_start, old_end)):
                typed |= {
                    at: NAME for at in new if not is_frequent(passage[at].key) and "[" not in passage[at].key
                }
            typed |= {at: marks[at] for at in new if at in marks}
        return _marked(passage, typed)

    def _judged(self, passage: Passage, marks: Marks, end: int, settled: int) -> int:
        """Where the words before `end` stop that no later word can make part of an identifier."""
        if "identifiers" in self._kinds:
            last = range(max(passage.own.start, end - _DECIDING_WORDS), end)
            undecided = (at for at in last if is_numeric(passage, at) or _is_letter(passage[at].key))
            end = next((at for at in undecided if at not in marks), end)
        while end > passage.own.start:
            is_everyday = is_frequent if end <= settled else is_function_word
            if set(self._kinds) == {"numbers"}:
                is_everyday = is_common
            key = passage[end - 1].key
            is_part = is_numeric(passage, end - 1) or sounds_like_digit(key) or len(key) == 1 or key == "at"
            if (
                is_everyday(key)
                and passage.words[end - 1].confidence >= _SURE
                and not is_part
                and end - 1 not in marks
            ):
                break
            end -= 1
        return end

    def _marks(self, passage: Passage, labels: Mapping[str, str], *, remember: bool = False) -> Marks:
        """A word is hidden if it would be as it was heard, or as `replace` writes it."""
        options, marks = self._options, Marks()
        if not (options.replace or options.spoken_punctuation):
            return self._find(passage, labels, remember)
        # Its index stands in for each word's time, and so shows which words a replacement was made of.
        heard = [replace(passage.words[at], start=at, end=at + 1) for at in passage.own]
        for words in (heard, respelled(heard, options)) if options.replace else (heard,):
            written = Passage(self._earlier, punctuated(words, options))
            for at, mark in self._find(written, labels, remember).items():
                word = written.words[at]
                marks = {each: mark for each in passage.own if word.start - 1 < each < word.end} | marks
        return marks

    def _find(self, passage: Passage, labels: Mapping[str, str], remember: bool) -> Marks:
        hidden = {at for at, is_hidden in enumerate(self._hidden) if is_hidden}
        marks: Marks = {}
        if "names" in self._kinds:
            names = self._names.find(passage, labels)
            if remember:
                self._names.remember(passage, names)
            marks = dict.fromkeys(spelled_letters(passage, set()), NAME) | names
        if "identifiers" in self._kinds:
            found = email_addresses(passage, hidden)
            found |= identifying_numbers(passage, hidden | found)
            found |= spelled_letters(passage, hidden | found)
            # A small number may stand beside letters, as in a postal code.
            found |= identifying_numbers(passage, hidden | found)
            hidden |= found
            unsure = misheard_digits(passage, hidden)
            marks = dict.fromkeys(unsure, IDENTIFIER) | marks | dict.fromkeys(found, IDENTIFIER)
        if "numbers" in self._kinds:
            hidden |= {at for at in passage.own if is_any_number(passage[at])}
            marks = dict.fromkeys(misheard_digits(passage, hidden), NUMBER) | marks
        return marks


def _is_letter(key: str) -> bool:
    return len(key) == 1 and key not in "ai"


def _marked(passage: Passage, marks: Marks) -> list[Word]:
    return [
        replace(passage.words[at], word=passage[at].opening + marks[at] + passage[at].closing)
        if at in marks
        else passage.words[at]
        for at in passage.own
    ]
