"""The flags that the client commands share, in groups."""

import inspect
from collections.abc import Callable, Container
from dataclasses import dataclass
from enum import StrEnum
from functools import wraps
from pathlib import Path
from types import GenericAlias
from typing import Annotated, Any, get_args

import typer

from tutti.connection import DEFAULT_URL
from tutti.errors import OptionError
from tutti.formats import Format, Formatter
from tutti_server.session.options import Option, Scope, table


class OutputFormat(StrEnum):
    TEXT = "text"
    PARAGRAPHS = "paragraphs"
    JSON = "json"
    JSONL = "jsonl"
    SRT = "srt"
    VTT = "vtt"


Files = Annotated[
    list[str], typer.Argument(metavar="FILE...", help="Audio or video files, or folders; - is stdin.")
]
FormatFlag = Annotated[
    OutputFormat, typer.Option("--format", case_sensitive=False, help="How results are written.")
]


#: Annotated with a Scope: those of its options that the user set. The server chooses the rest.
Chosen = dict[str, Any]
ChannelNames = Annotated[
    list[str] | None, typer.Option(help="A label for each channel in turn; implies --split-channels.")
]


@dataclass(frozen=True)
class ServerFlags:
    url: Annotated[str, typer.Option(help="The server.")] = DEFAULT_URL
    api_key: Annotated[str | None, typer.Option(help="By default, TUTTI_API_KEY.")] = None


@dataclass(frozen=True)
class OutputFlags:
    format: FormatFlag = OutputFormat.TEXT
    output: Annotated[Path | None, typer.Option(metavar="FOLDER", help="Write each file's result here.")] = (
        None
    )
    skip_done: Annotated[
        bool, typer.Option("--skip-done", help="Leave out files whose result is in --output.")
    ] = False


def check_channel_names(names: list[str] | None) -> list[str]:
    try:
        Formatter(Format.TEXT, names or ())
    except ValueError as error:
        raise OptionError(str(error)) from None
    return names or []


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """For Typer: a parameter that is `Chosen`, or a dataclass above, becomes a flag for each part."""
    own = inspect.signature(command).parameters
    groups = {name: flags for name, each in own.items() if (flags := _flags_of(each.annotation, own))}
    flat = [flag.replace(kind=flag.KEYWORD_ONLY) for name in own for flag in groups.get(name, [own[name]])]

    @wraps(command)
    def run(**given: Any) -> None:
        for name, flags in groups.items():
            values = ((flag, given.pop(flag.name)) for flag in flags)
            chosen = {flag.name: value for flag, value in values if value != flag.default}
            given[name] = own[name].annotation(**chosen)
        command(**given)

    run.__dict__["__signature__"] = inspect.Signature(flat)
    run.__annotations__ = {flag.name: flag.annotation for flag in flat}
    return run


def _flags_of(group: Any, taken: Container[str]) -> list[inspect.Parameter]:
    match get_args(group):
        case (_, Scope() as scope):
            return [_flag(option) for name, option in table(scope).items() if name not in taken]
    return list(inspect.signature(group).parameters.values()) if group in (ServerFlags, OutputFlags) else []


def _flag(option: Option) -> inspect.Parameter:
    kind: Any = GenericAlias(list, option.kind) if option.repeats else option.kind
    is_switch = kind is bool
    # Given no name, Typer adds a --no- form, which only a switch that is on by default needs.
    names = [] if option.default is True else [f"--{option.name.replace('_', '-')}"]
    help = option.help + " Repeatable." * option.repeats
    flag = typer.Option(*names, help=help, metavar="|".join(option.choices) or None)
    return inspect.Parameter(
        option.name,
        inspect.Parameter.KEYWORD_ONLY,
        default=option.default if is_switch else None,
        annotation=Annotated[kind if is_switch else kind | None, flag],
    )
