"""Seconds of audio by account, day, model and kind, on their way to the data folder and the metrics."""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from contextlib import asynccontextmanager, suppress
from datetime import date
from itertools import product
from typing import Literal, NamedTuple, Protocol, get_args

import prometheus_client as prometheus

from tutti.accounts import Usage, UsageDay
from tutti_server.gateway.access.accounts import name_of
from tutti_server.gateway.access.refusal import Refusal

log = logging.getLogger(__name__)

SAVE_EVERY_S = 5.0

Kind = Literal["stream", "file", "job"]


class Entry(NamedTuple):
    owner: str
    day: str
    model: str
    kind: Kind
    audio_s: float


class Book(Protocol):
    """Where usage is stored. Both calls raise Refusal, and then change nothing."""

    async def add(self, entries: list[Entry]) -> None: ...

    async def read(self, owner: str) -> list[Entry]: ...


def today() -> str:
    return time.strftime("%Y-%m-%d", time.gmtime())


def report_of(
    owner: str, entries: Iterable[Entry], since: date | None, until: date | None, *, stored: bool = True
) -> Usage:
    """Sums one owner's entries."""
    first, last = (since or date.min).isoformat(), (until or date.max).isoformat()
    sums: defaultdict[tuple[str, str, str], float] = defaultdict(float)
    for entry in entries:
        if first <= entry.day <= last:
            sums[entry.day, entry.model, entry.kind] += entry.audio_s
    days = [UsageDay(*key, round(audio_s, 3)) for key, audio_s in sorted(sums.items())]
    return Usage(name_of(owner), round(sum(day.audio_s for day in days), 3), days, stored)


class UsageCounter:
    def __init__(self, registry: prometheus.CollectorRegistry) -> None:
        #: With None, usage stays in memory.
        self.book: Book | None = None
        #: On Ray, where a gateway saves its entries in place of a book. It raises as a book does.
        self.forward: Callable[[list[Entry]], Awaitable[None]] | None = None
        self._unsaved: defaultdict[tuple[str, str, str, Kind], float] = defaultdict(float)
        self._lock = asyncio.Lock()
        self._metric = prometheus.Counter(
            "tutti_account_audio_seconds", "Audio by account", ["account", "model", "kind"], registry=registry
        )

    def expect(self, owners: Iterable[str], models: Iterable[str]) -> None:
        """Start their series at 0. Prometheus would not see a series' first value as an increase."""
        for owner, model, kind in product(owners, models, get_args(Kind)):
            self._metric.labels(name_of(owner), model, kind)

    def count(self, owner: str, model: str, kind: Kind, audio_s: float) -> None:
        self._metric.labels(name_of(owner), model, kind).inc(audio_s)
        # A job's usage is stored with its finals, so that it counts once however often the job is restarted.
        if kind != "job":
            self._unsaved[owner, today(), model, kind] += audio_s

    def add(self, entries: Iterable[Entry]) -> None:
        """Entries that the metrics have already."""
        for entry in entries:
            self._unsaved[entry[:4]] += entry.audio_s

    def hand_over(self, heirs: Mapping[str, str]) -> None:
        """What is not yet saved. The data folder does the same with the rest."""
        for owner, day, model, kind in [key for key in self._unsaved if key[0] in heirs]:
            self._unsaved[heirs[owner], day, model, kind] += self._unsaved.pop((owner, day, model, kind))

    async def read(self, owner: str) -> list[Entry]:
        """Raises Refusal."""
        async with self._lock:
            stored = await self.book.read(owner) if self.book else []
            return [*stored, *(each for each in self._entries() if each.owner == owner)]

    async def save(self) -> None:
        """Raises Refusal, and keeps the entries for the next time."""
        async with self._lock:
            store = self.book.add if self.book else self.forward
            if not (store and (entries := self._entries())):
                return
            self._unsaved.clear()
            try:
                await store(entries)
            except Refusal:
                self.add(entries)
                raise

    @asynccontextmanager
    async def saving(self) -> AsyncIterator[None]:
        """Saves every few seconds, and once more at the end."""
        over = asyncio.Event()
        task = asyncio.create_task(self._keep_saving(over))
        try:
            yield
        finally:
            over.set()
            await task

    async def _keep_saving(self, over: asyncio.Event) -> None:
        is_last = is_failing = False
        while not is_last:
            with suppress(TimeoutError):
                await asyncio.wait_for(over.wait(), SAVE_EVERY_S)
            is_last = over.is_set()
            try:
                await self.save()
                is_failing = False
            except Refusal as refusal:
                if is_last or not is_failing:
                    log.error("usage cannot be saved", extra={"code": refusal.code, "cause": refusal.message})
                is_failing = True

    def _entries(self) -> list[Entry]:
        return [Entry(*key, audio_s) for key, audio_s in self._unsaved.items()]
