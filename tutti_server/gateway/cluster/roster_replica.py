"""The one replica that holds the roster. No audio passes through it, and open sessions outlive it."""

import asyncio
import time
from contextlib import suppress

from ray.exceptions import RayError
from ray.serve.exceptions import DeploymentUnavailableError
from ray.serve.handle import DeploymentHandle

from tutti_server.gateway.cluster.model_replica import ModelReplica
from tutti_server.gateway.cluster.process import set_up_replica
from tutti_server.gateway.cluster.records import BEAT_S, SILENT_S, Card, Report, View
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
            asking = self._replicas.broadcast("describe", self._roster.replicas_wanted())
            with suppress(TimeoutError, RayError):
                try:
                    answers = await asking.results_async(timeout_s=SILENT_S, return_exceptions=True)
                except DeploymentUnavailableError:
                    answers = []
                cards = [each for each in answers if isinstance(each, Card)]
                self._roster.cards = sorted(cards, key=lambda card: card.name)
            await asyncio.sleep(BEAT_S)
