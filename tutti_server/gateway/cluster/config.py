"""What a Serve config file names: `tutti_server.gateway.cluster.config:build`."""

from typing import Any

import typer
from ray import serve

from tutti_server.gateway.cluster.application import application
from tutti_server.gateway.server.flags import read_flags
from tutti_server.gateway.settings import StartError


def build(args: dict[str, Any]) -> serve.Application:
    """`args` are the flags of `tutti serve`, and are checked as they are."""
    words = ["--ray"]
    for name, value in args.items():
        flag = "--" + name.replace("_", "-")
        for each in value if isinstance(value, list) else [value]:
            if each is not None and each is not False:
                words.append(flag if each is True else f"{flag}={each}")
    command = typer.Typer(add_completion=False)
    command.command()(read_flags)
    try:
        settings, plan = command(words, standalone_mode=False)
    except typer.TyperException as error:
        raise StartError(f"in the config file's args: {error.format_message()}") from None
    return application(settings, plan)
