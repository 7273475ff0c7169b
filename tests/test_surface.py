"""What programs may rely on. A line of surface.txt may be added, and never taken away."""

import inspect
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import get_args

from typer.main import get_command

import tutti
from tests.fakes import pcm, say
from tests.servers import local_server
from tests.wire import exchange
from tutti.audio import read_audio
from tutti_server.cli import app as commands
from tutti_server.gateway.app import create_app
from tutti_server.gateway.service import Service
from tutti_server.gateway.settings import Settings
from tutti_server.gateway.streams.inbox import Control
from tutti_server.session.options import Encoding, Options


def described(name, thing):
    if inspect.isfunction(thing):
        signature = inspect.signature(thing)
        bare = [each.replace(annotation=each.empty) for each in signature.parameters.values()]
        yield f"{name}{inspect.Signature(bare)}"
    elif is_dataclass(thing):
        wire = f" as {thing.type}" if hasattr(thing, "type") else ""
        yield f"{name}{wire}: {' '.join(field.name for field in fields(thing))}".strip()
    elif inspect.isclass(thing) and issubclass(thing, Exception):
        yield f"{name} is a {thing.__base__.__name__}"
    elif inspect.isclass(thing):
        for member, value in vars(thing).items():
            if not member.startswith("_") or (member == "__init__" and name.endswith("Jobs")):
                yield from described(f"{name}.{member}", value)
    else:
        yield name


def python_names():
    for module in (tutti, tutti.sync):
        for name in module.__all__:
            yield from described(f"{module.__name__}.{name}", getattr(module, name))
    yield from described("tutti.audio.read_audio", read_audio)


def flags(group, path="tutti"):
    for name, command in getattr(group, "commands", {}).items():
        yield from flags(command, f"{path} {name}")
        for each in command.params:
            yield f"{path} {name} {' '.join(each.opts)} {each.envvar or ''}".strip()


def routes(app):
    for path, methods in app.openapi()["paths"].items():
        yield from (f"{method.upper()} {path}" for method in methods)
    for name in ("stream_route", "listen_live", "listen_flux", "realtime"):
        yield f"WebSocket {app.url_path_for(name)}"


async def test_the_public_surface_is_the_one_on_record(tmp_path):
    async with local_server(data_dir=tmp_path) as server:
        await exchange(server, [pcm(say([1, 1.0]))])
        status, metrics = await server.status(), (await server.get("/metrics")).text
    surface = {
        *python_names(),
        *flags(get_command(commands)),
        *routes(create_app(Service(Settings()))),
        *(f"option {name}" for name in Options.model_fields),
        *(f"encoding {name}" for name in get_args(Encoding)),
        *(f"control {name}" for name in Control),
        *(f"status {name}" for name in status),
        *(
            line[2:]
            for line in metrics.splitlines()
            if line.startswith("# TYPE tutti_") and "_created" not in line
        ),
    }
    recorded = set(Path(__file__).with_name("surface.txt").read_text().splitlines())
    # A record that gains fields keeps its earlier line too.
    extended = {
        line for line in recorded if ":" in line and any(now.startswith(f"{line} ") for now in surface)
    }
    assert sorted(recorded - surface - extended) == [], "released programs use these"
    assert sorted(surface - recorded) == [], "these become promises; record them if that is meant"
