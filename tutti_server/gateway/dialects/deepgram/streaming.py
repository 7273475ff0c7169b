"""What Deepgram's two WebSocket protocols share: audio, control messages and `Configure`."""

from collections import deque
from collections.abc import Callable, Sequence

from starlette.datastructures import QueryParams
from starlette.websockets import WebSocket

from tutti.errors import OptionError
from tutti_server.batcher.records import ModelInfo
from tutti_server.gateway.access.refusal import Refusal
from tutti_server.gateway.dialects.deepgram import shapes
from tutti_server.gateway.dialects.deepgram.query import Query, configured_params
from tutti_server.gateway.dialects.errors import note_refusal
from tutti_server.gateway.dialects.reading import (
    bad_option,
    changes_between,
    parse_object,
    shown,
    write_audio,
)
from tutti_server.gateway.service import Service
from tutti_server.gateway.streams.inbox import Control
from tutti_server.gateway.streams.websocket import Dialect, Message
from tutti_server.recognition.candidates import candidates
from tutti_server.session.audio.pcm import container_of
from tutti_server.session.parsing import reconfigured


class Streaming(Dialect):
    def __init__(
        self,
        socket: WebSocket,
        read_query: Callable[[QueryParams, Sequence[ModelInfo]], Query],
        finalize: str,
    ) -> None:
        """Opens the stream. `finalize` is the protocol's name for that control. Raises Refusal."""
        self.read_query, self.controls = read_query, {finalize: Control.FINALIZE, "CloseStream": Control.END}
        service: Service = socket.app.state.service
        service.check_ready()
        self._socket, self._params, self.models = socket, socket.query_params, service.models
        #: The query in force for the events being rendered, and the one for the audio now arriving.
        self.query = self._latest = self.read_query(self._params, self.models)
        super().__init__(service.open(self.query.options, socket.state.caller.owner))
        self.model_name = self.models[candidates(self.models, self.query.options)[0]].name
        self.request_id = shapes.request_id_of(self.stream.name)
        #: For each `Configure` that waits for its answer, the new query or what was wrong.
        self._outcomes: deque[Query | Refusal] = deque()

    def take_binary(self, data: bytes) -> list[Message]:
        stream = self.stream
        if data and not stream.received_bytes and stream.options.encoding == "opus" and _is_contained(data):
            stream.expect_container()
        if data:
            write_audio(self.stream, data)
        else:
            # How Deepgram's older SDKs close a stream.
            self.control(Control.END)
        return []

    def take_text(self, text: str) -> list[Message]:
        try:
            message = parse_object(text, self.stream.limits.control_chars)
            if (kind := message.get("type")) not in ("KeepAlive", "Configure", *self.controls):
                raise ValueError(f"unknown message type {shown(kind)}")
        except ValueError as error:
            wanted = (
                f"send {', '.join(self.controls)}, Configure or KeepAlive as JSON text, and audio as binary"
            )
            self.stream.reject("bad_message", f"{error}; {wanted}")
            return []
        if kind == "KeepAlive":
            self.stream.allow_message()
        elif kind == "Configure":
            self._configure(message)
        else:
            self.control(self.controls[message["type"]])
        return []

    def control(self, control: Control) -> None:
        self.stream.control(control)

    def configure_answer(self) -> Message:
        """Answers the oldest `Configure`. Call it for each `Configured` event."""
        outcome = self._outcomes.popleft()
        if isinstance(outcome, Refusal):
            failure = {"code": outcome.code.upper(), "description": outcome.message}
            return {"type": "ConfigureFailure", "request_id": self.request_id} | failure
        self.query = outcome
        return {"type": "ConfigureSuccess", "request_id": self.request_id, "keyterms": outcome.options.hint}

    def _configure(self, message: Message) -> None:
        outcome: Query | Refusal
        try:
            changes = self._apply(message)
            outcome = self._latest
        except Refusal as refusal:
            note_refusal(self._socket, refusal)
            # An empty change still passes through the stream, which keeps the answers in order.
            changes, outcome = {}, refusal.with_traceback(None)
        if self.stream.configure(changes):
            self._outcomes.append(outcome)

    def _apply(self, message: Message) -> dict[str, object]:
        """The changes to the session's options. Raises Refusal, and then nothing has changed."""
        params = configured_params(self._params, message)
        query = self.read_query(params, self.models)
        changes = changes_between(self._latest.options, query.options)
        try:
            reconfigured(self._latest.options, changes, self.models)
        except OptionError as error:
            raise bad_option(str(error), error.option) from None
        self._params, self._latest = params, query
        return changes


def _is_contained(first: bytes) -> bool:
    """Many clients say `opus` of what MediaRecorder gives them, whose first piece can be a single byte."""
    return bool(container_of(first)) or any(start.startswith(first) for start in (b"\x1aE\xdf\xa3", b"OggS"))
