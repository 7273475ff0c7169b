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


class Inbox:
    """The socket is never left unread, since that would hide pings. So a backlog goes to a ring on disk."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._ring: SpooledTemporaryFile[bytes] | None = None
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
        self._ring = self._ring or SpooledTemporaryFile(_IN_MEMORY_BYTES)  # noqa: SIM115
        position = self._written % size
        try:
            for start, part in ((position, data[: size - position]), (0, data[size - position :])):
                self._ring.seek(start)
                self._ring.write(part)
            self._ring.flush()
        except OSError as error:
            raise InboxFull(
                f"the server cannot store waiting audio ({error.strerror}); send it later"
            ) from None
        self._written += len(data)

    def put_control(self, control: Control) -> None:
        if len(self._controls) >= self._limits.controls_waiting:
            raise InboxFull(
                f"more than {len(self._controls)} control messages are waiting; wait for their answers"
            )
        self._controls.append((self._written, control))

    def take(self, most_bytes: int) -> bytes | Control:
        until = self._controls[0][0] if self._controls else self._written
        item: bytes | Control
        if until == self._read:
            item = self._controls.popleft()[1]
        else:
            assert self._ring
            position = self._ring.seek(self._read % self._limits.audio_waiting_bytes)
            item = self._ring.read(
                min(most_bytes, until - self._read, self._limits.audio_waiting_bytes - position)
            )
            self._read += len(item)
        if not self:
            self.clear()
        return item

    def clear(self) -> None:
        ring, self._ring = self._ring, None
        self._written = self._read = 0
        self._controls.clear()
        if ring:
            # On a full disk, closing fails to flush bytes that no one wants any more.
            with suppress(OSError):
                ring.close()
