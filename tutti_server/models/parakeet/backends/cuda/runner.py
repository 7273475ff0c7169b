"""Runs batches through a GPU's slots, for any number of threads."""

from collections import deque
from collections.abc import Callable, Sequence
from queue import Empty, SimpleQueue
from typing import cast

import numpy as np
import torch
from torch import Tensor

from tutti_server.batcher.records import Audio, Floats, Row
from tutti_server.models.parakeet.backends.cuda import streams
from tutti_server.models.parakeet.backends.cuda.decoder import DeviceStepper, Transducer
from tutti_server.models.parakeet.backends.cuda.encoder import Encoder
from tutti_server.models.parakeet.backends.cuda.frontend import Frontend
from tutti_server.models.parakeet.backends.cuda.layout import Pass, Sizes, frames_of, plan
from tutti_server.models.parakeet.backends.cuda.packed import PackedNetwork
from tutti_server.models.parakeet.backends.cuda.slot import Parts, Slot
from tutti_server.models.parakeet.greedy import Decoding
from tutti_server.models.parakeet.network import Network
from tutti_server.models.parakeet.words import Token

Tokens = list[list[Token]]
#: `Steering.revise`.
Revise = Callable[[Network, Floats, Sequence[int], Sequence[Row], Tokens], Tokens]


class Frames:
    """A batch's encoder output, left on the GPU in its lanes until someone needs it."""

    def __init__(self, lengths: Sequence[int]) -> None:
        self.lengths = lengths
        self._passes: list[Tensor] = []
        self._starts = [0] * len(lengths)

    def add(self, layout: Pass, encoded: Tensor) -> None:
        offset = sum(map(len, self._passes))
        for row, start in zip(layout.rows, layout.starts, strict=True):
            self._starts[row] = offset + start
        self._passes.append(encoded)

    def packed(self) -> Tensor:
        """The rows end to end, as `Network.encode` gives them."""
        spans = zip(self._starts, self.lengths, strict=True)
        places = torch.from_numpy(np.concatenate([np.arange(start, start + n) for start, n in spans]))
        return torch.cat(self._passes).index_select(0, places.to(self._passes[0].device))


class Runner:
    def __init__(self, network: PackedNetwork, decoding: Decoding, sizes: Sizes, *, graphs: bool) -> None:
        self.sizes, self.graphs = sizes, graphs
        self._transducer = Transducer(network.weights, decoding)
        frontend = Frontend(network.shape.mel_bins, network.device)
        parts = Parts(frontend, Encoder(network.weights, network.shape), self._transducer)
        self.slots = [Slot(parts, sizes, streams.open_stream(network.device)) for _ in range(sizes.slots)]
        self._free: SimpleQueue[Slot] = SimpleQueue()
        for slot in self.slots:
            if graphs:
                slot.capture()
            self._free.put(slot)

    def tokens(self, rows: Sequence[Row], revise: Revise) -> Tokens:
        """Every row's first pass runs in the slots. A search holds none, so other workers go on."""
        audios = [row.audio for row in rows]
        frames = Frames([frames_of(len(audio)) for audio in audios])
        first_pass = self.greedy(audios, frames)
        # Steering only hands the frames back to `stepper`, and only if it has a row to search.
        return revise(cast(Network, self), cast(Floats, frames), frames.lengths, rows, first_pass)

    def stepper(self, frames: Frames, rows: int) -> DeviceStepper:
        return DeviceStepper(self._transducer, frames.packed(), rows)

    def greedy(self, audios: Sequence[Audio], keep: Frames | None = None) -> Tokens:
        """A batch of several passes takes what slots are free, so one's copies overlap another's work."""
        tokens: dict[int, list[Token]] = {}
        running: deque[tuple[Slot, Pass]] = deque()

        def finish_oldest() -> None:
            slot, layout = running[0]
            tokens.update(zip(layout.rows, slot.collect(), strict=True))
            self._free.put(running.popleft()[0])

        try:
            for layout in plan([frames_of(len(audio)) for audio in audios], self.sizes):
                # Only a thread that holds no slot may wait for one, or two could wait for each other.
                while (slot := self._take(wait=not running)) is None:
                    finish_oldest()
                running.append((slot, layout))
                slot.encode(layout, audios)
                if keep:
                    keep.add(layout, slot.keep_frames(layout.bucket))
                slot.decode()
            while running:
                finish_oldest()
        finally:
            # After a failure. A slot's next pass queues behind what is left of this one, and resets it all.
            for slot, _ in running:
                self._free.put(slot)
        return [tokens[row] for row in range(len(audios))]

    def _take(self, *, wait: bool) -> Slot | None:
        try:
            return self._free.get(wait)
        except Empty:
            return None
