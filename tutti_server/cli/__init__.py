"""The `tutti` command."""

import sys
from importlib.metadata import version
from typing import Annotated

import typer

from tutti.errors import TuttiError
from tutti_server.cli import admin, bench, jobs, mic, replay, serve, transcribe, usage

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (serve.serve, replay.replay, transcribe.transcribe, mic.mic, bench.bench, usage.usage):
    app.command()(command)
app.add_typer(jobs.app, name="jobs")
app.add_typer(admin.app, name="admin")


def _show_version(asked: bool) -> None:
    if asked:
        print(version("tutti-asr"))
        raise typer.Exit


@app.callback()
def tutti(
    _: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Live speech recognition for many streams on one machine."""


def main() -> None:
    try:
        app(prog_name="tutti")
    except TuttiError as error:
        sys.exit(f"tutti: {error}")
