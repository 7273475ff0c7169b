import pytest

from tests.servers import local_server


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")


@pytest.fixture
async def fake():
    """A server over the tone model."""
    async with local_server() as server:
        yield server
        assert "internal" not in server.service.stats.errors


@pytest.fixture(scope="session")
def clip(samples):
    """The shortest sample of speech."""
    return min(samples, key=lambda clip: clip.row["duration"])
