"""What the caller's account has used."""

from dataclasses import dataclass, fields
from datetime import date

from tutti.connection import DEFAULT_URL
from tutti.errors import UnreachableError
from tutti.http import HttpRoute


@dataclass(frozen=True)
class UsageDay:
    """The audio of one day, model and kind."""

    #: In UTC, as 2026-01-31.
    day: str
    model: str
    #: "stream", "file" or "job".
    kind: str
    audio_s: float


@dataclass(frozen=True)
class Usage:
    account: str
    #: The sum of `days`.
    audio_s: float
    #: Oldest first.
    days: list[UsageDay]
    #: False where the server has no data folder, and so counts only since its start.
    stored: bool


async def usage(
    url: str = DEFAULT_URL,
    *,
    api_key: str | None = None,
    since: date | str | None = None,
    until: date | str | None = None,
) -> Usage:
    """The usage of the key's account, from the day `since` through the day `until`. Raises TuttiError."""
    route = HttpRoute(url, api_key, "/v1/usage")
    async with route.request("GET", "", {"since": since, "until": until}) as response:
        wire = route.json((await response.aread()).decode(errors="replace"))
    try:
        days = [UsageDay(*(day[each.name] for each in fields(UsageDay))) for day in wire["days"]]
        return Usage(wire["account"], wire["audio_s"], days, wire["stored"])
    except (KeyError, TypeError):
        raise UnreachableError(f"{route.http} does not speak Tutti's protocol; check the URL") from None
