"""Bounds the connections that no key and no session answers for."""

import asyncio
from typing import Protocol


class _Droppable(Protocol):
    def drop(self) -> None: ...


class Pending:
    """Past the limit the oldest goes, so a newcomer is always heard."""

    def __init__(self, most: int, most_s: float) -> None:
        self._most, self._most_s = most, most_s
        self._loop = asyncio.get_running_loop()
        self._timers: dict[_Droppable, asyncio.TimerHandle] = {}

    def add(self, connection: _Droppable) -> None:
        self.discard(connection)
        self._timers[connection] = self._loop.call_later(self._most_s, self._drop, connection)
        if len(self._timers) > self._most:
            self._drop(next(iter(self._timers)))

    def discard(self, connection: _Droppable) -> None:
        if timer := self._timers.pop(connection, None):
            timer.cancel()

    def _drop(self, connection: _Droppable) -> None:
        self.discard(connection)
        connection.drop()


def hang_up(transport: asyncio.Transport, *, flush: bool) -> None:
    """With `flush`, the descriptor stays open until the peer has read what was written."""
    if flush and transport.get_write_buffer_size():
        transport.close()
    else:
        transport.abort()
