"""Leaves out "um" and "uh", and mends the capitals and punctuation around them."""

from tutti_server.text.rules.lexicon import words
from tutti_server.text.rules.reader import EDGE, Reader, Rewrite

LANGUAGES = frozenset({"da", "de", "en", "es", "fr", "it", "nl", "pt", "sv"})
_ANYWHERE = words("uh uhh uhm umm ummm ehm euh äh ähm öh öhm øh øhm")
#: These are words in German, Portuguese, Dutch or Danish.
_ENGLISH = words("um er erm")
_PORTUGUESE_DIGITS = words("zero dois três quatro cinco seis meia sete oito nove")
#: A comma after one of these was there for the filler alone.
_NO_COMMA = words(
    "a an the my your our their to of for with in on at from and but or is are was were i we it's i'm like"
    " have need want that"
)


def filler(language: str | None, reader: Reader, at: int) -> Rewrite | None:
    """Rewrites fillers together with the word before them, or at a sentence's start the word after."""
    first = reader[at]
    if _is_filler(language, reader, at):
        end = _end_of_fillers(language, reader, at)
        after = reader[end]
        if after is EDGE:
            return Rewrite(end, [])
        is_capital = first.body.istitle() and reader[at - 1].ends_sentence and after.body.islower()
        body = after.body[0].upper() + after.body[1:] if is_capital else after.body
        return _with_closing(language, reader, end, first.opening + after.opening + body)
    return _with_closing(language, reader, at, first.opening + first.body)


def _with_closing(language: str | None, reader: Reader, at: int, text: str) -> Rewrite:
    """The word at `at`, written as `text`, takes over what closes the fillers after it."""
    word = reader[at]
    end = at + 1 if word.ends_sentence else _end_of_fillers(language, reader, at + 1)
    last, closing = reader[end - 1], word.closing
    if end > at + 1:
        trails_off = last.closing.endswith("...") and reader[end].body.islower()
        if last.closing not in ("", ",") and not trails_off:
            closing = closing.removesuffix(",") + last.closing
        elif closing == "," and word.key in _NO_COMMA:
            closing = ""
    return Rewrite(end, [reader.respelled(at, text + closing)])


def _end_of_fillers(language: str | None, reader: Reader, at: int) -> int:
    while _is_filler(language, reader, at):
        at += 1
    return at


def _is_filler(language: str | None, reader: Reader, at: int) -> bool:
    token = reader[at]
    key = token.key.rstrip("-\u2014")
    if key in _ANYWHERE:
        # "Uh huh" says yes.
        return key != "uh" or reader.joined(at + 1) != "huh"
    if key not in _ENGLISH or token.body == "ER" or language not in ("en", None):
        return False
    if language == "en" or reader.is_english():
        return True
    is_set_off = bool(reader[at - 1].closing and token.closing)
    return key == "um" and is_set_off and not {reader[at - 1].key, reader[at + 1].key} & _PORTUGUESE_DIGITS
