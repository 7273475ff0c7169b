import pytest

from tests.gateway.capped import CappedServer


@pytest.fixture(scope="session")
def capped(tmp_path_factory):
    with CappedServer(tmp_path_factory.mktemp("capped")) as server:
        yield server
