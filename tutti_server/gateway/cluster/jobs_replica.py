"""The one replica that holds the data folder. It runs the jobs, and answers what the gateways relay."""

import asyncio
from contextlib import AsyncExitStack
from contextvars import Context
from functools import partial

from ray.exceptions import RayError
from ray.serve.exceptions import RayServeException
from ray.serve.handle import DeploymentHandle

from tutti_server.gateway.cluster.keeper import keeping
from tutti_server.gateway.cluster.model_replica import ModelReplica, ReplicaWorker
from tutti_server.gateway.cluster.process import set_up_replica
from tutti_server.gateway.cluster.relay import Call, Reply
from tutti_server.gateway.cluster.roster_replica import RosterReplica, tell_roster
from tutti_server.gateway.cluster.service import ClusterService
from tutti_server.gateway.settings import Settings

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

    async def drain(self) -> None:
        if self._service.batcher and self._service.state != "draining":
            await self._service.drain()

    async def __del__(self) -> None:
        """Serve awaits this before it stops the replica."""
        await self.drain()
        await self._stack.aclose()


async def ask_jobs(jobs: DeploymentHandle[JobsReplica], call: Call) -> Reply | None:
    # As for batches: calls made inside one Serve request would share an id.
    response = Context().run(jobs.answer.remote, call)
    try:
        async with asyncio.timeout(_PATIENCE_S):
            reply: Reply = await response
    except (RayError, RayServeException):
        return None
    except TimeoutError:
        # Or a request that was refused would still be carried out, once a replica is back.
        response.cancel()
        return None
    return reply
