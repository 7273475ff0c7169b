"""What OpenAI's file and Realtime protocols share."""

import math
import re
from collections.abc import Iterable

from tutti.events import Final, TurnEnd, Word
from tutti_server.gateway.dialects.reading import languages_in
from tutti_server.gateway.streams.websocket import Message

_MOST_TERM_WORDS = 4
_LEAST_CONFIDENCE = 0.001
#: Words of talk, which no one lists as terms.
_TALK = re.compile(
    r"(?i)(hello|hi|hey|welcome|thanks?|please|okay|ok|well|yes|yeah|no|so|oh|um+|uh+|hmm+|like"
    r"|i|you|we|they|he|she|it|my|your|our|this|that|there|here|let|is|are|was|were)(['\u2019]\w+)?"
)
#: A question, an exclamation or an ellipsis, or the full stop of Chinese and Japanese.
_EXCLAIMS = re.compile(r"[?!]$|\.\.\.|[\u2026\u3002\uff01\uff1f]")
#: As in "Glossary: Aimee, Shawn".
_LABEL = re.compile(r"^[^,:]*:\s")


def hints_of(keywords: Iterable[str], prompt: str) -> list[str]:
    """A prompt that is a list of terms gives hints. Prose does not: its words would be heard everywhere."""
    prompt = _LABEL.sub("", prompt.strip())
    terms = [term.strip(" .\r") for term in prompt.replace("\n", ",").split(",") if re.search(r"\w", term)]
    return [*keywords, *([] if _is_prose(prompt, [term.split() for term in terms]) else terms)]


def _is_prose(prompt: str, terms: list[list[str]]) -> bool:
    if _EXCLAIMS.search(prompt) or any(len(term) > _MOST_TERM_WORDS for term in terms):
        return True
    # A name of several words has capitals at both ends, whatever is between: "Bank of America".
    phrases = [term for term in terms if len(term) > 1 and (term[0].islower() or term[-1].islower())]
    unnamed = phrases + [term for term in terms if len(term) == 1]
    if 4 * sum(any(map(_is_talk, term)) for term in unnamed) > len(terms):
        return True
    is_sentence = prompt[:1].isupper() and prompt.endswith(".")
    return is_sentence and 2 * sum(map(len, phrases)) > sum(map(len, terms))


def _is_talk(word: str) -> bool:
    return bool(_TALK.fullmatch(word.rstrip(".?!"))) and not word[1:].isupper()


def logprob(word: Word) -> float:
    return round(math.log(max(word.confidence, _LEAST_CONFIDENCE)), 4)


def logprobs(words: Iterable[Word]) -> list[Message]:
    """Each word stands as one token."""
    return [
        {"token": word.word, "logprob": logprob(word), "bytes": list(word.word.encode())} for word in words
    ]


def detected(events: Iterable[Final | TurnEnd]) -> Message:
    return {"languages": [{"code": code} for code in languages_in(events)]}


def usage(seconds: float) -> Message:
    return {"type": "duration", "seconds": round(seconds, 3)}
