"""`tutti jobs`."""

import re
import sys
from collections.abc import Awaitable, Callable, Sequence
from contextlib import aclosing
from dataclasses import asdict
from datetime import datetime
from pathlib import Path, PureWindowsPath
from typing import Annotated, Any, cast, get_args

import typer

import tutti
from tutti.formats import json_line, plain
from tutti.jobs import Job, JobState, ResultFormat
from tutti_server.cli.flags import (
    ChannelNames,
    Chosen,
    Files,
    FormatFlag,
    OutputFormat,
    ServerFlags,
    check_channel_names,
    with_groups,
)
from tutti_server.cli.result_file import ResultFile
from tutti_server.cli.screen import Screen, clock
from tutti_server.cli.targets import STDIN, SUFFIXES, check_folder, find
from tutti_server.session.options import FOR_JOBS

Ids = Annotated[list[str], typer.Argument(metavar="ID...", help="As `submit` and `list` print them.")]

_STEM_CHARS = 50

app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="Leave files with a server, as jobs.")


@app.command()
@with_groups
def submit(
    files: Files,
    server: ServerFlags,
    options: Annotated[Chosen, FOR_JOBS],
    channel_name: ChannelNames = None,
    webhook: Annotated[str | None, typer.Option(metavar="URL", help="Told when each job ends.")] = None,
) -> None:
    """Upload files, and print each job's id."""
    screen, jobs, sources = Screen(), _client(server), find(files).files
    options |= {"channel_name": check_channel_names(channel_name), "webhook": webhook}

    async def upload(source: str) -> None:
        if source == STDIN and (not sys.stdin or sys.stdin.isatty()):
            raise tutti.AudioError("nothing is piped in; pipe a file in, or name one")
        job = await jobs.submit(sys.stdin.buffer if source == STDIN else source, **options)
        screen.print(f"{job.id}\n")

    _each(screen, sources, upload)


@app.command("list")
@with_groups
def list_jobs(
    server: ServerFlags,
    state: Annotated[
        str | None, typer.Option(metavar="|".join(get_args(JobState)), help="Only these.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print each job as a line of JSON.")] = False,
) -> None:
    """List this key's jobs, newest first."""
    screen, jobs = Screen(), _client(server)

    async def show() -> None:
        found = await jobs.list(cast(JobState | None, state))
        screen.print("".join(json_line(asdict(job)) if as_json else _row(job) for job in found))
        if not found:
            screen.note("there are no such jobs" if state else "there are no jobs")

    screen.run(show())


@app.command()
@with_groups
def fetch(
    ids: Ids,
    server: ServerFlags,
    format: FormatFlag = OutputFormat.TEXT,
    output: Annotated[Path | None, typer.Option(metavar="FOLDER", help="Write each result here.")] = None,
) -> None:
    """Wait for jobs to finish, and print their results."""
    screen, jobs = Screen(), _client(server)
    if format is OutputFormat.JSONL:
        raise tutti.OptionError("a job's result has no jsonl form; use --format json")
    if output:
        check_folder(output)
    elif len(ids) > 1 and format is not OutputFormat.JSON:
        raise tutti.OptionError("the results of several jobs cannot share stdout; add --output FOLDER")

    async def download(id: str) -> None:
        job, whole = await _finished(jobs, id, screen)
        text = await jobs.result(job, cast(ResultFormat, format.value))
        text += "\n" * (format is OutputFormat.JSON)
        for warning in job.warnings:
            screen.note(f"{job.name or job.id}: {warning}")
        if output:
            file = ResultFile(output / f"{_stem(job)}{SUFFIXES[format]}")
            file.write(text)
            if whole:
                file.finish()
        else:
            screen.print(text)
        if not whole:
            raise tutti.JobError(
                "the result lacks segments" + (f", so it is in {file.partial}" if output else "")
            )

    _each(screen, ids, download)


@app.command()
@with_groups
def cancel(ids: Ids, server: ServerFlags) -> None:
    """Stop jobs, and remove their audio."""
    screen, jobs = Screen(), _client(server)

    async def stop(id: str) -> None:
        screen.print(_row(await jobs.cancel(id)))

    _each(screen, ids, stop)


@app.command()
@with_groups
def delete(ids: Ids, server: ServerFlags) -> None:
    """Stop jobs, and remove their audio and their transcripts."""
    _each(Screen(), ids, _client(server).delete)


@app.command()
@with_groups
def secret(server: ServerFlags) -> None:
    """Print the secret that this key's webhooks are signed with."""
    screen, jobs = Screen(), _client(server)

    async def show() -> None:
        screen.print(plain(await jobs.webhook_secret()) + "\n")

    screen.run(show())


def _client(server: ServerFlags) -> tutti.Jobs:
    return tutti.Jobs(server.url, api_key=server.api_key)


def _each(screen: Screen, names: Sequence[str], act: Callable[[str], Awaitable[Any]]) -> None:
    """A fault of one file or job stops no other. Any other fault would fail them all alike."""

    async def work() -> None:
        for name in names:
            try:
                await act(name)
            except (tutti.AudioError, tutti.JobError) as error:
                screen.fail(f"{name}: {str(error).removeprefix(f'{name}: ')}")

    screen.run(work())


async def _finished(jobs: tutti.Jobs, id: str, screen: Screen) -> tuple[Job, bool]:
    """The job at its end, and whether every segment was transcribed."""
    job, heard, whole = await jobs.get(id), "", True
    async with aclosing(jobs.events(job)) as events:
        async for event in events:
            match event:
                case Job():
                    job = event
                case tutti.Final():
                    heard = plain(event.text)
                case tutti.Error():
                    whole = False
            screen.lines["job"] = f"{plain(job.name or id)} {_state(job)}", heard
            screen.draw(at_once=False)
    screen.lines.clear()
    return job, whole


def _state(job: Job) -> str:
    return f"running {job.progress:.0%}" if job.state == "running" and job.progress else job.state


def _row(job: Job) -> str:
    notes = [*([job.error["message"]] if job.error else []), *job.warnings]
    if job.webhook:
        notes.append(f"webhook {job.webhook['state']}")
    created = datetime.fromtimestamp(job.created_at).strftime("%Y-%m-%d %H:%M")
    length = clock(job.duration_s) if job.duration_s else "-"
    row = f"{job.id}  {_state(job):12}  {created}  {length:>7}  {job.name or '-'}"
    return plain(f"{row}  ({'; '.join(notes)})" if notes else row) + "\n"


def _stem(job: Job) -> str:
    """A job's name is anyone's text, and several jobs can share it."""
    stem = PureWindowsPath(job.name or "job").stem[:_STEM_CHARS]
    return re.sub(r"[^\w.-]+", "_", f"{stem}-{job.id}").lstrip(".-")
