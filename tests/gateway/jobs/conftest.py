import pytest

from tests.servers import local_server


@pytest.fixture
def serving(tmp_path):
    """`local_server`, with the test's one data folder."""
    return lambda *models, **settings: local_server(*models, data_dir=tmp_path / "data", **settings)
