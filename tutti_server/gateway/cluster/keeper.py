"""What the jobs replica does, without Ray."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from tutti_server.gateway.access.refusal import Refusal
from tutti_server.gateway.app import create_app
from tutti_server.gateway.cluster.relay import Relayed
from tutti_server.gateway.dialects.routes import WEBHOOK_BODIES
from tutti_server.gateway.jobs.queue import keeping_jobs
from tutti_server.gateway.metrics.usage import Entry
from tutti_server.gateway.server.reloading import following_config
from tutti_server.gateway.service import Service


@asynccontextmanager
async def keeping(service: Service) -> AsyncIterator[Relayed]:
    """Without a data folder it only sums usage, and needs no workers. Raises StartError."""
    # The keys first: the settings are as old as the deployment, and stored jobs move with the keys.
    async with following_config(service), keeping_jobs(service, WEBHOOK_BODIES):
        relayed = Relayed(create_app(service), 2 * service.settings.limits.upload_idle_s)
        if service.jobs:
            await service.start()
        yield relayed


async def take_usage(service: Service, entries: list[Entry]) -> None:
    """From a gateway. What a full disk refuses is saved later."""
    service.usage.add(entries)
    service.usage.hand_over(service.keys.ownership.heirs)
    with suppress(Refusal):
        await service.usage.save()
