"""Audio and controls that have arrived, and wait in order for their session to take them."""

from collections import deque
from contextlib import suppress
from enum import StrEnum
from tempfile import SpooledTemporaryFile
from typing import NamedTuple

from tutti_server.gateway.settings import Limits

_IN_MEMORY_BYTES = 2 * 2**20


class Control(StrEnum):
    FINALIZE = "finalize"
    CONFIGURE = "configure"
    END = "end"


class ControlMessage(NamedTuple):
    control: Control
    #: A `configure`'s changes as JSON, in which form their size is known.
    changes: str = ""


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
        self._controls: deque[tuple[int, ControlMessage]] = deque()
        self._control_chars = 0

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

    def put_control(self, message: ControlMessage) -> None:
        if len(self._controls) >= self._limits.controls_waiting:
            raise InboxFull(
                f"more than {len(self._controls)} control messages are waiting; wait for their answers"
            )
        if self._control_chars + len(message.changes) > (most := self._limits.configure_waiting_chars):
            raise InboxFull(f"more than {most} characters of `configure` are waiting; wait for their answers")
        self._control_chars += len(message.changes)
        self._controls.append((self._written, message))

    def take(self, most_bytes: int) -> bytes | ControlMessage:
        until = self._controls[0][0] if self._controls else self._written
        if until == self._read:
            message = self._controls.popleft()[1]
            self._control_chars -= len(message.changes)
            return message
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
        self._written = self._read = self._control_chars = 0
        self._controls.clear()
