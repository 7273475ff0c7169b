"""`tutti usage`."""

from collections.abc import Sequence
from dataclasses import asdict
from datetime import date
from typing import Annotated

import typer

import tutti
from tutti.formats import json_line, plain
from tutti_server.cli.flags import ServerFlags, with_groups
from tutti_server.cli.screen import Screen


def _day(text: str) -> date:
    try:
        return date.fromisoformat(text)
    except ValueError:
        raise typer.BadParameter(f"{text!r} is not a day; write it as 2026-01-31") from None


Since = Annotated[date | None, typer.Option(parser=_day, metavar="DAY", help="The first day, in UTC.")]
Until = Annotated[date | None, typer.Option(parser=_day, metavar="DAY", help="The last day.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print lines of JSON.")]


@with_groups
def usage(server: ServerFlags, since: Since = None, until: Until = None, as_json: AsJson = False) -> None:
    """Show the seconds of audio that this key's account has used."""
    screen = Screen()

    async def show() -> None:
        used = await tutti.usage(server.url, api_key=server.api_key, since=since, until=until)
        print_usage(screen, [used], as_json=as_json)
        if not used.stored:
            screen.note("this server has no data folder, so it counts only since its start")

    screen.run(show())


def print_usage(screen: Screen, accounts: Sequence[tutti.Usage], *, as_json: bool) -> None:
    if as_json:
        screen.print("".join(json_line(asdict(each)) for each in accounts))
        return
    rows = [("ACCOUNT", "DAY", "MODEL", "KIND", "SECONDS")]
    for each in accounts:
        rows += [(each.account, day.day, day.model, day.kind, f"{day.audio_s:.1f}") for day in each.days]
        rows.append((each.account, "total", "", "", f"{each.audio_s:.1f}"))
    screen.print(table(rows))


def table(rows: Sequence[Sequence[str]]) -> str:
    cells = [[" ".join(plain(str(cell)).split()) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "".join("  ".join(map(str.ljust, row, widths)).rstrip() + "\n" for row in cells)
