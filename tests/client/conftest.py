import pytest

from tests.servers import local_server
from tutti_server.session.session import Session


@pytest.fixture(autouse=True)
def no_key_from_the_shell(monkeypatch):
    monkeypatch.delenv("TUTTI_API_KEY", raising=False)


@pytest.fixture(autouse=True)
def no_stalls(monkeypatch):
    """A busy test machine must not cut segments."""
    tick = Session.tick
    monkeypatch.setattr(Session, "tick", lambda self, now, _=None: tick(self, now, lambda time: False))


@pytest.fixture
def quick_retries(monkeypatch):
    monkeypatch.setattr("tutti.client._FIRST_BACKOFF_S", 0.002)
    monkeypatch.setattr("tutti.client._LONGEST_BACKOFF_S", 0.01)


@pytest.fixture
async def tones():
    async with local_server() as server:
        yield server
