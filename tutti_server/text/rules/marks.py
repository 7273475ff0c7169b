"""What stands for hidden words. Neighbouring marks become one, which hides how many words there were."""

from dataclasses import replace

from tutti_server.text.rules.reader import Reader, Rewrite

NUMBER, IDENTIFIER, NAME, PLACE = "[number]", "[identifier]", "[name]", "[place]"
#: In a partial, for words that only its final can judge.
HELD = "[\u2026]"


def merged(reader: Reader, at: int) -> Rewrite | None:
    mark, end = reader[at].key, at + 1
    if mark not in (NUMBER, IDENTIFIER, NAME, PLACE, HELD):
        return None
    # A comma or a full stop parts two names, but not the groups of a number.
    while reader[end].key == mark and not (mark in (NAME, PLACE) and reader[end - 1].closing):
        end += 1
    # Of "(415) 555", the closing bracket goes with the digits.
    opening, closing = reader[at].opening, reader[end - 1].closing
    [whole] = reader.merge(at, end, mark).words
    is_unclosed = opening == "(" and ")" in reader[at].closing and ")" not in closing
    return Rewrite(end, [replace(whole, word=mark + closing) if is_unclosed else whole])
