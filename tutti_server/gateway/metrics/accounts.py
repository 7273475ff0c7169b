"""Which series of /metrics a caller may see."""

from collections.abc import Iterable
from dataclasses import dataclass

import prometheus_client as prometheus
from prometheus_client.core import Metric
from prometheus_client.registry import Collector
from starlette.responses import Response

from tutti_server.gateway.access.accounts import OPERATOR, name_of
from tutti_server.gateway.settings import Settings


@dataclass
class _Collected(Collector):
    metrics: Iterable[Metric]

    def collect(self) -> Iterable[Metric]:
        return self.metrics


def metrics_response(metrics: Iterable[Metric], owner: str, settings: Settings) -> Response:
    """Only the operator sees other accounts' series."""
    shown = list(metrics)
    if owner != OPERATOR and settings.has_keys:
        name = name_of(owner)
        for metric in shown:
            metric.samples = [each for each in metric.samples if each.labels.get("account", name) == name]
        if settings.accounts and settings.several_keys:
            # Less the caller's own usage, it would be that of the others.
            shown = [metric for metric in shown if metric.name != "tutti_audio_seconds"]
    return Response(prometheus.generate_latest(_Collected(shown)), media_type="text/plain; version=0.0.4")
