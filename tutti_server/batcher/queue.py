"""Waiting work of one rank."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import StrEnum

from tutti_server.batcher.records import Kind, Request, Row, Transcript, Unfinished


class Rank(StrEnum):
    FINAL = "final"
    PARTIAL = "partial"
    BULK = "bulk"


@dataclass(eq=False)
class Entry:
    """A request on its way through the scheduler."""

    request: Request
    queued_at: float
    rank: Rank = Rank.PARTIAL
    #: Orders live finals.
    deadline: float = 0.0
    #: After a failure, the most rows that its next batch may hold.
    max_rows: int | None = None
    failures_alone: int = 0
    #: A finished speculation's result, kept for its final.
    transcript: Transcript | None = None
    #: Set while it waits for a repair.
    unfinished: Unfinished | None = None
    tempo: float = 1.0

    @property
    def seconds(self) -> float:
        """The audio that its next batch decodes, at its tempo."""
        return (self.unfinished or self.request.row).seconds / self.tempo

    @property
    def row(self) -> Row:
        """What a worker is given."""
        row, decoded = self.request.row, self.unfinished.decoded if self.unfinished else ()
        if self.request.kind is Kind.FINAL:
            return replace(row, tempo=self.tempo, decoded=decoded)
        return row if self.tempo == 1 else replace(row, tempo=self.tempo)


class Queue:
    """Entries by source, each source's in the order of their arrival."""

    def __init__(self) -> None:
        self._lines: dict[str, list[Entry]] = {}

    def __bool__(self) -> bool:
        return bool(self._lines)

    def __iter__(self) -> Iterator[Entry]:
        return (entry for line in self._lines.values() for entry in line)

    def of(self, source: str) -> list[Entry]:
        return self._lines.get(source, [])

    def push(self, entry: Entry) -> None:
        self._lines.setdefault(entry.request.source, []).append(entry)

    def push_front(self, entry: Entry) -> None:
        self._lines.setdefault(entry.request.source, []).insert(0, entry)

    def replace(self, entry: Entry) -> int:
        """Make this its source's only entry. Returns how many it displaced."""
        displaced = self.of(entry.request.source)
        if displaced:
            entry.queued_at = displaced[0].queued_at
        self._lines[entry.request.source] = [entry]
        return len(displaced)

    def remove(self, entry: Entry) -> None:
        line = self._lines[entry.request.source]
        line.remove(entry)
        if not line:
            del self._lines[entry.request.source]

    def drop(self, source: str) -> list[Entry]:
        return self._lines.pop(source, [])
