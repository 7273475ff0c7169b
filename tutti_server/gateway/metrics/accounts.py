"""What a caller may see of /v1/status and /metrics."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import prometheus_client as prometheus
from prometheus_client.core import Metric
from prometheus_client.registry import Collector
from starlette.responses import JSONResponse, Response

from tutti_server.gateway.access.accounts import OPERATOR, name_of
from tutti_server.gateway.settings import Settings

#: What the server offers, which says nothing of anyone's use.
_OFFER = ("state", "model", "device", "languages", "translates", "finds_names", "models", "limits")


@dataclass
class _Collected(Collector):
    metrics: Iterable[Metric]

    def collect(self) -> Iterable[Metric]:
        return self.metrics


def _sees_load(owner: str, settings: Settings) -> bool:
    """The whole server's figures, less an account's own, would be those of the others."""
    return owner == OPERATOR or not (settings.accounts and settings.several_keys)


def status_response(status: dict[str, Any], owner: str, settings: Settings) -> Response:
    if not _sees_load(owner, settings):
        status = {name: status[name] for name in _OFFER} | {"jobs": status["jobs"] and {}}
    return JSONResponse(status)


def metrics_response(metrics: Iterable[Metric], owner: str, settings: Settings) -> Response:
    """Only the operator sees other accounts' series."""
    shown = list(metrics)
    if owner != OPERATOR and settings.has_keys:
        name = name_of(owner)
        # A series with no account is the whole server's.
        whole = name if _sees_load(owner, settings) else None
        for metric in shown:
            metric.samples = [each for each in metric.samples if each.labels.get("account", whole) == name]
        shown = [metric for metric in shown if metric.samples or whole]
    return Response(prometheus.generate_latest(_Collected(shown)), media_type="text/plain; version=0.0.4")
