"""surface.txt is a snapshot of what programs may rely on. `python -m tests.test_surface` writes it again.

A line reads `owner: name (details)`. One that the release being made adds starts with `+`. One that it
removes or changes stays, after a `-`, and that release's section of CHANGELOG.md must mention its name.
The marks are cleared when the version changes. So the check needs no git history.
"""

import asyncio
import inspect
import re
import tempfile
import tomllib
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import get_args

from typer.main import get_command

import tutti
from tests.fakes import pcm, say
from tests.servers import ROOT, local_server
from tests.wire import exchange
from tutti.audio import read_audio
from tutti.events import from_wire
from tutti_server.cli import app as commands
from tutti_server.gateway.app import create_app
from tutti_server.gateway.service import Service
from tutti_server.gateway.settings import Settings
from tutti_server.gateway.streams.inbox import Control
from tutti_server.session.options import Encoding, Options

SNAPSHOT = Path(__file__).with_name("surface.txt")
VERSION = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]


def described(owner, name, thing):
    yield f"{owner}: {name}"
    path = f"{owner}.{name}"
    if inspect.isfunction(thing):
        for place, each in enumerate(inspect.signature(thing).parameters.values()):
            kind = f"argument {place}" if each.kind < each.VAR_POSITIONAL else each.kind.description
            default = "" if each.default is each.empty else f", by default {each.default!r}"
            if each.name != "self":
                yield f"{path}: {each.name} ({kind}{default})"
    elif is_dataclass(thing):
        yield from (f"{path}: {field.name}" for field in fields(thing))
        if hasattr(thing, "type"):
            yield f"event: {thing.type} ({name})"
    elif inspect.isclass(thing) and issubclass(thing, Exception):
        yield f"{owner}: {name} (a {thing.__base__.__name__})"
    elif inspect.isclass(thing):
        for member, value in vars(thing).items():
            if not member.startswith("_") or (member == "__init__" and name == "Jobs"):
                yield from described(path, member, value)


def python_names():
    for module in (tutti, tutti.sync):
        for name in module.__all__:
            yield from described(module.__name__, name, getattr(module, name))
    yield from described("tutti.audio", "read_audio", read_audio)


def flags(group, path="tutti"):
    for name, command in getattr(group, "commands", {}).items():
        yield from flags(command, f"{path} {name}")
        for each in command.params:
            yield from (f"{path} {name}: {word}" for word in [*each.opts, each.envvar] if word)


def routes(app):
    for path, methods in app.openapi()["paths"].items():
        yield from (f"{method.upper()}: {path}" for method in methods)
    for name in ("stream_route", "listen_live", "listen_flux", "realtime"):
        yield f"WebSocket: {app.url_path_for(name)}"


async def surface(folder):
    async with local_server(data_dir=folder) as server:
        events = map(from_wire, await exchange(server, ['{"type":"configure"}', pcm(say([1, 1.0]))]))
        status, metrics = await server.status(), (await server.get("/metrics")).text
    return {
        *python_names(),
        *(f"tutti.{type(each).__name__}: {name}" for each in events for name in getattr(each, "options", ())),
        *flags(get_command(commands)),
        *routes(create_app(Service(Settings()))),
        *(f"option: {field.name}" for field in fields(Options)),
        *(f"encoding: {name}" for name in get_args(Encoding)),
        *(f"control: {name}" for name in Control),
        *(f"status: {name}" for name in status),
        *(
            f"metric: {name} ({kind})"
            for name, kind in re.findall(r"^# TYPE (tutti_\w+) (\w+)", metrics, re.MULTILINE)
            if not name.endswith("_created")
        ),
    }


def rewritten(snapshot, now, version):
    """The snapshot of `now`, marked against the release before `version`."""
    title, *lines = snapshot.splitlines()
    unreleased = "+" if title == f"# {version}" else "-"
    released = {line[2:] for line in lines if not line.startswith(unreleased)}
    marks = dict.fromkeys(now, "+") | dict.fromkeys(released, "-") | dict.fromkeys(now & released, " ")
    return f"# {version}\n" + "".join(f"{mark} {line}\n" for line, mark in sorted(marks.items()))


def unexplained(snapshot, changelog):
    """The removed lines whose names stand in no code span of their release's section."""
    title, *lines = snapshot.splitlines()
    sections = re.split(r"^## ", changelog, flags=re.MULTILINE)
    section = next((each for each in sections if title[2:] in each.partition("\n")[0]), "")
    code = " ".join(section.split("`")[1::2])
    names = {line: line.partition(": ")[2].partition(" (")[0] for line in lines if line.startswith("-")}
    return [
        line for line, name in names.items() if not re.search(rf"(?<![\w-]){re.escape(name)}(?![\w/-])", code)
    ]


async def test_the_public_surface_is_the_one_on_record(tmp_path):
    recorded = SNAPSHOT.read_text()
    now = rewritten(recorded, await surface(tmp_path), VERSION)
    changes = sorted(set(now.splitlines()) ^ set(recorded.splitlines()))
    assert changes == [], "if this is meant, run: python -m tests.test_surface"


def test_the_changelog_mentions_whatever_this_release_removes():
    changelog = "".join(path.read_text() for path in ROOT.glob("CHANGELOG.md"))
    assert unexplained(SNAPSHOT.read_text(), changelog) == [], "give CHANGELOG.md the step to upgrade"


def test_a_removal_needs_an_entry_under_its_own_release_and_only_if_it_was_released():
    first = rewritten("# 1.0\n  serve: --a\n  serve: --b\n", {"serve: --a", "serve: --c"}, "1.1")
    assert first == "# 1.1\n  serve: --a\n- serve: --b\n+ serve: --c\n"
    assert rewritten(first, {"serve: --a"}, "1.1") == "# 1.1\n  serve: --a\n- serve: --b\n"
    assert rewritten(first, {"serve: --a"}, "1.2") == "# 1.2\n  serve: --a\n- serve: --c\n"
    assert unexplained(first, "## 1.1\n`--big` is new.\n## 1.0\n`--b` is new.") == ["- serve: --b"]
    assert unexplained(first, "## 1.1\nReplace `serve --b` with `--c`.") == []


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        SNAPSHOT.write_text(rewritten(SNAPSHOT.read_text(), asyncio.run(surface(Path(folder))), VERSION))
