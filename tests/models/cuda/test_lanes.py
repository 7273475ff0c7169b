"""Buckets, masks and the decoding loop against the packed path, on a simulated stream."""

import random
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
import torch

from tests.models.cuda.simulated import Graph
from tests.models.cuda.toy import SIZES, assert_same, through_lanes, through_packed, toy_network
from tutti_server.models.parakeet.backends.cuda.layout import (
    GAP_FRAMES,
    Bucket,
    Sizes,
    frames_of,
    plan,
)
from tutti_server.models.parakeet.backends.cuda.random_model import SMALL
from tutti_server.models.parakeet.backends.cuda.runner import Runner
from tutti_server.models.parakeet.backends.cuda.verify import TOLERANCE, distance, probe
from tutti_server.models.parakeet.shape import MAX_AUDIO_S, MAX_FRAMES

pytestmark = pytest.mark.usefixtures("simulated")

#: Around the edges of a hop, each halving, a frame and a lane.
SAMPLES = [480, 639, 640, 1279, 1280, 1439, 1440, 1920, 2561, 9000, 20_011, 35_999, 36_000, 76_959]
AUDIOS = [probe(samples, samples) for samples in SAMPLES]
LONGEST = int(MAX_AUDIO_S * 16_000)


@pytest.fixture
def runner(network):
    return Runner(network, SMALL.decoding, SIZES, graphs=True)


@pytest.mark.parametrize("sizes", [Sizes(), Sizes().halved().halved().halved().halved().halved()])
def test_a_plan_places_each_row_once_within_one_lane_and_clear_of_the_others(sizes):
    chance = random.Random(0)
    for _ in range(40):
        longest = chance.choice([3, 124, 125, frames_of(LONGEST)])
        lengths = [longest, *(chance.randint(1, longest) for _ in range(chance.choice([0, 5, 300])))]
        passes = list(plan(lengths, sizes))
        assert sorted(row for each in passes for row in each.rows) == list(range(len(lengths)))
        for bucket, rows, starts in passes:
            assert bucket in sizes.buckets and len(rows) <= sizes.max_rows
            spans = sorted((at, at + lengths[row] + GAP_FRAMES) for row, at in zip(rows, starts, strict=True))
            assert all(start // bucket.width == (end - 1) // bucket.width for start, end in spans)
            assert all(end <= start for (_, end), (start, _) in pairwise([*spans, (bucket.frames, 0)]))


def test_a_batch_takes_the_smallest_bucket_that_holds_it():
    for lengths, bucket in [([38], (1, 128)), ([38] * 6, (2, 128)), ([200, 200, 30], (1, MAX_FRAMES))]:
        assert [each.bucket for each in plan(lengths, Sizes())] == [bucket]


def test_lanes_give_the_frames_and_tokens_of_packed_rows(runner, network):
    expected = through_packed(network, AUDIOS)
    assert len({token.frames for tokens in expected[1] for token in tokens}) > 2
    assert any(b.frame > a.frame + max(a.frames, 1) for tokens in expected[1] for a, b in pairwise(tokens))
    assert_same(through_lanes(runner, AUDIOS), expected)


def test_the_longest_row_fits(network):
    runner = Runner(network, SMALL.decoding, Sizes((Bucket(1, MAX_FRAMES),), (2,), slots=1), graphs=False)
    audios = [probe(LONGEST, 0), AUDIOS[3]]
    assert_same(through_lanes(runner, audios), through_packed(network, audios))


def test_bf16_stays_near_fp32(network):
    runner = Runner(toy_network(dtype=torch.bfloat16), SMALL.decoding, SIZES, graphs=False)
    frames = through_lanes(runner, AUDIOS[-6:])[0]
    assert 1e-4 < max(map(distance, frames, through_packed(network, AUDIOS[-6:])[0])) < TOLERANCE


@pytest.mark.parametrize("level", [0, 1, 1e4, 1e38])
def test_neither_a_neighbour_nor_the_last_batch_changes_a_row(runner, level):
    row, other = AUDIOS[9], np.sign(probe(12_345, 1)) * np.float32(level)
    alone = through_lanes(runner, [row])
    for audios in ([row, other], [row, other[:700], other[:3000]], [row, other, other, other], [row]):
        frames, tokens = through_lanes(runner, audios)
        assert_same((frames[:1], tokens[:1]), alone)


def test_audio_of_any_memory_layout_is_read_alike(runner):
    audio = AUDIOS[9]
    unaligned = np.frombuffer(b"x" + audio.tobytes(), np.float32, offset=1)
    forms = [audio, np.repeat(audio, 2)[::2], unaligned, audio.astype(np.float64)]
    first, *others = [runner.greedy([form]) for form in forms]
    assert first[0] and others == [first] * 3


@pytest.mark.parametrize(("token", "jump"), [(3, 0), (3, 4), (SMALL.decoding.blank, 0)])
@pytest.mark.parametrize("most_at_frame", [1, 3])
def test_a_model_that_is_stuck_ends_as_in_the_python_loop(network, token, jump, most_at_frame):
    decoding = replace(SMALL.decoding, max_tokens_at_frame=most_at_frame)
    network.weights["joint.bias"][[token, decoding.blank + 1 + jump]] += 50
    runner, audios = Runner(network, decoding, SIZES, graphs=False), AUDIOS[6:11]
    assert_same(through_lanes(runner, audios), through_packed(network, audios, decoding))


def test_the_host_waits_once_for_a_pass_however_many_tokens_it_has(runner, network):
    network.weights["joint.bias"][[3, SMALL.decoding.blank + 1 + 2]] += 50
    assert len(runner.greedy(AUDIOS[-1:])[0]) == 30
    assert sum(slot.stream.waits for slot in runner.slots) == 1


def test_the_next_pass_is_queued_before_the_host_waits_for_the_last(runner, monkeypatch):
    first, second = (slot.stream for slot in runner.slots)
    wait, queued = first.wait, []
    monkeypatch.setattr(first, "wait", lambda: (queued.append(len(second.queued)), wait()))
    runner.greedy(AUDIOS[-1:] * 2)
    assert queued[0] > 0


def test_more_workers_than_slots_each_get_their_own_rows(runner, network):
    expected = through_packed(network, AUDIOS)
    with ThreadPoolExecutor(4) as pool:
        for first, found in enumerate(pool.map(lambda n: through_lanes(runner, AUDIOS[n::4] * 2), range(4))):
            assert_same(found, [part[first::4] * 2 for part in expected])


def test_a_failed_batch_leaves_every_slot_usable(runner, network, monkeypatch):
    with monkeypatch.context() as patch:
        for slot in runner.slots:
            patch.setattr(slot, "collect", lambda: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            runner.greedy(AUDIOS)
    assert_same(through_lanes(runner, AUDIOS[::-1]), through_packed(network, AUDIOS[::-1]))
    assert all(slot.stream.waits for slot in runner.slots)


def test_no_program_reads_a_value_or_touches_a_tensor_on_the_host():
    runner = Runner(toy_network("meta", torch.bfloat16), SMALL.decoding, SIZES, graphs=False)
    for key in (SIZES.buckets[1], SIZES.max_rows):
        with Graph() as graph:
            runner.slots[0].programs[key]()
        used = [each for _, args, _, results in graph.calls for each in (*args, *results)]
        assert {each.device.type for each in used if isinstance(each, torch.Tensor)} == {"meta"}
