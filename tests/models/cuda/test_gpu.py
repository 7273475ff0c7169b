"""What only a GPU can show."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from tests.models.cuda.toy import SIZES, through_lanes, through_packed, toy_network
from tests.wire import wer
from tutti_server.batcher.records import Row
from tutti_server.models.loading import DEFAULT_MODEL, load_model
from tutti_server.models.parakeet.backends.cuda.random_model import SMALL
from tutti_server.models.parakeet.backends.cuda.startup import start
from tutti_server.models.parakeet.backends.cuda.streams import narrow_type
from tutti_server.models.parakeet.backends.cuda.verify import TOLERANCE, distance, probe

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU")

AUDIOS = [probe(4000 * n, n) for n in range(1, 16)]


def started(device):
    runner = start(toy_network(device, narrow_type(torch.device(device))), SMALL.decoding, SIZES)
    assert runner and runner.graphs
    return runner


def test_workers_on_every_gpu_match_the_cpu_after_the_loading_threads_have_ended(network):
    with ThreadPoolExecutor(1) as loader:
        runners = list(loader.map(started, [f"cuda:{index}" for index in range(torch.cuda.device_count())]))
    expected = through_packed(network, AUDIOS)[0]
    with ThreadPoolExecutor(4 * len(runners)) as pool:
        for frames, _ in pool.map(lambda runner: through_lanes(runner, AUDIOS), runners * 20):
            assert max(map(distance, frames, expected)) < TOLERANCE


def test_a_batch_makes_no_hidden_wait_for_the_gpu():
    runner = started("cuda:0")
    torch.cuda.set_sync_debug_mode("error")
    try:
        assert any(runner.greedy(AUDIOS))
    finally:
        torch.cuda.set_sync_debug_mode("default")


def test_the_default_model_passes_its_check_and_hears_the_samples(samples, caplog):
    model = load_model(DEFAULT_MODEL, "cuda:0")
    assert "start-up check" not in caplog.text
    for steer in ({}, {"language": "en"}, {"hints": ("Tutti",)}):
        heard = model.transcribe([Row(clip.audio, **steer) for clip in samples])
        assert wer(" ".join(clip.text for clip in samples), " ".join(each.text for each in heard)) < 3
