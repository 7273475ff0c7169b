import pytest
import torch

from tests.models.cuda.simulated import SimulatedStream
from tests.models.cuda.toy import toy_network
from tutti_server.models.parakeet.backends.cuda import streams


@pytest.fixture(autouse=True)
def one_thread():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture
def simulated(monkeypatch):
    monkeypatch.setattr(streams, "open_stream", SimulatedStream)


@pytest.fixture
def network():
    return toy_network()
