"""Where running text is best parted: into sentences, paragraphs, subtitle cues and their lines."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

from tutti import scripts
from tutti.scripts import width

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

_CLOSERS = r"[\"'\u201d\u00bb)\u300d\u300f\uff09\u200e\u200f]*$"
_SENTENCE_END = re.compile(r"[.?!\u2026\u3002\uff1f\uff01\u061f\u06d4\u0964\u0965\u104b\u17d4]" + _CLOSERS)
_TITLE = re.compile(r"(Mr|Mrs|Ms|Dr|Prof|St|Mme|Sra?)\.")
_CLAUSE_END = re.compile(r"[,;:\u2013\u2014\u3001\uff0c\uff1a\uff1b\u060c\u061b]" + _CLOSERS)
_HIRAGANA = re.compile("[\u3041-\u3096]")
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
    #: How many line breaks were dictated before it. Subtitles ignore them.
    breaks: int = 0

    @property
    def ends_sentence(self) -> bool:
        return bool(_SENTENCE_END.search(self.text)) and not _TITLE.fullmatch(self.text)


def text_of(tokens: Sequence[Token]) -> str:
    return "".join(token.gap + token.text for token in tokens).lstrip()


def glued(tokens: Iterable[Token]) -> list[Token]:
    """With those made one that no line may part, such as a Chinese word and its full stop."""
    found: list[Token] = []
    for token in tokens:
        if found and not token.gap and not scripts.may_break(found[-1].text, token.text):
            found[-1] = replace(found[-1], text=found[-1].text + token.text, end=token.end)
        else:
            found.append(token)
    return found


def sentences(tokens: Sequence[Token]) -> list[list[Token]]:
    found: list[list[Token]] = []
    for token in tokens:
        if not found or found[-1][-1].ends_sentence or len(found[-1]) == _LONGEST_SENTENCE_WORDS:
            found.append([])
        found[-1].append(token)
    return found


def ends_paragraph(tokens: Sequence[Token], next_start: float) -> bool:
    pause_s, full = max(next_start - tokens[-1].end, 0), width(text_of(tokens)) / _PARAGRAPH_CHARS
    if tokens[-1].ends_sentence:
        return pause_s >= _PARAGRAPH_PAUSE_S * min(2 * (1 - full), 1)
    return pause_s >= _LONG_PAUSE_S or full >= 2


def cues(tokens: Sequence[Token], line_chars: int, first_indent: int, indent: int) -> list[list[Token]]:
    """The cheapest way to part the tokens into cues of two lines.

    A label takes `first_indent` of the first cue, and `indent` of each later one.
    """
    tokens = [part for token in tokens for part in _line_sized(token, line_chars)]
    count = len(tokens)
    offsets = [0, *accumulate(width(token.gap + token.text) for token in tokens)]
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
        upper_end = line_end(first, line_chars - (indent if first else first_indent))
        for end in range(first + 1, line_end(upper_end, line_chars) + 1):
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


def lines(cue: Sequence[Token], line_chars: int, indent: int) -> list[str]:
    """One line if it fits. Otherwise two of about one length, parted at a phrase."""
    if indent + width(text_of(cue)) <= line_chars:
        return [text_of(cue)]

    def cost(at: int) -> tuple[bool, float]:
        upper, lower = indent + width(text_of(cue[:at])), width(text_of(cue[at:]))
        parting = _break_cost(cue[at - 1], cue[at]) if at else math.inf
        return max(upper if at else 0, lower) > line_chars, abs(upper - lower) + 4 * parting

    at = min(range(len(cue)), key=cost)
    return [text_of(cue[:at]), text_of(cue[at:])]


def reading_s(cue: Sequence[Token], indent: int) -> float:
    return max((indent + width(text_of(cue))) / _READ_CHARS_PER_S, _SHORTEST_CUE_S)


def _break_cost(before: Token, after: Token) -> float:
    if before.ends_sentence:
        return 0
    if _CLAUSE_END.search(before.text):
        return 1
    if any(words.fullmatch(before.text) for words in (_BOUND, _OPENERS, _TITLE)):
        cost = 11
    elif not after.gap:
        # Japanese writes endings and particles in hiragana, so a phrase starts where they stop.
        cost = 3 if _HIRAGANA.match(before.text[-1]) and not _HIRAGANA.match(after.text) else 14
    else:
        cost = 3 if _OPENERS.fullmatch(after.text) else 7
    return cost - 3 * min(max(after.start - before.end, 0), 0.6)


def _line_sized(token: Token, line_chars: int) -> list[Token]:
    """A word that is longer than a line, in parts that share its time."""
    if width(token.text) <= line_chars:
        return [token]
    gaps, parts = [], []
    for gap, word in scripts.split(token.text):
        size = line_chars if width(word) <= len(word) else line_chars // 2
        for at in range(0, len(word), size):
            gaps.append("" if at else gap)
            parts.append(word[at : at + size])
    return spread(parts, token.start, token.end, [token.gap, *gaps[1:]])


def spread(texts: Sequence[str], start: float, end: float, gaps: Sequence[str]) -> list[Token]:
    """Tokens with even times."""
    step = (end - start) / len(texts)
    return [Token(text, start + n * step, start + (n + 1) * step, gaps[n]) for n, text in enumerate(texts)]
