"""Deepgram's Flux protocol, which reports turns and not segments."""

import itertools
from collections import deque
from collections.abc import Sequence

from fastapi import APIRouter, WebSocket

from tutti.events import (
    Configured,
    Error,
    Event,
    Final,
    Finalized,
    Partial,
    SpeechEnd,
    SpeechStart,
    TurnEnd,
    Word,
)
from tutti.formats import joined
from tutti_server.gateway.dialects.deepgram.query import read_flux_query
from tutti_server.gateway.dialects.deepgram.streaming import Streaming
from tutti_server.gateway.dialects.errors import asks_for_reconnect
from tutti_server.gateway.dialects.reading import ended_at, languages_in
from tutti_server.gateway.streams.inbox import Control
from tutti_server.gateway.streams.outbox import Outgoing
from tutti_server.gateway.streams.websocket import Message, converse
from tutti_server.recognition.candidates import plain_code

router = APIRouter()

#: Tutti's decision is yes or no. This places its states on Deepgram's scale.
_CONFIDENCES = {"EagerEndOfTurn": 0.5, "EndOfTurn": 1.0}


@router.websocket("/v2/listen")
async def listen_flux(socket: WebSocket) -> None:
    await converse(socket, socket.app.state.service, Flux(socket))


class Flux(Streaming):
    def __init__(self, socket: WebSocket) -> None:
        super().__init__(socket, read_flux_query, "ForceEndTurn")
        self._sequence_ids = itertools.count()
        self._segments_started = self._segments_answered = 0
        #: Where speech ended in each segment that waits for its final, and in the last one with words.
        self._speech_ends_s: deque[float] = deque()
        self._pause_start_s = 0.0
        #: Where in the audio each control came that has no answer yet.
        self._controls_s: deque[float] = deque()
        self._index = 0
        #: Set from StartOfTurn to EndOfTurn.
        self._start_s: float | None = None
        self._end_s = 0.0
        self._finals: list[Final] = []
        #: The transcript of an EagerEndOfTurn that still stands.
        self._eager: str | None = None

    def control(self, control: Control) -> None:
        if self.stream.control(control):
            self._controls_s.append(self.stream.received_s)

    def greeting(self) -> list[Message]:
        return self._numbered([{"type": "Connected"}])

    def render(self, outgoing: Outgoing) -> list[Message]:
        return self._numbered(self._translate(outgoing.event))

    def _numbered(self, messages: list[Message]) -> list[Message]:
        return [
            each | {"request_id": self.request_id, "sequence_id": next(self._sequence_ids)}
            for each in messages
        ]

    def _translate(self, event: Event) -> list[Message]:
        match event:
            case SpeechStart():
                self._segments_started += 1
            case SpeechEnd():
                self._speech_ends_s.append(event.time)
            case Partial() if event.segment == self._segments_answered:
                return self._heard(event.start, event.end, event.text)
            case Final():
                return self._final(event)
            case TurnEnd():
                return self._turn_end(event)
            case Finalized():
                self._controls_s.popleft()
                return [] if self._start_s is None else [self._end_of_turn("", (), "manual")]
            case Configured():
                return [self._configure_answer()]
            case Error():
                return self._error(event)
        return []

    def _final(self, final: Final) -> list[Message]:
        messages = []
        if final.text:
            self._finals.append(final)
            self._pause_start_s = self._speech_ends_s[0]
            messages = self._heard(final.start, final.end)
        return messages + self._segment_answered(at_pause=final.reason == "pause")

    def _heard(self, start_s: float, end_s: float, partial: str = "") -> list[Message]:
        """A turn starts with its first words, so that a cough interrupts no one."""
        event = "TurnResumed" if self._eager else "Update"
        if self._start_s is None:
            event, self._start_s = "StartOfTurn", start_s
        self._end_s, self._eager = end_s, None
        return [self._so_far(event, partial)]

    def _segment_answered(self, *, at_pause: bool) -> list[Message]:
        self._segments_answered += 1
        self._speech_ends_s.popleft()
        if self._start_s is None or self._segments_started > self._segments_answered:
            return []
        if not self._finals:
            # The partials came to nothing, so no TurnEnd follows, yet the client waits for an end.
            return [self._end_of_turn("", (), "model")]
        if not at_pause or self._eager or "eager_eot_threshold" not in self.query.thresholds:
            return []
        eager = self._so_far("EagerEndOfTurn")
        self._eager = eager["transcript"]
        return [eager]

    def _turn_end(self, turn: TurnEnd) -> list[Message]:
        messages = []
        if self._eager not in (None, turn.text):
            # Clients speak the reply that they prepared, unless they are told that its transcript changed.
            messages.append(self._turn_info("TurnResumed", turn.text, _timed(turn.words)))
        if self._controls_s and ended_at(turn, self._controls_s[0]):
            trigger = "manual"
        elif turn.reason == "stall" or ended_at(turn, self._pause_start_s + self.query.timeout_ms / 1000):
            trigger = "timeout"
        else:
            trigger = "model"
        self._end_s = turn.time
        return [*messages, self._end_of_turn(turn.text, turn.words, trigger)]

    def _end_of_turn(self, text: str, words: Sequence[Word], trigger: str) -> Message:
        message = self._turn_info("EndOfTurn", text, _timed(words) or _untimed(text)) | {"trigger": trigger}
        self._index, self._start_s, self._finals, self._eager = self._index + 1, None, [], None
        return message

    def _so_far(self, event: str, partial: str = "") -> Message:
        text = joined([*(final.text for final in self._finals), partial])
        words = [word for final in self._finals for word in _timed(final.words) or _untimed(final.text)]
        return self._turn_info(event, text, words + _untimed(partial))

    def _turn_info(self, event: str, text: str, words: list[Message]) -> Message:
        options = self.query.options
        languages = languages_in(self._finals) or ([plain_code(options.language)] if options.language else [])
        # Clients read the first of `languages`, so it is never empty.
        known = {"languages": languages, "languages_hinted": list(self.query.hinted)}
        return {
            "type": "TurnInfo",
            "event": event,
            "turn_index": self._index,
            "audio_window_start": self._start_s or 0.0,
            "audio_window_end": self._end_s,
            "transcript": text,
            "words": words,
            "end_of_turn_confidence": _CONFIDENCES.get(event, 0.0),
        } | {name: codes for name, codes in known.items() if codes}

    def _configure_answer(self) -> Message:
        answer = self.configure_answer()
        if answer["type"] == "ConfigureSuccess":
            options = self.query.options
            answer["thresholds"] = self.query.thresholds | {"eot_timeout_ms": self.query.timeout_ms}
            answer["language_hints"] = [options.language] if options.language else self.query.hinted
            answer["numerals"] = options.numerals
        return answer

    def _error(self, error: Error) -> list[Message]:
        """Clients take every Error as the end of the connection."""
        kind = "Error" if error.fatal else "Warning"
        code = "UNPARSABLE_CLIENT_MESSAGE" if error.code == "bad_message" else error.code.upper()
        told = (
            [] if asks_for_reconnect(error) else [{"type": kind, "code": code, "description": error.message}]
        )
        return told if error.segment is None else [*told, *self._segment_answered(at_pause=False)]


def _timed(words: Sequence[Word]) -> list[Message]:
    return [
        {"word": each.word, "confidence": each.confidence, "start": each.start, "end": each.end}
        for each in words
    ]


def _untimed(text: str) -> list[Message]:
    """LiveKit drops a transcript that lists no words."""
    return [{"word": word, "confidence": 0.0} for word in text.split()]
