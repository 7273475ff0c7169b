"""`tutti admin`: what an operator does in the data folder, whether or not a server runs on it."""

import os
import sqlite3
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tutti.errors import OptionError, TuttiError
from tutti.formats import json_line
from tutti_server.cli.screen import Screen
from tutti_server.cli.serve import INSTALL
from tutti_server.cli.usage import AsJson, Since, Until, print_usage, table
from tutti_server.gateway.access.accounts import Ownership, name_of
from tutti_server.gateway.access.keys import Keys
from tutti_server.gateway.server.config import bare_keys
from tutti_server.gateway.server.flags import config_in, data_folder, keys_in
from tutti_server.gateway.settings import Settings

if TYPE_CHECKING:
    from tutti_server.gateway.jobs.owners import Stranded
    from tutti_server.gateway.jobs.store import Store

ConfigFlag = Annotated[Path | None, typer.Option(envvar="TUTTI_CONFIG", help="The server's config file.")]
DataDir = Annotated[
    Path | None, typer.Option(envvar="TUTTI_DATA_DIR", help="By default, as the server would choose it.")
]
Owner = Annotated[str, typer.Argument(metavar="OWNER", help="As `stranded` prints it.")]

_DELETED_AT_ONCE = 100

app = typer.Typer(
    no_args_is_help=True, rich_markup_mode=None, help="Read usage and settle jobs in a server's data folder."
)


@dataclass(frozen=True)
class _Data:
    store: "Store"
    #: By the config file, if it has keys.
    ownership: Ownership | None
    #: The owners that have a key.
    reachable: set[str]

    def stranded(self, name: str | None = None) -> list["Stranded"]:
        """Raises OptionError if a `name` has none."""
        if not self.reachable:
            raise OptionError(
                "the folder does not yet know its keys; give --config, or start the server once"
            )
        jobs = [
            job for job in self.store.owners.stranded(self.ownership) if name in (None, name_of(job.owner))
        ]
        if name is not None and not jobs:
            raise OptionError(f"{name!r} has no stranded jobs; `tutti admin stranded` lists those that have")
        return jobs


@app.command()
def usage(
    config: ConfigFlag = None,
    data_dir: DataDir = None,
    since: Since = None,
    until: Until = None,
    as_json: AsJson = False,
) -> None:
    """Show every account's seconds of audio."""
    with _opened(config, data_dir) as data:
        from tutti_server.gateway.metrics.usage import report_of

        by_owner = defaultdict(list)
        for entry in data.store.usage.read():
            by_owner[entry.owner].append(entry)
    owners = sorted(by_owner.keys() | data.reachable, key=name_of)
    print_usage(Screen(), [report_of(each, by_owner[each], since, until) for each in owners], as_json=as_json)


@app.command()
def stranded(config: ConfigFlag = None, data_dir: DataDir = None, as_json: AsJson = False) -> None:
    """List the jobs that no key can reach."""
    with _opened(config, data_dir) as data:
        screen, jobs = Screen(), [job._replace(owner=name_of(job.owner)) for job in data.stranded()]
    if not jobs:
        screen.note("there are no stranded jobs")
    elif as_json:
        screen.print("".join(json_line(job._asdict()) for job in jobs))
    else:
        rows = [
            (job.owner, job.id, job.state, f"{datetime.fromtimestamp(job.created_at):%F %R}", job.name or "")
            for job in jobs
        ]
        screen.print(table([("OWNER", "JOB", "STATE", "CREATED", "NAME"), *rows]))


@app.command()
def move(
    owner: Owner,
    account: Annotated[str, typer.Argument(metavar="ACCOUNT", help="As `usage` prints it.")],
    config: ConfigFlag = None,
    data_dir: DataDir = None,
) -> None:
    """Hand an owner's stranded jobs to an account."""
    with _opened(config, data_dir) as data:
        jobs, heirs = data.stranded(owner), {name_of(each): each for each in data.reachable}
        if account not in heirs:
            raise OptionError(f"no account {account!r} has a key; choose from {', '.join(sorted(heirs))}")
        count = data.store.owners.hand_over(jobs[0].owner, heirs[account])
    Screen().print(f"moved {count} job(s) to {account}\n")


@app.command()
def delete(owner: Owner, config: ConfigFlag = None, data_dir: DataDir = None) -> None:
    """Delete an owner's stranded jobs, with their audio and transcripts."""
    with _opened(config, data_dir) as data:
        ids = [job.id for job in data.stranded(owner)]
        for at in range(0, len(ids), _DELETED_AT_ONCE):
            data.store.delete(*ids[at : at + _DELETED_AT_ONCE])
    Screen().print(f"deleted {len(ids)} job(s)\n")


@contextmanager
def _opened(config: Path | None, data_dir: Path | None) -> Iterator[_Data]:
    """Without a config file, the keys are those that a server last recorded in the folder."""
    try:
        from tutti_server.gateway.jobs.folder import DATABASE
        from tutti_server.gateway.jobs.store import Store
    except ModuleNotFoundError as error:
        raise TuttiError(f"the server is not installed (no {error.name}); {INSTALL}") from None
    settings = Settings()
    if config:
        flags, accounts = config_in(config.expanduser().absolute())
        settings = Settings(api_key=keys_in("api_key", flags.get("api_key", [])), accounts=accounts)
        data_dir = data_dir or (Path(str(flags["data_dir"])) if "data_dir" in flags else None)
    folder = data_folder(data_dir)
    if not os.path.isfile(folder / DATABASE):
        raise OptionError(f"{folder} has no {DATABASE}; name the server's folder with --data-dir or --config")
    try:
        with closing(Store(folder, settings)) as store:
            # A running server has recorded its own keys, and this shell's may be only a client's.
            if config and not store.owners.is_served():
                in_shell = keys_in("api_key", os.environ.get("TUTTI_API_KEY", "").split())
                settings = replace(settings, api_key=settings.api_key + in_shell)
            settings = replace(settings, api_key=bare_keys(settings.api_key, settings.accounts))
            ownership = Keys(settings).ownership if settings.has_keys else None
            yield _Data(store, ownership, store.owners.reachable(ownership))
    except (sqlite3.Error, OSError) as error:
        raise TuttiError(f"cannot use the data folder {folder}: {error}") from None
