"""What the jobs replica does, without Ray."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from tutti_server.gateway.app import create_app
from tutti_server.gateway.cluster.relay import Relayed
from tutti_server.gateway.dialects.routes import WEBHOOK_BODIES
from tutti_server.gateway.jobs.queue import keeping_jobs
from tutti_server.gateway.service import Service


@asynccontextmanager
async def keeping(service: Service) -> AsyncIterator[Relayed]:
    """Opens the data folder and starts the service. Raises StartError."""
    async with keeping_jobs(service, WEBHOOK_BODIES):
        relayed = Relayed(create_app(service), 2 * service.settings.limits.upload_idle_s)
        await service.start()
        yield relayed
