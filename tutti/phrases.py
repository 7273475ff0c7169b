"""Where running text is best parted: into sentences, paragraphs, subtitle cues and their lines."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

LINE_CHARS = 42
LONGEST_CUE_S = 7.0
_SHORTEST_CUE_S = 1.0
_READ_CHARS_PER_S = 15
#: A pause of this length ends a paragraph: after a sentence, and inside one.
_PARAGRAPH_PAUSE_S, _LONG_PAUSE_S = 2.0, 5.0
#: The longer a paragraph, the shorter the pause that ends it. At this length it needs none.
_PARAGRAPH_CHARS = 1000
#: Some models write no stops.
_LONGEST_SENTENCE_WORDS = 100

_SENTENCE_END = re.compile(r"[.?!\u2026\u3002\uff1f\uff01][\"'\u201d\u00bb)]*$")
_TITLE = re.compile(r"(Mr|Mrs|Ms|Dr|Prof|St|Mme|Sra?)\.")
_CLAUSE_END = re.compile(r"[,;:\u2013\u2014\u3001\uff0c][\"'\u201d\u00bb)]*$")
#: English words that open a phrase, and those that belong to the word after them.
_OPENERS = re.compile(
    "and|but|or|so|because|if|when|while|where|which|who|that|although|unless|until|than|as"
    "|to|in|on|at|for|with|from|by|about|into|after|before|between|through|without",
    re.IGNORECASE,
)
_BOUND = re.compile("a|an|the|of|my|your|his|its|our|their|i|we|they|he|she|very", re.IGNORECASE)


@dataclass(frozen=True)
class Token:
    text: str
    start: float
    end: float
    #: What goes before it: Chinese and Japanese words are not parted by spaces.
    gap: str = " "

    @property
    def ends_sentence(self) -> bool:
        return bool(_SENTENCE_END.search(self.text)) and not _TITLE.fullmatch(self.text)


def text_of(tokens: Sequence[Token]) -> str:
    return "".join(token.gap + token.text for token in tokens).lstrip()


def sentences(tokens: Sequence[Token]) -> list[list[Token]]:
    found: list[list[Token]] = []
    for token in tokens:
        if not found or found[-1][-1].ends_sentence or len(found[-1]) == _LONGEST_SENTENCE_WORDS:
            found.append([])
        found[-1].append(token)
    return found


def ends_paragraph(tokens: Sequence[Token], next_start: float) -> bool:
    pause_s, full = max(next_start - tokens[-1].end, 0), len(text_of(tokens)) / _PARAGRAPH_CHARS
    if tokens[-1].ends_sentence:
        return pause_s >= _PARAGRAPH_PAUSE_S * min(2 * (1 - full), 1)
    return pause_s >= _LONG_PAUSE_S or full >= 2


def cues(tokens: Sequence[Token], indent: int) -> list[list[Token]]:
    """The cheapest way to part the tokens into cues of two lines, of which a label takes `indent`."""
    tokens = [part for token in tokens for part in _line_sized(token)]
    count = len(tokens)
    offsets = [0, *accumulate(len(token.gap + token.text) for token in tokens)]
    stops = [0, *accumulate(token.ends_sentence for token in tokens)]
    breaks = [0.0, *map(_break_cost, tokens, tokens[1:]), 0.0]

    def line_end(first: int, room: int) -> int:
        end = first
        while end < count and offsets[end + 1] - offsets[first] - len(tokens[first].gap) <= room:
            end += 1
        return end

    # For each token: the cost of all cues from it on, and where the first of them ends.
    best = [(math.inf, count)] * count + [(0.0, count)]
    for first in reversed(range(count)):
        start, silence_s = tokens[first].start, 0.0
        begins_sentence = first == 0 or stops[first] > stops[first - 1]
        for end in range(first + 1, line_end(line_end(first, LINE_CHARS - indent), LINE_CHARS) + 1):
            if end > first + 1:
                if tokens[end - 1].end - start > LONGEST_CUE_S:
                    break
                silence_s += max(tokens[end - 1].start - tokens[end - 2].end - 0.5, 0)
            cost = 2 + breaks[end] + 3 * silence_s
            # A scrap flashes by, and leaves its sentence in pieces.
            cost += {1: 30, 2: 3}.get(end - first, 0)
            if end < count:
                cost += 10 * max(_SHORTEST_CUE_S - (tokens[end].start - start), 0)
            if stops[end - 1] > stops[first]:
                cost += 2 * (not begins_sentence) + 2 * (stops[end] == stops[end - 1])
            best[first] = min(best[first], (cost + best[end][0], end))
    found, first = [], 0
    while first < count:
        found.append(tokens[first : best[first][1]])
        first = best[first][1]
    return found


def lines(cue: Sequence[Token], indent: int) -> list[str]:
    """One line if it fits. Otherwise two of about one length, parted at a phrase."""
    if indent + len(text_of(cue)) <= LINE_CHARS:
        return [text_of(cue)]

    def cost(at: int) -> tuple[bool, float]:
        upper, lower = indent + len(text_of(cue[:at])), len(text_of(cue[at:]))
        parting = _break_cost(cue[at - 1], cue[at]) if at else math.inf
        return max(upper, lower) > LINE_CHARS, abs(upper - lower) + 4 * parting

    at = min(range(len(cue)), key=cost)
    return [text_of(cue[:at]), text_of(cue[at:])]


def reading_s(cue: Sequence[Token]) -> float:
    return max(len(text_of(cue)) / _READ_CHARS_PER_S, _SHORTEST_CUE_S)


def _break_cost(before: Token, after: Token) -> float:
    if before.ends_sentence:
        return 0
    if _CLAUSE_END.search(before.text):
        return 1
    if any(words.fullmatch(before.text) for words in (_BOUND, _OPENERS, _TITLE)):
        cost = 11
    else:
        cost = 3 if _OPENERS.fullmatch(after.text) else 7
    return cost - 3 * min(max(after.start - before.end, 0), 0.6)


def _line_sized(token: Token) -> list[Token]:
    """A word that is longer than a line, in parts that share its time."""
    if len(token.text) <= LINE_CHARS:
        return [token]
    parts = [token.text[at : at + LINE_CHARS] for at in range(0, len(token.text), LINE_CHARS)]
    return spread(parts, token.start, token.end, [token.gap] + [""] * (len(parts) - 1))


def spread(texts: Sequence[str], start: float, end: float, gaps: Sequence[str]) -> list[Token]:
    """Tokens with even times."""
    step = (end - start) / len(texts)
    return [Token(text, start + n * step, start + (n + 1) * step, gaps[n]) for n, text in enumerate(texts)]
