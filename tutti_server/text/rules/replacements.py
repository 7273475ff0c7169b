"""Writes words and phrases as the option `replace` spells them."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

from tutti.scripts import gap_between
from tutti_server.text.rules.reader import EDGE, Reader, Rewrite, Token

#: No replacement holds it, since it is not printable.
_HELD_SPACE = "\x1f"


def fault_of(entry: str) -> str | None:
    """Why `entry` is not a replacement."""
    heard, colon, written = entry.partition(":")
    if not colon:
        return "it has no colon"
    if not any(map(str.isalnum, heard)):
        return "it has no word before its colon"
    return None if written.isprintable() else "it holds a control character"


def heard_of(entry: str) -> str:
    return _spelling([Token.of(word).key for word in entry.partition(":")[0].split()])


@lru_cache(maxsize=256)
def spellings(entries: tuple[str, ...]) -> frozenset[str]:
    return frozenset(_table(entries)[0].values())


def replacement(entries: tuple[str, ...], reader: Reader, at: int) -> Rewrite | None:
    """A replacement stays one word until `parted`, so that no rule changes it."""
    if not (found := _phrase(entries, reader, at)):
        return None
    end, written = found
    if not written:
        return Rewrite(end, [])
    # "Etc." ends a sentence with its own full stop.
    closing = reader[end - 1].closing
    closing = closing.removeprefix(written[-1]) if written[-1] in ".,:;?!" else closing
    return reader.merge(at, end, written.replace(" ", _HELD_SPACE), closing)


def before_removal(
    removals: tuple[str, ...], entries: tuple[str, ...], reader: Reader, at: int
) -> Rewrite | None:
    """A phrase that is removed from a sentence's end leaves its mark to the word before."""
    token = reader[at]
    found = None if token.ends_sentence else _phrase(removals, reader, at + 1)
    if not found or found != _phrase(entries, reader, at + 1):
        return None
    if not (last := reader[found[0] - 1]).ends_sentence:
        return None
    text = token.opening + token.body + token.closing.removesuffix(",") + last.closing
    return Rewrite(at + 1, [reader.respelled(at, text)])


def _phrase(entries: tuple[str, ...], reader: Reader, at: int) -> tuple[int, str] | None:
    """The end of the longest phrase that begins here, and what is written for it."""
    table, starts = _table(entries)
    keys: list[str] = []
    found = None
    while (token := reader[end := at + len(keys)]) is not EDGE:
        keys.append(token.key)
        heard = _spelling(keys)
        if heard in table:
            found = end + 1, table[heard]
        elif heard.endswith("'s") and table.get(heard[:-2]):
            found = end + 1, table[heard[:-2]] + token.body[-2:]
        # A phrase does not run on into the next sentence, but "Dr." ends none.
        if heard not in starts or (token.ends_sentence and len(token.key) > 3):
            break
    return found


def parted(reader: Reader, at: int) -> Rewrite | None:
    """Each word of a replacement gets an equal share of its time."""
    [whole] = reader.keep(at, at + 1).words
    parts = whole.word.split(_HELD_SPACE)
    step = (whole.end - whole.start) / len(parts)
    times = [whole.start, *(round(whole.start + n * step, 3) for n in range(1, len(parts))), whole.end]
    spans = zip(parts, times, times[1:], strict=False)
    return Rewrite(at + 1, [replace(whole, word=part, start=start, end=end) for part, start, end in spans])


@lru_cache(maxsize=256)
def _table(entries: tuple[str, ...]) -> tuple[dict[str, str], frozenset[str]]:
    """What is written for each phrase, and every way in which a phrase begins."""
    table = {heard_of(entry): entry.partition(":")[2].strip() for entry in entries}
    # With "york:New York", a model's own "New York" must not become "New New York".
    table = {heard_of(w): w for heard, w in table.items() if f" {heard} " in f" {heard_of(w)} "} | table
    return table, frozenset(heard[:end] for heard in table for end in range(1, len(heard)))


def _spelling(keys: Sequence[str]) -> str:
    """A model may write a hyphen where the user has a space."""
    parts = [part for key in keys for part in re.split(r"(?<=\w)-(?=\w)", key.casefold())]
    return "".join(gap_between(a, b) + b for a, b in zip(["", *parts], parts, strict=False)).strip()
