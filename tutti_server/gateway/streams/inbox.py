"""Audio and controls that have arrived, and wait in order for their session to take them."""

from collections import deque
from contextlib import suppress
from enum import StrEnum
from tempfile import SpooledTemporaryFile

from tutti_server.gateway.settings import Limits

_IN_MEMORY_BYTES = 2 * 2**20


class Control(StrEnum):
    FINALIZE = "finalize"
    END = "end"


class InboxFull(Exception):
    pass


class _Page:
    """The stream's bytes from `start` to `end`."""

    def __init__(self, start: int) -> None:
        self.start = self.end = start
        self.file = SpooledTemporaryFile(_IN_MEMORY_BYTES)  # noqa: SIM115

    def close(self) -> None:
        # On a full disk, closing fails to flush bytes that no one wants any more.
        with suppress(OSError):
            self.file.close()


class Inbox:
    """The socket is never left unread, since that would hide pings. So a long backlog goes to disk."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._pages: deque[_Page] = deque()
        self._written = self._read = 0
        self._controls: deque[tuple[int, Control]] = deque()

    def __bool__(self) -> bool:
        return self._written > self._read or bool(self._controls)

    @property
    def waiting_bytes(self) -> int:
        return self._written - self._read

    def put_audio(self, data: bytes) -> None:
        size = self._limits.audio_waiting_bytes
        if self.waiting_bytes + len(data) > size:
            raise InboxFull(f"more than {size} bytes of audio are waiting; send no more than `ack` allows")
        # Pages grow with the backlog: a short one stays in memory, and a long one takes few files.
        page_bytes = max(_IN_MEMORY_BYTES, self.waiting_bytes) // 2
        if not self._pages or self._written - self._pages[-1].start >= page_bytes:
            self._pages.append(_Page(self._written))
        page = self._pages[-1]
        try:
            page.file.seek(page.end - page.start)
            page.file.write(data)
            page.file.flush()
        except OSError as error:
            raise InboxFull(
                f"the server cannot store waiting audio ({error.strerror}); send it later"
            ) from None
        self._written = page.end = page.end + len(data)

    def put_control(self, control: Control) -> None:
        if len(self._controls) >= self._limits.controls_waiting:
            raise InboxFull(
                f"more than {len(self._controls)} control messages are waiting; wait for their answers"
            )
        self._controls.append((self._written, control))

    def take(self, most_bytes: int) -> bytes | Control:
        until = self._controls[0][0] if self._controls else self._written
        if until == self._read:
            return self._controls.popleft()[1]
        page = self._pages[0]
        page.file.seek(self._read - page.start)
        data = page.file.read(min(most_bytes, until - self._read))
        self._read += len(data)
        if self._read == page.end:
            self._pages.popleft().close()
        return data

    def clear(self) -> None:
        while self._pages:
            self._pages.pop().close()
        self._written = self._read = 0
        self._controls.clear()
