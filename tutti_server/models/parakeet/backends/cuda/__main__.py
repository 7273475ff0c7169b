"""Checks and times the CUDA path with random weights of the default model's shape."""

import argparse
import statistics
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import torch

from tutti_server.batcher.records import SAMPLE_RATE, Audio, Floats, ModelError
from tutti_server.models.common.hardware import resolve_device
from tutti_server.models.parakeet.backends.cuda.layout import Bucket, Sizes, frames_of
from tutti_server.models.parakeet.backends.cuda.packed import PackedNetwork, load_packed, place
from tutti_server.models.parakeet.backends.cuda.random_model import REAL, SMALL, random_weights
from tutti_server.models.parakeet.backends.cuda.runner import Frames, Runner
from tutti_server.models.parakeet.backends.cuda.startup import SIZES, start
from tutti_server.models.parakeet.backends.cuda.streams import narrow_type
from tutti_server.models.parakeet.backends.cuda.verify import (
    TOLERANCE,
    distance,
    packed_frames,
    probe,
)
from tutti_server.models.parakeet.network import KEEP_STATE

SMALL_SIZES = Sizes((Bucket(1, 48), Bucket(2, 48), Bucket(1, 96)), (4, 8), steps_per_replay=4)
#: Each batch's rows, and their mean length in seconds.
BATCHES = ((1, 3), (16, 3), (64, 3), (128, 3), (256, 3), (16, 10), (48, 10), (16, 25))
SMALL_BATCHES = ((1, 1), (4, 2))
WORKERS = 4


def main() -> int:
    parser = argparse.ArgumentParser(f"python -m {__package__}", description=__doc__)
    parser.add_argument("--device", default="cuda", help="cuda, cuda:N, or with --small, cpu")
    parser.add_argument("--small", action="store_true", help="a toy model, to try the command itself")
    arguments = parser.parse_args()
    try:
        device = torch.device(resolve_device(arguments.device))
    except ModelError as error:
        parser.error(f"{error}. Without a GPU, try --small --device cpu")
    if device.type == "cpu" and not arguments.small:
        parser.error("the real shape needs a GPU; on the CPU, add --small")
    design, sizes = (SMALL, SMALL_SIZES) if arguments.small else (REAL, SIZES)
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else "CPU, so no real graphs"
    dtype = narrow_type(device)
    print(f"{name}; torch {torch.__version__}; {dtype}; random weights, {design.shape.layers} layers")

    exact = PackedNetwork(place(random_weights(design), device, torch.float32), design.shape, 1)
    audios = _batch(6, 3) if arguments.small else _batch(24, 3) + _batch(4, 25)
    expected = packed_frames(exact, audios)
    del exact
    network = load_packed(random_weights(design), design.shape, device, 1)
    began = time.perf_counter()
    runner = start(network, design.decoding, sizes)
    passed = _report("start-up check of every graph", bool(runner and runner.graphs))
    if runner is None:
        return 1
    print(f"started in {time.perf_counter() - began:.1f} s; passes of {runner.sizes.max_frames} frames")
    if device.type == "cuda":
        print(f"{torch.cuda.memory_reserved(device) / 2**30:.1f} GiB reserved")
    for check, found in _distances(runner, audios, expected):
        passed &= _report(f"{check}: off by {found:.1e} (limit {TOLERANCE})", found <= TOLERANCE)

    eager = Runner(network, design.decoding, runner.sizes, graphs=False)
    _time(runner, eager, SMALL_BATCHES if arguments.small else BATCHES, 1 if arguments.small else 11)
    print("These times are the model's alone. For streams held, run `tutti bench` against a server.")
    return 0 if passed else 1


def _report(check: str, passed: bool) -> bool:
    print(f"{'ok' if passed else 'FAILED':7}{check}", flush=True)
    return passed


def _batch(rows: int, mean_s: float) -> list[Audio]:
    """Lengths spread evenly from 60% to 140% of the mean."""
    shares = 0.6 + 0.8 * (np.arange(rows) + 0.5) / rows
    return [probe(int(share * mean_s * SAMPLE_RATE), seed) for seed, share in enumerate(shares)]


def _run(runner: Runner, audios: Sequence[Audio]) -> Frames:
    frames = Frames([frames_of(len(audio)) for audio in audios])
    runner.greedy(audios, frames)
    return frames


def _encode(runner: Runner, audios: Sequence[Audio]) -> list[Floats]:
    frames = _run(runner, audios)
    return np.split(frames.packed().cpu().numpy(), np.cumsum(frames.lengths)[:-1])


def _distances(runner: Runner, audios: list[Audio], expected: list[Floats]) -> Iterator[tuple[str, float]]:
    together = _encode(runner, audios)
    yield "a batch against packed rows in fp32", max(map(distance, together, expected))
    alone = [_encode(runner, [audio])[0] for audio in audios]
    yield "each row alone against the batch", max(map(distance, alone, together))
    with ThreadPoolExecutor(WORKERS) as pool:
        tails = pool.map(lambda first: _encode(runner, audios[first:]), range(len(audios)))
        worst = max(max(map(distance, tail, together[first:])) for first, tail in enumerate(tails))
    yield f"{WORKERS} workers at once against one", worst


def _time(runner: Runner, eager: Runner, batches: Sequence[tuple[int, int]], repeats: int) -> None:
    print(f"\nFrom audio on the host to tokens on the host; the median of {repeats}")
    print(f"{'rows':>5}{'mean s':>8}{'ms':>9}{'eager ms':>10}{'audio s/s':>11}{'with 2 workers':>16}")
    with ThreadPoolExecutor(2) as pool:
        for rows, mean_s in batches:
            audios = _batch(rows, mean_s)
            one_s, eager_s = (_median_s(partial(each.greedy, audios), repeats) for each in (runner, eager))
            four_s = _median_s(partial(_share, pool, runner, [audios] * 4), repeats)
            times = f"{one_s * 1000:9.1f}{eager_s * 1000:10.1f}"
            rates = f"{rows * mean_s / one_s:11.0f}{4 * rows * mean_s / four_s:16.0f}"
            print(f"{rows:5}{mean_s:8}{times}{rates}", flush=True)
    stepper = runner.stepper(_run(runner, _batch(1, 1)), 4)
    step_s = _median_s(partial(stepper.step, [(row, row, KEEP_STATE) for row in range(4)]), repeats)
    print(f"One step of a search, for 4 paths: {step_s * 1000:.2f} ms")


def _share(pool: ThreadPoolExecutor, runner: Runner, batches: list[list[Audio]]) -> None:
    list(pool.map(runner.greedy, batches))


def _median_s(work: Callable[[], object], repeats: int) -> float:
    """Each piece of work ends by waiting for the GPU, so the host's clock is right. The first warms up."""
    times = []
    for _ in range(1 + repeats):
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return statistics.median(times[1:])


if __name__ == "__main__":
    sys.exit(main())
