"""The ASGI app: every route, behind the guard."""

from datetime import date
from importlib.metadata import version
from typing import Annotated, Any, Literal

import prometheus_client as prometheus
from fastapi import APIRouter, Depends, FastAPI, Query, Request
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import HTTPConnection
from starlette.responses import JSONResponse, Response

from tutti.accounts import Usage
from tutti_server.gateway.access.guard import Guard, grant_token
from tutti_server.gateway.access.keys import MAX_TOKEN_S
from tutti_server.gateway.access.refusal import Refusal, refuse_redact
from tutti_server.gateway.dialects import native, routes
from tutti_server.gateway.dialects.errors import refusal_response
from tutti_server.gateway.jobs import routes as jobs
from tutti_server.gateway.metrics.accounts import metrics_response, status_response
from tutti_server.gateway.metrics.status import StatusCollector, status_of
from tutti_server.gateway.metrics.usage import report_of
from tutti_server.gateway.service import Service
from tutti_server.gateway.web import routes as web

router = APIRouter()

#: The routes that read `redact` from the query of a POST or a WebSocket. Every other refuses it.
_REDACTING = "/v1/stream, /v1/jobs, /v1/listen, /v2/listen, /v1/audio/transcriptions, /page/transcribe"


def create_app(service: Service) -> FastAPI:
    # The interactive docs pages load their scripts from a CDN, so only the description itself is served.
    app = FastAPI(title="Tutti", version=version("tutti-asr"), docs_url=None, redoc_url=None)
    app.state.service = service
    app.state.admission = service.admission
    service.stats.registry.register(StatusCollector(service))
    prometheus.ProcessCollector(registry=service.stats.registry)
    for each in (router, web.router, jobs.router, native.router, routes.router):
        app.include_router(each, dependencies=[Depends(_check_redact)])
    app.add_exception_handler(RequestValidationError, _bad_request)
    app.add_exception_handler(HTTPException, _no_such_route)
    origins = service.settings.allow_origin
    app.add_middleware(
        Guard, keys=service.keys, origins=origins, refusals=service.stats.refusals, respond=refusal_response
    )
    if origins:
        app.add_middleware(CORSMiddleware, allow_origins=origins, allow_methods=["*"], allow_headers=["*"])
    return app


async def _check_redact(connection: HTTPConnection) -> None:
    scope, query = connection.scope, connection.query_params.multi_items()
    if scope["route"].path in _REDACTING.split(", ") and scope.get("method", "POST") == "POST":
        query = [(name, value) for name, value in query if name != "redact"]
    refuse_redact(query, f"give it as `redact`, with the audio, to one of {_REDACTING}")


async def _bad_request(request: Request, error: Any) -> Response:
    first = error.errors()[0]
    option, cause = str(first["loc"][-1]), first["msg"].replace("Input", "it", 1)
    raise Refusal(400, "bad_option", f"{option} is not valid: {cause}", option)


async def _no_such_route(request: Request, error: Any) -> Response:
    if error.status_code in (404, 405):
        message = "no such route or method; /openapi.json lists them, and /v1/stream is a WebSocket"
        raise Refusal(error.status_code, "not_found", message)
    raise Refusal(error.status_code, "bad_request", error.detail)


@router.get("/healthz")
async def health(request: Request) -> Response:
    """200 while alive; 503 while a worker hangs, or once every worker has failed."""
    service: Service = request.app.state.service
    healthy = not service.batcher or service.batcher.healthy
    return JSONResponse({"state": service.state}, 200 if healthy else 503)


@router.get("/readyz")
async def readiness(request: Request) -> Response:
    """200 once warm; 503 while warming, draining or unhealthy."""
    service: Service = request.app.state.service
    ready = service.state == "ready"
    full = ready and service.slots_taken >= service.session_limit
    return JSONResponse({"state": service.state, "full": full}, 200 if ready else 503)


@router.get("/v1/status")
async def status(request: Request) -> Response:
    """Sessions, queue and batches."""
    service: Service = request.app.state.service
    return status_response(status_of(service), request.state.caller.owner, service.settings)


@router.get("/metrics")
async def metrics(request: Request) -> Response:
    """Prometheus metrics. Of the series by account, the caller's own, or all for a metrics key."""
    service: Service = request.app.state.service
    return metrics_response(service.stats.registry.collect(), request.state.caller.owner, service.settings)


@router.get("/v1/usage")
async def usage(request: Request, since: date | None = None, until: date | None = None) -> Usage:
    """The audio of the caller's account, by day in UTC. `since` and `until` are the first and the last."""
    if unknown := set(request.query_params) - {"since", "until"}:
        raise Refusal(400, "bad_option", f"unknown parameter {min(unknown)!r:.60}; use since and until")
    counter, owner = request.app.state.service.usage, request.state.caller.owner
    return report_of(owner, await counter.read(owner), since, until, stored=bool(counter.book))


@router.post("/v1/tokens")
async def make_token(
    request: Request,
    ttl_s: Annotated[int, Query(ge=1, le=MAX_TOKEN_S)] = 60,
    scope: Literal["stream"] | None = None,
) -> Response:
    """A short-lived token that stands in for the caller's key. With `scope`, it can only open streams."""
    token = grant_token(request, ttl_s, streams_only=scope == "stream")
    answer = {"token": token, "expires_in_s": ttl_s} | ({"scope": scope} if scope else {})
    return JSONResponse(answer, headers={"Cache-Control": "no-store"})
