"""`tutti jobs`."""

import re
import sys
from collections.abc import Awaitable, Callable, Sequence
from contextlib import ExitStack, aclosing
from dataclasses import asdict
from datetime import datetime
from pathlib import Path, PureWindowsPath
from typing import Annotated, Any, cast, get_args

import typer

import tutti
from tutti.formats import json_line, plain
from tutti.jobs import Job, JobState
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

Id = Annotated[str, typer.Argument(metavar="ID", help="As `submit` and `list` print it.")]
Segment = Annotated[int, typer.Argument(metavar="SEGMENT", min=0, help="As `list --search` prints it.")]
Channel = Annotated[int | None, typer.Option(help="The segment's channel, if they were split.")]
Revision = Annotated[int | None, typer.Option(help="Fail if it was changed after this revision of the job.")]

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
    """Upload files, and print each job's id. The server itself fetches an http:// or https:// URL."""
    screen, jobs, sources = Screen(), _client(server), find(files).files
    options |= {"channel_name": check_channel_names(channel_name), "webhook": webhook}

    async def upload(source: str) -> None:
        if source == STDIN and (not sys.stdin or sys.stdin.isatty()):
            raise tutti.AudioError("nothing is piped in; pipe a file in, or name one")
        if source.lower().startswith(("http://", "https://")):
            job = await jobs.submit(url=source, **options)
        else:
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
    search: Annotated[
        str | None, typer.Option(metavar="PHRASE", help="Only those with this in their words or their name.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print each job as a line of JSON.")] = False,
) -> None:
    """List this account's jobs, newest first."""
    screen, jobs = Screen(), _client(server)

    async def show() -> None:
        found = await jobs.list(cast(JobState | None, state), search=search)
        screen.print(
            "".join(json_line(asdict(job)) if as_json else _row(job) + _matches(job) for job in found)
        )
        if not found:
            screen.note("there are no such jobs" if state or search else "there are no jobs")

    screen.run(show())


@app.command()
@with_groups
def fetch(
    ids: Ids,
    server: ServerFlags,
    format: FormatFlag = OutputFormat.TEXT,
    output: Annotated[Path | None, typer.Option(metavar="FOLDER", help="Write each result here.")] = None,
    line_chars: Annotated[
        int | None, typer.Option(help="The length of a subtitle's line; 42 by default.")
    ] = None,
) -> None:
    """Wait for jobs to finish, and print their results."""
    screen, jobs = Screen(), _client(server)
    if output:
        check_folder(output)
    elif len(ids) > 1 and format is not OutputFormat.JSON:
        raise tutti.OptionError("the results of several jobs cannot share stdout; add --output FOLDER")

    async def download(id: str) -> None:
        job, whole = await _finished(jobs, id, screen)
        text = await jobs.result(job, format.value, line_chars=line_chars)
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
def audio(
    id: Id,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A new file. One named .mp3 gets MP3.")],
    server: ServerFlags,
) -> None:
    """Save the audio of a job that was submitted with --keep-audio."""
    pieces = _client(server).audio(id, format="mp3" if file.suffix.lower() == ".mp3" else None)

    async def save() -> None:
        try:
            with file.open("xb") as saved, ExitStack() as unfinished:
                unfinished.callback(file.unlink)
                async for data in pieces:
                    saved.write(data)
                saved.flush()
                unfinished.pop_all()
        except OSError as error:
            raise tutti.OptionError(f"{file}: {error.strerror}; name another file") from None

    Screen().run(save())


@app.command()
@with_groups
def edit(
    id: Id,
    server: ServerFlags,
    name: Annotated[str | None, typer.Option(help="The job's new name.")] = None,
    speaker_name: Annotated[
        list[str] | None, typer.Option(metavar="SPEAKER=NAME", help="Such as 0=Doctor. Repeatable.")
    ] = None,
    revision: Revision = None,
) -> None:
    """Rename a job, or name its speakers."""
    screen, jobs = Screen(), _client(server)
    if (name is None and not speaker_name) or not all("=" in each for each in speaker_name or ()):
        raise tutti.OptionError("give --name NAME, or --speaker-name SPEAKER=NAME such as 0=Doctor")
    names = dict(each.partition("=")[::2] for each in speaker_name or ())

    async def change() -> None:
        screen.print(_row(await jobs.edit(id, name=name, speaker_names=names, revision=revision)))

    screen.run(change())


@app.command()
@with_groups
def correct(
    id: Id,
    segment: Segment,
    server: ServerFlags,
    text: Annotated[str | None, typer.Option(help="What was said.")] = None,
    speaker: Annotated[int | None, typer.Option(help="Who said it, by number.")] = None,
    words: Annotated[
        tuple[int, int] | None, typer.Option(metavar="FIRST END", help="Only these words, counted from 0.")
    ] = None,
    channel: Channel = None,
    revision: Revision = None,
) -> None:
    """Correct a segment of a finished job, and print its text."""
    _show_text(
        _client(server).correct(
            id, segment, channel=channel, text=text, speaker=speaker, words=words, revision=revision
        )
    )


@app.command()
@with_groups
def restore(
    id: Id, segment: Segment, server: ServerFlags, channel: Channel = None, revision: Revision = None
) -> None:
    """Undo a segment's corrections, and print its text."""
    _show_text(_client(server).restore(id, segment, channel=channel, revision=revision))


@app.command()
@with_groups
def cancel(ids: Ids, server: ServerFlags) -> None:
    """Stop jobs, and remove their audio unless it is kept."""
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
    """Print the secret that this account's webhooks are signed with."""
    screen, jobs = Screen(), _client(server)

    async def show() -> None:
        screen.print(plain(await jobs.webhook_secret()) + "\n")

    screen.run(show())


def _client(server: ServerFlags) -> tutti.Jobs:
    return tutti.Jobs(server.url, api_key=server.api_key)


def _show_text(change: Awaitable[tutti.Final]) -> None:
    screen = Screen()

    async def show() -> None:
        screen.print(plain((await change).text) + "\n")

    screen.run(show())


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
    if job.state == "queued" and job.warnings:
        screen.note(f"{job.name or job.id}: {job.warnings[0]}")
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


def _matches(job: Job) -> str:
    lines = []
    for match in job.matches or ():
        channel = "" if match["channel"] is None else f", channel {match['channel']}"
        lines.append(
            f"{clock(match['start']):>8}  segment {match['segment']}{channel}: {plain(match['text'])}"
        )
    if more := (job.match_count or 0) - len(lines):
        lines.append(f"{'':8}  and {more} more")
    return "".join(f"{line}\n" for line in lines)


def _stem(job: Job) -> str:
    """A job's name is anyone's text, and several jobs can share it."""
    stem = PureWindowsPath(job.name or "job").stem[:_STEM_CHARS]
    return re.sub(r"[^\w.-]+", "_", f"{stem}-{job.id}").lstrip(".-")
