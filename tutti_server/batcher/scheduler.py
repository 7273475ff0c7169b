"""The batching policy: which waiting requests run next. No I/O and no clock."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice

from tutti_server.batcher.cost import Cost
from tutti_server.batcher.queue import Entry, Queue, Rank
from tutti_server.batcher.records import Failure, Kind, Request, Result, Transcript
from tutti_server.batcher.share import Share

#: The share of one worker's time that bulk work gets however much live work waits.
BULK_SHARE = 0.1
#: With no live work for this long, batches may be this many times their usual cost.
_QUIET_S, _QUIET_BUDGETS = 5.0, 3
#: From its request, the time in which a final should be out, and in which a partial should be.
_FINAL_DUE_S, _PARTIAL_DUE_S = 0.75, 0.45
#: A partial is not due either until this long after its source's last work.
_PARTIAL_GAP_S = 0.95
#: A partial that has waited this long shows overload, in which passing finals would only make them late too.
_OVERLOAD_S = 1.4
#: How much later a final is due if it was cut from running speech.
_RELAXED_S = 1.5
#: A later model's batch holds up none of the first's, so it may be long enough for its finals to share it.
_LATER_FINALS_BUDGET_S = 1.0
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
    #: Longer rows get batches of their own. A GPU decodes a batch's rows in step, so one would hold them all.
    long_row_s: float = float("inf")
    #: The tempo of finals, whatever the load, and that of partials while the workers have no time to spare.
    #: Dictated rows keep their own.
    tempo: float = 1.0
    busy_partial_tempo: float = 1.0
    #: Only then does a partial use its cache, if it has one, and then at this tempo.
    cached_tempo: float = 1.0
    #: The models that take no tempo.
    fixed_tempo: frozenset[int] = frozenset()


@dataclass(frozen=True, eq=False)
class Batch:
    """Rows for one model."""

    entries: list[Entry]
    cost_s: float

    @property
    def model(self) -> int:
        return self.entries[0].model

    @property
    def live_share(self) -> float:
        """Of its audio."""
        live_s = sum(entry.seconds for entry in self.entries if entry.rank is not Rank.BULK)
        return live_s / (sum(entry.seconds for entry in self.entries) or 1)


@dataclass
class _Source:
    share: Share
    #: Its requests that may be dropped, while they are in a batch.
    running: list[Entry] = field(default_factory=list)
    #: When its work last went into a batch.
    served_at: float = float("-inf")


class Scheduler:
    def __init__(self, costs: Sequence[Cost], policy: Policy) -> None:
        """`costs` has one for each model."""
        self.costs = costs
        self.policy = policy
        self.queues = {rank: Queue() for rank in Rank}
        self.skipped_partials = 0
        #: How many schedulers feed the same workers. A final may wait behind a batch of each.
        self.sharers = 1
        #: Each model's measured time over its foreseen time, in the last few seconds.
        self.slowdowns = [1.0] * len(costs)
        self._sources: dict[str, _Source] = {}
        self._shares: dict[str, Share] = {}
        self._bulk_due_at = self._live_at = float("-inf")
        self._now = 0.0

    def open(self, source: str) -> None:
        """Source names must never be used twice, or a late result could reach the wrong one."""
        share = self._shares.setdefault(_session_of(source), Share())
        share.sources += 1
        self._sources[source] = _Source(share)

    def close(self, source: str) -> None:
        """Drop the source's waiting work. The results of its running work will reach no one."""
        share = self._sources.pop(source).share
        share.sources -= 1
        if not share.sources:
            del self._shares[_session_of(source)]
        for queue in self.queues.values():
            queue.drop(source)

    def submit(self, request: Request, now: float, *, busy: bool = False) -> None:
        source, self._now = self._sources[request.source], now
        # A row that is sure to fail must not take its neighbours' partials with it.
        entry = Entry(request, now, max_rows=None if request.row.is_finite else 1)
        hurried = busy and request.kind is Kind.PARTIAL
        entry.cached = hurried and request.row.cache is not None
        if not request.row.expect and entry.model not in self.policy.fixed_tempo:
            busy_tempo = self.policy.cached_tempo if entry.cached else self.policy.busy_partial_tempo
            entry.tempo = max(self.policy.tempo, busy_tempo if hurried else 1.0)
        if not request.bulk:
            self._live_at = now
        optional = self.queues[Rank.PARTIAL]
        if request.kind is not Kind.FINAL:
            charged = busy and request.kind is Kind.SPECULATIVE
            if not charged or source.share.charge(self._in_rows(entry), now, speculative=True):
                self.skipped_partials += optional.replace(entry)
            return
        if any(each.request.segment <= request.segment for each in optional.of(request.source)):
            self.skipped_partials += sum(
                each.request.row is not request.row for each in optional.drop(request.source)
            )
        if running := next((each for each in source.running if each.request.row is request.row), None):
            running.request, running.rank = request, Rank.BULK if request.bulk else Rank.FINAL
        else:
            self._queue_final(entry, now, live=not request.bulk)

    def hurry(self, source: str) -> None:
        """Rank the source's waiting bulk finals as live ones, as far as its session's share goes."""
        for entry in self.queues[Rank.BULK].drop(source):
            self._queue_final(entry, self._now, live=True)

    def next_batch(self, now: float, *, overtaking: bool = False) -> Batch | None:
        """The batch for a free worker; None if nothing waits, or the window is still open.

        A batch that is `overtaking` runs beside a later model's, and holds the first model's live work only.
        """
        self._now = now
        optional = self.queues[Rank.PARTIAL]
        for entry in [entry for entry in optional if entry.request.cancelled]:
            optional.remove(entry)
        waiting = self._in_order(now)
        if overtaking:
            waiting = (entry for entry in waiting if not entry.model and entry.rank is not Rank.BULK)
        batch, full = self._fill(waiting, now)
        if not batch.entries:
            return None
        if (
            not (full or overtaking)
            and now < min(entry.queued_at for entry in batch.entries) + self.policy.window_s
        ):
            return None
        for entry in batch.entries:
            self.queues[entry.rank].remove(entry)
            source = self._sources[entry.request.source]
            # A later model's row costs many of the first's, so its session then lets the others have as much.
            owed_s = self._row_s(entry) * (len(self._shares) - 1) if entry.model else 0.0
            source.served_at = source.share.served_at = now + owed_s
            if entry.rank is Rank.PARTIAL:
                source.running.append(entry)
        if bulk := [entry for entry in batch.entries if entry.rank is Rank.BULK]:
            bulk_s = self.costs[batch.model].per_batch_s + sum(map(self._row_s, bulk))
            self._bulk_due_at = now + bulk_s / BULK_SHARE
        return batch

    def cost_s(self, rank: Rank) -> float:
        """The foreseen time of the rows that wait."""
        return sum(map(self._row_s, self.queues[rank]))

    def take_all(self) -> Batch:
        """Everything that waits, for when no worker is left to run it."""
        return Batch(
            [each for queue in self.queues.values() for name in self._sources for each in queue.drop(name)],
            0.0,
        )

    def window_closes_at(self) -> float | None:
        waiting = [entry.queued_at for queue in self.queues.values() for entry in queue]
        return min(waiting) + self.policy.window_s if waiting else None

    def finish(self, batch: Batch, transcripts: list[Transcript]) -> list[Result]:
        pairs = zip(batch.entries, transcripts, strict=True)
        return [Result(entry.request, transcript) for entry, transcript in pairs if self._leave_batch(entry)]

    def fail(self, batch: Batch, failure: Failure, *, retry: bool = True, lost: bool = False) -> list[Result]:
        """Retry the batch's finals in halves, until the row to blame fails alone."""
        results = []
        for entry in filter(self._leave_batch, batch.entries):
            if entry.request.kind is not Kind.FINAL:
                self.skipped_partials += 1
                continue
            entry.max_rows = max(1, len(batch.entries) // 2)
            entry.failures_alone += len(batch.entries) == 1
            if retry and entry.failures_alone < (_TRIES_LOST if lost else _TRIES_ALONE):
                entry.deadline = float("-inf")
                self.queues[entry.rank].push(entry)
            else:
                results.append(Result(entry.request, failure))
        return results

    def _fill(self, waiting: Iterator[Entry], now: float) -> tuple[Batch, bool]:
        """Take work by rank until the next request does not fit. Also says whether one was left.

        The first request decides the model.
        """
        if not (first := next(waiting, None)):
            return Batch([], 0.0), False
        cost, slowdown = self.costs[first.model], self.slowdowns[first.model]
        budget_s = (self.policy.budget_s or cost.times(slowdown).budget_s) / slowdown
        if now - self._live_at > _QUIET_S and self.sharers == 1:
            budget_s *= _QUIET_BUDGETS
        entries: list[Entry] = []
        cost_s, max_rows = cost.per_batch_s, self.policy.max_rows
        share_s = budget_s - (budget_s - cost_s) * (1 - 1 / self.sharers)
        if first.model and not self.policy.budget_s:
            budget_s = max(budget_s, _LATER_FINALS_BUDGET_S / slowdown)
        long_s, passed_over = self.policy.long_row_s, False
        for entry in chain([first], waiting):
            if entry.model != first.model or (entry.seconds > long_s) != (first.seconds > long_s):
                passed_over = True
                continue
            row_s = cost.of_row(entry.seconds)
            max_rows = min(max_rows, entry.max_rows or max_rows)
            most_s = budget_s if entry.rank is Rank.FINAL else share_s
            if entries and (cost_s + row_s > most_s or len(entries) >= max_rows):
                return Batch(entries, cost_s), True
            entries.append(entry)
            cost_s += row_s
        return Batch(entries, cost_s), passed_over or len(entries) >= max_rows

    def _in_order(self, now: float) -> Iterator[Entry]:
        bulk = self._in_turns(Rank.BULK)
        if now >= self._bulk_due_at:
            yield from islice(bulk, 1)
        finals = sorted(self.queues[Rank.FINAL], key=lambda entry: entry.deadline)
        partials = list(self._in_turns(Rank.PARTIAL))
        first = self._partials_first(partials, finals, now)
        yield from (*partials[:first], *finals, *partials[first:])
        yield from bulk

    def _partials_first(self, partials: list[Entry], finals: list[Entry], now: float) -> int:
        """How many partials the finals would make late, and can let pass without being late themselves."""
        if any(now - entry.queued_at > _OVERLOAD_S for entry in partials):
            return 0
        costs = [cost.times(slowdown) for cost, slowdown in zip(self.costs, self.slowdowns, strict=True)]
        done_at, slack_s = now, _FINAL_DUE_S
        for entry in finals:
            cost = costs[entry.model]
            done_at += cost.per_batch_s + cost.of_row(entry.seconds)
            due_at = entry.queued_at + _FINAL_DUE_S + _RELAXED_S * (not entry.request.urgent)
            slack_s = min(slack_s, due_at - done_at)
        passing = 0
        for count, entry in enumerate(partials, 1):
            cost = costs[entry.model]
            slack_s -= cost.of_row(entry.seconds)
            done_at += cost.of_row(entry.seconds)
            if slack_s < cost.per_batch_s:
                break
            served_at = self._sources[entry.request.source].served_at
            if done_at + cost.per_batch_s > max(entry.queued_at + _PARTIAL_DUE_S, served_at + _PARTIAL_GAP_S):
                passing = count
        return passing

    def _in_turns(self, rank: Rank) -> Iterator[Entry]:
        """Sessions take turns, from the one that has waited longest, and so do a session's channels."""
        taken: Counter[Share] = Counter()
        turns: list[tuple[bool, int, float, int, Entry]] = []
        for entry in sorted(
            self.queues[rank], key=lambda entry: self._sources[entry.request.source].served_at
        ):
            share = self._sources[entry.request.source].share
            turns.append(
                (
                    entry.max_rows is None or rank is Rank.PARTIAL,
                    taken[share],
                    share.served_at,
                    len(turns),
                    entry,
                )
            )
            taken[share] += 1
        yield from (turn[-1] for turn in sorted(turns))

    def _queue_final(self, entry: Entry, now: float, *, live: bool) -> None:
        request = entry.request
        share = self._sources[request.source].share
        entry.rank = Rank.FINAL if live and share.charge(self._in_rows(entry), now) else Rank.BULK
        if entry.rank is Rank.FINAL:
            entry.deadline = share.deadline(self._row_s(entry), now) + _RELAXED_S * (not request.urgent)
            # It cannot go out before them.
            for earlier in self.queues[Rank.FINAL].of(request.source):
                earlier.deadline = min(earlier.deadline, entry.deadline)
        self.queues[entry.rank].push(entry)

    def _row_s(self, entry: Entry) -> float:
        return self.costs[entry.model].of_row(entry.seconds)

    def _in_rows(self, entry: Entry) -> float:
        return self.costs[entry.model].in_rows(entry.seconds)

    def _leave_batch(self, entry: Entry) -> bool:
        """Whether the entry's source is still open."""
        source = self._sources.get(entry.request.source)
        if source and entry in source.running:
            source.running.remove(entry)
        return source is not None


def _session_of(source: str) -> str:
    return source.partition("/")[0]
