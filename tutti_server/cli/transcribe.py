"""`tutti transcribe`: replay at full speed, to a server inside this process."""

import os
from typing import Annotated, Any

import typer

from tutti.errors import AudioError, TuttiError
from tutti.formats import Format
from tutti_server.cli import replay
from tutti_server.cli.output import Screen, plan


def transcribe(
    files: replay.Files,
    format: replay.FormatFlag = Format.TEXT,
    output: replay.Output = None,
    model: Annotated[str | None, typer.Option(help="A Hugging Face id, a folder, or module:Class.")] = None,
    device: Annotated[str, typer.Option(help="auto, cpu or cuda.")] = "auto",
    language: replay.Language = None,
    hint: replay.Hints = None,
    split_channels: replay.SplitChannels = False,
    endpoint_ms: replay.EndpointMs = None,
) -> None:
    """Transcribe files here, with no server to start."""
    screen, recordings = Screen(), []
    # The model takes a while to load, so a wrong file is named first.
    for recording in map(replay.Recording, plan(files, format, output)):
        try:
            recording.open(split_channels)
        except AudioError as error:
            screen.fail(str(error))
            continue
        if os.path.isfile(recording.target.source):
            recording.close()
        recordings.append(recording)
    if not recordings:
        raise typer.Exit(1)
    try:
        from tutti_server.gateway.server.runner import embedded
        from tutti_server.gateway.settings import Settings
    except ModuleNotFoundError as error:
        way_out = 'run `pip install ".[server]"` in the clone, or use `tutti replay` with a server'
        raise TuttiError(f"the server is not installed (no {error.name}); {way_out}") from None
    options: dict[str, Any] = {
        "language": language,
        "hint": hint,
        "split_channels": split_channels,
        "endpoint_ms": endpoint_ms,
        "partial_ms": 0,
        "api_key": "",
    }
    with embedded(Settings(model=model or Settings.model, device=device)) as url:
        screen.run(replay.Player(url, options, screen).play(recordings))
