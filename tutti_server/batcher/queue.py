"""Waiting work of one rank, in which sources take turns."""

from collections import OrderedDict, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import StrEnum

from tutti_server.batcher.records import Kind, Request, Transcript


class Rank(StrEnum):
    FINAL = "final"
    PARTIAL = "partial"
    BULK = "bulk"


@dataclass(eq=False)
class Entry:
    """A request on its way through the scheduler."""

    request: Request
    queued_at: float
    #: After a failure, the most rows that its next batch may hold.
    max_rows: int | None = None
    failures_alone: int = 0
    #: A finished speculation's result, kept for its final.
    transcript: Transcript | None = None
    #: It was bulk, until its source turned out to be live.
    hurried: bool = False

    @property
    def rank(self) -> Rank:
        if self.request.kind is not Kind.FINAL:
            return Rank.PARTIAL
        return Rank.BULK if self.request.bulk and not self.hurried else Rank.FINAL


class TurnQueue:
    def __init__(self) -> None:
        self._lines: OrderedDict[str, deque[Entry]] = OrderedDict()

    def __bool__(self) -> bool:
        return bool(self._lines)

    def __iter__(self) -> Iterator[Entry]:
        return (entry for line in self._lines.values() for entry in line)

    def push(self, entry: Entry) -> None:
        self._lines.setdefault(entry.request.source, deque()).append(entry)

    def push_front(self, entry: Entry) -> None:
        self._lines.setdefault(entry.request.source, deque()).appendleft(entry)
        self._lines.move_to_end(entry.request.source, last=False)

    def replace(self, entry: Entry) -> int:
        """Make this its source's only entry, keeping the source's turn. Returns how many it displaced."""
        displaced = self._lines.get(entry.request.source, ())
        if displaced:
            entry.queued_at = displaced[0].queued_at
        self._lines[entry.request.source] = deque([entry])
        return len(displaced)

    def sort(self, key: Callable[[str], float]) -> None:
        self._lines = OrderedDict((source, self._lines[source]) for source in sorted(self._lines, key=key))

    def holds(self, entry: Entry) -> bool:
        return entry in self._lines.get(entry.request.source, ())

    def peek(self) -> Entry:
        return next(iter(self._lines.values()))[0]

    def pop(self) -> Entry:
        source, line = self._lines.popitem(last=False)
        entry = line.popleft()
        if line:
            self._lines[source] = line
        return entry

    def drop(self, source: str) -> list[Entry]:
        return list(self._lines.pop(source, ()))
