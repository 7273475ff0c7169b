"""Runs one job from its last stored final to its end."""

import asyncio
import logging
from contextlib import AsyncExitStack, aclosing
from dataclasses import replace

from tutti.events import Error, Final, Relabel
from tutti.formats import spelled
from tutti_server.gateway.access.refusal import Refusal
from tutti_server.gateway.jobs.options import from_stored
from tutti_server.gateway.jobs.store import Store, Work
from tutti_server.gateway.jobs.store_thread import StoreThread
from tutti_server.gateway.service import Service
from tutti_server.gateway.streams.files import Progress, transcribe_file
from tutti_server.gateway.streams.meter import writer_of
from tutti_server.recognition.splice import count_before

log = logging.getLogger(__name__)

_PROGRESS_EVERY_S = 0.25
_LANGUAGE_EVIDENCE_S = 60


async def run_job(service: Service, thread: StoreThread, store: Store, work: Work) -> None:
    """A job that is cut off by the server's state, not by a fault of its own, goes back to the queue."""
    try:
        await _transcribe(service, thread, store, work)
    except Refusal as refusal:
        if refusal.status != 503:
            log.warning("job failed", extra={"job": work.id, "code": refusal.code})
            await thread.retry(store.fail, work.id, refusal.code, refusal.message)
    except Exception:
        log.exception("job failed", extra={"job": work.id})
        await thread.retry(store.fail, work.id, "internal", "a fault in the server; its log has details")
    await thread.retry(store.put_back, work.id)


async def _transcribe(service: Service, thread: StoreThread, store: Store, work: Work) -> None:
    counts, known = await thread.call(store.so_far, work.id)
    log.info("job started", extra={"job": work.id, "from_s": min(known.values(), default=0)})
    if not (path := store.audio_of(work.id)).exists():
        raise Refusal(410, "audio_lost", "the job's audio is gone from the data folder; upload it again")
    try:
        options = from_stored(work.options, service.models)
    except Refusal as refusal:
        log.warning("job waits for another model", extra={"job": work.id})
        await thread.retry(store.set_aside, work.id, refusal.message)
        return
    now = asyncio.get_running_loop().time
    done_s, noted_at, wanted = 0.0, now(), True
    warnings: list[str] = []
    writer = writer_of(service.models, options)
    service.check_ready()
    async with AsyncExitStack() as stack:
        # A drain refuses new streams. This one opens before the loop does anything else, and only then is
        # the job shown as running.
        stack.callback(asyncio.create_task(thread.retry(store.note_progress, work.id, done_s)).cancel)
        # The choice of model follows the speech before, so some of that is decoded again.
        again_s = _LANGUAGE_EVIDENCE_S if len(service.models) > 1 and not options.language else 0
        skipped = {channel: end_s - again_s for channel, end_s in known.items()}
        events = transcribe_file(service, path, options, work.owner, known=skipped)
        async for event in await stack.enter_async_context(aclosing(events)):
            if isinstance(event, Progress):
                done_s = event.done_s
                if now() - noted_at >= _PROGRESS_EVERY_S:
                    wanted, noted_at = await thread.retry(store.note_progress, work.id, done_s), now()
            elif isinstance(event, Relabel):
                wanted = await thread.retry(store.relabel, work.id, event)
            elif isinstance(event, Error) and event.code in ("worker_hung", "worker_failed"):
                await thread.retry(store.note_crash, work.id)
                raise Refusal(503, event.code, event.message)
            elif isinstance(event, Error) and event.segment is None:
                warnings.append(event.message)
            elif isinstance(event, Error) and event.code == "model_error" and service.state == "warming":
                # On Ray, every model replica has gone, which says nothing of the segment.
                service.check_ready()
            elif fresh := _past(known.get(event.channel, -1), event):
                fresh = replace(fresh, segment=counts[event.channel])
                counts[event.channel] += 1
                writer = writer_of(service.models, options, fresh)
                wanted = await thread.retry(store.add_segment, work.id, fresh, writer)
            if not wanted:
                return
    await thread.retry(store.complete, work.id, done_s, warnings, writer)
    log.info("job done", extra={"job": work.id, "audio_s": done_s})


def _past(known_s: float, event: Final | Error) -> Final | Error | None:
    """What is not yet stored. A segment straddles `known_s` only if another VAD or release cut it."""
    if (event.end or 0) <= known_s:
        return None
    if isinstance(event, Error) or event.start >= known_s or not event.words:
        return event
    count = count_before(event.words, known_s)
    rest = spelled(event.text, [word.word for word in event.words])[count:]
    return replace(event, start=known_s, words=event.words[count:], text="".join(map("".join, rest)).strip())
