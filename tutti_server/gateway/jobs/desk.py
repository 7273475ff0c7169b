"""The store as the event loop sees it: on a thread of its own, with its faults as refusals."""

import asyncio
import errno
import logging
import sqlite3
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import ParamSpec, TypeVar

from tutti_server.gateway.access.refusal import Refusal
from tutti_server.gateway.inputs.uploads import storage_refusal

log = logging.getLogger(__name__)

P = ParamSpec("P")
T = TypeVar("T")

_RETRY_S = 0.5


class Desk:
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
            full = getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_FULL
            raise storage_refusal(OSError(errno.ENOSPC if full else errno.EIO, str(error))) from None
        except OSError as error:
            raise storage_refusal(error) from None

    async def insist(self, function: Callable[P, T], *arguments: P.args, **named: P.kwargs) -> T:
        """For accepted work, which waits out a full disk and loses nothing."""
        while True:
            try:
                result = await self.call(function, *arguments, **named)
            except Refusal as refusal:
                if not self.trouble:
                    log.error("jobs cannot be recorded", extra={"code": refusal.code})
                self.trouble = refusal.message
                await asyncio.sleep(_RETRY_S)
            else:
                self.trouble = None
                return result

    def close(self) -> None:
        self._thread.shutdown(wait=False)
