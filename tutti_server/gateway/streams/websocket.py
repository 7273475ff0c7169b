"""The one loop that joins a WebSocket to a stream. A dialect only translates what passes."""

import asyncio
import json
from abc import ABC, abstractmethod
from contextlib import suppress
from typing import Any, Protocol

from starlette.websockets import WebSocket, WebSocketDisconnect

from tutti.events import Done, Error, Event
from tutti_server.gateway.access.guard import subprotocol_of
from tutti_server.gateway.access.refusal import Refusal
from tutti_server.gateway.streams.outbox import Outgoing, is_last
from tutti_server.gateway.streams.stream import Stream
from tutti_server.session.options import Options

Message = dict[str, Any]

#: Reading what is already buffered never yields to the event loop by itself.
_AUDIO_MESSAGES_PER_YIELD = 16
_CLOSE_CODES = {"draining": 1012, "internal": 1011, "overloaded": 1013}
#: A client that does not read cannot be sent a close frame either.
_CLOSE_WAIT_S = 1.0
#: uvicorn raises RuntimeError for a send that follows its own close, as after a message that is too big.
_GONE = (WebSocketDisconnect, RuntimeError)
_to_json = json.JSONEncoder(separators=(",", ":")).encode


class Dialect(ABC):
    """A protocol, with no I/O. Each method returns the messages to send, and they go out in that order."""

    #: For options that `configure` cannot change, set this and end the stream. Nothing more is read from the
    #: client until a stream with these options has taken its slot, and `restart` has been called.
    next_options: Options | None = None
    #: Whether `take_binary` may return messages.
    answers_binary = False

    def __init__(self, stream: Stream) -> None:
        self.stream = stream

    def greeting(self) -> list[Message]:
        return []

    def take_binary(self, data: bytes) -> list[Message]:
        self.stream.write(data)
        return []

    @abstractmethod
    def take_text(self, text: str) -> list[Message]: ...

    @abstractmethod
    def render(self, outgoing: Outgoing) -> list[Message]: ...

    def restart(self, stream: Stream) -> list[Message]:
        self.stream, self.next_options = stream, None
        return []


class Slots(Protocol):
    """What a connection needs of the service that admitted its stream."""

    def succeed(self, old: Stream, options: Options) -> Stream: ...

    def leave(self, stream: Stream, *, for_good: bool = True) -> None: ...


async def converse(socket: WebSocket, slots: Slots, dialect: Dialect) -> None:
    """Accept the socket, and carry the stream until it ends, the socket drops, or another takes it over."""
    await _Connection(socket, slots, dialect).run()


async def turn_away(socket: WebSocket, message: Message) -> None:
    """Accept only to say what is wrong, since a browser cannot read a refused handshake."""
    with suppress(*_GONE):
        await socket.accept(subprotocol_of(socket))
        await socket.send_text(json.dumps(message))
        await socket.close(1008)


class _Connection:
    def __init__(self, socket: WebSocket, slots: Slots, dialect: Dialect) -> None:
        self._socket, self._slots, self._dialect = socket, slots, dialect
        self._sending, self._restarted = asyncio.Lock(), asyncio.Event()
        self._tasks: list[asyncio.Task[Any]] = []
        self._attached = self._given_up = False

    async def run(self) -> None:
        greeting = self._dialect.greeting()
        self._attach()
        if self._dialect.stream.options.encoding == "opus":
            self._socket.state.link.keep_messages_apart()
        try:
            with suppress(*_GONE):
                await self._socket.accept(subprotocol_of(self._socket))
                if self._attached:
                    await self._carry(greeting)
                if not self._attached:
                    with suppress(TimeoutError):
                        await asyncio.wait_for(self._socket.close(1001, "detached"), _CLOSE_WAIT_S)
        finally:
            if self._attached:
                self._slots.leave(self._dialect.stream, for_good=self._given_up)

    async def _carry(self, greeting: list[Message]) -> None:
        writer, reader = asyncio.create_task(self._write(greeting)), asyncio.create_task(self._read())
        self._tasks = [writer, reader]
        await asyncio.wait(self._tasks, return_when=asyncio.FIRST_COMPLETED)
        # Once the server has closed, uvicorn reports that close as if it were the client's.
        if writer.done() and not writer.cancelled():
            writer.result()
        elif reader.done() and not reader.cancelled():
            self._given_up = reader.result() == 1000

    def _attach(self) -> None:
        stream = self._dialect.stream
        stream.attach(
            self._hang_up, self._socket.state.link.is_present_since if stream.resume_token else None
        )
        self._attached = True

    def _hang_up(self) -> None:
        self._attached = False
        for task in self._tasks:
            task.cancel()

    async def _write(self, messages: list[Message]) -> None:
        dialect = self._dialect
        event: Event | None = None
        while not (event and is_last(event)):
            await self._send(messages)
            outgoing = await dialect.stream.read()
            event, messages = outgoing.event, dialect.render(outgoing)
            if isinstance(event, Done) and dialect.next_options:
                try:
                    messages += dialect.restart(self._successor(dialect.next_options))
                except Refusal as refusal:
                    event = Error(code=refusal.code, message=refusal.message, fatal=True)
                    messages += dialect.render(Outgoing(event, None))
                else:
                    event = None
                    self._attach()
                    self._restarted.set()
        await self._send(messages)
        if isinstance(event, Error):
            await self._socket.close(_CLOSE_CODES.get(event.code, 1008), event.code)
        else:
            await self._socket.close(1000)

    def _successor(self, options: Options) -> Stream:
        """Raises Refusal."""
        old = self._dialect.stream
        # Leaving hangs up, and this connection must outlive the stream.
        tasks, self._tasks = self._tasks, []
        self._slots.leave(old)
        self._tasks, self._attached = tasks, True
        return self._slots.succeed(old, options)

    async def _read(self) -> int:
        """Returns the code that the socket was closed with."""
        dialect, link = self._dialect, self._socket.state.link
        while True:
            for _ in range(_AUDIO_MESSAGES_PER_YIELD):
                link.take_binary = None if dialect.answers_binary else self._take_audio
                try:
                    message = await self._socket.receive()
                finally:
                    link.take_binary = None
                if message["type"] == "websocket.disconnect":
                    return int(message["code"])
                data = message.get("bytes")
                replies = dialect.take_text(message["text"]) if data is None else dialect.take_binary(data)
                await self._send(replies)
                await dialect.stream.wait_for_disk()
                if data is None:
                    break
            while dialect.next_options:
                self._restarted.clear()
                await self._restarted.wait()
            await asyncio.sleep(0)

    def _take_audio(self, data: bytes) -> bool:
        """Audio behind a backlog is left to `_read`, which can wait for the disk."""
        if takes := self._attached and not self._dialect.stream.pump.inbox.waiting_bytes:
            self._dialect.take_binary(data)
        return takes

    async def _send(self, messages: list[Message]) -> None:
        if messages:
            async with self._sending:
                for message in messages:
                    await self._socket.send_text(_to_json(message))
