"""One server's life: warming up, admitting sessions, keeping them through dropped connections, draining."""

import asyncio
import hmac
import logging
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Literal

from tutti_server.batcher.batcher import Batcher
from tutti_server.batcher.records import ModelInfo
from tutti_server.batcher.scheduler import Policy, Scheduler
from tutti_server.gateway.access.refusal import Refusal
from tutti_server.gateway.engine import StartEngine, start_local_engine, time_engine
from tutti_server.gateway.metrics.stats import Stats
from tutti_server.gateway.settings import Settings
from tutti_server.gateway.streams.container import ContainerStream
from tutti_server.gateway.streams.stream import Stream
from tutti_server.session.options import Options
from tutti_server.session.session import Session
from tutti_server.session.vad.detectors import VADS

if TYPE_CHECKING:
    from tutti_server.gateway.jobs.queue import JobQueue

log = logging.getLogger(__name__)

#: The share of the workers' time that admitted streams may need for finals. Past it, queues build.
FINALS_SHARE = 0.55
#: What one event loop carries, however fast the model is.
SESSIONS_PER_PROCESS = 500
_TICK_S = 0.1
#: Finished sessions kept for clients that may have missed their last events.
_FINISHED_KEPT = 256

State = Literal["warming", "ready", "draining", "unhealthy"]

_NOT_READY = {
    "warming": "the server is still loading its model; try again shortly",
    "draining": "the server is shutting down; try again, or try another",
    "unhealthy": "the server's model does not answer; try again, or try another server",
}


class Service:
    """Made and used on one event loop."""

    def __init__(self, settings: Settings, start_engine: StartEngine = start_local_engine) -> None:
        self._loop = asyncio.get_running_loop()
        self.settings = settings
        self.stats = Stats(self._loop.time())
        self.model = ModelInfo(settings.model, settings.device)
        self.batcher: Batcher | None = None
        #: How many files are arriving, and how many are at work for callers who wait.
        self.uploads = self.files = 0
        self.jobs: JobQueue | None = None
        self._start_engine = start_engine
        self._make_vad = VADS[settings.vad]
        self._streams: dict[str, Stream] = {}
        self._draining = False
        self._ticker: asyncio.TimerHandle | None = None

    async def start(self) -> None:
        """Load the model and time it. Raises StartError."""
        settings = self.settings
        engine = await self._start_engine(settings)
        cost = engine.cost or await time_engine(engine)
        self._make_vad()
        budget_s = settings.batch_ms / 1000 if settings.batch_ms else None
        scheduler = Scheduler(cost, Policy(budget_s, settings.batch_rows, settings.batch_window_ms / 1000))
        self.model = engine.model
        self.batcher = Batcher(scheduler, engine.workers, self.stats.count_batch, settings.limits.hang_s)
        self._tick()
        log.info(
            "ready",
            extra={"model": self.model.name, "device": self.model.device, "limit": self.session_limit},
        )

    @property
    def state(self) -> State:
        if self._draining:
            return "draining"
        if not self.batcher:
            return "warming"
        return "unhealthy" if self.batcher.hung else "ready"

    @property
    def session_limit(self) -> int:
        if self.settings.max_sessions or not self.batcher:
            return self.settings.max_sessions or 0
        stream_s = self.batcher.scheduler.cost.per_stream_s * self.batcher.slowdown
        return max(1, min(SESSIONS_PER_PROCESS, int(FINALS_SHARE * len(self.batcher.workers) / stream_s)))

    def holding_slots(self) -> list[Stream]:
        return [stream for stream in self._streams.values() if stream.attached or not stream.over]

    def check_ready(self) -> None:
        """Raises Refusal unless `model` is known and at work."""
        if self.state != "ready":
            raise Refusal(503, self.state, _NOT_READY[self.state])

    def open(self, options: Options, owner: str, *, bulk: bool = False) -> Stream:
        """Admit a session, which the caller must attach to and later `leave`. Raises Refusal."""
        self.check_ready()
        streams, per_key = self.holding_slots(), self.settings.max_sessions_per_key
        if len(streams) >= self.session_limit:
            raise Refusal(
                503, "overloaded", f"the server is full at {len(streams)} sessions; try again shortly"
            )
        if per_key and sum(stream.owner == owner for stream in streams) >= per_key:
            raise Refusal(
                503, "key_limit", f"this key has its {per_key} sessions open; end one, or try again later"
            )
        self.stats.sessions += 1
        return self._make_stream(options, owner, bulk=bulk)

    def succeed(self, old: Stream, options: Options) -> Stream:
        """Give the place of a stream that has just left to one with other options. Raises Refusal."""
        if self._draining:
            self.check_ready()
        return self._make_stream(options, old.owner, bulk=False)

    def _make_stream(self, options: Options, owner: str, *, bulk: bool) -> Stream:
        assert self.batcher
        make_session = self.session_maker(bulk=bulk)
        rest = owner, self.batcher, self.stats, self.settings.limits
        if options.encoding == "container":
            stream: Stream = ContainerStream(make_session, options, *rest)
        else:
            stream = Stream(make_session(options), *rest)
        self._streams[stream.name] = stream
        log.info("session opened", extra={"session": stream.name, "encoding": options.encoding})
        return stream

    def session_maker(self, *, bulk: bool) -> Callable[[Options], Session]:
        name = secrets.token_hex(8)
        return lambda options: Session(name, options, self.model, self._make_vad, bulk=bulk)

    @contextmanager
    def place_for_file(self) -> Iterator[None]:
        """For a file whose caller waits. It takes no live session's slot. Raises Refusal."""
        if self.files >= self.settings.limits.files_at_once:
            raise Refusal(503, "overloaded", f"{self.files} files are at work; try again, or use /v1/jobs")
        self.files += 1
        try:
            yield
        finally:
            self.files -= 1

    def find(self, resume_token: str) -> Stream | None:
        stream = self._streams.get(resume_token.partition(".")[0])
        known = stream.resume_token if stream else None
        return stream if known and hmac.compare_digest(known.encode(), resume_token.encode()) else None

    def leave(self, stream: Stream, *, for_good: bool = True) -> None:
        """The stream's reader is gone. Unless `for_good`, a resumable stream waits for another."""
        stream.detach()
        if for_good or not stream.resume_token:
            stream.close()
            self._streams.pop(stream.name, None)

    async def drain(self) -> None:
        """Admit no one, and return once every connected client has its finals."""
        self._draining = True
        log.info("draining", extra={"sessions": len(self.holding_slots())})
        for stream in self.holding_slots():
            stream.drain()
        jobs = [self.jobs.drain()] if self.jobs else []
        await asyncio.gather(self._until_all_left(self.settings.drain_s), *jobs)
        for stream in self.holding_slots():
            stream.move_now()
        await self._until_all_left(self.settings.limits.hang_s + self.settings.limits.unread_s)

    def close(self) -> None:
        for stream in list(self._streams.values()):
            self.leave(stream)
        if self._ticker:
            self._ticker.cancel()
        if self.batcher:
            self.batcher.shut_down()

    async def _until_all_left(self, most_s: float) -> None:
        deadline = self._loop.time() + most_s
        while self._has_callers() and self._loop.time() < deadline:
            await asyncio.sleep(_TICK_S / 2)

    def _has_callers(self) -> bool:
        return bool(self.files or self.uploads) or any(stream.attached for stream in self._streams.values())

    def _tick(self) -> None:
        self._ticker = self._loop.call_later(_TICK_S, self._tick)
        now, finished = self._loop.time(), 0
        for stream in reversed(list(self._streams.values())):
            stream.tick(now)
            if not stream.attached:
                finished += stream.over
                expired = now - stream.detached_at > self.settings.limits.resume_s
                self.leave(stream, for_good=expired or (stream.over and finished > _FINISHED_KEPT))
