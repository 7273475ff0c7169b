"""Runs blocking calls off the event loop, on a thread that cannot hold up the program's exit."""

import asyncio
import queue
import threading
from collections.abc import Callable
from concurrent import futures
from typing import Any, Self, TypeVar

T = TypeVar("T")

#: asyncio takes these for signals of its own, and would never wake the caller, or would cancel it.
_SIGNALS = (StopIteration, StopAsyncIteration, futures.CancelledError)


class DaemonThread:
    """Calls run in order. An executor's threads are joined at exit, which a call that hangs would block."""

    def __init__(self, name: str) -> None:
        self._calls: queue.SimpleQueue[tuple[Callable[[], Any], futures.Future[Any]] | None]
        self._calls = queue.SimpleQueue()
        threading.Thread(target=self._serve, name=name, daemon=True).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def submit(self, function: Callable[[], T]) -> futures.Future[T]:
        future: futures.Future[T] = futures.Future()
        self._calls.put((function, future))
        return future

    async def call(self, function: Callable[[], T]) -> T:
        """Whatever `function` raises arrives as an ordinary exception."""
        return await asyncio.wrap_future(self.submit(function))

    def close(self) -> None:
        self._calls.put(None)

    def _serve(self) -> None:
        for function, future in iter(self._calls.get, None):
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(function())
                except BaseException as error:
                    ordinary = isinstance(error, Exception) and not isinstance(error, _SIGNALS)
                    future.set_exception(error if ordinary else RuntimeError(repr(error)))
