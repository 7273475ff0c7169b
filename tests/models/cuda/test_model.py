"""The GPU's path as the server loads it. The device `cpu:0` takes that path, and computes on the CPU."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from tests.models.cuda.simulated import SimulatedStream
from tests.models.cuda.toy import SIZES, assert_same, through_lanes, through_packed
from tests.models.tiny_parakeet import save_tiny_parakeet
from tests.wire import wer
from tutti_server.batcher.records import Row
from tutti_server.models.common.checkpoint import Checkpoint
from tutti_server.models.loading import DEFAULT_MODEL
from tutti_server.models.parakeet.backends.cuda import startup, streams
from tutti_server.models.parakeet.backends.cuda.decoder import DeviceStepper
from tutti_server.models.parakeet.backends.cuda.layout import Bucket, Sizes
from tutti_server.models.parakeet.backends.cuda.packed import place
from tutti_server.models.parakeet.backends.cuda.random_model import REAL, SMALL, random_weights
from tutti_server.models.parakeet.backends.cuda.runner import Runner
from tutti_server.models.parakeet.backends.cuda.verify import noise_frames
from tutti_server.models.parakeet.backends.loading import load_network, read_shape
from tutti_server.models.parakeet.backends.torch_network import TorchStepper
from tutti_server.models.parakeet.greedy import decode
from tutti_server.models.parakeet.tdt import ParakeetTDT
from tutti_server.models.parakeet.words import Vocabulary


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """A tiny checkpoint on the lanes, and as it runs when they fail their check."""
    folder = tmp_path_factory.mktemp("tiny")
    save_tiny_parakeet(folder)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(startup, "SIZES", replace(SIZES, slots=1))
        patch.setattr(streams, "open_stream", SimulatedStream)
        lanes = ParakeetTDT(Checkpoint(str(folder)), "cpu:0", 1)
        patch.setattr(startup, "start", lambda *_: None)
        packed = ParakeetTDT(Checkpoint(str(folder)), "cpu:0", 1)
    lanes.network.encode = lanes.network.stepper = None
    return lanes, packed


@pytest.fixture
def rows(samples):
    return [Row(clip.audio[8000 : 20_000 + 4000 * index]) for index, clip in enumerate(samples[:6])]


def said(model, rows):
    return [[(w.word, w.start, w.end) for w in transcript.words] for transcript in model.transcribe(rows)]


def test_the_lanes_and_their_fallback_say_the_same(models, rows):
    rows += [Row(np.zeros(0, np.float32)), Row(np.zeros(8000, np.float32))]
    found, expected = (said(model, rows) for model in models)
    assert found == expected and all(found[:6]) and not any(found[6:])


def record_steps(monkeypatch, stepper_class):
    steps, step = [], stepper_class.step

    def recording(stepper, moves):
        logits, choices = step(stepper, moves)
        steps.append((list(moves), logits.copy()))
        return logits, choices

    monkeypatch.setattr(stepper_class, "step", recording)
    return steps


@pytest.mark.parametrize("steer", [{"language": "en"}, {"hints": ("hello", "ox")}])
def test_steered_rows_among_plain_ones_get_the_search_of_the_packed_path(models, rows, steer, monkeypatch):
    ours, theirs = (record_steps(monkeypatch, each) for each in (DeviceStepper, TorchStepper))
    mixed = [replace(row, **steer) if index % 2 else row for index, row in enumerate(rows)]
    found, expected = (said(model, mixed) for model in models)
    assert found == expected and ours
    # The packed path's first steps are its greedy pass.
    for (moves, logits), (their_moves, their_logits) in zip(ours, theirs[-len(ours) :], strict=True):
        assert moves == their_moves
        np.testing.assert_allclose(logits, their_logits, atol=2e-3)


def test_what_steering_returns_is_the_result(network, rows):
    runner = Runner(network, SMALL.decoding, SIZES, graphs=False)
    assert runner.tokens([rows[0], replace(rows[1], language="en")], lambda *_: "revised") == "revised"


def test_a_language_that_is_not_in_doubt_costs_no_search(models, rows, monkeypatch):
    monkeypatch.setattr("tutti_server.models.parakeet.steering.steering.DOUBT", float("inf"))
    monkeypatch.setattr(Runner, "stepper", None)
    assert said(models[0], [replace(row, language="en") for row in rows]) == said(models[0], rows)


def test_a_search_that_runs_out_of_memory_is_split_and_still_steers(models, rows, monkeypatch, caplog):
    rows = [replace(row, hints=("hello",)) for row in rows[:3]]
    expected, stepper = said(models[0], rows), Runner.stepper

    def tight(runner, frames, slots):
        if len(frames.lengths) > 1:
            raise torch.OutOfMemoryError
        return stepper(runner, frames, slots)

    monkeypatch.setattr(Runner, "stepper", tight)
    assert said(models[0], rows) == expected
    assert "in halves" in caplog.text


@pytest.fixture(scope="module")
def real():
    checkpoint = Checkpoint(DEFAULT_MODEL)
    return load_network(checkpoint, read_shape(checkpoint), "cpu:0", 1)


def test_real_weights_hear_a_sample_in_a_shared_lane_as_on_the_packed_path(real, samples):
    clip = min(samples, key=lambda clip: clip.row["duration"])
    runner = Runner(real, REAL.decoding, Sizes((Bucket(1, 80),), (2,), slots=1), graphs=False)
    frames, tokens = through_lanes(runner, [clip.audio, samples[0].audio[:16_000]])
    assert_same((frames[:1], tokens[:1]), through_packed(real, [clip.audio], REAL.decoding))
    vocabulary = Vocabulary(Checkpoint(DEFAULT_MODEL).json("tokenizer.json"))
    assert wer(clip.text, vocabulary.transcript(tokens[0], 10).text) == 0


def test_the_start_up_check_gives_the_real_decoder_something_to_say(real):
    assert all(decode(real.stepper(noise_frames(48, REAL.joint_width), 4), [12] * 4, REAL.decoding))


def test_the_random_weights_have_the_real_sizes(real, monkeypatch):
    monkeypatch.setattr(torch, "randn", lambda size, generator: torch.empty(size, device="meta"))
    random = place(random_weights(REAL), torch.device("meta"), torch.float32)
    assert REAL.shape == real.shape
    assert {name: t.shape for name, t in random.items()} == {n: t.shape for n, t in real.weights.items()}
