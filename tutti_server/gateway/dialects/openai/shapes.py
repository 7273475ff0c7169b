"""What OpenAI's file and Realtime protocols share."""

import math
from collections.abc import Iterable

from tutti.events import Word
from tutti_server.gateway.streams.websocket import Message

_MOST_TERM_WORDS = 4
_LEAST_CONFIDENCE = 0.001


def hints_of(keywords: Iterable[str], prompt: str) -> list[str]:
    """A prompt that is a list of terms gives hints. Prose does not: its words would be heard everywhere."""
    terms = [term.strip(" .") for term in prompt.replace("\n", ",").split(",")]
    is_list = all(len(term.split()) <= _MOST_TERM_WORDS for term in terms)
    return [*keywords, *(terms if is_list else ())]


def logprob(word: Word) -> float:
    return round(math.log(max(word.confidence, _LEAST_CONFIDENCE)), 4)


def logprobs(words: Iterable[Word]) -> list[Message]:
    """Each word stands as one token."""
    return [
        {"token": word.word, "logprob": logprob(word), "bytes": list(word.word.encode())} for word in words
    ]


def usage(seconds: float) -> Message:
    return {"type": "duration", "seconds": round(seconds, 3)}
