"""One server's jobs: starts them in order, keeps the folder tidy, and lets go when the server stops."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, suppress
from functools import partial

from tutti_server.gateway.access.accounts import Ownership
from tutti_server.gateway.access.refusal import Refusal
from tutti_server.gateway.jobs.playback import Playback
from tutti_server.gateway.jobs.run import run_job
from tutti_server.gateway.jobs.store import Store
from tutti_server.gateway.jobs.store_thread import StoredBook, StoreThread
from tutti_server.gateway.jobs.webhooks import Bodies, WebhookSender
from tutti_server.gateway.service import Service

log = logging.getLogger(__name__)

_UPKEEP_S = 1.0


class JobQueue:
    def __init__(self, service: Service, thread: StoreThread, store: Store, bodies: Bodies) -> None:
        self.thread, self.store = thread, store
        self.summary = {"queued": 0, "running": 0, "bytes": 0}
        #: No more work is done here, so followers should go elsewhere.
        self.stopped = False
        self.playback = Playback(thread, store, service.settings.limits, service.admission.files)
        self._service = service
        self._runs: dict[str, asyncio.Task[None]] = {}
        self._owners: dict[asyncio.Task[None], str] = {}
        self._webhooks = WebhookSender(thread, store, service.settings, bodies, self.wake)
        self._woken = asyncio.Event()
        self._manager = asyncio.create_task(self._manage())

    def wake(self) -> None:
        self._woken.set()

    def follow(self, ownership: Ownership) -> None:
        """The next request finds its account's jobs. If this fails, the upkeep tries again and reports it."""
        self.thread.start(partial(self.store.owners.follow, ownership))

    def interrupt(self, id: str) -> None:
        """Another server's run stops by itself, when it next has something to record."""
        if run := self._runs.get(id):
            run.cancel()
        self.wake()

    async def drain(self) -> None:
        """Running jobs get `drain_s` to finish. What is left waits in the folder for the next server."""
        if self._runs:
            await asyncio.wait(self._runs.values(), timeout=self._service.settings.drain_s)
        await self.stop()

    async def stop(self) -> None:
        self.stopped, runs = True, dict(self._runs)
        for task in (self._manager, *runs.values()):
            task.cancel()
        await asyncio.gather(self._manager, *runs.values(), return_exceptions=True)
        await self._webhooks.stop()
        await self.playback.stop()
        with suppress(Refusal):
            await self.thread.call(self.store.record_cancels)
            for id in runs:
                await self.thread.call(self.store.put_back, id)

    async def _manage(self) -> None:
        now, kept_at, logged = asyncio.get_running_loop().time, None, None
        while not self.stopped:
            self._woken.clear()
            if self._service.state == "ready":
                try:
                    await self._webhooks.send_due()
                    await self._start_jobs()
                    if kept_at is None or now() - kept_at >= _UPKEEP_S:
                        await self._maintain(first=kept_at is None)
                        kept_at = now()
                        await self._start_jobs()
                    self.summary = await self.thread.call(self.store.summary)
                    logged = None
                except Refusal as refusal:
                    if refusal.code != logged:
                        log.error(
                            "jobs cannot be recorded", extra={"code": refusal.code, "cause": refusal.message}
                        )
                    logged = refusal.code
            with suppress(TimeoutError):
                async with asyncio.timeout(_UPKEEP_S):
                    await self._woken.wait()

    async def _maintain(self, *, first: bool) -> None:
        # A restart with another model goes on with the jobs; a neighbour with another model leaves them.
        await self.thread.call(self.store.adopt, self._service.model.name, of_any_model=first)
        await self.thread.call(self.store.expire)
        await self.thread.call(self.store.record_cancels)
        if first:
            await self.thread.call(self.store.remove_stray_audio)
        await self.thread.call(self.store.owners.catch_up)
        # A search does this too, and tells its caller of any fault.
        with suppress(Refusal):
            await self.thread.call(self.store.index.catch_up)

    async def _start_jobs(self) -> None:
        while len(self._runs) < self._service.settings.limits.jobs_at_once and self._service.state == "ready":
            running = {id: self._owners[run] for id, run in self._runs.items()}
            if not (work := await self.thread.call(self.store.next_up, running)):
                return
            run = self._runs[work.id] = asyncio.create_task(
                run_job(self._service, self.thread, self.store, work)
            )
            self._owners[run] = work.owner
            run.add_done_callback(self._forget)

    def _forget(self, run: asyncio.Task[None]) -> None:
        self._runs = {id: each for id, each in self._runs.items() if each is not run}
        del self._owners[run]
        self.wake()


@asynccontextmanager
async def keeping_jobs(service: Service, bodies: Bodies | None = None) -> AsyncIterator[None]:
    """Gives the service its jobs, if it has a data folder. Raises StartError."""
    if not service.settings.data_dir:
        yield
        return
    with closing(StoreThread()) as thread:
        store = await thread.call(Store, service.settings.data_dir, service.settings)
        jobs = service.jobs = JobQueue(service, thread, store, bodies or {})
        jobs.follow(service.keys.ownership)
        service.usage.book = StoredBook(thread, store)
        try:
            async with service.usage.saving():
                yield
        finally:
            await jobs.stop()
            await thread.call(store.close)
