"""Counts what the server does, once, for both /v1/status and /metrics. It never sees text or audio."""

from collections import Counter, deque
from typing import Any

import numpy as np
import prometheus_client as prometheus

from tutti_server.batcher.batcher import BatchReport

_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 0.75, 1, 1.5, 2.5, 5, 10, 30, 60)
_ROWS = (1, 2, 4, 8, 16, 32, 64, 128, 256)


class Stats:
    def __init__(self, started_at: float) -> None:
        self.started_at = started_at
        self.sessions = self.finals = self.partials_sent = self.partials_unsent = 0
        self.audio_s = 0.0
        #: When the newest live final came.
        self.final_at: float | None = None
        self.refusals: Counter[str] = Counter()
        self.errors: Counter[str] = Counter()
        self.repairs: Counter[str] = Counter()
        self.registry = prometheus.CollectorRegistry()
        self._batches = dict.fromkeys(
            ("total", "multi_session", "rows", "audio_s", "compute_s", "queue_s"), 0.0
        )
        self._sizes: Counter[int] = Counter()
        self._compute_by_model: dict[str, float] = {}
        self._recent: deque[dict[str, Any]] = deque(maxlen=100)
        self._delays_s: deque[float] = deque(maxlen=200)
        self._rows = self._histogram("batch_rows", "Requests in a batch", buckets=_ROWS)
        self._cost = self._histogram("batch_cost_seconds", "A batch's foreseen time")
        self._compute = self._histogram("batch_compute_seconds", "A batch's measured time")
        self._queued = self._histogram("queue_wait_seconds", "A request's wait for its batch", "rank")
        self._delay = self._histogram("final_delay_seconds", "From a segment's endpoint to its final", "rank")

    def count_batch(self, report: BatchReport, model: str) -> None:
        rows: list[dict[str, Any]] = []
        for entry in report.batch.entries:
            request, queue_s = entry.request, max(0.0, report.started_at - entry.queued_at)
            self._queued.labels(entry.rank).observe(queue_s)
            self._batches["queue_s"] += queue_s
            self._batches["audio_s"] += entry.seconds
            rows.append(
                {
                    "session": request.source.partition("/")[0],
                    "segment": request.segment,
                    "kind": request.kind,
                    "rank": entry.rank,
                    "audio_s": round(entry.seconds, 3),
                    "queue_s": round(queue_s, 4),
                }
            )
        self._batches["total"] += 1
        self._batches["multi_session"] += len({row["session"] for row in rows}) > 1
        self._batches["rows"] += len(rows)
        self._batches["compute_s"] += report.compute_s
        self._compute_by_model[model] = self._compute_by_model.get(model, 0.0) + report.compute_s
        self._sizes[len(rows)] += 1
        self._rows.observe(len(rows))
        self._cost.observe(report.batch.cost_s)
        self._compute.observe(report.compute_s)
        self._recent.append(
            {
                "id": int(self._batches["total"]),
                "worker": report.worker,
                "model": model,
                "start": round(report.started_at - self.started_at, 4),
                "compute_s": round(report.compute_s, 4),
                "cost_s": round(report.batch.cost_s, 4),
                "rows": rows,
            }
        )

    def count_final(self, delay_s: float, now: float, *, bulk: bool) -> None:
        self.finals += 1
        self._delay.labels("bulk" if bulk else "final").observe(delay_s)
        if not bulk:
            self._delays_s.append(delay_s)
            self.final_at = now

    def count_partial(self, *, sent: bool) -> None:
        self.partials_sent += sent
        self.partials_unsent += not sent

    def count_error(self, code: str) -> None:
        self.errors[code] += 1

    def count_audio(self, audio_s: float) -> None:
        self.audio_s += audio_s

    def batches(self) -> dict[str, Any]:
        sums = {
            name: round(sum_, 4) if name.endswith("_s") else int(sum_) for name, sum_ in self._batches.items()
        }
        return sums | {
            "model_compute_s": {name: round(sum_, 4) for name, sum_ in self._compute_by_model.items()},
            "sizes": dict(sorted(self._sizes.items())),
            "recent": list(self._recent),
        }

    def delay_s(self, percentile: int) -> float | None:
        return round(float(np.percentile(self._delays_s, percentile)), 4) if self._delays_s else None

    def _histogram(
        self, name: str, meaning: str, *labels: str, buckets: tuple[float, ...] = _SECONDS
    ) -> prometheus.Histogram:
        return prometheus.Histogram(f"tutti_{name}", meaning, labels, buckets=buckets, registry=self.registry)
