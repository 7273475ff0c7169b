"""Events that wait for the client, and those that it may have to be sent again."""

import asyncio
from collections import deque
from typing import NamedTuple

from tutti.events import Ack, Done, Error, Event, Partial


class Outgoing(NamedTuple):
    event: Event
    #: None for events that a later one makes obsolete.
    seq: int | None


def is_last(event: Event) -> bool:
    return isinstance(event, Done) or (isinstance(event, Error) and event.fatal)


class Outbox:
    def __init__(self, history_events: int) -> None:
        self._unread: deque[Outgoing] = deque()
        self._history: deque[Outgoing] = deque(maxlen=history_events)
        self._last_seq = self._taken_seq = 0
        self._last_ack: Ack | None = None
        self._filled = asyncio.Event()

    def __len__(self) -> int:
        return len(self._unread)

    def put(self, event: Event) -> None:
        if isinstance(event, Ack):
            self._last_ack = event
            if self._unread and isinstance(self._unread[-1].event, Ack):
                self._unread.pop()
        numbered = not isinstance(event, Ack | Partial)
        self._last_seq += numbered
        self._unread.append(Outgoing(event, self._last_seq if numbered else None))
        self._filled.set()

    async def take(self) -> Outgoing:
        while not self._unread:
            self._filled.clear()
            await self._filled.wait()
        outgoing = self._unread.popleft()
        if outgoing.seq:
            self._taken_seq = outgoing.seq
            self._history.append(outgoing)
        return outgoing

    @property
    def resumable_seqs(self) -> range:
        """What `rewind` takes. Nothing follows the session's last event, so that one's seq is left out."""
        ended = bool(self._history) and is_last(self._history[-1].event)
        return range(self._taken_seq - len(self._history), self._taken_seq + (not ended))

    def rewind(self, seq: int) -> None:
        """Make the events after `seq` unread again."""
        for _ in range(self._taken_seq - seq):
            self._unread.appendleft(self._history.pop())
        self._taken_seq = seq
        # A lost ack would leave the client's window shut. It goes after the finals that it settles.
        if self._last_ack:
            ending = [self._unread.pop()] if self._unread and is_last(self._unread[-1].event) else []
            self.put(self._last_ack)
            self._unread += ending
