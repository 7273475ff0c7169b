"""The routes under /v1/jobs."""

from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, Header, Path, Query, Request
from starlette.responses import FileResponse, JSONResponse, Response, StreamingResponse

from tutti.events import to_wire
from tutti.formats import LINE_CHARS
from tutti.jobs import Job, JobState, ResultFormat
from tutti_server.gateway.access.refusal import Refusal
from tutti_server.gateway.jobs import results
from tutti_server.gateway.jobs.corrections import HIGHEST_NUMBER
from tutti_server.gateway.jobs.edits import JobChange, SegmentChange
from tutti_server.gateway.jobs.options import OWN_OPTIONS
from tutti_server.gateway.jobs.queue import JobQueue
from tutti_server.gateway.jobs.requests import (
    LineChars,
    SpeakerNames,
    body_description,
    only_parameters,
    read_body,
)
from tutti_server.gateway.jobs.submit import jobs_of, submit
from tutti_server.gateway.service import Service
from tutti_server.session.options import FOR_JOBS, table

_LARGEST = 2**63 - 1
_SEARCH_CHARS = 200
#: A search reads each job that it returns, so its pages are no longer than this.
_SEARCH_JOBS = 100
_MEDIA_TYPES = {
    "json": "application/json",
    "jsonl": "application/x-ndjson",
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
    options = {name: option.schema for name, option in table(FOR_JOBS).items()} | OWN_OPTIONS
    file = {"type": "string", "format": "binary"}
    form = {"type": "object", "properties": {"file": file} | options}
    content = {"application/octet-stream": {"schema": file}, "multipart/form-data": {"schema": form}}
    return {
        "parameters": [{"name": name, "in": "query", "schema": schema} for name, schema in options.items()],
        "requestBody": {"content": content},
    }


@router.post("", status_code=202, operation_id="submit_job", openapi_extra=_upload_description())
async def submit_job(request: Request, response: Response, caller: Caller) -> Job:
    """Send audio or video as the body, as a form's `file`, or by `url`. Once answered, it is on disk."""
    job = results.as_shown(caller.jobs, await submit(request))
    # Relative, so that it holds behind a proxy that adds a prefix.
    response.headers["Location"] = f"jobs/{job.id}"
    return job


@router.get("", operation_id="list_jobs", dependencies=[only_parameters("search", "state", "limit", "after")])
async def list_jobs(
    caller: Caller,
    search: Annotated[
        str, Query(max_length=_SEARCH_CHARS, description="A phrase of the transcript, or part of the name.")
    ] = "",
    state: JobState | None = None,
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
    after: Annotated[
        str | None, Query(pattern="^[0-9]{1,18}$", description="The last page's `next`.")
    ] = None,
) -> JobPage:
    """This account's jobs, newest first. With `search`, those that hold it, each with its `matches`."""
    jobs, before = caller.jobs, int(after or _LARGEST)
    if search := search.strip():
        limit = min(limit, _SEARCH_JOBS)
        unindexed: int | None = before
        while unindexed:
            unindexed = await jobs.thread.call(jobs.store.index.catch_up, caller.owner, unindexed)
    page, rest = await jobs.thread.call(jobs.store.page, caller.owner, state, before, limit, search)
    return JobPage([results.as_shown(jobs, job) for job in page], str(rest) if rest else None)


@router.get("/webhook-secret", operation_id="get_webhook_secret")
async def get_webhook_secret(request: Request, caller: Caller) -> WebhookSecret:
    """What this account's webhooks are signed with."""
    if request.state.caller.by_token:
        raise Refusal(403, "forbidden", "a token cannot read the webhook secret; use the key")
    return WebhookSecret(await caller.jobs.thread.call(caller.jobs.store.deliveries.secret_of, caller.owner))


@router.get("/{id}", operation_id="get_job")
async def get_job(id: str, caller: Caller) -> Job:
    """Its state, progress and place in the queue."""
    return await caller.job(id)


@router.patch(
    "/{id}",
    operation_id="change_job",
    dependencies=[only_parameters()],
    openapi_extra=body_description(JobChange),
)
async def change_job(id: str, request: Request, caller: Caller) -> Job:
    """Rename the job, or name its speakers."""
    await caller.job(id)
    change = await read_body(request, JobChange)
    await caller.jobs.thread.call(caller.jobs.store.edits.rename, id, caller.owner, change)
    return await caller.job(id)


@router.patch(
    "/{id}/segments/{segment}",
    operation_id="correct_segment",
    dependencies=[only_parameters("channel")],
    openapi_extra=body_description(SegmentChange),
)
async def correct_segment(
    id: str,
    segment: Annotated[int, Path(ge=0, le=_LARGEST)],
    request: Request,
    caller: Caller,
    channel: Annotated[int | None, Query(ge=0, le=HIGHEST_NUMBER)] = None,
) -> Response:
    """Correct a finished job's segment, or restore it. The answer is its `final`."""
    await caller.job(id)
    change, jobs = await read_body(request, SegmentChange), caller.jobs
    final = await jobs.thread.call(jobs.store.edits.correct, id, caller.owner, segment, channel, change)
    return JSONResponse(to_wire(final), headers=_PRIVATE)


@router.get(
    "/{id}/audio",
    operation_id="get_job_audio",
    dependencies=[only_parameters("format")],
    response_class=Response,
    responses={200: {"content": {"audio/*": {}}}, 206: {"description": "The range that was asked for"}},
)
async def get_job_audio(id: str, caller: Caller, format: Literal["mp3"] | None = None) -> Response:
    """The audio of a job with `keep_audio`: the file itself if any browser can play it, or else an MP3."""
    job = await caller.job(id)
    path, media_type = await caller.jobs.playback.file_of(job, caller.owner, as_mp3=format == "mp3")
    return FileResponse(path, headers=_PRIVATE, media_type=media_type)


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
    dependencies=[only_parameters("format", "line_chars", "speaker_name")],
    response_class=Response,
    responses={200: {"content": {media_type: {} for media_type in _MEDIA_TYPES.values()}}},
)
async def get_job_result(
    id: str,
    caller: Caller,
    speaker_names: SpeakerNames,
    format: ResultFormat = "json",
    line_chars: LineChars = LINE_CHARS,
) -> Response:
    """The transcript of a job that is done. As JSON it is the job, with `text`, `segments` and `speakers`."""
    job = await caller.job(id)
    if job.state != "done":
        cause = f"{job.state}: {job.error['message']}" if job.error else job.state
        raise Refusal(409, "not_done", f"the job is {cause}; its events hold the finals so far")
    await caller.jobs.thread.call(caller.jobs.store.read_through, id)
    job = replace(job, speaker_names=job.speaker_names | speaker_names)
    pieces = results.document(caller.jobs, job, caller.owner, format, line_chars)
    return StreamingResponse(pieces, 200, _PRIVATE, f"{_MEDIA_TYPES[format]}; charset=utf-8")


@router.post("/{id}/cancel", operation_id="cancel_job")
async def cancel_job(id: str, caller: Caller) -> Job:
    """Stop the work, and remove the audio unless it is kept. A job that has finished stays as it is."""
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
