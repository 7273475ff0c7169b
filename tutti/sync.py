"""The client for code without asyncio. Each call runs the async one on a thread of its own."""

import asyncio
import sys
import threading
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Generator, Iterator
from contextlib import AsyncExitStack, contextmanager
from typing import Any, TypeVar

from tutti import accounts, client, jobs, streaming
from tutti.connection import DEFAULT_URL
from tutti.errors import SessionError
from tutti.events import Error, Event, Final
from tutti.jobs import Job

__all__ = ["Jobs", "Session", "connect", "stream", "transcribe", "usage"]

T = TypeVar("T")


class _Loop:
    """An event loop that keeps the connection alive while the caller is busy elsewhere."""

    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="tutti-client", daemon=True)
        self._calls: set[asyncio.Task[Any]] = set()
        self._thread.start()

    def call(self, function: Callable[..., Awaitable[T]], *arguments: object) -> T:
        async def run() -> T:
            task = asyncio.ensure_future(function(*arguments))
            self._calls.add(task)
            task.add_done_callback(self._calls.discard)
            return await task

        if self._loop.is_closed():
            raise SessionError("the session has ended; open another for more audio", "after_end")
        return asyncio.run_coroutine_threadsafe(run(), self._loop).result()

    def iterate(self, items: AsyncIterator[T]) -> Iterator[T]:
        while (item := self.call(anext, items, None)) is not None:
            yield item

    def close(self, last: Callable[[], Awaitable[object]]) -> None:
        async def finish() -> None:
            # Ctrl-C leaves the interrupted call running.
            for task in self._calls:
                task.cancel()
            await asyncio.gather(*self._calls, return_exceptions=True)
            await last()
            await self._loop.shutdown_asyncgens()

        # A generator left open is closed as Python exits, when the thread no longer runs.
        if sys.is_finalizing():
            return
        try:
            asyncio.run_coroutine_threadsafe(finish(), self._loop).result()
        finally:
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()


class Session:
    """`tutti.Session` with blocking methods. One thread may send while another iterates."""

    def __init__(self, loop: _Loop, session: client.Session) -> None:
        self.ready = session.ready
        self._loop = loop
        self._session = session

    def send(self, audio: client.Chunk) -> None:
        self._loop.call(self._session.send, audio)

    def finalize(self) -> None:
        self._loop.call(self._session.finalize)

    def configure(self, **changes: object) -> None:
        self._loop.call(lambda: self._session.configure(**changes))

    def end(self) -> None:
        self._loop.call(self._session.end)

    def __iter__(self) -> Iterator[Event]:
        return self._loop.iterate(self._session)


@contextmanager
def connect(url: str = DEFAULT_URL, **options: Any) -> Iterator[Session]:
    """`tutti.connect`, to enter with `with`."""
    session, stack, loop = client.connect(url, **options), AsyncExitStack(), _Loop()
    try:
        yield Session(loop, loop.call(stack.enter_async_context, session))
    finally:
        loop.close(stack.aclose)


def stream(audio: streaming.Audio, url: str = DEFAULT_URL, **options: Any) -> Generator[Event]:
    """`tutti.stream`, as a plain iterator."""
    return _blocking(streaming.stream(audio, url, **options))


def transcribe(audio: streaming.Audio, url: str = DEFAULT_URL, **options: Any) -> Generator[Final]:
    """`tutti.transcribe`, as a plain iterator."""
    return _blocking(streaming.transcribe(audio, url, **options))


def usage(url: str = DEFAULT_URL, **options: Any) -> accounts.Usage:
    """`tutti.usage`, as a plain call."""
    return _once(lambda: accounts.usage(url, **options))


class Jobs:
    """`tutti.Jobs` with blocking methods."""

    def __init__(self, url: str = DEFAULT_URL, **options: Any) -> None:
        self._jobs = jobs.Jobs(url, **options)

    def submit(self, file: jobs.JobFile | None = None, **options: Any) -> Job:
        return _once(lambda: self._jobs.submit(file, **options))

    def get(self, job: Job | str) -> Job:
        return _once(lambda: self._jobs.get(job))

    def list(self, state: jobs.JobState | None = None, *, search: str | None = None) -> list[Job]:
        return _once(lambda: self._jobs.list(state, search=search))

    def cancel(self, job: Job | str) -> Job:
        return _once(lambda: self._jobs.cancel(job))

    def delete(self, job: Job | str) -> None:
        _once(lambda: self._jobs.delete(job))

    def result(self, job: Job | str, format: jobs.ResultFormat = "text", **layout: Any) -> str:
        return _once(lambda: self._jobs.result(job, format, **layout))

    def audio(self, job: Job | str, **options: Any) -> Generator[bytes]:
        return _blocking(self._jobs.audio(job, **options))

    def edit(self, job: Job | str, **change: Any) -> Job:
        return _once(lambda: self._jobs.edit(job, **change))

    def correct(self, job: Job | str, segment: int, **change: Any) -> Final:
        return _once(lambda: self._jobs.correct(job, segment, **change))

    def restore(self, job: Job | str, segment: int, **options: Any) -> Final:
        return _once(lambda: self._jobs.restore(job, segment, **options))

    def wait(self, job: Job | str) -> Job:
        return _once(lambda: self._jobs.wait(job))

    def webhook_secret(self) -> str:
        return _once(self._jobs.webhook_secret)

    def events(self, job: Job | str) -> Generator[Final | Error | Job]:
        return _blocking(self._jobs.events(job))


def _once(function: Callable[[], Awaitable[T]]) -> T:
    loop = _Loop()
    try:
        return loop.call(function)
    finally:
        loop.close(lambda: asyncio.sleep(0))


def _blocking(items: AsyncGenerator[T]) -> Generator[T]:
    loop = _Loop()
    try:
        yield from loop.iterate(items)
    finally:
        loop.close(items.aclose)
