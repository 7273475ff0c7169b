"""Tutti's own protocol, at /v1/stream."""

import re

from fastapi import APIRouter, WebSocket

from tutti.errors import OptionError
from tutti.events import Error, Ready, to_wire
from tutti_server.gateway.access.guard import note_authorized
from tutti_server.gateway.access.refusal import Refusal
from tutti_server.gateway.dialects.errors import note_refusal
from tutti_server.gateway.dialects.reading import bad_option, parse_object, shown
from tutti_server.gateway.service import Service
from tutti_server.gateway.streams.inbox import Control
from tutti_server.gateway.streams.outbox import Outgoing
from tutti_server.gateway.streams.stream import Stream
from tutti_server.gateway.streams.websocket import Dialect, Message, converse, turn_away
from tutti_server.recognition.candidates import candidates
from tutti_server.session.options import FOR_STREAMS
from tutti_server.session.parsing import parse_options

router = APIRouter()

_WANTED = 'send {"type":"finalize"}, {"type":"configure", ...} or {"type":"end"} as text, and audio as binary'


@router.websocket("/v1/stream")
async def stream_route(socket: WebSocket) -> None:
    service: Service = socket.app.state.service
    try:
        stream = _resume(socket, service) if "resume" in socket.query_params else _open(socket, service)
    except OptionError as error:
        await _turn_away(socket, bad_option(str(error), error.option))
    except Refusal as refusal:
        if refusal.code != "resume_failed":
            raise
        await _turn_away(socket, refusal)
    else:
        first = service.models[candidates(service.models, stream.options)[0]]
        await converse(socket, service, Native(stream, first.name))


async def _turn_away(socket: WebSocket, refusal: Refusal) -> None:
    note_refusal(socket, refusal)
    await turn_away(socket, to_wire(Error(code=refusal.code, message=refusal.message, fatal=True)))


def _open(socket: WebSocket, service: Service) -> Stream:
    service.check_ready()
    options = parse_options(socket.query_params.multi_items(), service.models)
    return service.open(options, socket.state.caller.owner)


def _resume(socket: WebSocket, service: Service) -> Stream:
    query = socket.query_params
    if set(query) != {"resume", "seq"} or not re.fullmatch("[0-9]{1,12}", query["seq"]):
        raise OptionError("resume goes with seq, the number of the last event seen, and with no other option")
    stream = service.resume(query["resume"], int(query["seq"]))
    note_authorized(socket)
    return stream


def parse_control(text: str, most_chars: int) -> Control | Message:
    """A control, or the changes that a `configure` asks for. Raises ValueError, with words for the client."""
    try:
        fields = parse_object(text, most_chars)
    except ValueError as error:
        raise ValueError(f"{error}; {_WANTED}") from None
    if (kind := fields.pop("type", None)) not in tuple(Control):
        fault = "a message has no type" if kind is None else f"unknown message type {shown(kind)}"
        raise ValueError(f"{fault}; {_WANTED}")
    return fields if kind == Control.CONFIGURE else Control(kind)


class Native(Dialect):
    def __init__(self, stream: Stream, model: str) -> None:
        super().__init__(stream)
        self._model = model

    def greeting(self) -> list[Message]:
        stream = self.stream
        own: Message = {"session": stream.name, "model": self._model}
        ready = to_wire(
            Ready(window_bytes=stream.pump.window_bytes, **stream.options.values(FOR_STREAMS) | own)
        )
        if stream.resume_token:
            ready.update(resume_token=stream.resume_token, resume_s=stream.limits.resume_s)
            ready.update(received_bytes=stream.received_bytes, received_controls=stream.received_controls)
        return [ready]

    def take_text(self, text: str) -> list[Message]:
        try:
            control = parse_control(text, self.stream.limits.control_chars)
        except ValueError as error:
            self.stream.reject("bad_message", str(error))
            return []
        if isinstance(control, Control):
            self.stream.control(control)
        else:
            self.stream.configure(control)
        return []

    def render(self, outgoing: Outgoing) -> list[Message]:
        message = to_wire(outgoing.event)
        if outgoing.seq and self.stream.resume_token:
            message["seq"] = outgoing.seq
        return [message]
