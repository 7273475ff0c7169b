"""Waiting work of one rank."""

from bisect import insort
from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property

from tutti_server.batcher.records import SAMPLE_RATE, Request, Row

#: Speaker embeddings come from the first sixth of the encoder.
_EMBEDDING_SHARE = 1 / 6
#: Naming a language takes the encoder alone, over the start of the audio.
_IDENTIFYING_SHARE, _IDENTIFYING_S = 1 / 3, 8.0
#: The entity model takes as long over a word as Parakeet does over this much audio.
ENTITY_WORD_S = 0.025


def work_seconds(row: Row, tempo: float = 1.0, *, cached: bool = False) -> float:
    """A row's work, as the seconds of audio that its model takes as long to transcribe."""
    if row.task == "entities":
        return len(row.words) * ENTITY_WORD_S
    if row.task == "identify":
        return min(row.seconds, _IDENTIFYING_S) * _IDENTIFYING_SHARE
    if cached and row.cache:
        return min(row.seconds, max(0, row.end_sample - row.cache.paid_sample) / SAMPLE_RATE) / tempo
    return row.seconds * (_EMBEDDING_SHARE if row.task == "embed" else 1 / tempo)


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
    tempo: float = 1.0
    #: The model may use the row's cache.
    cached: bool = False

    @cached_property
    def seconds(self) -> float:
        return work_seconds(self.request.row, self.tempo, cached=self.cached)

    @property
    def model(self) -> int:
        return self.request.row.model

    @property
    def row(self) -> Row:
        """What a worker is given."""
        row = self.request.row
        cache = row.cache if self.cached else None
        return row if (self.tempo, cache) == (1, row.cache) else replace(row, tempo=self.tempo, cache=cache)


class Queue:
    """Entries by source, each source's by segment, and then in the order of their arrival."""

    def __init__(self) -> None:
        self._lines: dict[str, list[Entry]] = {}

    def __bool__(self) -> bool:
        return bool(self._lines)

    def __iter__(self) -> Iterator[Entry]:
        return (entry for line in self._lines.values() for entry in line)

    def of(self, source: str) -> list[Entry]:
        return self._lines.get(source, [])

    def push(self, entry: Entry) -> None:
        insort(self._lines.setdefault(entry.request.source, []), entry, key=lambda each: each.request.segment)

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
