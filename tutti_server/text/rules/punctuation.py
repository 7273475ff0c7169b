"""Turns "comma", "full stop" and "new paragraph" into what they name, in place of the model's own marks."""

from collections.abc import Set
from dataclasses import replace

from tutti.events import Word
from tutti_server.text.rules.lexicon import words
from tutti_server.text.rules.reader import EDGE, Reader, Rewrite

_MARKS = {
    "comma": ",",
    "period": ".",
    "full stop": ".",
    "question mark": "?",
    "exclamation mark": "!",
    "exclamation point": "!",
    "colon": ":",
    "semicolon": ";",
    "semi colon": ";",
    "new line": "\n",
    "newline": "\n",
    "new paragraph": "\n\n",
}
_STOPS = ".,:;?!"
#: After one of these, the word is a noun: "a period of rest", "the colon", "a new line of credit".
_DETERMINERS = words("a an the my your his our their its each every another")
#: These are nouns in more phrases: after a word of the first set, or before one of the second.
_NOUNS = {
    "period": (
        words("last first next same long short grace trial waiting notice billing menstrual missed"),
        words("of pain pains cramps"),
    ),
    "colon": (words("sigmoid transverse ascending descending"), words("cancer polyp polyps surgery")),
    "new line": (words("brand"), words("of")),
}
_SMALL = _DETERMINERS | words("""
    and but or so then if when which who what how where why that this it it's we you he she they there is are
    was can could would please thank thanks to for with in on at because
    """)


def punctuated(reader: Reader, at: int) -> Rewrite | None:
    """A word together with the marks that are spoken after it, or the marks that open the text."""
    is_bare = bool(_spoken(reader, at))
    end, mark, breaks = at + (not is_bare), "", ""
    while found := _spoken(reader, end):
        end, spoken = found
        mark, breaks = (mark, breaks + spoken) if spoken.isspace() else (spoken, breaks)
    if not (mark or breaks):
        return None
    if is_bare:
        return reader.merge(at, end, mark + breaks, closing="")
    word = reader[at]
    # The model takes the pause before "new line" for a comma.
    closing = word.closing.rstrip(_STOPS) + mark if mark else word.closing.removesuffix(",")
    stop = "." * (word.closing.startswith(".") and "." in word.body and mark not in ("", "."))
    return Rewrite(end, [reader.respelled(at, word.opening + word.body + stop + closing + breaks)])


def without_second_mark(earlier: str, written: list[Word]) -> list[Word]:
    """A final's words, less a mark that opens them where the `earlier` final has already ended in one."""
    first = written[0]
    if first.word.strip(_STOPS + "\n") or not earlier.endswith((*_STOPS, "\n")):
        return written
    breaks = first.word.lstrip(_STOPS)
    return [replace(first, word=breaks), *written[1:]] if breaks else written[1:]


def recased(spellings: Set[str], reader: Reader, at: int) -> Rewrite | None:
    """A capital after a sentence's end. After a comma, a small word loses the one that the model gave it."""
    token, before = reader[at], reader[at - 1]
    if before is EDGE or not before.closing or token.body in spellings:
        return None
    is_abbreviation = "." in before.body or before.closing.endswith("...")
    if before.closing.endswith("\n") or (before.ends_sentence and not is_abbreviation):
        is_plain = token.body.islower() and token.body.replace("'", "").isalpha()
        body = token.body.capitalize() if is_plain else token.body
    else:
        body = token.body.lower() if before.closing in ",;" and token.key in _SMALL else token.body
    return Rewrite(at + 1, [reader.respelled(at, token.opening + body + token.closing)])


def _spoken(reader: Reader, at: int) -> tuple[int, str] | None:
    """The end of the mark's name that begins here, and the mark."""
    name, end = reader[at].key.replace("-", " "), at + 1
    if name in ("full", "question", "exclamation", "semi", "new"):
        name, end = f"{name} {reader[end].key}", end + 1
    if name not in _MARKS:
        return None
    before, after = _NOUNS.get(name, ((), ()))
    previous = reader.previous(at)
    if (previous, name) == ("time", "period"):
        # "A time period", but "thank you for your time, period".
        previous = "a" if reader.previous(at - 1) in ("a", "the", "this", "that", "same") else ""
    elif reader[at - 1].body == "A" and not reader[at - 2].ends_sentence:
        # "Vitamin A, comma".
        previous = ""
    is_noun = previous in _DETERMINERS or previous in before or (after and reader.joined(end) in after)
    return None if is_noun else (end, _MARKS[name])
