"""A gateway that starts while the deployment changes, over a real roster and no Ray."""

from dataclasses import replace

import pytest

from tests.scaling.in_process import Deployment
from tutti_server.gateway.cluster import roster
from tutti_server.gateway.settings import Settings


@pytest.mark.parametrize("names", [["tones", "later"], ["later"]], ids=["added", "replaced"])
async def test_a_replica_that_comes_while_a_gateway_starts_is_used(names, monkeypatch):
    monkeypatch.setattr(roster, "LISTEN_FIRST_S", 0)
    whole = Deployment(Settings(vad="loudness", max_sessions=4))
    with whole.service("x", whole.settings) as gateway:
        find_replicas, first_workers = gateway._start_engine, []

        async def find_and_change(settings):
            engine = await find_replicas(settings)
            first_workers.extend(engine.workers)
            whole.roster.replicas = [replace(whole.roster.replicas[0], name=name) for name in names]
            await gateway.whole()
            return engine

        gateway._start_engine = find_and_change
        await gateway.start()
        await gateway.whole()
        assert [each in first_workers for each in gateway.batcher.workers] == [
            name == "tones" for name in names
        ]
