"""A gateway's app: the server's own, with the roster's slots and figures, and the jobs of their replica."""

from dataclasses import dataclass
from typing import Any

from fastapi import FastAPI
from prometheus_client.core import Metric
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from tutti_server.gateway.app import create_app
from tutti_server.gateway.cluster.records import Whole
from tutti_server.gateway.cluster.relay import Ask, relay
from tutti_server.gateway.cluster.service import ClusterService
from tutti_server.gateway.cluster.totals import counted_metrics, whole_status
from tutti_server.gateway.dialects.deepgram.query import is_on
from tutti_server.gateway.metrics.accounts import metrics_response, status_response
from tutti_server.gateway.metrics.status import StatusCollector, status_of


def create_cluster_app(service: ClusterService, ask_jobs: Ask) -> FastAPI:
    app = create_app(service)
    app.router.routes[:0] = [
        Route("/healthz", _health),
        Route("/readyz", _readiness),
        Route("/v1/status", _status),
        Route("/metrics", _metrics),
    ]
    # Last, so inside the guard: a caller without a key never reaches the roster.
    app.user_middleware.append(Middleware(_Reserving, service))
    app.user_middleware.append(Middleware(_Relaying, service, ask_jobs))
    return app


@dataclass
class _Reserving:
    app: ASGIApp
    service: ClusterService

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # A resume has no caller, and its session has a slot already.
        if scope["type"] == "websocket" and (caller := scope["state"].get("caller")):
            async with self.service.reserve(caller.owner):
                await self.app(scope, receive, send)
        else:
            await self.app(scope, receive, send)


@dataclass
class _Relaying:
    app: ASGIApp
    service: ClusterService
    ask_jobs: Ask

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or not _needs_data_folder(Request(scope)):
            await self.app(scope, receive, send)
            return
        if scope["path"] == "/v1/usage":
            await self.service.usage.save()
        # A drain waits for an upload or a change. A reader of events comes back at another gateway.
        is_change = scope["method"] != "GET"
        self.service.relayed_changes += is_change
        try:
            await relay(self.ask_jobs, scope, receive, send)
        finally:
            self.service.relayed_changes -= is_change


def _needs_data_folder(request: Request) -> bool:
    path: str = request.scope["path"]
    if path == "/v1/listen":
        return is_on(request.query_params, "callback")
    return path in ("/v1/jobs", "/v1/usage") or path.startswith("/v1/jobs/")


async def _health(request: Request) -> Response:
    """Serve replaces a hung or failed model replica; restarting a gateway would only drop its sessions."""
    return JSONResponse({"state": request.app.state.service.state})


async def _readiness(request: Request) -> Response:
    service: ClusterService = request.app.state.service
    ready = service.state == "ready"
    return JSONResponse({"state": service.state, "full": ready and service.view.full}, 200 if ready else 503)


async def _status(request: Request) -> Response:
    service: ClusterService = request.app.state.service
    status = _status_of_all(service, await service.whole())
    return status_response(status, request.state.caller.owner, service.settings)


async def _metrics(request: Request) -> Response:
    service: ClusterService = request.app.state.service
    whole = await service.whole()
    status = _status_of_all(service, whole)
    gauges = [each for each in StatusCollector(service).metrics_of(status) if each.type == "gauge"]
    replicas = Metric("tutti_replicas", "Replicas at work", "gauge")
    for kind, count in status["replicas"].items():
        replicas.add_sample(replicas.name, {"kind": kind}, count)
    metrics = [*gauges, replicas, *counted_metrics(whole)]
    return metrics_response(metrics, request.state.caller.owner, service.settings)


def _status_of_all(service: ClusterService, whole: Whole) -> dict[str, Any]:
    return whole_status(status_of(service), whole)
