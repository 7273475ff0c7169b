"""One session with a server, kept alive through dropped connections and restarts."""

import asyncio
import json
import logging
import random
import time
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, Self

from websockets.asyncio.client import ClientConnection
from websockets.exceptions import ConnectionClosed

from tutti.connection import DEFAULT_URL, Server
from tutti.errors import AudioError, BusyError, OptionError, SessionError, TuttiError, UnreachableError
from tutti.events import Ack, Done, Draining, Event, Partial, Ready
from tutti.ledger import Ledger

#: Bytes, or any array of the encoding's samples; `collections.abc.Buffer` needs Python 3.12.
Chunk = Any

RECONNECT_S = 60.0
#: With this many events unread, partials and acks are left out.
BEHIND_EVENTS = 1_000
MAX_UNREAD_EVENTS = 100_000
MAX_WAITING_FINALIZES = 1_000
#: A server would not count a larger message as a control, and the two would lose step.
_CONFIGURE_CHARS, _CONFIGURE_VALUES = 250_000, 4_000
_FIRST_BACKOFF_S = 0.05
_LONGEST_BACKOFF_S = 2.0
_SESSION_GONE = ("resume_failed", "draining")
_ARRAY_TYPES = {"pcm_s16le": "h", "pcm_f32le": "f"}

log = logging.getLogger("tutti")


def connect(
    url: str = DEFAULT_URL, *, api_key: str | None = None, reconnect_s: float = RECONNECT_S, **options: object
) -> "Session":
    """A session to enter with `async with`. `options` are the protocol's, and the server checks them.

    A lost connection is retried for `reconnect_s`; the first one is tried once.
    """
    return Session(Server(url, api_key), reconnect_s, options)


class Session:
    """Send audio, and iterate for the events from `Ready` to `Done`. Neither waits for the other.

    Every method raises TuttiError once the session has failed; iteration first gives the events before that.
    """

    #: The first `ready`, with the options in force.
    ready: Ready

    def __init__(self, server: Server, reconnect_s: float, options: Mapping[str, object]) -> None:
        #: How often the session went on after a dropped connection, and how often on a new server session.
        self.resumes = self.restarts = 0
        self._server = server
        self._reconnect_s = reconnect_s
        self._options = {"resumable": True, **options} if reconnect_s > 0 else options
        self._events: deque[Event] = deque()
        self._changed = asyncio.Event()
        self._task: asyncio.Task[None] | None = None
        self._failure: Exception | None = None
        self._ended = self._over = False
        self._outage_s = self._backoff_s = 0.0

    async def __aenter__(self) -> Self:
        if self._task:
            raise SessionError("a session is entered once; call connect() again")
        self._socket, self.ready, wire = await self._server.open(self._options)
        self._ledger = Ledger(self.ready)
        self._ledger.connected(wire)
        self._events.append(self.ready)
        self._task = asyncio.create_task(self._run())
        return self

    async def __aexit__(self, *exception: object) -> None:
        """Give the session up at once, with any finals that are still owed."""
        assert self._task
        self._ended = self._over = True
        self._changed.set()
        self._task.cancel()
        await asyncio.wait([self._task])
        await _hang_up(self._socket)

    @property
    def bytes_per_second(self) -> int:
        """The audio's rate, or 0 if its encoding has no fixed one."""
        return self._ledger.bytes_per_second

    async def send(self, audio: Chunk) -> None:
        """Queue audio, cut anywhere, or one Opus packet. It waits only while the replay buffer is full."""
        self._check_open()
        data, at = chunk_bytes(audio, self.ready.encoding), 0
        while at < len(data):
            await self._until(lambda: self._ledger.room_bytes > 0)
            self._check_open()
            piece = data if self._ledger.in_packets else data[at : at + self._ledger.room_bytes]
            self._ledger.add_audio(piece)
            at += len(piece)
            self._changed.set()
        # A loop that only sends must let the connection run.
        await asyncio.sleep(0)

    async def finalize(self) -> None:
        """End the open segment now. One `Finalized` follows the finals of the audio sent so far."""
        await self._add_control({"type": "finalize"})

    async def configure(self, **changes: object) -> None:
        """Change options from here in the audio; None restores a default.

        One `Configured` answers it, or an `Error` with the code `bad_option`, and then nothing has changed.
        """
        try:
            text = json.dumps(changes, allow_nan=False)
        except (TypeError, ValueError):
            raise OptionError("configure takes text, numbers, None, and lists of text") from None
        if "type" in changes or len(text) > _CONFIGURE_CHARS or text.count(",") > _CONFIGURE_VALUES:
            raise OptionError("configure takes the protocol's options, with up to 200 hints; send fewer")
        await self._add_control({"type": "configure"} | json.loads(text))

    async def end(self) -> None:
        """No more audio. The remaining finals and `Done` follow."""
        if not self._ended:
            self._check_open()
            self._ledger.add_control({"type": "end"})
            self._ended = True
            self._changed.set()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        if not self._task:
            self._check_open()
        await self._until(lambda: bool(self._events))
        if self._events:
            return self._events.popleft()
        raise self._failure or StopAsyncIteration

    async def _add_control(self, message: dict[str, Any]) -> None:
        self._check_open()
        await self._until(lambda: self._ledger.waiting_controls < MAX_WAITING_FINALIZES)
        self._check_open()
        self._ledger.add_control(message)
        self._changed.set()

    def _check_open(self) -> None:
        if self._failure:
            raise self._failure
        if not self._task:
            raise SessionError("the session is not open; enter it with `async with`")
        if self._ended or self._over:
            raise SessionError("the session has ended; open another for more audio", "after_end")

    async def _until(self, condition: Callable[[], bool]) -> None:
        while not (self._over or condition()):
            self._changed.clear()
            await self._changed.wait()

    async def _run(self) -> None:
        try:
            while loss := await self._converse():
                self._socket.transport.abort()
                await self._reconnect(loss)
        except Exception as error:
            self._failure = error
        finally:
            self._over = True
            self._changed.set()

    async def _converse(self) -> TuttiError | None:
        """Use the connection until `done`, or return what ended it if another may go on."""
        sender = asyncio.create_task(self._transmit())
        try:
            while True:
                event, wire = self._server.parse(await self._socket.recv())
                self._ledger.seq = wire.get("seq", self._ledger.seq)
                if event and (news := self._ledger.take(event)):
                    self._deliver(news)
                self._changed.set()
                if isinstance(event, Done):
                    return None
        except ConnectionClosed:
            return UnreachableError(f"the connection to {self._server.url} was lost")
        except SessionError as error:
            if error.code in _SESSION_GONE:
                return error
            raise
        finally:
            sender.cancel()

    async def _transmit(self) -> None:
        with suppress(ConnectionClosed):
            while True:
                while message := self._ledger.next_message():
                    await self._socket.send(message)
                self._changed.clear()
                await self._changed.wait()

    def _deliver(self, event: Event) -> None:
        if isinstance(event, Draining) and self._reconnect_s > 0:
            return
        # Only news ends an outage: a server that dies on the same audio each time is not tried for ever.
        self._outage_s = self._backoff_s = 0.0
        if len(self._events) >= MAX_UNREAD_EVENTS:
            raise SessionError(f"{MAX_UNREAD_EVENTS} events are unread; read them while you send", "limit")
        if len(self._events) < BEHIND_EVENTS or not isinstance(event, Ack | Partial):
            self._events.append(event)

    async def _reconnect(self, loss: TuttiError) -> None:
        if self._reconnect_s <= 0:
            raise loss
        log.info("%s; trying again for up to %g s", loss, self._reconnect_s)
        since = time.monotonic() - self._outage_s
        while (left_s := since + self._reconnect_s - time.monotonic()) > 0:
            if isinstance(loss, SessionError):
                self._ledger.resume_token = None
            if not (self._ledger.resume_token or self.bytes_per_second):
                raise SessionError(
                    f"{loss}; {self.ready.encoding} audio cannot move to a new session", loss.code
                )
            asked_s = loss.retry_after_s if isinstance(loss, BusyError) else None
            # The jitter keeps the clients of one lost server from coming back as one.
            await asyncio.sleep(min((asked_s or 0) + self._backoff_s * random.uniform(0.5, 1), left_s))
            self._backoff_s = min(2 * self._backoff_s or _FIRST_BACKOFF_S, _LONGEST_BACKOFF_S)
            try:
                await self._reopen()
            except (UnreachableError, BusyError, SessionError) as error:
                if isinstance(error, SessionError) and error.code not in _SESSION_GONE:
                    raise
                loss = error
            else:
                self._outage_s = time.monotonic() - since
                return
        raise UnreachableError(f"gave up after {self._reconnect_s:g} s without a server: {loss}", loss.code)

    async def _reopen(self) -> None:
        if self._ledger.resume_token:
            self._socket, _, wire = await self._server.resume(self._ledger.resume_token, self._ledger.seq)
            self.resumes += 1
            log.info("resumed the session")
        else:
            self._socket, _, wire = await self._server.open(self._options)
            self._ledger.restart()
            self.restarts += 1
            log.info("went on in a new session")
        self._ledger.connected(wire)


def chunk_bytes(chunk: Chunk, encoding: str) -> bytes:
    """Raises AudioError for what would reach the model as noise."""
    try:
        view = memoryview(chunk)
    except TypeError:
        raise AudioError(f"a chunk of audio is bytes or an array, not {type(chunk).__name__}") from None
    if view.format.lstrip("<=@") not in ("B", "c", _ARRAY_TYPES.get(encoding)):
        raise AudioError(
            f"an array of {getattr(chunk, 'dtype', view.format)} is not {encoding}; "
            "send int16 as pcm_s16le, or float32 with encoding='pcm_f32le'"
        )
    return view.tobytes()


async def _hang_up(socket: ClientConnection) -> None:
    """Close with 1000. The server's answer comes behind its unread events, so those are read too."""
    closing = asyncio.create_task(socket.close())
    with suppress(ConnectionClosed):
        async for _ in socket:
            pass
    await closing
