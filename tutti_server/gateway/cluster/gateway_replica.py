"""A gateway replica. It listens on the port itself, beside any others on its machine.

Serve's proxy is left out. It is one process a machine, makes a Ray call of each audio message, and queues
without a limit for a client that does not read.
"""

import asyncio
import gc
import os
from contextlib import AsyncExitStack
from functools import partial

from ray.serve.handle import DeploymentHandle

from tutti_server.gateway.cluster.app import create_cluster_app
from tutti_server.gateway.cluster.hooks import WANTED
from tutti_server.gateway.cluster.jobs_replica import JobsReplica, ask_jobs, send_usage
from tutti_server.gateway.cluster.model_replica import ModelReplica, ReplicaWorker
from tutti_server.gateway.cluster.process import set_up_replica
from tutti_server.gateway.cluster.roster_replica import RosterReplica, tell_roster
from tutti_server.gateway.cluster.service import ClusterService
from tutti_server.gateway.server.listener import listen
from tutti_server.gateway.server.reloading import following_config
from tutti_server.gateway.server.runner import raise_file_limit
from tutti_server.gateway.settings import Settings, StartError


class GatewayReplica:
    async def __init__(  # type: ignore[misc]
        self,
        settings: Settings,
        roster: DeploymentHandle[RosterReplica],
        replicas: DeploymentHandle[ModelReplica],
        jobs: DeploymentHandle[JobsReplica],
    ) -> None:
        raise_file_limit()
        self._stack = AsyncExitStack()
        self._leaving: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._service = ClusterService(
            settings, set_up_replica(), partial(tell_roster, roster), partial(ReplicaWorker, replicas)
        )
        self._stack.callback(self._service.close)
        if os.environ.get("TUTTI_API_KEY") and not settings.has_keys:
            raise StartError(
                "this node has TUTTI_API_KEY, but the one that deployed Tutti has not; set it on all"
            )
        await self._stack.enter_async_context(following_config(self._service))
        self._service.usage.forward = partial(send_usage, jobs)
        await self._stack.enter_async_context(self._service.usage.saving())
        app = create_cluster_app(self._service, partial(ask_jobs, jobs))
        # Only a ready gateway listens, or it would turn away its share of its neighbours' clients.
        await self._service.start()
        self._url = await self._stack.enter_async_context(listen(app, settings, self._leaving))
        gc.freeze()

    async def url(self) -> str:
        return self._url

    async def record_autoscaling_stats(self) -> dict[str, float]:
        return {WANTED: self._service.view.gateways_wanted}

    async def drain(self) -> None:
        if not self._leaving.done():
            self._leaving.set_result(None)
            if self._service.batcher:
                await self._service.drain()
            await self._stack.aclose()

    async def __del__(self) -> None:
        """Serve awaits this before it stops the replica."""
        await self.drain()
