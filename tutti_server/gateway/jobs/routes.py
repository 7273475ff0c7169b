"""The routes under /v1/jobs."""

import asyncio
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Header, Query, Request
from starlette.responses import Response, StreamingResponse

from tutti.errors import AudioError
from tutti.jobs import Job, JobState, ResultFormat
from tutti_server.gateway.access.refusal import Refusal
from tutti_server.gateway.inputs.decoder import open_upload
from tutti_server.gateway.inputs.uploads import receive_upload, storage_refusal
from tutti_server.gateway.jobs import results
from tutti_server.gateway.jobs.options import SESSION_OPTIONS, parse_job_options, to_stored
from tutti_server.gateway.jobs.queue import JobQueue
from tutti_server.gateway.service import Service
from tutti_server.session.options import Options

_LARGEST = 2**63 - 1
_MEDIA_TYPES = {
    "json": "application/json",
    "text": "text/plain",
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
class _Caller:
    service: Service
    jobs: JobQueue
    owner: str

    async def job(self, id: str) -> Job:
        return results.as_shown(self.jobs, await self.jobs.desk.call(self.jobs.store.get, id, self.owner))


async def _caller(request: Request, response: Response) -> _Caller:
    service: Service = request.app.state.service
    if not service.jobs:
        way_out = "use /v1/stream, or a `tutti serve` without --no-jobs or --ray"
        raise Refusal(501, "jobs_off", f"this server keeps no jobs; {way_out}")
    response.headers.update(_PRIVATE)
    return _Caller(service, service.jobs, request.state.caller.owner)


Caller = Annotated[_Caller, Depends(_caller)]

router = APIRouter(
    prefix="/v1/jobs", tags=["jobs"], responses={"default": {"model": Problem, "description": "A refusal"}}
)


def _upload_description() -> dict[str, Any]:
    """Written out, because FastAPI would read a body that it knew of before the route could limit it."""
    schemas = Options.model_json_schema()["properties"] | {"name": {"type": "string"}}
    options = {name: schemas[name] for name in (*SESSION_OPTIONS, "name")}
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
    service, desk, store = caller.service, caller.jobs.desk, caller.jobs.store
    service.check_ready()
    query = request.query_params.multi_items()
    parse_job_options(query, service.model)
    id = await desk.call(store.reserve, caller.owner, service.model.name)
    try:
        upload = await receive_upload(
            request, store.audio_of(id), lambda size: desk.call(store.claim_space, id, size)
        )
        pairs = [("name", upload.filename or ""), *query, *upload.fields]
        options, name = parse_job_options(pairs, service.model)
        duration_s = await asyncio.to_thread(_examine, upload.path, options)
        await desk.call(store.enqueue, id, name, to_stored(options), duration_s)
    except BaseException:
        with suppress(Refusal):
            await desk.call(store.delete, id)
        raise
    job = await caller.job(id)
    caller.jobs.wake()
    # Relative, so that it holds behind a proxy that adds a prefix.
    response.headers["Location"] = f"jobs/{id}"
    return job


def _examine(path: Path, options: Options) -> float | None:
    """The length that the file states, once it is known to be audio and to be on the disk itself."""
    try:
        with open_upload(path, options) as audio, open(path, "ab") as file:
            os.fsync(file.fileno())
            return audio.duration_s
    except AudioError as error:
        raise Refusal(400, "bad_audio", str(error)) from None
    except OSError as error:
        raise storage_refusal(error) from None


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
    page, rest = await jobs.desk.call(jobs.store.page, caller.owner, state, int(after or _LARGEST), limit)
    return JobPage([results.as_shown(jobs, job) for job in page], str(rest) if rest else None)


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
    job, count, _ = await jobs.desk.call(jobs.store.news, id, caller.owner, _LARGEST)
    if job.finished and last_event_id > count:
        # Only this stops a browser's EventSource from coming back for ever.
        return Response(status_code=204)
    if jobs.followers >= caller.service.settings.limits.job_followers:
        raise Refusal(503, "overloaded", f"{jobs.followers} clients follow jobs; try again, or poll the job")
    events = results.follow(jobs, id, caller.owner, last_event_id)
    return StreamingResponse(events, 200, _PRIVATE | {"X-Accel-Buffering": "no"}, "text/event-stream")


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
    pieces = results.document(caller.jobs, job, caller.owner, format)
    return StreamingResponse(pieces, 200, _PRIVATE, f"{_MEDIA_TYPES[format]}; charset=utf-8")


@router.post("/{id}/cancel", operation_id="cancel_job")
async def cancel_job(id: str, caller: Caller) -> Job:
    """Stop the work and remove the audio. A job that has finished stays as it is."""
    await caller.job(id)
    await caller.jobs.desk.call(caller.jobs.store.cancel, id)
    caller.jobs.interrupt(id)
    return await caller.job(id)


@router.delete("/{id}", status_code=204, operation_id="delete_job")
async def delete_job(id: str, caller: Caller) -> None:
    """Stop the work, and remove the audio and the transcript."""
    await caller.job(id)
    await caller.jobs.desk.call(caller.jobs.store.delete, id)
    caller.jobs.interrupt(id)
