"""A job's transcript as a document, and its progress as server-sent events. Both go a page at a time."""

import asyncio
import json
from collections import Counter
from collections.abc import AsyncIterator
from dataclasses import asdict, replace
from functools import partial
from itertools import groupby, pairwise
from typing import Any

from tutti.events import Final
from tutti.formats import Format, Formatter, joined, json_line, tokens_of, voice_of
from tutti.jobs import Job, ResultFormat
from tutti.scripts import gap_between
from tutti_server.gateway.jobs.queue import JobQueue
from tutti_server.gateway.jobs.store import Segment
from tutti_server.gateway.jobs.store_thread import pages_by_time

_POLL_S = 0.2
#: Proxies close a connection that says nothing.
_QUIET_S = 15
#: A longer pause between two words is no part of anyone's talk time.
_TALK_PAUSE_S = 1.0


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


async def document(
    jobs: JobQueue, job: Job, owner: str, format: ResultFormat, line_chars: int
) -> AsyncIterator[str]:
    pages = partial(pages_by_time, jobs.thread, jobs.store, job.id, owner)
    if format == "jsonl":
        async for page in pages():
            yield "".join(json_line(json.loads(each.event)) for each in page)
        return
    if format != "json":
        formatter = Formatter(
            Format(format),
            job.options.get("channel_name", ()),
            join=True,
            speaker_names=job.speaker_names,
            line_chars=line_chars,
        )
        yield formatter.header
        async for page in pages():
            yield await asyncio.to_thread(_formatted, formatter, page)
        yield formatter.flush()
        return
    yield json.dumps(asdict(job)).removesuffix("}")
    for field in ("text", "translation") if job.options.get("translate") else ("text",):
        yield f', "{field}": "'
        last = ""
        async for page in pages():
            if text := joined(json.loads(each.event).get(field) or "" for each in page):
                yield json.dumps((gap_between(last, text) if last else "") + text)[1:-1]
                last = text
        yield '"'
    yield ', "segments": ['
    gap, talk_ms = "", Counter[tuple[int | None, int | None]]()
    async for page in pages():
        yield gap + ",".join(each.event for each in page)
        gap = ","
        talk_ms.update(await asyncio.to_thread(_talk_ms, page))
    speakers = [
        {"speaker": speaker, "channel": channel, "name": _name_of(job, channel, speaker), "talk_s": ms / 1000}
        for (channel, speaker), ms in talk_ms.items()
        if voice_of(channel, speaker)
    ]
    yield f'], "speakers": {json.dumps(speakers)}}}'


def _talk_ms(page: list[Segment]) -> Counter[tuple[int | None, int | None]]:
    """For each channel and speaker, the time of their words and of the short pauses between those."""
    talk_ms = Counter[tuple[int | None, int | None]]()
    for final in (event for event in map(Segment.parse, page) if isinstance(event, Final)):
        for speaker, run in groupby(tokens_of(final), lambda pair: pair[1]):
            tokens = [token for token, _ in run]
            pauses = (after.start - before.end for before, after in pairwise(tokens))
            silence_s = sum(pause for pause in pauses if pause > _TALK_PAUSE_S)
            talk_ms[final.channel, speaker] += round(1000 * (tokens[-1].end - tokens[0].start - silence_s))
    return talk_ms


def _name_of(job: Job, channel: int | None, speaker: int | None) -> str | None:
    sides = dict(enumerate(job.options.get("channel_name", ())))
    side = sides.get(channel) if channel is not None and speaker is None else None
    return job.speaker_names.get(voice_of(channel, speaker), side)


def _formatted(formatter: Formatter, page: list[Segment]) -> str:
    events = map(Segment.parse, page)
    text = "".join(formatter.add(event) for event in events if isinstance(event, Final))
    return text + formatter.flush(page[-1].start_s)
