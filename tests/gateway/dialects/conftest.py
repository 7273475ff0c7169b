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
def clip(speech):
    """A short recording of a person."""
    return min(
        (clip for clip in speech("read-clean") if len(clip.text.split()) >= 10),
        key=lambda clip: len(clip.text),
    )
