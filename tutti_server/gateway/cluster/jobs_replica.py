"""The one replica that holds the data folder. It runs the jobs, sums usage, and answers the gateways."""

import asyncio
import logging
from contextlib import AsyncExitStack, suppress
from contextvars import Context
from functools import partial
from typing import Any

from ray.exceptions import RayError
from ray.serve.exceptions import RayServeException
from ray.serve.handle import DeploymentHandle

from tutti_server.gateway.access.refusal import Refusal
from tutti_server.gateway.cluster.keeper import keeping, take_usage
from tutti_server.gateway.cluster.model_replica import ModelReplica, ReplicaWorker
from tutti_server.gateway.cluster.process import set_up_replica
from tutti_server.gateway.cluster.records import SILENT_S
from tutti_server.gateway.cluster.relay import Call, Reply, replica_away
from tutti_server.gateway.cluster.roster_replica import RosterReplica, tell_roster
from tutti_server.gateway.cluster.service import ClusterService
from tutti_server.gateway.metrics.usage import Entry
from tutti_server.gateway.settings import Settings

log = logging.getLogger(__name__)

#: Long enough for Serve to replace the replica, and shorter than the wait of Tutti's client.
_PATIENCE_S = 45


class JobsReplica:
    async def __init__(  # type: ignore[misc]
        self,
        settings: Settings,
        roster: DeploymentHandle[RosterReplica],
        replicas: DeploymentHandle[ModelReplica],
    ) -> None:
        self._stack = AsyncExitStack()
        self._service = ClusterService(
            settings,
            set_up_replica(),
            partial(tell_roster, roster),
            partial(ReplicaWorker, replicas, for_jobs=True),
        )
        self._stack.callback(self._service.close)
        self._relayed = await self._stack.enter_async_context(keeping(self._service))

    async def answer(self, call: Call) -> Reply:
        return await self._relayed.answer(call)

    async def add_usage(self, entries: list[Entry]) -> None:
        await take_usage(self._service, entries)

    async def drain(self) -> None:
        if self._service.batcher and self._service.state != "draining":
            await self._service.drain()

    async def __del__(self) -> None:
        """Serve awaits this before it stops the replica."""
        await self.drain()
        await self._stack.aclose()


async def ask_jobs(jobs: DeploymentHandle[JobsReplica], call: Call) -> Reply | None:
    with suppress(Refusal):
        reply: Reply = await _call(jobs.answer, call, _PATIENCE_S)
        return reply
    return None


async def send_usage(jobs: DeploymentHandle[JobsReplica], entries: list[Entry]) -> None:
    """Raises Refusal if none of them has arrived.

    Entries whose call fails may yet have been saved, and must never count twice, so they are not sent again.
    An empty call goes first, so that this happens only if the replica dies at that very moment.
    """
    await _call(jobs.add_usage, [], SILENT_S)
    try:
        await _call(jobs.add_usage, entries, _PATIENCE_S)
    except Refusal:
        log.warning("some usage may be lost", extra={"audio_s": sum(each.audio_s for each in entries)})


async def _call(method: Any, argument: object, patience_s: float) -> Any:
    """Raises Refusal."""
    # As for batches: calls made inside one Serve request would share an id.
    response = Context().run(method.remote, argument)
    try:
        async with asyncio.timeout(patience_s):
            return await response
    except (RayError, RayServeException):
        raise replica_away() from None
    except TimeoutError:
        # Or a request that was refused would still be carried out, once a replica is back.
        response.cancel()
        raise replica_away() from None
