"""Measures a server through Tutti's own protocol, and reads its batches from /v1/status."""

import errno
from collections.abc import Callable, Mapping
from typing import Any

import httpx
from websockets.asyncio.client import ClientConnection

from tutti.bench.drive import StreamLog, Text, drive
from tutti.bench.schedule import Script
from tutti.bench.settings import Goal
from tutti.bench.summary import OUT_OF_FILES, Batches, Run, summarize
from tutti.connection import Server
from tutti.errors import OptionError, UnreachableError
from tutti.events import Done, Error, Final, Partial

_STATUS_TIMEOUT_S = 5
_SUMS = ("total", "rows", "multi_session", "queue_s")


class Target(Server):
    """A server, and the session options that every stream asks for."""

    def __init__(self, url: str, api_key: str | None, options: Mapping[str, object]) -> None:
        super().__init__(url, api_key)
        self.options = options
        self._partials = True

    async def describe(self) -> dict[str, Any]:
        """Open one session, so that a wrong URL, key or option stops the benchmark before it starts."""
        connection, ready, _ = await self.open(self.options)
        await connection.close()
        if (ready.encoding, ready.sample_rate, ready.channels) != ("pcm_s16le", 16_000, 1):
            raise OptionError(
                "the benchmark sends 16 kHz mono pcm_s16le; take the audio options out of the URL"
            )
        self._partials = ready.partial_ms > 0
        names = ("model", "partial_ms", "endpoint_ms", "max_segment_s")
        return {"url": self.url} | {name: getattr(ready, name) for name in names}

    async def measure(self, scripts: list[Script], goal: Goal, on_progress: Callable[[float], None]) -> Run:
        before = await self._batch_counts()
        log = await drive(scripts, lambda _: _Native(self), on_progress)
        batches = batches_between(before, await self._batch_counts())
        return summarize(log, goal, partials=self._partials, batches=batches)

    async def _batch_counts(self) -> Any:
        headers = {"Authorization": f"Bearer {self._key}"} if self._key else None
        try:
            async with httpx.AsyncClient(timeout=_STATUS_TIMEOUT_S, trust_env=not self._is_local) as client:
                response = await client.get(f"http{self.url.removeprefix('ws')}/v1/status", headers=headers)
            return response.json()["batches"]
        except (httpx.HTTPError, ValueError, KeyError, TypeError):
            return None


def batches_between(before: Any, after: Any) -> Batches | None:
    """None if either status is missing, or if a restart or a load balancer made the counts fall."""
    try:
        total, rows, multi_session, queue_s = (after[name] - before[name] for name in _SUMS)
        sizes = {int(size): count - before["sizes"].get(size, 0) for size, count in after["sizes"].items()}
    except (KeyError, TypeError, ValueError, AttributeError):
        return None
    sizes = {size: count for size, count in sorted(sizes.items()) if count}
    if not sizes or min(total, rows, *sizes.values()) <= 0:
        return None
    return Batches(total, rows / total, multi_session / total, queue_s / rows, sizes)


class _Native:
    def __init__(self, target: Target) -> None:
        self.finished = False
        self._target = target

    async def open(self) -> ClientConnection:
        try:
            return (await self._target.open(self._target.options))[0]
        except UnreachableError as error:
            if getattr(error.__context__, "errno", None) == errno.EMFILE:
                error.code = OUT_OF_FILES
            raise

    def read(self, message: str | bytes, at_s: float, log: StreamLog) -> None:
        match event := self._target.parse(message)[0]:
            case Partial():
                log.texts.append(Text(at_s, event.segment, event.text, event.start, event.end, False))
            case Final():
                text = Text(at_s, event.segment, event.text, event.start, event.end, True, event.words)
                log.texts.append(text)
            case Error():
                log.errors.append(event.code)
            case Done():
                self.finished = True

    async def end(self, connection: ClientConnection) -> None:
        await connection.send('{"type":"end"}')
