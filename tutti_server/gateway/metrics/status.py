"""The server's state as /v1/status gives it, and the same figures as Prometheus metrics."""

import asyncio
from collections.abc import Iterator, Sequence
from typing import Any, Protocol

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from tutti_server.batcher.batcher import Batcher
from tutti_server.batcher.queue import Queue, Rank
from tutti_server.batcher.records import ModelInfo
from tutti_server.gateway.access.admission import Admission, slots_of
from tutti_server.gateway.metrics.limits import limits_of
from tutti_server.gateway.metrics.stats import Stats
from tutti_server.gateway.settings import Settings
from tutti_server.recognition.candidates import languages_of


class _Stream(Protocol):
    @property
    def attached(self) -> bool: ...


class _Jobs(Protocol):
    @property
    def summary(self) -> dict[str, Any]: ...


class Observed(Protocol):
    """What the status reads of a service."""

    settings: Settings
    models: Sequence[ModelInfo]
    batcher: Batcher | None
    admission: Admission
    config_is_valid: bool

    @property
    def stats(self) -> Stats: ...

    @property
    def jobs(self) -> _Jobs | None: ...

    @property
    def state(self) -> str: ...

    @property
    def capacity(self) -> int: ...

    @property
    def session_limit(self) -> int: ...

    @property
    def slots_taken(self) -> int: ...

    def holding_slots(self) -> Sequence[_Stream]: ...


def status_of(service: Observed) -> dict[str, Any]:
    now, stats, batcher = asyncio.get_running_loop().time(), service.stats, service.batcher
    streams, limit = service.holding_slots(), service.session_limit
    slots, admission = service.slots_taken, service.admission
    attached = sum(stream.attached for stream in streams)
    queues = batcher.scheduler.queues if batcher else dict.fromkeys(Rank, Queue())
    return {
        "state": service.state,
        "model": service.models[0].name,
        "device": service.models[0].device,
        "languages": languages_of(service.models),
        "translates": any(model.translates for model in service.models),
        "finds_names": service.models[0].finds_entities,
        "models": [
            {
                "name": model.name,
                "languages": languages_of([model]),
                "translates": model.translates,
                "slots": slots_of(batcher.weight(index)) if batcher else 1,
            }
            for index, model in enumerate(service.models)
        ],
        "uptime_s": round(now - stats.started_at, 3),
        "load": round(slots / limit, 3) if limit else 0.0,
        "sessions": {
            "active": attached,
            "detached": len(streams) - attached,
            "slots": slots,
            "limit": limit,
            "total": stats.sessions,
        },
        "workers": {
            "count": len(batcher.workers) if batcher else 0,
            "busy": batcher.busy if batcher else 0,
            "hung": len(batcher.hung) if batcher else 0,
            "failed": len(batcher.failed) if batcher else 0,
            "utilization": round(batcher.utilization(), 3) if batcher else 0.0,
        },
        "queue": {
            rank: _queue(queue, now)
            | {"cost_s": round(batcher.scheduler.cost_s(rank), 3) if batcher else 0.0}
            for rank, queue in queues.items()
        },
        "batches": stats.batches(),
        "finals": {
            "total": stats.finals,
            "delay_p50_s": stats.delay_s(50),
            "delay_p95_s": stats.delay_s(95),
            "age_s": None if stats.final_at is None else round(now - stats.final_at, 3),
        },
        "partials": {
            "sent": stats.partials_sent,
            "skipped": stats.partials_unsent + (batcher.scheduler.skipped_partials if batcher else 0),
        },
        "in_use": {
            "audio_waiting_bytes": admission.waiting_audio.total,
            "uploads": admission.uploads.total,
            "files": admission.files.total,
            "job_followers": admission.followers.total,
        },
        "jobs": service.jobs.summary if service.jobs else None,
        "refusals": dict(stats.refusals),
        "errors": dict(stats.errors),
        "repairs": dict(stats.repairs),
        "limits": limits_of(service.settings, limit, service.capacity),
    }


def _queue(queue: Queue, now: float) -> dict[str, float]:
    entries = list(queue)
    return {
        "length": len(entries),
        "audio_s": round(sum(entry.seconds for entry in entries), 3),
        "oldest_s": round(max((now - entry.queued_at for entry in entries), default=0.0), 3),
    }


class StatusCollector(Collector):
    """Every label's values are fixed in the code or at the start, so their number is bounded."""

    def __init__(self, service: Observed) -> None:
        self._service = service

    def collect(self) -> Iterator[Metric]:
        return self.metrics_of(status_of(self._service))

    def metrics_of(self, status: dict[str, Any]) -> Iterator[Metric]:
        sessions, workers, partials = status["sessions"], status["workers"], status["partials"]
        gauge, counter = GaugeMetricFamily, CounterMetricFamily
        yield gauge("tutti_ready", "1 while new sessions are welcome", status["state"] == "ready")
        yield gauge("tutti_config_valid", "0 while the config file is bad", self._service.config_is_valid)
        yield gauge("tutti_load", "Slots taken over the session limit; 1 is full", status["load"])
        yield gauge("tutti_session_limit", "The most sessions admitted", sessions["limit"])
        yield gauge(
            "tutti_worker_utilization", "The share of the workers' time in use", workers["utilization"]
        )
        yield counter("tutti_sessions_opened", "Sessions admitted", sessions["total"])
        yield counter("tutti_audio_seconds", "Audio taken by closed sessions", self._service.stats.audio_s)
        yield _by(
            gauge, "sessions", "Open sessions", "state", {k: sessions[k] for k in ("active", "detached")}
        )
        idle = max(0, workers["count"] - workers["busy"] - workers["failed"])
        states = {
            "idle": idle,
            "busy": workers["busy"] - workers["hung"],
            "hung": workers["hung"],
            "failed": workers["failed"],
        }
        yield _by(gauge, "workers", "Workers", "state", states)
        for name, field, meaning in (
            ("queue_length", "length", "Requests waiting"),
            ("queue_audio_seconds", "audio_s", "Audio waiting"),
            ("queue_cost_seconds", "cost_s", "The foreseen time of the requests waiting"),
            ("queue_oldest_seconds", "oldest_s", "The age of the oldest waiting request"),
        ):
            yield _by(
                gauge, name, meaning, "rank", {rank: each[field] for rank, each in status["queue"].items()}
            )
        yield gauge(
            "tutti_audio_waiting_bytes",
            "Audio that sessions sent ahead of the model",
            status["in_use"]["audio_waiting_bytes"],
        )
        if jobs := status["jobs"]:
            yield _by(gauge, "jobs", "Unfinished jobs", "state", {k: jobs[k] for k in ("queued", "running")})
            yield gauge("tutti_data_bytes", "What jobs hold in the data folder", jobs["bytes"])
        compute_s = status["batches"]["model_compute_s"]
        yield _by(counter, "model_compute_seconds", "The time of each model's batches", "model", compute_s)
        yield _by(counter, "partials", "Partials", "outcome", partials)
        yield _by(counter, "refusals", "Requests turned down", "code", status["refusals"])
        yield _by(counter, "errors", "Error events", "code", status["errors"])
        yield _by(counter, "repairs", "Finals that a repair changed", "repair", status["repairs"])


def _by(
    family: type[GaugeMetricFamily | CounterMetricFamily],
    name: str,
    meaning: str,
    label: str,
    values: dict[str, Any],
) -> Metric:
    metric = family(f"tutti_{name}", meaning, labels=[label])
    for key, value in values.items():
        metric.add_metric([str(key)], value)
    return metric
