"""`tutti transcribe`: replay at full speed, to a server inside this process."""

from contextlib import AbstractContextManager, nullcontext
from typing import Annotated

import typer

from tutti.errors import TuttiError
from tutti_server.cli.flags import ChannelNames, Chosen, Files, OutputFlags, with_groups
from tutti_server.cli.player import Player
from tutti_server.cli.screen import Screen
from tutti_server.cli.serve import INSTALL
from tutti_server.session.options import FILE_DEFAULTS, Scope


@with_groups
def transcribe(
    files: Files,
    output: OutputFlags,
    options: Annotated[Chosen, Scope.SPEECH],
    channels: Annotated[Chosen, Scope.CHANNELS],
    channel_name: ChannelNames = None,
    model: Annotated[
        list[str] | None, typer.Option(help="A Hugging Face id, a folder, or module:Class. Repeatable.")
    ] = None,
    device: Annotated[str, typer.Option(help="auto, cpu or cuda.")] = "auto",
) -> None:
    """Transcribe files here, with no server to start."""
    screen = Screen()
    player = Player(files, output, channels, channel_name, screen)
    # The model takes a while to load, so a wrong file is named first.
    player.drop_unreadable()
    with _server(",".join(model or ()), device) if player.waiting else nullcontext("") as url:
        screen.run(player.play(url, FILE_DEFAULTS | options | {"partial_ms": 0, "api_key": ""}))


def _server(model: str, device: str) -> AbstractContextManager[str]:
    try:
        from tutti_server.gateway.server.runner import embedded
        from tutti_server.gateway.settings import Settings
    except ModuleNotFoundError as error:
        way_out = f"{INSTALL}; or use `tutti replay` with a server"
        raise TuttiError(f"the server is not installed (no {error.name}); {way_out}") from None
    return embedded(Settings(model=model or Settings.model, device=device))
