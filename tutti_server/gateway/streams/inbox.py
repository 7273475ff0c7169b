"""Audio and controls that have arrived, and wait in order for their session to take them."""

from collections import deque
from collections.abc import Callable
from enum import StrEnum
from typing import NamedTuple

from tutti_server.gateway.access.admission import Admission
from tutti_server.gateway.streams.spool import Spool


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


class Inbox:
    """The socket is not left unread while the model is behind, since that would hide pings."""

    def __init__(
        self, admission: Admission, owner: str, window_bytes: int, notify: Callable[[OSError | None], None]
    ) -> None:
        self.spool = Spool(lambda: admission.spare_disk_bytes(owner), notify)
        self.waiting_bytes = 0
        self._limits, self._quota, self._owner = admission.limits, admission.waiting_audio, owner
        self._window_bytes = window_bytes
        self._read = self._control_chars = 0
        #: Each with the count of bytes that came before it.
        self._controls: deque[tuple[int, ControlMessage]] = deque()

    def __bool__(self) -> bool:
        return bool(self.waiting_bytes or self._controls)

    @property
    def readable(self) -> bool:
        """False while what comes next is on the disk."""
        return self._control_is_next() or self.spool.readable

    def put_audio(self, data: bytes) -> None:
        size, most = self.waiting_bytes + len(data), self._limits.audio_waiting_bytes
        if size > most:
            raise InboxFull(f"more than {most} bytes of audio are waiting; send no more than `ack` allows")
        # A client that keeps to its window never pays for those that do not.
        if size > self._window_bytes and (refusal := self._quota.refusal(self._owner, len(data))):
            raise InboxFull(refusal.message)
        self._count(len(data))
        self.spool.put(data)

    def put_control(self, message: ControlMessage) -> None:
        if len(self._controls) >= self._limits.controls_waiting:
            raise InboxFull(
                f"more than {len(self._controls)} control messages are waiting; wait for their answers"
            )
        if self._control_chars + len(message.changes) > (most := self._limits.configure_waiting_chars):
            raise InboxFull(f"more than {most} characters of `configure` are waiting; wait for their answers")
        self._control_chars += len(message.changes)
        self._controls.append((self._read + self.waiting_bytes, message))

    def take(self, most_bytes: int) -> bytes | ControlMessage:
        """Only while `readable`."""
        if self._control_is_next():
            message = self._controls.popleft()[1]
            self._control_chars -= len(message.changes)
            return message
        if self._controls:
            most_bytes = min(most_bytes, self._controls[0][0] - self._read)
        data = self.spool.take(most_bytes)
        self._read += len(data)
        self._count(-len(data))
        return data

    def clear(self) -> None:
        self.spool.clear()
        self._count(-self.waiting_bytes)
        self._controls.clear()
        self._control_chars = 0

    def _control_is_next(self) -> bool:
        return bool(self._controls) and self._controls[0][0] == self._read

    def _count(self, more_bytes: int) -> None:
        self.waiting_bytes += more_bytes
        self._quota.add(self._owner, more_bytes)
