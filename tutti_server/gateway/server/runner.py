"""Runs a server: until a signal drains it, or for as long as a caller in this process needs it."""

import asyncio
import gc
import logging
import signal
import sys
import threading
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from concurrent.futures import Future
from contextlib import asynccontextmanager, contextmanager, nullcontext, suppress
from dataclasses import replace
from typing import Any

from tutti_server.gateway.access.admission import SESSIONS_PER_PROCESS
from tutti_server.gateway.app import create_app
from tutti_server.gateway.dialects.routes import WEBHOOK_BODIES
from tutti_server.gateway.dialects.wyoming.server import listen_wyoming
from tutti_server.gateway.engine import StartEngine, start_local_engine
from tutti_server.gateway.jobs.queue import keeping_jobs
from tutti_server.gateway.server.listener import bind, listen
from tutti_server.gateway.server.reloading import following_config
from tutti_server.gateway.service import Service
from tutti_server.gateway.settings import Settings


@asynccontextmanager
async def running(service: Service) -> AsyncIterator[str]:
    """Gives the URL once the server is ready. It listens before that, so probes see it warming."""
    host, wyoming_port = service.settings.host, service.settings.wyoming_port
    async with (
        keeping_jobs(service, WEBHOOK_BODIES),
        following_config(service),
        listen(create_app(service), service.settings) as url,
        nullcontext() if wyoming_port is None else listen_wyoming(service, bind(host, wyoming_port)),
    ):
        try:
            await service.start()
            if service.jobs:
                service.jobs.wake()
            yield url
        finally:
            if service.jobs:
                await service.jobs.stop()
            service.close()


def serve(
    settings: Settings, on_ready: Callable[[str], None], start_engine: StartEngine = start_local_engine
) -> None:
    """The first SIGTERM or Ctrl-C drains; a second stops at once."""

    async def main() -> None:
        loop, task = asyncio.get_running_loop(), asyncio.current_task()
        service, asked = Service(settings, start_engine), asyncio.Event()

        def on_signal() -> None:
            if task and service.state in ("warming", "draining"):
                task.cancel()
            asked.set()

        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: loop.call_soon_threadsafe(on_signal))
        async with running(service) as url:
            # A full collection over torch's objects would hold the loop for a tenth of a second.
            gc.freeze()
            on_ready(url)
            await asked.wait()
            await service.drain()

    raise_file_limit()
    with suppress(asyncio.CancelledError):
        _run(main())


@contextmanager
def embedded(settings: Settings) -> Iterator[str]:
    """A server for this process alone, on a free loopback port. Gives its ws:// URL once it is ready."""
    settings = replace(settings, host="127.0.0.1", port=0, max_sessions=SESSIONS_PER_PROCESS)
    # Their warnings repeat, with a traceback, what the client is told.
    for name in ("tutti_server.batcher.batcher", "tutti_server.gateway.streams.stream"):
        logging.getLogger(name).setLevel(logging.ERROR)
    ready: Future[str] = Future()
    finished: Future[None] = Future()

    async def main() -> None:
        try:
            async with running(Service(settings)) as url:
                ready.set_result(url.replace("http", "ws", 1))
                await asyncio.wrap_future(finished)
        except Exception as error:
            ready.set_exception(error)

    thread = threading.Thread(target=lambda: _run(main()), name="tutti-server", daemon=True)
    thread.start()
    url = ready.result()
    try:
        yield url
    finally:
        finished.set_result(None)
        thread.join()


def _run(main: Coroutine[Any, Any, None]) -> None:
    if sys.platform == "win32":
        asyncio.run(main)
    else:
        import uvloop

        uvloop.run(main)


def raise_file_limit() -> None:
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 10_240)), hard))
