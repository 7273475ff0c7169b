"""Files as jobs: the server keeps the upload and works through it, whether or not the caller stays."""

import asyncio
import json
import os
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import ExitStack, aclosing
from dataclasses import dataclass, field, fields
from typing import IO, Any, Literal, cast
from urllib.parse import quote

from tutti.connection import DEFAULT_URL
from tutti.errors import AudioError, BusyError, OptionError, TuttiError, UnreachableError
from tutti.events import Error, Final, from_wire
from tutti.formats import plain
from tutti.http import HttpRoute

JobState = Literal["queued", "running", "done", "failed", "cancelled"]
ResultFormat = Literal["json", "jsonl", "text", "paragraphs", "srt", "vtt"]
JobFile = str | os.PathLike[str] | IO[bytes] | bytes

#: The warning for a file that gives no text.
NO_SPEECH = "no speech was found"

#: The server may first have to fetch or convert a day of audio.
_AUDIO_TIMEOUT_S = 1800
_READ_BYTES = 2**20


class JobError(TuttiError):
    """The job is unknown, unfinished, failed or cancelled, or the server cannot keep it."""


@dataclass(frozen=True, kw_only=True)
class Job:
    """A job as it stood at one moment. Times that end in `_at` are Unix seconds."""

    id: str
    state: JobState
    name: str | None
    model: str
    options: dict[str, Any]
    #: While queued; 1 is next.
    position: int | None
    #: From 0 to 1; None while the file's length is not known.
    progress: float | None
    done_s: float
    duration_s: float | None
    created_at: float
    finished_at: float | None
    expires_at: float | None
    #: Why it failed, as `code` and `message`.
    error: dict[str, str] | None
    #: What the transcript lacks, or what holds the job up.
    warnings: list[str]
    #: How its delivery stands, as `host`, `state`, `attempts`, `next_at` and `error`.
    webhook: dict[str, Any] | None
    #: By the speaker's number; with split channels, by the channel's, or by "CHANNEL:SPEAKER".
    speaker_names: dict[str, str] = field(default_factory=dict)
    #: Goes up with each correction, and each change of a name.
    revision: int = 0
    #: Only from a search: the first places of the phrase, as `segment`, `channel`, `start` and `text`.
    matches: list[dict[str, Any]] | None = None
    match_count: int | None = None

    @property
    def finished(self) -> bool:
        return self.state not in ("queued", "running")


class Jobs:
    """The jobs of one account on one server. Every call raises TuttiError.

    `events` and `wait` outlast a dropped connection or a restart of up to `reconnect_s`.
    """

    def __init__(
        self, url: str = DEFAULT_URL, *, api_key: str | None = None, reconnect_s: float = 120
    ) -> None:
        self._server, self._reconnect_s = HttpRoute(url, api_key, "/v1/jobs", JobError), reconnect_s

    async def submit(self, file: JobFile | None = None, *, url: str | None = None, **options: Any) -> Job:
        """Upload a path, a binary file or a file's bytes a little at a time, or have `url` fetched."""
        if url is not None and file is None:
            # In a form, since the URL may hold a signature and proxies log queries.
            form = {"url": (None, url)}
            return await self._job("POST", "", params=options, files=form, timeout=_AUDIO_TIMEOUT_S)
        if url is not None or file is None:
            raise OptionError("give either a file or a url")
        with ExitStack() as stack:
            headers = {}
            if isinstance(file, str | os.PathLike):
                name = os.fsencode(os.path.basename(file)).decode(errors="replace")
                options.setdefault("name", name)
                try:
                    file = stack.enter_context(open(file, "rb"))
                except OSError as error:
                    raise AudioError(f"{file}: {error.strerror}; check the path") from None
                # With the size stated, the server claims the space at once. A pipe has none.
                if size := os.fstat(file.fileno()).st_size:
                    headers["Content-Length"] = str(size)
            content = file if isinstance(file, bytes) else _chunks(file)
            return await self._job("POST", "", params=options, content=content, headers=headers)

    async def get(self, job: Job | str) -> Job:
        return await self._job("GET", _path(job))

    async def list(self, state: JobState | None = None, *, search: str | None = None) -> list[Job]:
        """Newest first. With `search`, those that have that phrase in their words or their name."""
        jobs: list[Job] = []
        after = None
        while True:
            query = {"state": state, "search": search, "after": after}
            page = self._server.json(await self._text("GET", "", params=query))
            jobs += map(_job_of, page["jobs"])
            if not (after := page["next"]):
                return jobs

    async def cancel(self, job: Job | str) -> Job:
        """Stop the work. Its finals so far stay in `events`."""
        return await self._job("POST", _path(job) + "/cancel")

    async def delete(self, job: Job | str) -> None:
        """Stop the work, and remove the audio and the transcript."""
        await self._text("DELETE", _path(job))

    async def result(
        self,
        job: Job | str,
        format: ResultFormat = "text",
        *,
        line_chars: int | None = None,
        speaker_names: Mapping[Any, str] | None = None,
    ) -> str:
        """The whole transcript of a job that is done. `speaker_names` hold for this document alone."""
        names = [f"{voice}={name}" for voice, name in (speaker_names or {}).items()]
        query = {"format": format, "line_chars": line_chars, "speaker_name": names}
        return await self._text("GET", _path(job) + "/result", params=query)

    async def audio(self, job: Job | str, *, format: Literal["mp3"] | None = None) -> AsyncGenerator[bytes]:
        """The kept audio, in pieces: the file itself, or an MP3 if a browser needs one."""
        path, query = _path(job) + "/audio", {"format": format}
        async with self._server.request("GET", path, query, timeout=_AUDIO_TIMEOUT_S) as response:
            async for data in response.aiter_bytes():
                yield data

    async def edit(
        self,
        job: Job | str,
        *,
        name: str | None = None,
        speaker_names: Mapping[Any, str | None] | None = None,
        revision: int | None = None,
    ) -> Job:
        """Rename the job, or name some of its speakers. An empty name removes one.

        With the job's `revision` as last seen, a name that has changed since raises JobError `conflict`.
        """
        change = {"name": name, "speaker_names": speaker_names and dict(speaker_names), "revision": revision}
        return await self._job("PATCH", _path(job), **_as_json(change))

    async def correct(
        self,
        job: Job | str,
        segment: int,
        *,
        channel: int | None = None,
        text: str | None = None,
        speaker: int | None = None,
        words: tuple[int, int] | None = None,
        revision: int | None = None,
    ) -> Final:
        """Change a segment's text or its speaker, or only those of its `words` from one index up to another.

        With the job's `revision` as last seen, a segment that has changed since raises JobError `conflict`.
        """
        return await self._change(
            job, segment, channel, text=text, speaker=speaker, words=words, revision=revision
        )

    async def restore(
        self, job: Job | str, segment: int, *, channel: int | None = None, revision: int | None = None
    ) -> Final:
        """Undo every correction of a segment."""
        return await self._change(job, segment, channel, restore=True, revision=revision)

    async def webhook_secret(self) -> str:
        """What this account's webhooks are signed with, for a Standard Webhooks library."""
        return str(self._server.json(await self._text("GET", "/webhook-secret"))["secret"])

    async def wait(self, job: Job | str) -> Job:
        """The job once it is done. Raises JobError if it fails or is cancelled."""
        async with aclosing(self.events(job)) as events:
            last = await anext(each async for each in events if isinstance(each, Job) and each.finished)
        if last.error:
            raise JobError(plain(last.error["message"]), last.error["code"])
        if last.state != "done":
            raise JobError(f"job {last.id} was cancelled", "cancelled")
        return last

    async def events(self, job: Job | str) -> AsyncGenerator[Final | Error | Job]:
        """Each final once, from the first, and the Job whenever it changes. The finished Job is last."""
        now, last_id, give_up_at = asyncio.get_running_loop().time, "0", 0.0
        while True:
            try:
                headers = {"Last-Event-ID": last_id}
                async with self._server.request("GET", _path(job) + "/events", headers=headers) as response:
                    async for id, wire in self._server.events(response):
                        last_id, give_up_at = id or last_id, now() + self._reconnect_s
                        if wire["type"] in ("progress", "done"):
                            yield _job_of(wire)
                        elif isinstance(event := from_wire(wire), Final | Error):
                            yield event
                        if wire["type"] == "done":
                            return
                raise UnreachableError(f"{self._server.http} stopped before the job's end; follow it again")
            except (UnreachableError, BusyError):
                if now() >= give_up_at:
                    raise
            await asyncio.sleep(0.5)

    async def _change(self, job: Job | str, segment: int, channel: int | None, **change: object) -> Final:
        path = f"{_path(job)}/segments{_path(str(segment))}"
        text = await self._text("PATCH", path, params={"channel": channel}, **_as_json(change))
        return cast(Final, from_wire(self._server.json(text)))

    async def _job(self, method: str, path: str, **more: Any) -> Job:
        return _job_of(self._server.json(await self._text(method, path, **more)))

    async def _text(self, method: str, path: str, **more: Any) -> str:
        async with self._server.request(method, path, **more) as response:
            return (await response.aread()).decode(errors="replace")


def _job_of(wire: dict[str, Any]) -> Job:
    return Job(**{each.name: wire[each.name] for each in fields(Job) if each.name in wire})


def _as_json(change: Mapping[str, object]) -> dict[str, Any]:
    content = json.dumps({name: value for name, value in change.items() if value is not None})
    return {"content": content, "headers": {"Content-Type": "application/json"}}


def _path(job: Job | str) -> str:
    return "/" + quote(job.id if isinstance(job, Job) else job or " ", safe="")


async def _chunks(file: IO[bytes]) -> AsyncIterator[bytes]:
    while data := await asyncio.to_thread(file.read, _READ_BYTES):
        if isinstance(data, str):
            raise AudioError("the file is open as text; open it with mode 'rb'")
        yield data
