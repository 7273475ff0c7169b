"""Runs sets of recordings through a session and the default model, with no server, and scores the text."""

import hashlib
import json
import re
import unicodedata
from collections import Counter, deque
from collections.abc import Callable, Iterable, MutableMapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import jiwer
import numpy as np
import soxr

from tutti.audio import AudioFile
from tutti.bench.score import words_of
from tutti.events import Event, Final
from tutti_server.batcher.records import SAMPLE_RATE, Request, Result, Row, Transcript
from tutti_server.models.loading import DEFAULT_MODEL, load_model
from tutti_server.session.options import Options
from tutti_server.session.session import Session
from tutti_server.session.source import Output
from tutti_server.session.vad.detectors import SileroVad, Vad

MODELS = (DEFAULT_MODEL, "openai/whisper-small")


@dataclass
class Clip:
    name: str
    text: str
    language: str
    rate: int
    pcm: bytes
    #: The whole row of the manifest.
    row: dict[str, Any]

    def words(self, text: str) -> list[str]:
        # The French and Spanish references are typed with few accents.
        plain = "".join(c for c in unicodedata.normalize("NFKD", text) if not unicodedata.combining(c))
        words = " ".join(words_of(plain, self.language))
        # The normaliser joins a dictated number into one word, and each of its digits should count.
        return (
            re.findall(r"\d|[^\s\d]+", words.replace("one", "1")) if "digits" in self.row else words.split()
        )

    def errors(self, text: str) -> int:
        wanted, heard = self.words(self.text), self.words(text)
        if not wanted or not heard:
            return len(wanted) + len(heard)
        found = jiwer.process_words(" ".join(wanted), " ".join(heard))
        return found.substitutions + found.deletions + found.insertions


@cache
def read_set(folder: Path) -> list[Clip]:
    clips = []
    for row in map(json.loads, (folder / "manifest.jsonl").read_text().splitlines()):
        file = AudioFile(folder / (name := row["audio_filepath"]))
        language = row.get("language", "en")
        clips.append(Clip(name, row.get("text", ""), language, file.sample_rate, b"".join(file), row))
    return clips


def wer(clips: Sequence[Clip], texts: Iterable[str]) -> float:
    errors = sum(clip.errors(text) for clip, text in zip(clips, texts, strict=True))
    return 100 * errors / sum(len(clip.words(clip.text)) for clip in clips)


def text_of(events: Iterable[Event], kind: Any = Final) -> str:
    return " ".join(event.text for event in events if isinstance(event, kind) and event.text)


class Listener:
    """Decodes no row twice, so that a variant costs only the rows that it changes."""

    def __init__(
        self,
        memory: MutableMapping[str, Transcript],
        threads: int | None = None,
        names: Sequence[str] = MODELS,
    ) -> None:
        self.models: list[Any] = [load_model(name, "cpu", threads) for name in names]
        self.vad: Callable[[], Vad] = SileroVad
        #: As the server's `--tempo`.
        self.tempo = 1.0
        #: The seconds of audio that each model was given for each task, remembered or not.
        self.decoded_s: Counter[tuple[int, str]] = Counter()
        self._memory = memory

    def decode(self, row: Row) -> Transcript:
        """The bare model, with no repair."""
        model = self.models[row.model]
        asked = (
            model.info.name,
            row.task,
            row.language,
            row.languages,
            row.expect,
            row.hints,
            row.tempo,
            row.words,
        )
        key = hashlib.sha1(row.audio.tobytes() + repr(asked).encode()).hexdigest()
        if key not in self._memory:
            self._memory[key] = model.transcribe([row])[0]
        self.decoded_s[row.model, row.task] += row.seconds
        return self._memory[key]

    def uncut(self, clip: Clip) -> str:
        audio = soxr.resample(np.frombuffer(clip.pcm, "<i2") / np.float32(32768), clip.rate, SAMPLE_RATE)
        return self.decode(Row(audio)).text

    def events(self, clip: Clip, **options: Any) -> list[Event]:
        session = self.session(clip, **options)
        return self.answer(session, session.feed(clip.pcm, 0.0) + session.end())

    def session(self, clip: Clip, **options: Any) -> Session:
        settings = Options(sample_rate=clip.rate, partial_ms=0, **options)
        return Session("clip", settings, [model.info for model in self.models], self.vad, bulk=True)

    def answer(self, session: Session, outputs: Iterable[Output]) -> list[Event]:
        """The events among the outputs, and those that follow once their requests are answered."""
        waiting, events = deque(outputs), []
        while waiting:
            if isinstance(output := waiting.popleft(), Request):
                row = replace(output.row, tempo=1.0 if output.row.model else self.tempo)
                waiting += session.take(Result(output, self.decode(row)))
            else:
                events.append(output)
        return events
