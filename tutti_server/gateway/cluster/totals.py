"""Adds the gateways' figures up to those of one server."""

from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from prometheus_client.core import Metric

from tutti_server.gateway.cluster.records import Counts, Figures, ReplicaInfo, Whole

_STATUS, _METRIC = "status", "metric"
#: The places in /v1/status under which every number is a count.
_COUNTED = (
    ("sessions", "total"),
    ("batches",),
    ("finals", "total"),
    ("partials",),
    ("refusals",),
    ("errors",),
    ("repairs",),
)
#: A gateway that spoke again after this long a silence would be counted twice.
_REMEMBERED_S = 3600


def counts_of(status: dict[str, Any], metrics: Iterable[Metric]) -> Counts:
    counts: Counts = {
        (_STATUS, *path): number
        for path, number in _numbers(status)
        if any(path[: len(place)] == place for place in _COUNTED)
    }
    for metric in metrics:
        if metric.type != "gauge" and metric.name.startswith("tutti_"):
            family = metric.name, metric.documentation, metric.type
            for sample in metric.samples:
                if not sample.name.endswith("_created"):
                    counts[_METRIC, family, sample.name, tuple(sample.labels.items())] = sample.value
    return counts


def whole_status(own: dict[str, Any], whole: Whole) -> dict[str, Any]:
    """Writes the deployment's figures over one gateway's."""
    for name, value in whole.status.items():
        own[name] = (own.get(name) or {}) | value if isinstance(value, dict) else value
    for (kind, *path), count in whole.counts.items():
        if kind == _STATUS:
            place = own
            for step in path[:-1]:
                place = place[step]
            place[path[-1]] = round(count, 4)
    return own


def counted_metrics(whole: Whole) -> Iterable[Metric]:
    """The counters and histograms."""
    metrics: dict[tuple[str, str, str], Metric] = {}
    for (kind, *path), count in whole.counts.items():
        if kind == _METRIC:
            family, name, labels = path
            metrics.setdefault(family, Metric(*family)).add_sample(name, dict(labels), count)
    return metrics.values()


class Totals:
    """Counts keep what a gateway added to them after it has gone."""

    def __init__(self, started_at: float, *, has_jobs: bool) -> None:
        self._started_at = started_at
        #: As last reported, since None would tell a client that the deployment keeps no jobs.
        self._jobs = {"queued": 0, "running": 0, "bytes": 0} if has_jobs else None
        self._counts: Counts = {}
        self._last: dict[str, tuple[float, Counts]] = {}
        self._recent: deque[dict[str, Any]] = deque(maxlen=100)
        self._batches = 0
        self._delays_s: deque[float] = deque(maxlen=200)

    def add(self, gateway: str, figures: Figures, now: float) -> None:
        _, last = self._last.get(gateway, (now, {}))
        for path, count in figures.counts.items():
            self._counts[path] = self._counts.get(path, 0) + (count - last.get(path, 0))
        self._last = {name: each for name, each in self._last.items() if now - each[0] < _REMEMBERED_S}
        self._last[gateway] = now, figures.counts
        self._delays_s += figures.delays_s
        self._jobs = figures.jobs or self._jobs
        later_s = now - self._started_at - figures.status["uptime_s"]
        for batch in figures.status["batches"]["recent"]:
            self._batches += 1
            self._recent.append(batch | {"id": self._batches, "start": round(batch["start"] + later_s, 4)})

    def whole(self, parts: list[Figures], replicas: list[ReplicaInfo], limit: int, now: float) -> Whole:
        statuses, gateways = [each.status for each in parts], sum(not each.jobs for each in parts)
        sessions = _sums([each["sessions"] for each in statuses], ("active", "detached", "slots"))
        ages_s = [each["finals"]["age_s"] for each in statuses if each["finals"]["age_s"] is not None]
        workers = sum(replica.workers for replica in replicas)
        status = {
            "uptime_s": round(now - self._started_at, 3),
            "load": round(sessions["slots"] / limit, 3) if limit else 0.0,
            "sessions": sessions | {"limit": limit},
            "replicas": {"gateway": gateways, "model": len(replicas)}
            | ({"jobs": len(parts) - gateways} if self._jobs else {}),
            "jobs": self._jobs,
            "workers": {
                "count": workers,
                "busy": sum(replica.busy for replica in replicas),
                "hung": sum(replica.hung for replica in replicas),
                "failed": sum(replica.failed for replica in replicas),
                "utilization": round(sum(c.utilization * c.workers for c in replicas) / max(1, workers), 3),
            },
            "queue": {
                rank: _queue([each["queue"][rank] for each in statuses]) for rank in statuses[0]["queue"]
            },
            "batches": {"recent": list(self._recent)},
            "finals": {f"delay_p{each}_s": self._delay_s(each) for each in (50, 95)}
            | {"age_s": min(ages_s, default=None)},
            "in_use": _sums([each["in_use"] for each in statuses], statuses[0]["in_use"]),
        }
        return Whole(status, dict(self._counts))

    def _delay_s(self, percentile: int) -> float | None:
        return round(float(np.percentile(self._delays_s, percentile)), 4) if self._delays_s else None


def _sums(parts: list[dict[str, float]], names: Iterable[str]) -> dict[str, float]:
    return {name: round(sum(part[name] for part in parts), 3) for name in names}


def _queue(parts: list[dict[str, float]]) -> dict[str, float]:
    return _sums(parts, ("length", "audio_s", "cost_s")) | {
        "oldest_s": max(part["oldest_s"] for part in parts)
    }


def _numbers(tree: dict[Any, Any], path: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], float]]:
    for name, value in tree.items():
        if isinstance(value, dict):
            yield from _numbers(value, (*path, name))
        elif isinstance(value, int | float):
            yield (*path, name), value
