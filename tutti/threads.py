"""Runs blocking calls off the event loop, on a thread that cannot hold up the program's exit."""

import asyncio
import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, Self, TypeVar

T = TypeVar("T")


class CallThread:
    """Calls run in order. asyncio's threads are joined at exit, which a read of a quiet pipe would block."""

    def __init__(self) -> None:
        self._calls: queue.SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None] = queue.SimpleQueue()

    def __enter__(self) -> Self:
        threading.Thread(target=self._serve, name="tutti-audio", daemon=True).start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._calls.put(None)

    def submit(self, function: Callable[[], T]) -> Future[T]:
        future: Future[T] = Future()
        self._calls.put((function, future))
        return future

    async def call(self, function: Callable[[], T]) -> T:
        return await asyncio.wrap_future(self.submit(function))

    def _serve(self) -> None:
        for function, future in iter(self._calls.get, None):
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(function())
                except BaseException as error:
                    future.set_exception(error)
