"""The start-up check, its fallbacks and the answers to a lack of memory."""

from dataclasses import replace

import pytest
import torch

from tests.models.cuda.simulated import SimulatedStream
from tests.models.cuda.toy import SIZES
from tutti_server.batcher.records import ModelError
from tutti_server.models.parakeet.backends.cuda import encoder, startup
from tutti_server.models.parakeet.backends.cuda.layout import Bucket
from tutti_server.models.parakeet.backends.cuda.memory import in_halves
from tutti_server.models.parakeet.backends.cuda.packed import load_packed
from tutti_server.models.parakeet.backends.cuda.random_model import SMALL

pytestmark = pytest.mark.usefixtures("simulated")


def spoil(monkeypatch, key, fault):
    """`fault(replay)` stands in for the capture of one bucket, or of the loop for so many rows."""
    capture = SimulatedStream.capture

    def faulty(stream, program):
        replay = capture(stream, program)
        return fault(replay) if program.args == (key,) else replay

    monkeypatch.setattr(SimulatedStream, "capture", faulty)


def raising(error):
    def fail(*_):
        raise error

    return fail


def test_graphs_that_are_right_are_used_without_a_warning(network, caplog):
    assert startup.start(network, SMALL.decoding, SIZES).graphs
    assert not caplog.records


@pytest.mark.parametrize("key", [Bucket(3, 32), 2, 8])
@pytest.mark.parametrize("fault", [lambda _: lambda: None, raising(RuntimeError("capture failed\nmore"))])
def test_one_graph_that_is_empty_or_cannot_be_captured_means_eager_lanes(
    network, monkeypatch, caplog, key, fault
):
    spoil(monkeypatch, key, fault)
    assert not startup.start(network, SMALL.decoding, replace(SIZES, slots=1)).graphs
    [warning] = caplog.messages
    assert "CUDA graphs failed the start-up check" in warning and "\n" not in warning


def test_a_mask_that_lets_rows_hear_each_other_means_packed_rows(network, monkeypatch, caplog):
    for block in range(SMALL.shape.layers):
        network.weights[f"{block}.attention_out.matrix"] *= 4
    monkeypatch.setattr(encoder, "APART", 0.0)
    assert startup.start(network, SMALL.decoding, SIZES) is None
    assert "row by row" in caplog.messages[-1]


def test_a_convolution_that_spans_the_gap_means_packed_rows(network, caplog):
    network.shape = replace(network.shape, taps=31)
    assert startup.start(network, SMALL.decoding, SIZES) is None
    assert "31 taps" in caplog.text


def test_a_gpu_too_small_for_the_largest_bucket_gets_smaller_passes(network, monkeypatch, caplog):
    spoil(monkeypatch, Bucket(3, 32), raising(torch.OutOfMemoryError()))
    runner = startup.start(network, SMALL.decoding, SIZES)
    assert runner.graphs and runner.sizes.buckets == (Bucket(1, 32), Bucket(1, 64))
    assert "short of memory" in caplog.text


def test_a_gpu_too_small_for_any_graph_runs_without(network, monkeypatch):
    monkeypatch.setattr(SimulatedStream, "capture", raising(torch.OutOfMemoryError()))
    assert not startup.start(network, SMALL.decoding, SIZES).graphs


def test_a_gpu_too_small_for_the_weights_is_named():
    with pytest.raises(ModelError, match=r"do not fit .* --device cpu"):
        load_packed(map(raising(torch.OutOfMemoryError()), "x"), SMALL.shape, torch.device("cpu"), 1)


@pytest.mark.parametrize(
    "error",
    [
        torch.OutOfMemoryError(),
        RuntimeError("CUDA error: out of memory"),
        RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
    ],
)
def test_a_batch_that_does_not_fit_is_split_and_keeps_its_order(error):
    def run(rows):
        if len(rows) > 2:
            raise error
        return [-row for row in rows]

    assert in_halves(run, list(range(11))) == [-row for row in range(11)]
    with pytest.raises(type(error)):
        in_halves(raising(error), [1, 2, 3])


def test_other_errors_are_not_retried(caplog):
    with pytest.raises(RuntimeError, match="illegal"):
        in_halves(raising(RuntimeError("an illegal memory access")), [1, 2])
    assert not caplog.records
