"""The store as the event loop sees it: on a thread of its own, with its faults as refusals."""

import asyncio
import errno
import logging
import sqlite3
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import ParamSpec, TypeVar

from tutti_server.gateway.access.refusal import Refusal
from tutti_server.gateway.inputs.uploads import storage_refusal
from tutti_server.gateway.jobs.folder import DATABASE
from tutti_server.gateway.jobs.store import Segment, Store
from tutti_server.gateway.metrics.usage import Entry

log = logging.getLogger(__name__)

P = ParamSpec("P")
T = TypeVar("T")

_RETRY_S = 0.5


class StoreThread:
    def __init__(self) -> None:
        #: Why accepted work cannot be recorded just now.
        self.trouble: str | None = None
        self._thread = ThreadPoolExecutor(1, "tutti-jobs")

    async def call(self, function: Callable[P, T], *arguments: P.args, **named: P.kwargs) -> T:
        """Calls run in order, even those whose caller is cancelled. Raises Refusal."""
        call = asyncio.wrap_future(self._thread.submit(partial(function, *arguments, **named)))
        try:
            return await asyncio.shield(call)
        except sqlite3.DatabaseError as error:
            raise _refusal_of(error) from None
        except OSError as error:
            raise storage_refusal(error) from None

    def start(self, call: Callable[[], object]) -> None:
        """It runs before any later call. Its outcome is dropped."""
        self._thread.submit(call)

    async def retry(self, function: Callable[P, T], *arguments: P.args, **named: P.kwargs) -> T:
        """For accepted work, which waits out a full disk and loses nothing."""
        while True:
            try:
                result = await self.call(function, *arguments, **named)
            except Refusal as refusal:
                if not self.trouble:
                    log.error(
                        "jobs cannot be recorded", extra={"code": refusal.code, "cause": refusal.message}
                    )
                self.trouble = refusal.message
                await asyncio.sleep(_RETRY_S)
            else:
                self.trouble = None
                return result

    def close(self) -> None:
        self._thread.shutdown(wait=False)


class StoredBook:
    """The data folder, as the `Book` of a service's usage."""

    def __init__(self, thread: StoreThread, store: Store) -> None:
        self._thread, self._usage = thread, store.usage

    async def add(self, entries: list[Entry]) -> None:
        await self._thread.call(self._usage.add, entries)

    async def read(self, owner: str) -> list[Entry]:
        return await self._thread.call(self._usage.read, owner)


async def pages_by_time(
    thread: StoreThread, store: Store, id: str, owner: str
) -> AsyncIterator[list[Segment]]:
    """Raises Refusal."""
    last = None
    while page := await thread.call(store.by_time, id, owner, last):
        yield page
        last = page[-1]


def _refusal_of(error: sqlite3.DatabaseError) -> Refusal:
    # An extended code has the primary one in its low byte.
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
        way_out = "stop the server, and restore that file, mend it with sqlite3's .recover, or move it away"
        return Refusal(
            500, "database_damaged", f"{DATABASE} in the server's data folder is damaged; {way_out}"
        )
    full = code == sqlite3.SQLITE_FULL
    return storage_refusal(OSError(errno.ENOSPC if full else errno.EIO, f"{DATABASE}: {error}"))
