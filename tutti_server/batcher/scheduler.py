"""The batching policy: which waiting requests run next, and which results go out. No I/O and no clock."""

from dataclasses import dataclass, field

from tutti_server.batcher.cost import Cost
from tutti_server.batcher.order import Reorder
from tutti_server.batcher.queue import Entry, Rank, TurnQueue
from tutti_server.batcher.records import Failure, Kind, Request, Result, Transcript

#: The share of one worker's time that bulk work gets however much live work waits.
BULK_SHARE = 0.1
#: With no live work for this long, batches may be this many times their usual cost.
_QUIET_S, _QUIET_BUDGETS = 5.0, 3
_TRIES_ALONE = 2
#: A machine that fails takes several workers with it; a row that kills workers must still be stopped.
_TRIES_LOST = 4


@dataclass(frozen=True)
class Policy:
    #: The longest a batch should take, or None to derive it from the cost.
    budget_s: float | None = None
    max_rows: int = 256
    #: How long a free worker waits for a fuller batch.
    window_s: float = 0.0


@dataclass(frozen=True, eq=False)
class Batch:
    entries: list[Entry]
    cost_s: float

    @property
    def live_share(self) -> float:
        """Of its audio."""
        live_s = sum(entry.request.row.seconds for entry in self.entries if entry.rank is not Rank.BULK)
        return live_s / (sum(entry.request.row.seconds for entry in self.entries) or 1)


@dataclass
class _Source:
    order: Reorder = field(default_factory=Reorder)
    speculation: Entry | None = None
    #: When its work last went into a batch.
    served_at: float = float("-inf")


class Scheduler:
    def __init__(self, cost: Cost, policy: Policy) -> None:
        self.cost = cost
        self.policy = policy
        self.queues = {rank: TurnQueue() for rank in Rank}
        self.skipped_partials = 0
        #: How many schedulers feed the same workers. A final may wait behind a batch of each.
        self.sharers = 1
        self._sources: dict[str, _Source] = {}
        self._bulk_due_at = self._live_at = float("-inf")

    def open(self, source: str) -> None:
        """Source names must never be used twice, or a late result could reach the wrong one."""
        self._sources[source] = _Source()

    def close(self, source: str) -> None:
        """Drop the source's waiting work. The results of its running work will reach no one."""
        del self._sources[source]
        for queue in self.queues.values():
            queue.drop(source)

    def submit(self, request: Request, now: float) -> list[Result]:
        """Queue a request. A final whose speculation has finished comes straight back."""
        source = self._sources[request.source]
        # A row that is sure to fail must not take its neighbours' partials with it.
        entry = Entry(request, now, max_rows=None if request.row.is_finite else 1)
        if not request.bulk:
            self._live_at = now
        if request.kind is not Kind.FINAL:
            if source.speculation and self.queues[Rank.PARTIAL].holds(source.speculation):
                source.speculation = None
            if request.kind is Kind.SPECULATIVE:
                source.speculation = entry
            self.skipped_partials += self.queues[Rank.PARTIAL].replace(entry)
            return []
        source.order.expect(request)
        cancelled = self.queues[Rank.PARTIAL].drop(request.source)
        speculation, source.speculation = source.speculation, None
        self.skipped_partials += sum(each is not speculation for each in cancelled)
        if speculation and speculation.request.row is request.row and speculation not in cancelled:
            speculation.request = request
            return self._release(speculation, speculation.transcript) if speculation.transcript else []
        if not len(request.row.audio):
            return self._release(entry, Transcript(""))
        self.queues[entry.rank].push(entry)
        return []

    def hurry(self, source: str) -> None:
        """Rank the source's waiting bulk finals as live ones."""
        for entry in self.queues[Rank.BULK].drop(source):
            entry.hurried = True
            self.queues[Rank.FINAL].push(entry)

    def next_batch(self, now: float) -> Batch | None:
        """The batch for a free worker; None if nothing waits, or the window is still open."""
        batch, full = self._fill(now)
        if not batch.entries:
            return None
        if not full and now < min(entry.queued_at for entry in batch.entries) + self.policy.window_s:
            for entry in reversed(batch.entries):
                self.queues[entry.rank].push_front(entry)
            return None
        for entry in batch.entries:
            self._sources[entry.request.source].served_at = now
        if bulk := [entry for entry in batch.entries if entry.rank is Rank.BULK]:
            bulk_s = self.cost.per_batch_s + sum(self.cost.of_row(entry.request.row) for entry in bulk)
            self._bulk_due_at = now + bulk_s / BULK_SHARE
        return batch

    def take_all(self) -> Batch:
        """Everything that waits, for when no worker is left to run it."""
        entries = []
        while rank := self._best_rank():
            entries.append(self.queues[rank].pop())
        return Batch(entries, 0.0)

    def window_closes_at(self) -> float | None:
        waiting = [entry.queued_at for queue in self.queues.values() for entry in queue]
        return min(waiting) + self.policy.window_s if waiting else None

    def finish(self, batch: Batch, transcripts: list[Transcript]) -> list[Result]:
        results = []
        for entry, transcript in zip(batch.entries, transcripts, strict=True):
            entry.transcript = transcript
            results += self._release(entry, transcript)
        return results

    def fail(self, batch: Batch, failure: Failure, *, retry: bool = True, lost: bool = False) -> list[Result]:
        """Retry the batch's finals in halves, until the row to blame fails alone."""
        results = []
        for entry in reversed(batch.entries):
            source = self._sources.get(entry.request.source)
            if source is None:
                continue
            if source.speculation is entry:
                source.speculation = None
            if entry.request.kind is not Kind.FINAL:
                self.skipped_partials += 1
                continue
            entry.max_rows = max(1, len(batch.entries) // 2)
            entry.failures_alone += len(batch.entries) == 1
            if retry and entry.failures_alone < (_TRIES_LOST if lost else _TRIES_ALONE):
                self.queues[entry.rank].push_front(entry)
            else:
                results += self._release(entry, failure)
        return results

    def _fill(self, now: float) -> tuple[Batch, bool]:
        """Take work by rank until the next request does not fit. Also says whether one was left."""
        budget_s = self.policy.budget_s or self.cost.budget_s
        if now - self._live_at > _QUIET_S and self.sharers == 1:
            budget_s *= _QUIET_BUDGETS
        # Whoever has gone longest without text is next, so someone who starts to speak is not last in line.
        self.queues[Rank.PARTIAL].sort(lambda source: self._sources[source].served_at)
        entries: list[Entry] = []
        cost_s, max_rows = self.cost.per_batch_s, self.policy.max_rows
        share_s = budget_s - (budget_s - cost_s) * (1 - 1 / self.sharers)
        overdue = self.queues[Rank.BULK] and now >= self._bulk_due_at
        while rank := Rank.BULK if overdue and not entries else self._best_rank():
            entry = self.queues[rank].peek()
            row_s = self.cost.of_row(entry.request.row)
            max_rows = min(max_rows, entry.max_rows or max_rows)
            most_s = budget_s if rank is Rank.FINAL else share_s
            if entries and (cost_s + row_s > most_s or len(entries) >= max_rows):
                return Batch(entries, cost_s), True
            entries.append(self.queues[rank].pop())
            cost_s += row_s
        return Batch(entries, cost_s), len(entries) >= max_rows

    def _best_rank(self) -> Rank | None:
        return next((rank for rank in Rank if self.queues[rank]), None)

    def _release(self, entry: Entry, outcome: Transcript | Failure) -> list[Result]:
        source = self._sources.get(entry.request.source)
        return source.order.release(Result(entry.request, outcome)) if source else []
