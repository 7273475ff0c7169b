"""One session's requests at the batcher."""

import asyncio
from collections.abc import Callable, Iterable

from tutti.events import Error, Event, Final, SpeechEnd
from tutti_server.batcher.batcher import Batcher
from tutti_server.batcher.records import Request, Result
from tutti_server.gateway.metrics.stats import Stats
from tutti_server.gateway.streams.usage import Usage
from tutti_server.session.session import Session


class Work:
    def __init__(self, batcher: Batcher, stats: Stats, deliver: Callable[[Result], None]) -> None:
        self.sources: list[str] = []
        self._usage: dict[str, Usage] = {}
        self._hurried = False
        self._batcher, self._stats, self._deliver = batcher, stats, deliver
        self._loop = asyncio.get_running_loop()
        #: When each segment that waits for its final ended, and whether as bulk work, by channel and number.
        self._ended: dict[tuple[int | None, int | None], tuple[float, bool]] = {}

    def open(self, sources: Iterable[str]) -> None:
        self.sources = list(sources)
        for source in self.sources:
            self._batcher.open(source, self._deliver)
            self._usage[source] = Usage(self._loop.time())

    def submit(self, request: Request) -> None:
        self._batcher.submit(request)
        self._usage[request.source].add(request, self._loop.time())
        if self._hurried:
            self.hurry()

    def slots(self, foreseen: int) -> int:
        """`foreseen` holds for each source until its first final."""
        return (
            sum(self._usage[each].slots(self._batcher.weight) or foreseen for each in self.sources)
            or foreseen
        )

    def load(self, foreseen: int) -> float:
        """How much of its slots the finals have lately needed."""
        weight, now = self._batcher.weight, self._loop.time()
        usages = map(self._usage.__getitem__, self.sources)
        return sum(each.load(weight, each.slots(weight) or foreseen, now) for each in usages) or foreseen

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
        while self.sources:
            self._batcher.close(self.sources.pop())

    def measure(self, event: Event, session: Session) -> None:
        """Count each final's delay and repairs."""
        now = self._loop.time()
        if isinstance(event, SpeechEnd):
            self._ended[event.channel, event.segment] = now, session.bulk
        elif isinstance(event, Final | Error) and (
            end := self._ended.pop((event.channel, event.segment), None)
        ):
            self._stats.count_final(now - end[0], now, bulk=end[1])
            for source in session.sources.values():
                self._stats.repairs.update(source.repairs)
                source.repairs.clear()
