"""One session's requests at the batcher."""

import asyncio
from collections.abc import Callable, Iterable

from tutti_server.batcher.batcher import Batcher
from tutti_server.batcher.records import Kind, Request, Result
from tutti_server.gateway.metrics.stats import Stats


class Work:
    def __init__(self, batcher: Batcher, stats: Stats, deliver: Callable[[Result], None]) -> None:
        self.sources: list[str] = []
        self._hurried = False
        self._batcher, self._stats, self._deliver = batcher, stats, deliver
        self._loop = asyncio.get_running_loop()
        self._asked_at: dict[Request, float] = {}

    def open(self, sources: Iterable[str]) -> None:
        self.sources = list(sources)
        for source in self.sources:
            self._batcher.open(source, self._take)

    def submit(self, request: Request) -> None:
        if request.kind is Kind.FINAL:
            self._asked_at[request] = self._loop.time()
        self._batcher.submit(request)
        if self._hurried:
            self.hurry()

    def hurry(self) -> None:
        """Rank the bulk finals that wait now as live ones."""
        for source in self.sources:
            self._batcher.scheduler.hurry(source)

    def keep_hurrying(self, hurried: bool) -> None:
        """Whether to rank later bulk finals as live ones too."""
        self._hurried = hurried
        if hurried:
            self.hurry()

    def close(self) -> None:
        self._asked_at.clear()
        while self.sources:
            self._batcher.close(self.sources.pop())

    def _take(self, result: Result) -> None:
        asked_at = self._asked_at.pop(result.request, None)
        if asked_at is not None:
            now = self._loop.time()
            self._stats.count_final(now - asked_at, now, bulk=result.request.bulk)
        self._deliver(result)
