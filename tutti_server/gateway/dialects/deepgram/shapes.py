"""The objects that Deepgram's live and prerecorded answers share."""

import re
import uuid
from collections.abc import Sequence
from datetime import UTC, datetime
from importlib.metadata import version
from statistics import fmean

from tutti.events import Word
from tutti_server.gateway.streams.websocket import Message

_VERSION = version("tutti-asr")
#: A word without the punctuation around it. "don't", "-3.5", "50%" and "[number]" stay whole.
_CORE = re.compile(r"\[number\]|(?:-(?=[$€£]?\d))?[$€£¥₹#]?\w(?:.*[\w%+#])?")


def alternative(text: str, words: Sequence[Word], *, punctuate: bool) -> Message:
    return {
        "transcript": text if punctuate else " ".join(filter(None, map(_bare, text.split()))),
        "confidence": round(fmean(word.confidence for word in words), 3) if words else 0.0,
        "words": list(map(_word, words)),
    }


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


def _word(word: Word) -> Message:
    timed = {"start": word.start, "end": word.end, "confidence": word.confidence}
    return {"word": _bare(word.word), **timed, "punctuated_word": word.word, **labelled(word.speaker)}


def _bare(word: str) -> str:
    core = _CORE.search(word)
    return core[0].lower() if core else ""
