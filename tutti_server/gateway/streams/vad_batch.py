"""Runs VAD in one call for all the streams whose audio came in the same turn of the event loop."""

import asyncio
from collections.abc import Callable

from tutti_server.session.session import Session, judge_together


class VadBatch:
    """No stream waits for another, so batches grow only with load, when they are needed.

    Taking each step for all the streams before the next also keeps its code and weights in the core's cache.
    """

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._waiting: dict[Session, Callable[[], None]] = {}

    def add(self, session: Session, go_on: Callable[[], None]) -> None:
        """`go_on` is called once the audio that the session has received has its verdicts."""
        if not self._waiting:
            self._loop.call_soon(self._run)
        self._waiting[session] = go_on

    def _run(self) -> None:
        waiting, self._waiting = self._waiting, {}
        try:
            judge_together(waiting)
        finally:
            # A session judges by itself what is left, so that a fault ends only the stream that has it.
            for go_on in waiting.values():
                go_on()
