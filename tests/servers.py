"""Servers for tests: in this process over any model, or as a process of their own."""

import asyncio
import os
import subprocess
import sys
import tempfile
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx

from tests.fakes import ToneModel, engine_over
from tutti_server.gateway.server.runner import running
from tutti_server.gateway.service import Service
from tutti_server.gateway.settings import Settings
from tutti_server.models.loading import DEFAULT_MODEL

ROOT = Path(__file__).parent.parent
TUTTI = [str(Path(sys.executable).with_name("tutti"))]
# No server of a test may use the user's own data folder, however it is started.
_DATA = tempfile.TemporaryDirectory(prefix="tutti-tests-")
os.environ["TUTTI_DATA_DIR"] = _DATA.name


@dataclass
class Address:
    http: str

    @property
    def url(self):
        return self.http.replace("http", "ws", 1)

    @property
    def port(self):
        return int(self.http.rpartition(":")[2])

    async def request(self, method, path, **more):
        async with httpx.AsyncClient(trust_env=False, verify=False, timeout=120) as client:
            return await client.request(method, self.http + path, **more)

    async def get(self, path, **more):
        return await self.request("GET", path, **more)

    async def status(self):
        return (await self.get("/v1/status")).json()


@dataclass
class LocalServer(Address):
    service: Service
    model: object


@asynccontextmanager
async def local_server(model=None, *later_models, **settings):
    """A server on the test's own loop; by default over tones. With the real model, pass vad="silero"."""
    model = model or ToneModel()
    service = Service(
        Settings(**{"port": 0, "vad": "loudness", "max_sessions": 500} | settings),
        engine_over(model, *later_models),
    )
    async with running(service) as url:
        yield LocalServer(url, service, model)


class ServerProcess(Address):
    """`tutti serve FLAGS`; ready once made. A context manager.

    With `fake` it serves the tone model, or runs the module of that name. Otherwise it loads only the first
    of the default models, which starts sooner, unless `all_models`.
    """

    def __init__(self, *flags, port=0, fake=False, env=None, all_models=False):
        if not all_models and "--model" not in flags:
            flags = (*flags, "--model", DEFAULT_MODEL)
        module = "tests.fakes" if fake is True else fake
        command = [sys.executable, "-m", module] if fake else [*TUTTI, "serve", *flags, "--port"]
        self._log = tempfile.NamedTemporaryFile("a")  # noqa: SIM115
        env = dict(os.environ if env is None else env)
        if env.get("TUTTI_DATA_DIR", _DATA.name) == _DATA.name:
            env["TUTTI_DATA_DIR"] = tempfile.mkdtemp(dir=_DATA.name)
        self.process = subprocess.Popen(
            [*command, str(port)], stdout=subprocess.PIPE, stderr=self._log, text=True, cwd=ROOT, env=env
        )
        try:
            line = self.process.stdout.readline()
            assert line.startswith("Tutti is ready"), self.log()
        except BaseException:
            self.__exit__()
            raise
        self.http = line.split()[-1]

    def log(self):
        return Path(self._log.name).read_text()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        self.process.stdout.close()
        self._log.close()


async def until(condition, timeout_s=60):
    async with asyncio.timeout(timeout_s):
        while not condition():
            await asyncio.sleep(0.01)
