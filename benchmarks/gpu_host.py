"""The host's CPU time for each row in front of a GPU, with a stub in the GPU's place.

python benchmarks/gpu_host.py [--rows 128] [--profile]

Rows are cut from samples/ and decoded once on the CPU. The stub then answers with those tokens at once, so
what is timed is all that `transcribe` does in Python and NumPy: checks, framing, layout, the copy to the
upload buffer, tokens, words and repairs. It leaves out torch's own time to launch graphs and copies.
To time another checkout, such as e32cf48, name it in PYTHONPATH.
"""

import argparse
import cProfile
import time
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from statistics import median

import numpy as np
import torch

from tutti.audio import read_audio
from tutti_server.batcher.records import SAMPLE_RATE, Row
from tutti_server.models.loading import DEFAULT_MODEL, load_model

PARAKEET = "tutti_server.models.parakeet"
CUDA = f"{PARAKEET}.cuda" if find_spec(f"{PARAKEET}.cuda") else f"{PARAKEET}.backends.cuda"
layout, packed, random_model, runner, streams = (
    import_module(f"{CUDA}.{name}") for name in ("layout", "packed", "random_model", "runner", "streams")
)
ROUNDS = 40


class StubStream(streams.Stream):
    def copy(self, target, source):
        pass

    def capture(self, program):
        return lambda: None


class StubGpu:
    """Fills a slot's report as the GPU's download would, and keeps count of the time that took."""

    def __init__(self, decode):
        self.seconds, self._decode, self._reports = 0.0, decode, {}

    def record(self, rows):
        """A row is known by its length."""
        tokens = self._decode(rows)
        for row, own in zip(rows, tokens, strict=True):
            self._reports[len(row.audio)] = np.array([(len(own), 0, 0, 0), *own], np.float32)
        return tokens

    def answer(self, slot):
        began = time.thread_time()
        for row, samples in enumerate(slot._table[1].tolist()):
            if samples:
                slot._report[: len(self._reports[samples]), row] = self._reports[samples]
        self.seconds += time.thread_time() - began


def cut_rows() -> dict[str, list[Row]]:
    """Each sample as a final, and its first two and four seconds as partials. No two are equally long."""
    clips = sorted(Path(__file__).parents[1].glob("samples/*.flac"))[:5]
    audios = [read_audio(clip).astype(np.float32) / 32768 for clip in clips]
    return {
        "partials": [
            Row(audio[: seconds * SAMPLE_RATE + 7 * index], draft=True)
            for index, audio in enumerate(audios)
            for seconds in (2, 4)
        ],
        "finals": list(map(Row, audios)),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rows", type=int, default=128, help="in a batch")
    parser.add_argument("--profile", action="store_true")
    arguments = parser.parse_args()
    model, kinds = load_model(DEFAULT_MODEL, "cpu", 1), cut_rows()
    gpu = StubGpu(model._decode)
    model._decode = gpu.record
    expected = {kind: model.transcribe(rows) for kind, rows in kinds.items()}

    streams.open_stream, toy = StubStream, random_model.SMALL
    network = packed.load_packed(random_model.random_weights(toy), toy.shape, torch.device("cpu"), 1)
    slots = runner.Runner(network, toy.decoding, layout.Sizes(), graphs=True)
    for slot in slots.slots:
        slot.stream.wait = partial(gpu.answer, slot)
    model._decode = partial(slots.tokens, revise=model.steering.revise)

    def row_ms(rows: list[Row]) -> float:
        batch = [Row(row.audio, draft=row.draft) for row in (rows * arguments.rows)[: arguments.rows]]
        gpu.seconds, began = 0.0, time.thread_time()
        model.transcribe(batch)
        return (time.thread_time() - began - gpu.seconds) / len(batch) * 1000

    for kind, rows in kinds.items():
        heard = model.transcribe(rows)
        assert [each.text for each in heard] == [each.text for each in expected[kind]]
        seconds = np.mean([row.seconds for row in rows])
        words = np.mean([len(each.words) for each in heard])
        times = [row_ms(rows) for _ in range(ROUNDS)]
        print(f"{kind} of {seconds:.1f} s, {words:.0f} words: {median(times):.3f} ms a row")
        if arguments.profile:
            with cProfile.Profile(time.thread_time) as profile:
                row_ms(rows)
            profile.print_stats("tottime")


if __name__ == "__main__":
    main()
