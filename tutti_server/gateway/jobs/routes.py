"""The routes under /v1/jobs."""

from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Header, Query, Request
from starlette.responses import Response, StreamingResponse

from tutti.jobs import Job, JobState, ResultFormat
from tutti_server.gateway.access.refusal import Refusal
from tutti_server.gateway.jobs import results
from tutti_server.gateway.jobs.options import OWN_OPTIONS, SESSION_OPTIONS
from tutti_server.gateway.jobs.queue import JobQueue
from tutti_server.gateway.jobs.submit import jobs_of, submit
from tutti_server.gateway.service import Service
from tutti_server.session.options import Options

_LARGEST = 2**63 - 1
_MEDIA_TYPES = {
    "json": "application/json",
    "text": "text/plain",
    "paragraphs": "text/plain",
    "srt": "application/x-subrip",
    "vtt": "text/vtt",
}
_PRIVATE = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}


@dataclass
class Problem:
    code: str
    message: str


@dataclass
class JobPage:
    jobs: list[Job]
    #: The `after` of the next page.
    next: str | None


@dataclass
class WebhookSecret:
    secret: str


@dataclass
class _Caller:
    service: Service
    jobs: JobQueue
    owner: str

    async def job(self, id: str) -> Job:
        return results.as_shown(self.jobs, await self.jobs.thread.call(self.jobs.store.get, id, self.owner))


async def _caller(request: Request, response: Response) -> _Caller:
    response.headers.update(_PRIVATE)
    return _Caller(request.app.state.service, jobs_of(request), request.state.caller.owner)


Caller = Annotated[_Caller, Depends(_caller)]

router = APIRouter(
    prefix="/v1/jobs", tags=["jobs"], responses={"default": {"model": Problem, "description": "A refusal"}}
)


def _upload_description() -> dict[str, Any]:
    """Written out, because FastAPI would read a body that it knew of before the route could limit it."""
    schemas = Options.model_json_schema()["properties"]
    options = {name: schemas[name] for name in SESSION_OPTIONS} | OWN_OPTIONS
    file = {"type": "string", "format": "binary"}
    form = {"type": "object", "required": ["file"], "properties": {"file": file} | options}
    content = {"application/octet-stream": {"schema": file}, "multipart/form-data": {"schema": form}}
    return {
        "parameters": [{"name": name, "in": "query", "schema": schema} for name, schema in options.items()],
        "requestBody": {"required": True, "content": content},
    }


@router.post("", status_code=202, operation_id="submit_job", openapi_extra=_upload_description())
async def submit_job(request: Request, response: Response, caller: Caller) -> Job:
    """Upload an audio or video file, as the body or as a form's `file`. Once answered, the job is on disk."""
    job = results.as_shown(caller.jobs, await submit(request))
    # Relative, so that it holds behind a proxy that adds a prefix.
    response.headers["Location"] = f"jobs/{job.id}"
    return job


@router.get("", operation_id="list_jobs")
async def list_jobs(
    caller: Caller,
    state: JobState | None = None,
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
    after: Annotated[
        str | None, Query(pattern="^[0-9]{1,18}$", description="The last page's `next`.")
    ] = None,
) -> JobPage:
    """This key's jobs, newest first."""
    jobs = caller.jobs
    page, rest = await jobs.thread.call(jobs.store.page, caller.owner, state, int(after or _LARGEST), limit)
    return JobPage([results.as_shown(jobs, job) for job in page], str(rest) if rest else None)


@router.get("/webhook-secret", operation_id="get_webhook_secret")
async def get_webhook_secret(request: Request, caller: Caller) -> WebhookSecret:
    """What this key's webhooks are signed with."""
    if request.state.caller.by_token:
        raise Refusal(403, "forbidden", "a token cannot read the webhook secret; use the key")
    return WebhookSecret(await caller.jobs.thread.call(caller.jobs.store.deliveries.secret_of, caller.owner))


@router.get("/{id}", operation_id="get_job")
async def get_job(id: str, caller: Caller) -> Job:
    """Its state, progress and place in the queue."""
    return await caller.job(id)


@router.get(
    "/{id}/events",
    operation_id="follow_job",
    response_class=Response,
    responses={200: {"content": {"text/event-stream": {}}}, 204: {"description": "`done` has been seen"}},
)
async def follow_job(
    id: str, caller: Caller, last_event_id: Annotated[int, Header(ge=0, le=_LARGEST)] = 0
) -> Response:
    """Server-sent events: each `final` from the first, `progress` on a change, and `done` last."""
    jobs = caller.jobs
    job, count, _ = await jobs.thread.call(jobs.store.since, id, caller.owner, last_event_id)
    if job.finished and last_event_id > count:
        # Only this stops a browser's EventSource from coming back for ever.
        return Response(status_code=204)
    followers = caller.service.admission.followers
    followers.check(caller.owner)

    async def events() -> AsyncIterator[str]:
        # A refusal ends the answer: the job was deleted, say. The client comes back, and gets it as a status.
        with suppress(Refusal), followers.hold(caller.owner):
            async for text in results.follow(jobs, id, caller.owner, last_event_id):
                yield text

    return StreamingResponse(events(), 200, _PRIVATE | {"X-Accel-Buffering": "no"}, "text/event-stream")


@router.get(
    "/{id}/result",
    operation_id="get_job_result",
    response_class=Response,
    responses={200: {"content": {media_type: {} for media_type in _MEDIA_TYPES.values()}}},
)
async def get_job_result(id: str, caller: Caller, format: ResultFormat = "json") -> Response:
    """The transcript of a job that is done. As JSON it is the job, with `text` and `segments`."""
    job = await caller.job(id)
    if job.state != "done":
        cause = f"{job.state}: {job.error['message']}" if job.error else job.state
        raise Refusal(409, "not_done", f"the job is {cause}; its events hold the finals so far")
    await caller.jobs.thread.call(caller.jobs.store.read_through, id)
    pieces = results.document(caller.jobs, job, caller.owner, format)
    return StreamingResponse(pieces, 200, _PRIVATE, f"{_MEDIA_TYPES[format]}; charset=utf-8")


@router.post("/{id}/cancel", operation_id="cancel_job")
async def cancel_job(id: str, caller: Caller) -> Job:
    """Stop the work and remove the audio. A job that has finished stays as it is."""
    await caller.job(id)
    await caller.jobs.thread.call(caller.jobs.store.cancel, id)
    caller.jobs.interrupt(id)
    return await caller.job(id)


@router.delete("/{id}", status_code=204, operation_id="delete_job")
async def delete_job(id: str, caller: Caller) -> None:
    """Stop the work, and remove the audio and the transcript."""
    await caller.job(id)
    await caller.jobs.thread.call(caller.jobs.store.delete, id)
    caller.jobs.interrupt(id)
