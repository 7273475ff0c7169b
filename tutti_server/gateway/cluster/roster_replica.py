"""The one replica that holds the roster. No audio passes through it, and open sessions outlive it."""

import asyncio
import time
from contextlib import suppress

from ray.exceptions import RayError
from ray.serve.exceptions import DeploymentUnavailableError
from ray.serve.handle import DeploymentHandle

from tutti_server.gateway.cluster.model_replica import ModelReplica
from tutti_server.gateway.cluster.process import set_up_replica
from tutti_server.gateway.cluster.records import BEAT_S, SILENT_S, ReplicaInfo, Report, View
from tutti_server.gateway.cluster.roster import Roster
from tutti_server.gateway.settings import Settings


class RosterReplica:
    async def __init__(  # type: ignore[misc]
        self, settings: Settings, replicas: DeploymentHandle[ModelReplica]
    ) -> None:
        set_up_replica()
        self._roster = Roster(settings, time.monotonic())
        self._replicas = replicas
        self._watching = asyncio.create_task(self._watch())

    async def take(self, report: Report) -> View:
        return self._roster.take(report, time.monotonic())

    async def check_health(self) -> None:
        if self._watching.done():
            self._watching.result()

    async def _watch(self) -> None:
        """Serve leaves a replica out of a broadcast from the moment that it begins to drain."""
        while True:
            self._roster.forget_silent(time.monotonic())
            with suppress(TimeoutError, RayError):
                answers = await self._ask_replicas()
                replicas = [each for each in answers if isinstance(each, ReplicaInfo)]
                # A slow replica is passed over only while there is another.
                if replicas or not any(isinstance(each, TimeoutError) for each in answers):
                    self._roster.replicas = sorted(replicas, key=lambda replica: replica.name)
            await asyncio.sleep(BEAT_S)

    async def _ask_replicas(self) -> list[object]:
        asking = self._replicas.broadcast("describe", self._roster.replicas_wanted())
        try:
            # Its public `results_async` drops every answer if one replica is silent.
            calls = await asyncio.wait_for(asking._fetch_replica_results_async(), SILENT_S)
        except DeploymentUnavailableError:
            return []
        answers = (call.get_async() for call in calls)  # type: ignore[no-untyped-call]
        waits = (asyncio.wait_for(answer, SILENT_S) for answer in answers)
        return list(await asyncio.gather(*waits, return_exceptions=True))


async def tell_roster(roster: DeploymentHandle[RosterReplica], report: Report) -> View:
    view: View = await roster.take.remote(report)
    return view
