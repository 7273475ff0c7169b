"""The flags that the client commands share, in groups."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, fields, is_dataclass
from enum import StrEnum
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer

from tutti.connection import DEFAULT_URL
from tutti.errors import OptionError
from tutti.formats import Format, Formatter

#: A file has no reason to hurry. As for jobs, whose constant needs the server's packages.
FILE_DEFAULTS = {"endpoint_ms": 1500}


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


def _switch(name: str, meaning: str) -> Any:
    return typer.Option(f"--{name}", help=meaning)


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
    skip_done: Annotated[bool, _switch("skip-done", "Leave out files whose result is in --output.")] = False


@dataclass(frozen=True)
class SpeechFlags:
    language: Annotated[str | None, typer.Option(help="A code such as en; by default it is detected.")] = None
    hint: Annotated[list[str] | None, typer.Option(help="A word or phrase to favour; repeatable.")] = None
    expect: Annotated[
        str | None, typer.Option(metavar="digits|letters", help="What is being dictated; needs --language.")
    ] = None
    numerals: Annotated[bool, _switch("numerals", "Write numbers, dates and money in one form.")] = False
    redact: Annotated[str | None, typer.Option(metavar="numbers", help="Write each number as [number].")] = (
        None
    )
    fillers: Annotated[bool, typer.Option(help='Keep "um" and "uh".')] = True
    speakers: Annotated[bool, _switch("speakers", "Label who speaks.")] = False
    max_speakers: Annotated[int | None, typer.Option(help="The most voices to tell apart.")] = None
    endpoint_ms: Annotated[int | None, typer.Option(help="The pause that ends a segment.")] = None
    max_segment_s: Annotated[float | None, typer.Option(help="The longest segment.")] = None


@dataclass(frozen=True)
class LiveFlags:
    partial_ms: Annotated[int | None, typer.Option(help="The gap between partials; 0 turns them off.")] = None
    turns: Annotated[bool, _switch("turns", "Write whole turns, in place of segments.")] = False
    turn_max_ms: Annotated[int | None, typer.Option(help="The longest pause inside a turn.")] = None


@dataclass(frozen=True)
class ChannelFlags:
    split_channels: Annotated[bool, _switch("split-channels", "Transcribe each channel by itself.")] = False
    channel_name: Annotated[
        list[str] | None, typer.Option(help="A label for each channel in turn; implies --split-channels.")
    ] = None
    track: Annotated[int | None, typer.Option(min=0, help="Which audio track, from 0.")] = None

    def __post_init__(self) -> None:
        try:
            Formatter(Format.TEXT, self.channel_name or ())
        except ValueError as error:
            raise OptionError(str(error)) from None

    @property
    def split(self) -> bool:
        return self.split_channels or bool(self.channel_name)


def options_of(*groups: SpeechFlags | LiveFlags | ChannelFlags) -> dict[str, Any]:
    """The options that the user set. The rest are the server's to choose."""
    values = ((field, getattr(group, field.name)) for group in groups for field in fields(group))
    return {field.name: value for field, value in values if value != field.default}


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """For Typer: each parameter that is a dataclass becomes a flag for each of its fields."""
    own = inspect.signature(command).parameters
    groups: dict[str, Any] = {
        name: each.annotation for name, each in own.items() if is_dataclass(each.annotation)
    }
    flat = [
        flag.replace(kind=flag.KEYWORD_ONLY)
        for name, each in own.items()
        for flag in (inspect.signature(groups[name]).parameters.values() if name in groups else [each])
    ]

    @wraps(command)
    def run(**flags: Any) -> None:
        grouped = {
            name: group(**{field.name: flags.pop(field.name) for field in fields(group)})
            for name, group in groups.items()
        }
        command(**flags, **grouped)

    run.__dict__["__signature__"] = inspect.Signature(flat)
    run.__annotations__ = {flag.name: flag.annotation for flag in flat}
    return run
