"""Turns a request's body, or the audio at its `url`, into a queued job."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from starlette.requests import Request

from tutti.errors import AudioError
from tutti.jobs import Job
from tutti_server.gateway.access.refusal import Refusal, refuse_redact
from tutti_server.gateway.inputs.decoder import open_upload
from tutti_server.gateway.inputs.downloads import source_at
from tutti_server.gateway.inputs.sides import AUTO, settle_channels
from tutti_server.gateway.inputs.uploads import (
    Claim,
    Source,
    Upload,
    is_form,
    no_audio,
    receive_body,
    storage_refusal,
)
from tutti_server.gateway.jobs.deliveries import Webhook
from tutti_server.gateway.jobs.options import SESSION_OPTIONS, JobOptions, parse_job_options
from tutti_server.gateway.jobs.queue import JobQueue
from tutti_server.gateway.jobs.webhooks import allowed_webhook
from tutti_server.gateway.service import Service
from tutti_server.session.options import Options


def jobs_of(request: Request) -> JobQueue:
    """Raises Refusal."""
    jobs: JobQueue | None = request.app.state.service.jobs
    if not jobs:
        way_out = "use /v1/stream, or a `tutti serve` without --no-jobs"
        raise Refusal(501, "jobs_off", f"this server keeps no jobs; {way_out}")
    return jobs


async def submit(request: Request) -> Job:
    """A job with the options of the request's query and form. Raises Refusal."""
    service: Service = request.app.state.service

    def read(pairs: list[tuple[str, str]]) -> tuple[JobOptions, Webhook | None]:
        options, hosts = parse_job_options(pairs, service.models), service.settings.webhook_host
        return options, None if options.webhook is None else allowed_webhook(options.webhook, hosts)

    def source_in(pairs: list[tuple[str, str]]) -> Source | None:
        url = read([pair for pair in pairs if pair != AUTO])[0].url
        return None if url is None else source_at(url, service.settings.url_host)

    async def body_or_url(request: Request, path: Path, claim: Claim | None) -> Upload:
        upload = await receive_body(request, path, claim)
        if not (source := source_in([*query, *upload.fields])):
            if not upload.size:
                raise no_audio()
            return upload
        if upload.size:
            raise Refusal(400, "bad_option", "url stands in place of a file; send only one of them", "url")
        return replace(await source(request, path, claim), fields=upload.fields)

    service.check_ready()
    query = request.query_params.multi_items()
    # What can be is refused before the upload. A session's options depend on each other, and a form has more.
    later = SESSION_OPTIONS if is_form(request) else ()
    source_in([pair for pair in query if pair[0] not in later])
    async with _uploaded(request, body_or_url) as (id, upload):
        pairs = [("name", upload.filename or ""), *query, *upload.fields]
        return await _enqueue(
            request, id, *read(await asyncio.to_thread(settle_channels, pairs, upload.path))
        )


async def submit_for_dialect(
    request: Request,
    source: Source,
    options: Options,
    url: str,
    *,
    dialect: str,
    prepare: Callable[[Path], dict[str, Any]],
) -> Job:
    """A job whose webhook has `dialect`'s body. Raises Refusal.

    `prepare` runs on a thread and may rewrite the upload. What it returns is kept for the body.
    """
    service: Service = request.app.state.service
    service.check_ready()
    jobs_of(request)
    webhook = allowed_webhook(url, service.settings.webhook_host)
    async with _uploaded(request, source) as (id, upload):
        refuse_redact(upload.fields, "put it in the query")
        context = await asyncio.to_thread(prepare, upload.path)
        return await _enqueue(
            request, id, JobOptions(options), replace(webhook, dialect=dialect, context=context)
        )


@asynccontextmanager
async def _uploaded(request: Request, source: Source) -> AsyncIterator[tuple[str, Upload]]:
    """A new job's id and its audio. If the block raises, nothing is left of them."""
    jobs, model = jobs_of(request), request.app.state.service.model
    thread, store = jobs.thread, jobs.store
    id = await thread.call(store.reserve, request.state.caller.owner, model.name)
    try:
        yield (
            id,
            await source(request, store.audio_of(id), lambda size: thread.call(store.claim_space, id, size)),
        )
    except BaseException:
        with suppress(Refusal):
            await thread.call(store.delete, id)
        raise


async def _enqueue(request: Request, id: str, options: JobOptions, webhook: Webhook | None) -> Job:
    jobs = jobs_of(request)
    thread, store = jobs.thread, jobs.store
    duration_s = await asyncio.to_thread(_examine, store.audio_of(id), options.session)
    await thread.call(store.enqueue, id, options.name, options.to_stored(), duration_s, webhook)
    job = await thread.call(store.get, id, request.state.caller.owner)
    jobs.wake()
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
