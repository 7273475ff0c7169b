import pytest

from tests.servers import local_server


@pytest.fixture
def serving(tmp_path):
    """`local_server`, with the test's one data folder."""
    return lambda model=None, **settings: local_server(model, data_dir=tmp_path / "data", **settings)
