"""`tutti replay`."""

import math
from typing import Annotated

import typer

import tutti
from tutti_server.cli.flags import ChannelNames, Chosen, Files, OutputFlags, ServerFlags, with_groups
from tutti_server.cli.player import Player
from tutti_server.cli.screen import Screen
from tutti_server.session.options import FILE_DEFAULTS, Scope


@with_groups
def replay(
    files: Files,
    server: ServerFlags,
    output: OutputFlags,
    options: Annotated[Chosen, Scope.SPEECH | Scope.LIVE],
    channels: Annotated[Chosen, Scope.CHANNELS],
    channel_name: ChannelNames = None,
    speed: Annotated[
        str, typer.Option(metavar="1|max|N", help="Real pace, full speed, or N times real.")
    ] = "1",
) -> None:
    """Stream files to a server, as if they were spoken now."""
    options |= {"speed": _speed(speed), "api_key": server.api_key}
    # The URL can hold options too.
    if options["speed"] is None and "turns" not in options and "endpoint_ms=" not in server.url:
        options = FILE_DEFAULTS | options
    screen = Screen()
    screen.run(Player(files, output, channels, channel_name, screen).play(server.url, options))


def _speed(text: str) -> float | None:
    if text.strip().lower() == "max":
        return None
    try:
        speed = float(text.lower().removesuffix("x"))
    except ValueError:
        speed = 0
    if not 0 < speed < math.inf:
        raise tutti.OptionError(f"--speed {text!r} is not valid; use 1, max, or a number above 0")
    return speed
