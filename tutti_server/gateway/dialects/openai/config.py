"""A Realtime session's settings, as a client sends them and as the server describes them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from tutti_server.batcher.records import ModelInfo
from tutti_server.gateway.dialects.openai.shapes import hints_of
from tutti_server.gateway.dialects.reading import bad_option, options_for, validated
from tutti_server.gateway.streams.websocket import Message
from tutti_server.session.options import Options

_PCM_RATE, _G711_RATE = 24_000, 8000
_ENCODINGS = {"audio/pcm": "pcm_s16le", "audio/pcmu": "mulaw", "audio/pcma": "alaw"}
#: Outside `audio.input` these would be ignored, and the audio read in the wrong format.
_MISPLACED = {"input_audio_format", "input_audio_transcription", "turn_detection"}
_LOGPROBS = "item.input_audio_transcription.logprobs"
#: For `semantic_vad`, the longest pause that a turn may hold.
_EAGERNESS_MS = {"low": 4000, "high": 1000}

_Name = Annotated[str, Field(max_length=200)]


class _Format(BaseModel):
    type: Literal["audio/pcm", "audio/pcmu", "audio/pcma"] = "audio/pcm"
    rate: int | None = None


class _Transcription(BaseModel):
    model: _Name | None = None
    language: _Name | None = None
    languages: Annotated[list[_Name], Field(max_length=200)] | None = None
    keywords: Annotated[list[_Name], Field(max_length=1000)] | None = None
    prompt: Annotated[str, Field(max_length=20_000)] | None = None


class _TurnDetection(BaseModel):
    type: _Name | None = None
    eagerness: _Name | None = None
    silence_duration_ms: Annotated[float, Field(allow_inf_nan=False)] | None = None
    create_response: bool | None = None


class _Input(BaseModel):
    format: _Format | None = None
    transcription: _Transcription | None = None
    turn_detection: _TurnDetection | None = None


class _Audio(BaseModel):
    input: _Input | None = None


class _Update(BaseModel):
    type: Literal["transcription", "realtime"] | None = None
    include: list[str] | None = None
    audio: _Audio | None = None


@dataclass(frozen=True)
class Config:
    format: _Format = field(default_factory=_Format)
    transcription: _Transcription = field(default_factory=_Transcription)
    #: None leaves turns to the client's commits.
    turn_detection: _TurnDetection | None = field(default_factory=_TurnDetection)
    logprobs: bool = False

    @property
    def live(self) -> bool:
        """Whether text flows before its turn is committed, as it does from OpenAI's models of these names."""
        return bool(re.search("live|realtime", self.transcription.model or ""))

    @property
    def semantic(self) -> bool:
        """Whether what was said decides the end of a turn, and not silence alone."""
        return self.turn_detection is not None and self.turn_detection.type == "semantic_vad"

    @property
    def _eagerness(self) -> str:
        return (self.turn_detection and self.turn_detection.eagerness) or "auto"

    def updated(self, session: object) -> "Config":
        """What the update leaves out is kept. Raises Refusal."""
        update = validated(_Update, session, "session")
        if isinstance(session, dict) and (names := _MISPLACED & set(session)):
            raise bad_option(f"session.{min(names)} is not read; use session.audio.input", "session")
        new = (update.audio and update.audio.input) or _Input()
        transcription, turn_detection = self.transcription, self.turn_detection
        if new.transcription:
            given = new.transcription.model_dump(exclude_unset=True)
            either = {"language": None, "languages": None} if {"language", "languages"} & set(given) else {}
            transcription = transcription.model_copy(update=either | given)
        if "turn_detection" in new.model_fields_set:
            turn_detection = new.turn_detection
        elif Config(transcription=transcription).live and not self.live:
            turn_detection = None
        if update.type == "realtime" and turn_detection and turn_detection.create_response is not False:
            raise bad_option(
                'this server transcribes and never replies; set session.type to "transcription"',
                "session.type",
            )
        logprobs = (
            _LOGPROBS in (update.include or ()) if "include" in update.model_fields_set else self.logprobs
        )
        return Config(new.format or self.format, transcription, turn_detection, logprobs)

    def options(self, models: Sequence[ModelInfo]) -> Options:
        """Raises Refusal."""
        asked, pcm = self.transcription, self.format.type == "audio/pcm"
        return options_for(
            models,
            model=asked.model,
            language=asked.language,
            languages=asked.languages or [],
            hints=hints_of(asked.keywords or [], asked.prompt or ""),
            endpoint_ms=self.turn_detection.silence_duration_ms if self.turn_detection else None,
            turns=self.semantic,
            turn_max_ms=_EAGERNESS_MS.get(self._eagerness) if self.semantic else None,
            partial_ms=None if self.live else 0,
            encoding=_ENCODINGS[self.format.type],
            sample_rate=(self.format.rate or _PCM_RATE) if pcm else _G711_RATE,
        )

    def describe(self, options: Options) -> Message:
        """The settings in force."""
        vad = {"type": "server_vad", "silence_duration_ms": options.endpoint_ms}
        if self.semantic:
            vad = {"type": "semantic_vad", "eagerness": self._eagerness}
        rate = {"rate": options.sample_rate} if self.format.type == "audio/pcm" else {}
        audio = {
            "format": {"type": self.format.type, **rate},
            "transcription": self.transcription.model_dump(exclude_none=True),
            "turn_detection": vad if self.turn_detection else None,
            "noise_reduction": None,
        }
        return {
            "object": "realtime.transcription_session",
            "include": [_LOGPROBS] if self.logprobs else None,
            "type": "transcription",
            "audio": {"input": audio},
        }
