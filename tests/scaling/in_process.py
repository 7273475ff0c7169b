"""A deployment's own services on the test's loop, with function calls in place of Ray."""

import asyncio
import pickle
from contextlib import AsyncExitStack, asynccontextmanager, closing
from dataclasses import replace
from unittest.mock import patch

from tests.fakes import ToneModel
from tests.servers import LocalServer
from tutti_server.batcher.cost import Cost
from tutti_server.batcher.workers import ThreadWorker
from tutti_server.gateway.cluster import roster
from tutti_server.gateway.cluster.app import create_cluster_app
from tutti_server.gateway.cluster.keeper import keeping, take_usage
from tutti_server.gateway.cluster.records import ReplicaInfo
from tutti_server.gateway.cluster.relay import replica_away
from tutti_server.gateway.cluster.service import ClusterService
from tutti_server.gateway.server.listener import listen
from tutti_server.gateway.server.reloading import following_config
from tutti_server.gateway.settings import Settings


class Deployment:
    def __init__(self, settings):
        self.settings, self.model, self.gateways = settings, ToneModel(), []
        self.roster = roster.Roster(settings, 0)
        self.roster.replicas = [ReplicaInfo("tones", [ToneModel.info], [Cost(0, 0, 0.01)], workers=1)]
        #: The jobs replica's service, and its side of the relay. The second is None while it is away.
        self.keeper = self.relayed = None
        self.calls = []

    def service(self, name, settings):
        async def tell(report):
            return copied(self.roster.take(copied(report), 0))

        return closing(ClusterService(settings, name, tell, lambda _: ThreadWorker(self.model)))

    async def ask(self, call):
        self.calls.append(call)
        return self.relayed and copied(await self.relayed.answer(copied(call)))

    async def send_usage(self, entries):
        if not self.relayed:
            raise replica_away()
        await take_usage(self.keeper, copied(entries))

    @asynccontextmanager
    async def gateway(self, name):
        with self.service(name, replace(self.settings, data_dir=None)) as service:
            app, service.usage.forward = create_cluster_app(service, self.ask), self.send_usage
            await service.start()
            async with following_config(service), service.usage.saving(), listen(app, self.settings) as url:
                yield LocalServer(url, service, self.model)


def copied(value):
    return pickle.loads(pickle.dumps(value))


@asynccontextmanager
async def deployment(**settings):
    """Two gateways, each on a port of its own, and the jobs replica."""
    whole = Deployment(Settings(**{"port": 0, "vad": "loudness", "max_sessions": 100} | settings))
    async with AsyncExitStack() as stack, AsyncExitStack() as first_to_go:
        stack.enter_context(patch.object(roster, "LISTEN_FIRST_S", 0))
        whole.keeper = stack.enter_context(whole.service("jobs", whole.settings))
        whole.relayed, *whole.gateways = await asyncio.gather(
            stack.enter_async_context(keeping(whole.keeper)),
            *(first_to_go.enter_async_context(whole.gateway(name)) for name in "xy"),
        )
        yield whole
