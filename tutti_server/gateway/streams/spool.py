"""A queue of bytes whose two ends are in memory. A thread keeps its middle on disk."""

import asyncio
import errno
import shutil
import tempfile
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

#: More than a client of 16 kHz audio has under way if it heeds its acks.
WRITE_BYTES = 2**20
_READ_BYTES = 2**18
_CONGESTED_BYTES = 4 * 2**20

#: One thread, so that a file is closed only after its last use.
_DISK = ThreadPoolExecutor(1, "tutti-spool")


class _Page:
    def __init__(self) -> None:
        self.file = tempfile.TemporaryFile(prefix="tutti-")  # noqa: SIM115
        self.written = self.read = 0

    def close(self) -> None:
        # On a full disk, closing fails to flush bytes that no one wants any more.
        with suppress(OSError):
            self.file.close()


class _Pages:
    """Files with no name. They grow with the backlog, so a long one takes few, and little spare space."""

    def __init__(self) -> None:
        self._pages: deque[_Page] = deque()

    def write(self, data: bytearray, spare_bytes: int) -> bytes:
        if shutil.disk_usage(tempfile.gettempdir()).free - len(data) < spare_bytes:
            raise OSError(errno.ENOSPC, "its disk is full")
        if not self._pages or 2 * self._pages[-1].written >= sum(p.written - p.read for p in self._pages):
            self._pages.append(_Page())
        page = self._pages[-1]
        page.file.seek(page.written)
        page.written += page.file.write(data)
        page.file.flush()
        return b""

    def read(self) -> bytes:
        page = self._pages[0]
        page.file.seek(page.read)
        data = page.file.read(_READ_BYTES)
        page.read += len(data)
        if page.read == page.written:
            self._pages.popleft().close()
        return data

    def close(self) -> None:
        while self._pages:
            self._pages.pop().close()


class Spool:
    """`notify` is called after each use of the disk, with its error if there was one."""

    def __init__(self, spare_bytes: Callable[[], int], notify: Callable[[OSError | None], None]) -> None:
        self._spare_bytes, self._notify = spare_bytes, notify
        self._front, self._middle_bytes, self._back = bytearray(), 0, bytearray()
        self._pages: _Pages | None = None
        self._transfer: asyncio.Future[bytes] | None = None

    @property
    def readable(self) -> bool:
        return bool(self._front or (self._back and not self._middle_bytes))

    @property
    def congested(self) -> bool:
        return len(self._back) >= _CONGESTED_BYTES

    async def wait_for_disk(self) -> None:
        while self.congested and self._transfer:
            await asyncio.wait([self._transfer])

    def put(self, data: bytes) -> None:
        self._back += data
        self._start_transfer()

    def take(self, most_bytes: int) -> bytes:
        """Only while `readable`."""
        if not self._front:
            self._front, self._back = self._back, bytearray()
        data = bytes(self._front[:most_bytes])
        del self._front[:most_bytes]
        self._start_transfer()
        return data

    def clear(self) -> None:
        if self._pages:
            _DISK.submit(self._pages.close)
        self._front, self._middle_bytes, self._back = bytearray(), 0, bytearray()
        self._pages = self._transfer = None

    def _start_transfer(self) -> None:
        if self._transfer:
            return
        work: Callable[[], bytes]
        if self._pages and self._middle_bytes and len(self._front) < _READ_BYTES:
            work = self._pages.read
        elif len(self._back) >= WRITE_BYTES:
            self._pages = self._pages or _Pages()
            work = partial(self._pages.write, self._back, self._spare_bytes())
            self._middle_bytes, self._back = self._middle_bytes + len(self._back), bytearray()
        else:
            return
        self._transfer = asyncio.get_running_loop().run_in_executor(_DISK, work)
        self._transfer.add_done_callback(self._end_transfer)

    def _end_transfer(self, transfer: asyncio.Future[bytes]) -> None:
        error = transfer.exception()
        if transfer is not self._transfer:
            return
        self._transfer = None
        if isinstance(error, OSError):
            self.clear()
            self._notify(error)
            return
        self._front += transfer.result()
        self._middle_bytes -= len(transfer.result())
        self._start_transfer()
        self._notify(None)
