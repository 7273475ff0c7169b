"""Plays scripts to a server from one pacing loop that never waits for it, and logs what comes back."""

import asyncio
import heapq
import time
from array import array
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from websockets.asyncio.client import ClientConnection
from websockets.asyncio.server import broadcast
from websockets.exceptions import ConnectionClosed

from tutti.bench.clips import BYTES_PER_S
from tutti.bench.schedule import Script
from tutti.errors import BusyError, TuttiError
from tutti.events import Word

#: A stream connects this long before it speaks.
CONNECT_EARLY_S = 0.5
#: How long after its last frame a stream waits for the server to finish.
DRAIN_S = 30.0
#: A stream fails when this much of its audio waits for a server that does not read.
MOST_UNSENT_S = 10.0
#: Frames due within one tick share a wake-up.
_TICK_S = 0.002


class Text(NamedTuple):
    """A partial or a final. It arrived at `at_s`; all three times are on the clock of the stream's audio."""

    at_s: float
    segment: int
    text: str
    start_s: float
    end_s: float
    final: bool
    #: A final's timed words, if the server gives any.
    words: tuple[Word, ...] = ()


@dataclass
class StreamLog:
    script: Script
    texts: list[Text] = field(default_factory=list)
    #: The codes of errors that did not end the stream.
    errors: list[str] = field(default_factory=list)
    refusal: str | None = None
    refused_after_s: float = 0.0
    failure: str | None = None
    #: The audio that left this process, and when the last of it did.
    sent_s: float = 0.0
    sent_by_s: float = 0.0


@dataclass(frozen=True)
class RunLog:
    streams: list[StreamLog]
    #: For every frame, how long after its time the pacing loop reached it.
    lateness_s: Sequence[float]


class Dialect(Protocol):
    """One stream's side of a server's protocol."""

    #: The server has said all that it will.
    finished: bool

    async def open(self) -> ClientConnection:
        """A connection that is ready for audio. Raises BusyError if refused, or another TuttiError."""

    def read(self, message: str | bytes, at_s: float, log: StreamLog) -> None:
        """Log a message. Raises TuttiError if it fails the stream."""

    async def end(self, connection: ClientConnection) -> None:
        """Tell the server that the last frame has gone."""


async def drive(
    scripts: list[Script], dialect: Callable[[Script], Dialect], on_progress: Callable[[float], None]
) -> RunLog:
    """`on_progress` gets the share of the schedule that has passed, about twice a second."""
    origin = time.monotonic() + CONNECT_EARLY_S
    streams = [_Stream(script, dialect(script), origin + script.start_s) for script in scripts]
    async with asyncio.TaskGroup() as group:
        for stream in streams:
            group.create_task(stream.run())
        lateness_s = await _pace(streams, origin, on_progress)
    return RunLog([stream.log for stream in streams], lateness_s)


async def _pace(
    streams: list["_Stream"], origin: float, on_progress: Callable[[float], None]
) -> Sequence[float]:
    lateness_s = array("f")
    heap = sorted((stream.next_due(), index) for index, stream in enumerate(streams))
    length_s = max(stream.ends for stream in streams) - origin
    reported = origin
    while heap:
        await asyncio.sleep(max(heap[0][0] - time.monotonic(), _TICK_S))
        woke = time.monotonic()
        while heap and heap[0][0] <= woke:
            due, index = heapq.heappop(heap)
            lateness_s.append(time.monotonic() - due)
            if streams[index].tick():
                heapq.heappush(heap, (streams[index].next_due(), index))
        if woke - reported > 0.5:
            reported = woke
            on_progress((woke - origin) / length_s)
    return lateness_s


class _Stream:
    def __init__(self, script: Script, dialect: Dialect, origin: float) -> None:
        self.log = StreamLog(script)
        self.ends = origin + script.seconds
        self._script = script
        self._dialect = dialect
        self._origin = origin
        self._connection: ClientConnection | None = None
        self._due = self._sent = 0
        self._all_sent = asyncio.Event()
        self._over = False

    def next_due(self) -> float:
        return self._origin + (self._due + 1) * self._script.frame_s

    def tick(self) -> bool:
        """One more frame is due. Says whether to come again."""
        self._due += 1
        self._send_due()
        return not self._over and self._due < len(self._script.frames)

    def _send_due(self) -> None:
        if self._connection is None:
            return
        for frame in self._script.frames[self._sent : self._due]:
            # Unlike `send`, this writes at once and never waits for the other side to read.
            broadcast([self._connection], frame)
        self._sent = self._due
        unsent_s = self._connection.transport.get_write_buffer_size() / BYTES_PER_S
        self.log.sent_s = max(self._sent * self._script.frame_s - unsent_s, 0)
        self.log.sent_by_s = time.monotonic() - self._origin
        if unsent_s > MOST_UNSENT_S:
            self.log.failure = "not_reading"
            self._connection.transport.abort()
        elif self._sent == len(self._script.frames):
            self._all_sent.set()

    async def run(self) -> None:
        await asyncio.sleep(self._origin - CONNECT_EARLY_S - time.monotonic())
        dialled = time.monotonic()
        try:
            async with asyncio.timeout(self.ends + DRAIN_S - time.monotonic()):
                await self._converse(await self._dialect.open())
        except BusyError as error:
            self.log.refusal = error.code or "busy"
            self.log.refused_after_s = time.monotonic() - dialled
        except TuttiError as error:
            self.log.failure = error.code or "unreachable"
        except ConnectionClosed:
            if not self._dialect.finished:
                self.log.failure = self.log.failure or "connection_lost"
        except TimeoutError:
            self.log.failure = "unfinished"
        finally:
            self._over = True

    async def _converse(self, connection: ClientConnection) -> None:
        self._connection = connection
        ending = asyncio.create_task(self._end(connection))
        try:
            self._send_due()
            while not self._dialect.finished:
                self._dialect.read(await connection.recv(), time.monotonic() - self._origin, self.log)
            if not self._all_sent.is_set():
                self.log.failure = "ended_early"
        finally:
            self._connection = None
            ending.cancel()
            await asyncio.gather(ending, return_exceptions=True)
            connection.transport.abort()

    async def _end(self, connection: ClientConnection) -> None:
        await self._all_sent.wait()
        await self._dialect.end(connection)
