"""One server's life: warming up, admitting sessions, draining."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal, Protocol

from tutti.errors import OptionError
from tutti_server.batcher.batcher import Batcher, BatchReport
from tutti_server.batcher.records import ModelError, ModelInfo
from tutti_server.batcher.scheduler import Scheduler
from tutti_server.gateway.access.accounts import Ownership
from tutti_server.gateway.access.admission import SESSIONS_PER_PROCESS, Admission, streams_carried
from tutti_server.gateway.access.keys import Keys
from tutti_server.gateway.access.refusal import Refusal
from tutti_server.gateway.engine import StartEngine, policy_for, start_local_engine, time_engine
from tutti_server.gateway.inputs.decoder import ContainerInput
from tutti_server.gateway.inputs.input import Input, PcmInput
from tutti_server.gateway.inputs.opus import OpusInput
from tutti_server.gateway.metrics.stats import Stats
from tutti_server.gateway.metrics.usage import Kind, UsageCounter
from tutti_server.gateway.settings import Settings, StartError
from tutti_server.gateway.streams.files import Known
from tutti_server.gateway.streams.meter import Meter
from tutti_server.gateway.streams.pump import Resources
from tutti_server.gateway.streams.registry import StreamRegistry
from tutti_server.gateway.streams.stream import Stream
from tutti_server.gateway.streams.usage import foreseen_slots
from tutti_server.gateway.streams.vad_batch import VadBatch
from tutti_server.models.common.word_lists import common_words_of
from tutti_server.recognition.candidates import languages_of
from tutti_server.session.options import Options
from tutti_server.session.session import Session
from tutti_server.session.vad.detectors import VADS

log = logging.getLogger(__name__)

_TICK_S = 0.1
_INPUTS: dict[str, Callable[[Options], Input]] = {"container": ContainerInput, "opus": OpusInput}

State = Literal["warming", "ready", "draining", "unhealthy"]

_NOT_READY = {
    "warming": "the server is still loading its model; try again shortly",
    "draining": "the server is shutting down; try again, or try another",
    "unhealthy": "the server's model hangs or fails; try again, or try another server",
}


class Jobs(Protocol):
    """What a server's life asks of its jobs."""

    @property
    def summary(self) -> dict[str, Any]: ...

    def wake(self) -> None: ...

    def follow(self, ownership: Ownership) -> None: ...

    async def drain(self) -> None: ...

    async def stop(self) -> None: ...


class Service(StreamRegistry):
    """Made and used on one event loop."""

    def __init__(self, settings: Settings, start_engine: StartEngine = start_local_engine) -> None:
        super().__init__()
        self._loop = asyncio.get_running_loop()
        self.settings = settings
        self.stats = Stats(self._loop.time())
        self.models: Sequence[ModelInfo] = [ModelInfo(name, settings.device) for name in settings.model_names]
        self.batcher: Batcher | None = None
        self.admission = Admission(settings)
        self.jobs: Jobs | None = None
        self.keys, self.config_is_valid = Keys(settings, self._follow_keys), True
        self.usage = UsageCounter(self.stats.registry)
        self._start_engine = start_engine
        self._make_vad = VADS[settings.vad]
        self._vad_batch = VadBatch()
        self._draining = False
        self._ticker: asyncio.TimerHandle | None = None

    async def start(self) -> None:
        """Load the models and time them. Raises StartError."""
        settings = self.settings
        engine = await self._start_engine(settings)
        costs = engine.costs or await time_engine(engine)
        try:
            self._make_vad()
        except ModelError as error:
            raise StartError(str(error)) from None
        # Finals are given their language by these, and the first final must not read them on the loop.
        for code in languages_of([model for model in engine.models if not model.identifies_language]):
            await asyncio.to_thread(common_words_of, code)
        scheduler = Scheduler(costs, policy_for(settings, engine.models))
        self.models = engine.models
        self.batcher = Batcher(scheduler, engine.workers, self._count_batch, settings.limits.hang_s)
        self.usage.expect(self.keys.ownership.owners, [model.name for model in self.models])
        self._tick()
        log.info(
            "ready",
            extra={
                "model": ", ".join(model.name for model in self.models),
                "device": self.model.device,
                "limit": self.session_limit,
            },
        )

    @property
    def model(self) -> ModelInfo:
        """The first in the order of preference, by which the server is known."""
        return self.models[0]

    @property
    def state(self) -> State:
        if self._draining:
            return "draining"
        if not self.batcher:
            return "warming"
        return "ready" if self.batcher.healthy else "unhealthy"

    @property
    def capacity(self) -> int:
        """How many streams the workers carry, by their measured speed and what the open ones cost."""
        if not (batcher := self.batcher):
            return 0
        workers = len(batcher.workers) - len(batcher.failed)
        tempo = self.settings.tempo if self.model.takes_tempo else 1.0
        carried = streams_carried(batcher.scheduler.costs[0], workers * tempo, batcher.slowdowns[0])
        return max(1, min(SESSIONS_PER_PROCESS, int(carried + self.spare_slots)))

    @property
    def session_limit(self) -> int:
        return self.settings.max_sessions or self.capacity

    @property
    def free_capacity(self) -> int:
        return self.capacity - self.slots_taken

    @property
    def files(self) -> int:
        return self.admission.files.total

    @property
    def uploads(self) -> int:
        return self.admission.uploads.total

    def take_keys(self, settings: Settings) -> None:
        """Put the keys and accounts of these settings in force. Open sessions go on, whatever their key."""
        self.settings = self.admission.settings = self.settings.with_keys(settings)
        self.keys.replace(self.settings)
        self._follow_keys()

    def check_ready(self) -> None:
        """Raises Refusal unless `models` are known and at work."""
        if self.state != "ready":
            raise Refusal(503, self.state, _NOT_READY[self.state])

    def open(self, options: Options, owner: str) -> Stream:
        """Admit a session, for the caller to attach to and later `leave`. Raises Refusal and OptionError."""
        self.check_ready()
        if options.track is not None and options.encoding != "container":
            way_out = "leave it out, or use encoding=container"
            raise OptionError(f"track picks one of a container's tracks; {way_out}", option="track")
        self._admit(
            owner, self._foreseen_slots(options) * (options.channels if options.split_channels else 1)
        )
        self.stats.sessions += 1
        return self._open_stream(options, owner)

    def succeed(self, old: Stream, options: Options) -> Stream:
        """Give the place of a stream that has just left to one with other options. Raises Refusal."""
        if self._draining:
            self.check_ready()
        return self._open_stream(options, old.owner)

    def open_file(self, input: Input, options: Options, owner: str, known: Known | None) -> Stream:
        """A stream that takes no slot, and which the caller must close. A job has `known`. Raises Refusal."""
        self.check_ready()

        def make_session(name: str, options: Options) -> Session:
            session = Session(name, options, self.models, self._make_vad, bulk=True)
            session.skip(known or {})
            return session

        kind: Kind = "file" if known is None else "job"
        meter = Meter(self.usage, self.models, kind, max((known or {}).values(), default=0))
        return Stream(options, owner, input, self._resources(make_session), meter)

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

    def _follow_keys(self) -> None:
        ownership = self.keys.ownership
        for stream in self._streams.values():
            stream.owner = ownership.heirs.get(stream.owner, stream.owner)
        self.usage.hand_over(ownership.heirs)
        if self.batcher:
            self.usage.expect(ownership.owners, [model.name for model in self.models])
        if self.jobs:
            self.jobs.follow(ownership)

    def _admit(self, owner: str, slots: int) -> None:
        self.admission.admit(owner, slots, self.holding_slots(), self.session_limit)

    def _foreseen_slots(self, options: Options) -> int:
        assert self.batcher
        return foreseen_slots(options, self.models, self.batcher.weight)

    def _count_batch(self, report: BatchReport) -> None:
        self.stats.count_batch(report, self.models[report.batch.model].name)

    def _open_stream(self, options: Options, owner: str) -> Stream:
        input = _INPUTS.get(options.encoding, PcmInput)(options)
        make_session = partial(Session, models=self.models, make_vad=self._make_vad)
        meter = Meter(self.usage, self.models, "stream")
        stream = Stream(options, owner, input, self._resources(make_session), meter)
        stream.foreseen_slots = self._foreseen_slots(options)
        self._streams[stream.name] = stream
        log.info("session opened", extra={"session": stream.name, "encoding": options.encoding})
        return stream

    def _resources(self, make_session: Callable[[str, Options], Session]) -> Resources:
        assert self.batcher
        return Resources(self.batcher, self.stats, self.admission, self._vad_batch, make_session)

    async def _until_all_left(self, most_s: float) -> None:
        deadline = self._loop.time() + most_s
        while self._has_callers() and self._loop.time() < deadline:
            await asyncio.sleep(_TICK_S / 2)

    def _has_callers(self) -> bool:
        return bool(self.files or self.uploads) or any(stream.attached for stream in self._streams.values())

    def _tick(self) -> None:
        self._ticker = self._loop.call_later(_TICK_S, self._tick)
        self._tick_streams(self._loop.time())
