"""Joins a WebSocket to a stream. A dialect only translates what passes."""

import asyncio
import json
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, Protocol

from starlette.websockets import WebSocket, WebSocketDisconnect

from tutti.events import Error, Event
from tutti_server.gateway.access.guard import subprotocol_of
from tutti_server.gateway.service import Service
from tutti_server.gateway.streams.outbox import Outgoing, is_last
from tutti_server.gateway.streams.stream import Stream

Message = dict[str, Any]

#: Reading what is already buffered never yields to the loop by itself.
_MESSAGES_PER_TURN = 16
_CLOSE_CODES = {"draining": 1012, "internal": 1011, "overloaded": 1013}
#: uvicorn raises RuntimeError for a send that follows its own close, as after a message that is too big.
GONE = (WebSocketDisconnect, RuntimeError)


class Dialect(Protocol):
    def greeting(self) -> Iterable[Message]: ...

    def take_text(self, text: str) -> None:
        """Act on a text message. Binary ones are audio."""
        ...

    def render(self, outgoing: Outgoing) -> Iterable[Message]: ...


async def converse(
    socket: WebSocket,
    service: Service,
    stream: Stream,
    dialect: Dialect,
    take_audio: Callable[[bytes], None] | None = None,
) -> None:
    """Accept the socket, and carry the stream until it ends, the socket drops, or another takes it over."""
    accepted = asyncio.Event()
    speaker = asyncio.create_task(_speak(socket, stream, dialect, list(dialect.greeting()), accepted))
    listener = asyncio.create_task(_listen(socket, take_audio or stream.write, dialect, accepted))
    attached, given_up = True, False

    def hang_up() -> None:
        nonlocal attached
        attached = False
        speaker.cancel()
        listener.cancel()

    stream.attach(hang_up, socket.state.link.is_present_since if stream.resume_token else None)
    try:
        await asyncio.wait([speaker, listener], return_when=asyncio.FIRST_COMPLETED)
        # Once the server has closed, uvicorn reports that close as if it were the client's.
        if speaker.done() and not speaker.cancelled():
            speaker.result()
        elif listener.done() and not listener.cancelled():
            given_up = listener.result() == 1000
    finally:
        if attached:
            service.leave(stream, for_good=given_up)


async def turn_away(socket: WebSocket, message: Message) -> None:
    """Accept only to say what is wrong, since a browser cannot read a refused handshake."""
    with suppress(*GONE):
        await socket.accept(subprotocol_of(socket))
        await socket.send_text(json.dumps(message))
        await socket.close(1008)


async def _speak(
    socket: WebSocket, stream: Stream, dialect: Dialect, messages: Iterable[Message], accepted: asyncio.Event
) -> None:
    with suppress(*GONE):
        await socket.accept(subprotocol_of(socket))
        accepted.set()
        event: Event | None = None
        while True:
            for message in messages:
                await socket.send_text(json.dumps(message, separators=(",", ":")))
            if event and is_last(event):
                break
            outgoing = await stream.read()
            event, messages = outgoing.event, dialect.render(outgoing)
        await close_after(socket, event)


async def close_after(socket: WebSocket, last: Event) -> None:
    if isinstance(last, Error):
        await socket.close(_CLOSE_CODES.get(last.code, 1008), last.code)
    else:
        await socket.close(1000)


async def _listen(
    socket: WebSocket, take_audio: Callable[[bytes], None], dialect: Dialect, accepted: asyncio.Event
) -> int:
    """Returns the code that the socket was closed with."""
    await accepted.wait()
    while True:
        for _ in range(_MESSAGES_PER_TURN):
            message = await socket.receive()
            if message["type"] == "websocket.disconnect":
                return int(message["code"])
            if (data := message.get("bytes")) is not None:
                take_audio(data)
            else:
                dialect.take_text(message["text"])
        await asyncio.sleep(0)
