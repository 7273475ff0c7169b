"""One row's greedy decoding, with its guards against loops and against text from silence.

It is a generator, which yields what to feed the decoder and is sent the scores, so that rows at
different stages can share a step.
"""

import math
from collections.abc import Generator, Sequence
from statistics import fmean
from typing import NamedTuple, TypeVar

import numpy as np

from tutti_server.batcher.records import Floats, Row
from tutti_server.models.whisper.network import Feed, Scores
from tutti_server.models.whisper.vocabulary import Vocabulary
from tutti_server.models.whisper.weights import POSITIONS

T = TypeVar("T")
Steps = Generator[Feed, Scores, T]

#: Past this many tokens a second, text that repeats itself is faster than anyone speaks.
_REPEAT_TOKENS_PER_S = 10
#: Past this many, so is any text, even in a script that takes three tokens a letter.
_MOST_TOKENS_PER_S = 40
_SPARE_TOKENS = 12
#: These two are the limits that Whisper's authors chose.
_DOUBT_ABOVE, _UNSURE_BELOW = 0.6, math.exp(-1)
_STOCK_PHRASE_TOKENS, _LEAST_BELIEF = 8, 0.12
#: A caption is asked for only if `no_speech` is above the first, and casts doubt if it is above the second.
_SUSPECT_ABOVE, _CAPTION_ABOVE, _LEAST_BELIEF_OVER_CAPTION = 0.2, 0.4, 0.2


class Token(NamedTuple):
    id: int
    log_probability: float
    #: That of ending the text instead.
    log_probability_of_end: float
    #: Where the alignment heads looked while they chose it: (heads, frames).
    attention: Floats


class Decoded(NamedTuple):
    #: The last marks where the text ends, and is no part of it.
    tokens: list[Token]
    language: str
    #: Likeliest first, if the language was detected.
    languages: tuple[tuple[str, float], ...] = ()
    #: The decoder ran out of positions before the speech ended.
    unfinished: bool = False


def decode(row: Row, vocabulary: Vocabulary) -> Steps[Decoded]:
    # Asked with no prompt, which would sway both the language and the belief in speech.
    first = _log_softmax((yield Feed([vocabulary.start])).logits)
    if row.language and row.task != "identify":
        empty = Decoded([], row.language)
    else:
        listed = [code for code in row.languages if code in vocabulary.languages]
        languages = _detect(first, listed or vocabulary.detectable, vocabulary)
        empty = Decoded([], languages[0][0], languages)
    if row.task == "identify":
        return empty
    no_speech = math.exp(first[vocabulary.no_speech])
    caption = (yield from _caption_probability(vocabulary)) if no_speech > _SUSPECT_ABOVE else 0.0
    if no_speech > _DOUBT_ABOVE or caption > _CAPTION_ABOVE:
        # The model writes its prompt back with confidence, so the row must prove itself without hints.
        plain = yield from _write(vocabulary, row, empty, ())
        if _is_invented(plain.tokens, no_speech, caption):
            return empty
        if not row.hints:
            return plain
    return (yield from _write(vocabulary, row, empty, row.hints))


def _detect(scores: Floats, codes: Sequence[str], vocabulary: Vocabulary) -> tuple[tuple[str, float], ...]:
    """Of two codes with one token, the first counts."""
    by_token = {vocabulary.languages[code]: code for code in reversed(codes)}
    probabilities = np.exp(_log_softmax(scores[list(by_token)])).tolist()
    return tuple(sorted(zip(by_token.values(), probabilities, strict=True), key=lambda pair: -pair[1]))


def _caption_probability(vocabulary: Vocabulary) -> Steps[float]:
    """How likely the text is to open as a caption of a sound does, such as "[Music]" or "(dog barks)".

    Those tokens are never written, so the model would make up words in their place. It is asked in English,
    as it learnt few captions in other languages.
    """
    scores = _log_softmax((yield Feed(vocabulary.opening("en", ()))).logits)
    return float(np.exp(scores[vocabulary.never]).sum())


def _is_invented(tokens: Sequence[Token], no_speech: float, caption: float) -> bool:
    """Silence brings unsure text, or a stock phrase such as "Thank you." A long, sure text is speech."""
    sureness = math.exp(fmean(token.log_probability for token in tokens))
    belief = sureness * (1 - no_speech)
    if caption > _CAPTION_ABOVE and belief * (1 - caption) < _LEAST_BELIEF_OVER_CAPTION:
        return True
    return sureness < _UNSURE_BELOW or (len(tokens) <= _STOCK_PHRASE_TOKENS and belief < _LEAST_BELIEF)


def _write(vocabulary: Vocabulary, row: Row, empty: Decoded, hints: Sequence[str]) -> Steps[Decoded]:
    feed, seconds = Feed(vocabulary.opening(empty.language, hints, row.task)), row.seconds
    tokens: list[Token] = []
    while True:
        logits, alignment = yield feed
        logits = logits[: vocabulary.end + 1]
        logits[vocabulary.never] = -np.inf
        scores = _log_softmax(logits)
        best = int(scores.argmax()) if tokens else int(scores[:-1].argmax())
        attention = np.exp(_log_softmax(alignment))
        tokens.append(Token(best, float(scores[best]), float(scores[-1]), attention))
        if best == vocabulary.end:
            return empty._replace(tokens=tokens)
        feed = Feed([best], feed.position + len(feed.tokens))
        full = feed.position == POSITIONS
        if full or len(tokens) > _SPARE_TOKENS + _REPEAT_TOKENS_PER_S * seconds:
            if (exit_index := _loop_exit(tokens)) is not None:
                return empty._replace(tokens=tokens[: exit_index + 1])
            if full or len(tokens) > _SPARE_TOKENS + _MOST_TOKENS_PER_S * seconds:
                return empty._replace(tokens=tokens, unfinished=full)


def _loop_exit(tokens: Sequence[Token]) -> int | None:
    """If the tokens end in a loop, the place in it where the speech ran out.

    The odds of ending climb with each repeat that was really said, and then level off.
    """
    ids = [token.id for token in tokens]
    for period in range(1, len(ids) // 3 + 1):
        start = len(ids) - period
        while start and ids[start - 1] == ids[start - 1 + period]:
            start -= 1
        if len(ids) - start >= max(3 * period, _SPARE_TOKENS):
            ends = np.array([token.log_probability_of_end for token in tokens[start + 1 :]])
            return start + 1 + int(np.argmax(ends >= ends.max() - math.log(2)))
    return None


def _log_softmax(logits: Floats) -> Floats:
    shifted = logits - logits.max(-1, keepdims=True)
    scores: Floats = shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))
    return scores
