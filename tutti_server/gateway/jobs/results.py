"""A job's transcript as a document, and its progress as server-sent events. Both go a page at a time."""

import asyncio
import json
from collections.abc import AsyncIterator
from dataclasses import asdict, replace
from functools import partial
from typing import Any

from tutti.events import Final
from tutti.formats import Format, Formatter
from tutti.jobs import Job, ResultFormat
from tutti_server.gateway.jobs.queue import JobQueue
from tutti_server.gateway.jobs.store import Segment
from tutti_server.gateway.jobs.store_thread import pages_by_time

_POLL_S = 0.2
#: Proxies close a connection that says nothing.
_QUIET_S = 15


def as_shown(jobs: JobQueue, job: Job) -> Job:
    if jobs.thread.trouble and not job.finished:
        return replace(job, warnings=[*job.warnings, f"the job waits, because {jobs.thread.trouble}"])
    return job


async def follow(jobs: JobQueue, id: str, owner: str, after: int) -> AsyncIterator[str]:
    """It reads the store and not the run, so it can follow a job that another server is running.

    Raises Refusal.
    """
    now, told, told_at = asyncio.get_running_loop().time, None, 0.0
    while True:
        leaving = jobs.stopped
        job, count, segments = await jobs.thread.call(jobs.store.since, id, owner, after)
        if segments:
            yield "".join(_event(json.loads(each.event), each.number) for each in segments)
            after = segments[-1].number
        if after < count:
            continue
        if job.finished:
            yield _event({"type": "done"} | asdict(job), count + 1)
            return
        if (job := as_shown(jobs, job)) != told or now() - told_at > _QUIET_S:
            yield _event({"type": "progress"} | asdict(job))
            told, told_at = job, now()
        if leaving:
            return
        await asyncio.sleep(_POLL_S)


def _event(wire: dict[str, Any], id: int | None = None) -> str:
    return (f"id: {id}\n" if id else "") + f"event: {wire['type']}\ndata: {json.dumps(wire)}\n\n"


async def document(jobs: JobQueue, job: Job, owner: str, format: ResultFormat) -> AsyncIterator[str]:
    pages = partial(pages_by_time, jobs.thread, jobs.store, job.id, owner)
    if format != "json":
        formatter = Formatter(Format(format), job.options.get("channel_name", ()), join=True)
        yield formatter.header
        async for page in pages():
            yield await asyncio.to_thread(_formatted, formatter, page)
        yield formatter.flush()
        return
    yield json.dumps(asdict(job)).removesuffix("}") + ', "text": "'
    gap = ""
    async for page in pages():
        if text := " ".join(filter(None, (json.loads(each.event).get("text") for each in page))):
            yield gap + json.dumps(text)[1:-1]
            gap = " "
    yield '", "segments": ['
    gap = ""
    async for page in pages():
        yield gap + ",".join(each.event for each in page)
        gap = ","
    yield "]}"


def _formatted(formatter: Formatter, page: list[Segment]) -> str:
    events = map(Segment.parse, page)
    text = "".join(formatter.add(event) for event in events if isinstance(event, Final))
    return text + formatter.flush(page[-1].start_s)
