"""Numerals in the languages that text2num reads."""

from dataclasses import dataclass

from text_to_num import find_numbers  # type: ignore[import-untyped]

from tutti_server.text.rules.reader import EDGE, Reader, Rewrite

LANGUAGES = frozenset({"da", "de", "es", "fr", "it", "nl", "pt"})
#: A lone number under this stays a word, as "un", "ein" and "sei" are more often something else.
_LONE_BELOW = 10


@dataclass(frozen=True)
class _Token:
    key: str
    follows_punctuation: bool = False

    def text(self) -> str:
        return self.key

    def nt_separated(self, previous: object) -> bool:
        return self.follows_punctuation

    def not_a_number_part(self) -> bool:
        return False


def numeral(language: str, reader: Reader, at: int) -> Rewrite | None:
    def is_number(index: int) -> bool:
        return bool(find_numbers([_Token(reader[index].key)], language, 0))

    if not is_number(at):
        return None
    # One word may link two numbers: "vingt et un", "dos coma cinco".
    end = at + 1
    while is_number(end) or is_number(end + 1):
        end += 1
    is_answer = at == 0 and reader[1] is EDGE
    last = next((index for index in range(end, end + 2) if reader[index] is EDGE), end + 2)
    tokens = [_Token(reader[index].key, not reader.joined(index)) for index in range(at, last)]
    words, done = [], at
    for found in find_numbers(tokens, language, 0 if is_answer else _LONE_BELOW):
        start, stop = at + found.start, at + found.end
        closing = reader[stop - 1].closing
        # A German ordinal's stop also ends its sentence.
        closing = closing.removeprefix(".") if found.text.endswith(".") else closing
        words += reader.keep(done, start).words + reader.merge(start, stop, found.text, closing).words
        done = stop
    return Rewrite(max(done, end), words + reader.keep(done, end).words)
