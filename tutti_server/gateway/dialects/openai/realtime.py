"""OpenAI's Realtime protocol, for transcription."""

import binascii
import itertools
import time
from collections.abc import Callable, Sequence
from functools import partial

from fastapi import APIRouter, WebSocket

from tutti.events import Error
from tutti_server.batcher.bucket import TokenBucket
from tutti_server.batcher.records import ModelInfo
from tutti_server.gateway.access.refusal import Refusal, refuse_redact
from tutti_server.gateway.dialects.errors import asks_for_reconnect, note_refusal, openai_error
from tutti_server.gateway.dialects.openai.config import Config
from tutti_server.gateway.dialects.openai.turns import Cut, Turns
from tutti_server.gateway.dialects.reading import changes_between, parse_object, shown, write_audio
from tutti_server.gateway.service import Service
from tutti_server.gateway.streams.inbox import Control
from tutti_server.gateway.streams.outbox import Outgoing
from tutti_server.gateway.streams.stream import Stream
from tutti_server.gateway.streams.websocket import Dialect, Message, converse
from tutti_server.session.options import CONFIGURABLE

router = APIRouter()

_WANTED = "this server takes session.update and input_audio_buffer.append, .commit and .clear, as JSON text"


@router.websocket("/v1/realtime")
async def realtime(socket: WebSocket) -> None:
    service: Service = socket.app.state.service
    stream = service.open(Config().options(service.models), socket.state.caller.owner)
    await converse(socket, service, Realtime(stream, service.models, partial(note_refusal, socket)))


class Realtime(Dialect):
    """Starts with the protocol's defaults, and learns its options from `session.update`."""

    answers_binary = True

    def __init__(self, stream: Stream, models: Sequence[ModelInfo], note: Callable[[Refusal], None]) -> None:
        super().__init__(stream)
        self._models, self._note = models, note
        self._name = stream.name
        self._config, self._options = Config(), stream.options
        self._turns = Turns(self._config)
        self._origin_s = self._cut_s = 0.0
        self._restarts = TokenBucket(stream.limits.control_burst)
        self._event_numbers = itertools.count()

    # To the client

    def greeting(self) -> list[Message]:
        return self._numbered([self._session("created")])

    def render(self, outgoing: Outgoing) -> list[Message]:
        event = outgoing.event
        messages = self._turns.take(event)
        if isinstance(event, Error) and event.fatal:
            messages += self._turns.flush()
            if not asks_for_reconnect(event):
                messages.append({"type": "error", "error": openai_error(event.code, event.message)})
        elif not self.stream.outbox:
            messages += self._turns.announce()
        return self._numbered(messages)

    def restart(self, stream: Stream) -> list[Message]:
        self._origin_s = self._written_s
        super().restart(stream)
        return self._numbered([*self._turns.restart(self._config, self._origin_s), self._session("updated")])

    def _session(self, change: str) -> Message:
        session = {"id": f"sess_{self._name}"} | self._config.describe(self._options)
        return {"type": f"session.{change}", "session": session}

    def _numbered(self, messages: list[Message]) -> list[Message]:
        return [each | {"event_id": f"event_{self._name}_{next(self._event_numbers)}"} for each in messages]

    # From the client

    def take_binary(self, data: bytes) -> list[Message]:
        return self._refuse(Refusal(400, "bad_message", f"a message is binary; {_WANTED}"), {})

    def take_text(self, text: str) -> list[Message]:
        event: Message = {}
        try:
            event = parse_object(text, self.stream.limits.message_bytes)
            return self._numbered(self._take(event))
        except ValueError as error:
            return self._refuse(Refusal(400, "bad_message", f"{error}; {_WANTED}"), event)
        except Refusal as refusal:
            if refusal.option != "redact":
                return self._refuse(refusal, event)
            # Going on would write what was to be hidden.
            self.stream.pump.fail(refusal.code, refusal.message)
            return []

    def _take(self, event: Message) -> list[Message]:
        """Raises ValueError or Refusal."""
        refuse_redact(event.items(), "use /v1/stream")
        match event.get("type"):
            case "input_audio_buffer.append":
                self._append(event.get("audio"))
            case "input_audio_buffer.commit":
                self._cut(commits=True)
            case "input_audio_buffer.clear":
                self._cut(commits=False)
            case "session.update":
                return self._update(self._config.updated(event.get("session")))
            case kind:
                raise ValueError(f"event type {shown(kind)} is not supported")
        return []

    def _append(self, audio: object) -> None:
        if not isinstance(audio, str):
            raise Refusal(400, "bad_message", "the event needs `audio`, as base64 text")
        try:
            data = binascii.a2b_base64(audio, strict_mode=True)
        except ValueError:
            raise Refusal(400, "bad_message", "`audio` is not base64, so it was not used") from None
        write_audio(self.stream, data)

    def _cut(self, *, commits: bool) -> None:
        if commits and self._written_s == self._cut_s:
            raise Refusal(400, "input_audio_buffer_commit_empty", "the buffer is empty; append audio first")
        self._cut_s = self._written_s
        if self.stream.control(Control.FINALIZE):
            self._turns.cuts.append(Cut(commits, self._cut_s))

    def _update(self, config: Config) -> list[Message]:
        options = config.options(self._models)
        changes = changes_between(self._options, options)
        same_turns = bool(config.turn_detection) == bool(self._config.turn_detection)
        self._config, self._options = config, options
        if same_turns and set(changes) <= set(CONFIGURABLE):
            self._turns.config = config
            self.stream.configure(changes)
            return [self._session("updated")]
        # Each new stream counts messages afresh, so the limit on their rate is kept here.
        if not self._restarts.spend(1, per_s := self.stream.limits.controls_per_s, time.monotonic()):
            self.stream.pump.fail("limit", f"more than {per_s} updates a second; send fewer")
        self.next_options = options
        self.stream.control(Control.END)
        return []

    def _refuse(self, refusal: Refusal, event: Message) -> list[Message]:
        if not self.stream.allow_message():
            return []
        self._note(refusal)
        event_id = event.get("event_id")
        cause = {"event_id": event_id[:512] if isinstance(event_id, str) else None}
        error = openai_error(refusal.code, refusal.message, ours=False) | cause
        return self._numbered([{"type": "error", "error": error}])

    @property
    def _written_s(self) -> float:
        return self._origin_s + self.stream.received_bytes / self.stream.options.bytes_per_second
