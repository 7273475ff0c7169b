"""The objects that Deepgram's live and prerecorded answers share."""

import re
import unicodedata
import uuid
from collections.abc import Sequence
from datetime import UTC, datetime
from importlib.metadata import version
from itertools import takewhile
from statistics import fmean

from tutti.events import Final, Word
from tutti_server.gateway.dialects.reading import languages_in
from tutti_server.gateway.streams.websocket import Message

_VERSION = version("tutti-asr")
#: A word without the punctuation around it. "don't", "-3.5", "50%" and "[number]" stay whole.
_CORE = re.compile(r"\[(?:number|identifier|name|place|\u2026)\]|(?:-(?=[$€£]?\d))?[$€£¥₹#]?\w(?:.*[\w%+#])?")
#: White space, and the punctuation of Chinese and Japanese, which has none beside it.
_BETWEEN_WORDS = re.compile("[\\s\u3001\u3002\uff01\uff0c\uff1a\uff1b\uff1f]+")


def alternative(text: str, finals: Sequence[Final], *, punctuate: bool) -> Message:
    """An interim result has no `finals`. Clients read the first of `languages`, so it is never empty."""
    words = [_word(word, final.language) for final in finals for word in final.words]
    return {
        "transcript": text if punctuate else " ".join(filter(None, map(_bare, _BETWEEN_WORDS.split(text)))),
        "confidence": round(fmean(word["confidence"] for word in words), 3) if words else 0.0,
        "words": words,
    } | ({"languages": languages} if (languages := languages_in(finals)) else {})


def labelled(speaker: int | None) -> Message:
    return {} if speaker is None else {"speaker": speaker}


def model_of(name: str) -> tuple[str, Message]:
    """A model's id and its description."""
    return str(uuid.uuid5(uuid.NAMESPACE_URL, name)), {"name": name, "version": _VERSION, "arch": "tutti"}


def metadata(request_id: str, model: str, sha256: str, duration_s: float, channels: int) -> Message:
    model_id, description = model_of(model)
    return {
        "transaction_key": "deprecated",
        "request_id": request_id,
        "sha256": sha256,
        "created": datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z"),
        "duration": round(duration_s, 3),
        "channels": channels,
        "models": [model_id],
        "model_info": {model_id: description},
    }


def request_id_of(name: str) -> str:
    """A UUID, which typed SDKs insist on, that ends in the name of its session or job."""
    return str(uuid.UUID(name.rjust(32, "0")))


def _word(word: Word, language: str | None) -> Message:
    timed = {"start": word.start, "end": word.end, "confidence": word.confidence}
    about = labelled(word.speaker) | ({"language": language} if language else {})
    return {"word": _bare(word.word), **timed, "punctuated_word": word.word, **about}


def _bare(word: str) -> str:
    if not (core := _CORE.search(word)):
        return ""
    # A word may end in combining marks, as with the vowel signs of Hindi and Thai.
    marks = takewhile(lambda each: unicodedata.category(each).startswith("M"), word[core.end() :])
    return core[0].lower() + "".join(marks)
