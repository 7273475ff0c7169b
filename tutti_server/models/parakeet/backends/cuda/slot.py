"""A place for one pass on the GPU: a stream, its buffers and the graphs over them."""

from collections.abc import Sequence
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tutti_server.batcher.records import Audio
from tutti_server.models.parakeet.backends.cuda.decoder import Loop, Transducer
from tutti_server.models.parakeet.backends.cuda.encoder import Encoder
from tutti_server.models.parakeet.backends.cuda.frontend import Frontend
from tutti_server.models.parakeet.backends.cuda.layout import (
    FRAME_SAMPLES,
    Bucket,
    Pass,
    Sizes,
    frames_of,
)
from tutti_server.models.parakeet.backends.cuda.streams import Program, Stream
from tutti_server.models.parakeet.shape import MAX_FRAMES
from tutti_server.models.parakeet.words import Token

#: A little more than speech takes. Too low a guess costs another wait; too high, idle steps.
_STEPS_PER_FRAME = 0.6


class Parts(NamedTuple):
    """What slots share, and only read."""

    frontend: Frontend
    encoder: Encoder
    transducer: Transducer


class Slot:
    """For one thread at a time: `encode`, `decode`, then `collect`, which alone waits for the GPU.

    Each call of torch, and each large one of numpy, gives up the GIL and may then wait milliseconds for
    the event loop to hand it back. So there are a few such calls to a pass, and none to a row.
    """

    def __init__(self, parts: Parts, sizes: Sizes, stream: Stream) -> None:
        self.stream, self._sizes, self._parts = stream, sizes, parts
        # One upload: three lines of a number per row (first frame, samples, frames), then the audio.
        self._table_size = 3 * sizes.max_rows
        size = self._table_size + sizes.max_frames * FRAME_SAMPLES
        with stream.current():
            self._inputs = torch.zeros(size, device=stream.device)
            self.encoded = torch.zeros(sizes.max_frames, parts.transducer.width, device=stream.device)
            self._loop = Loop(parts.transducer, self.encoded, sizes)
            self._host_inputs = torch.zeros(size, pin_memory=stream.pinned)
            self._host_report = torch.zeros(self._loop.report.shape, pin_memory=stream.pinned)
        self._table = self._host_inputs.numpy()[: self._table_size].reshape(3, -1)
        self._audio_bytes = self._host_inputs.numpy()[self._table_size :].data.cast("B")
        self._report = self._host_report.numpy()
        self._frames_left: list[int] = []
        self._steps = 0
        # Largest first, so that later captures fit in the memory of earlier ones.
        buckets = sorted(sizes.buckets, key=lambda bucket: -bucket.frames)
        self.programs: dict[Bucket | int, Program] = {
            **{bucket: partial(self._encode, bucket) for bucket in buckets},
            **{rows: partial(self._loop.advance, rows) for rows in reversed(sizes.decoder_rows)},
        }

    def capture(self) -> None:
        self.programs = {key: self.stream.capture(program) for key, program in self.programs.items()}

    def encode(self, layout: Pass, batch: Sequence[Audio]) -> None:
        """Queue the upload of the pass's rows of `batch`, and the encoder."""
        samples = [len(batch[row]) for row in layout.rows]
        self._frames_left, self._steps = list(map(frames_of, samples)), 0
        self._table[:, len(samples) :] = 0
        self._table[:, : len(samples)] = layout.starts, samples, self._frames_left
        for row, start in zip(layout.rows, layout.starts, strict=True):
            audio = np.ascontiguousarray(batch[row], np.float32)
            offset = start * FRAME_SAMPLES * audio.itemsize
            self._audio_bytes[offset : offset + audio.nbytes] = audio.data.cast("B")
        used = self._table_size + layout.bucket.frames * FRAME_SAMPLES
        with self.stream.current():
            self.stream.copy(self._inputs[:used], self._host_inputs[:used])
            self.programs[layout.bucket]()

    def keep_frames(self, bucket: Bucket) -> Tensor:
        """A copy of the encoder's output that outlasts the pass. It is filled once the slot has waited."""
        with self.stream.current():
            kept = self.encoded.new_empty(bucket.frames, self.encoded.shape[1])
            self.stream.copy(kept, self.encoded[: bucket.frames])
        return kept

    def decode(self) -> None:
        """Queue the steps that the frames left should take, and the download of their tokens."""
        # Rows come longest first, so the graphs shrink as the short ones end.
        steps, rows = 0, len(self._frames_left)
        with self.stream.current():
            while rows:
                if self._frames_left[rows - 1] * _STEPS_PER_FRAME <= steps:
                    rows -= 1
                else:
                    self.programs[next(size for size in self._sizes.decoder_rows if size >= rows)]()
                    steps += self._sizes.steps_per_replay
            self._steps += steps
            self.stream.copy(self._host_report[: 1 + self._steps], self._loop.report[: 1 + self._steps])

    def collect(self) -> list[list[Token]]:
        """The tokens of the pass's rows. It waits once, and again whenever the steps were too few."""
        rows = len(self._frames_left)
        # Each round takes every unfinished row at least a step, and a step takes a frame or emits a token.
        for _ in range(MAX_FRAMES + len(self._report)):
            self.stream.wait()
            self._frames_left = [int(left) for left in self._report[0, :rows, 1].tolist()]
            if not any(self._frames_left):
                return self._tokens(rows)
            self.decode()
        raise RuntimeError("the decoding loop does not advance")

    def _encode(self, bucket: Bucket) -> None:
        starts, samples, lengths = self._inputs[: self._table_size].view(3, -1).long().unbind()
        audio = self._inputs[self._table_size :][: bucket.frames * FRAME_SAMPLES].view(*bucket, FRAME_SAMPLES)
        encoded = self._parts.encoder(self._parts.frontend(audio, starts, samples))
        self.encoded[: bucket.frames].copy_(encoded.flatten(0, 1))
        self._loop.reset(starts, lengths)

    def _tokens(self, rows: int) -> list[list[Token]]:
        counts = self._report[0, :rows, 0].astype(int)
        fields = self._report[1 : 1 + counts.max(), :rows].swapaxes(0, 1)
        fields = fields[np.arange(fields.shape[1]) < counts[:, None]]
        columns = zip(*fields[:, :3].T.astype(int).tolist(), fields[:, 3].tolist(), strict=True)
        # `Token(...)` would run Python code for each.
        tokens = map(partial(tuple.__new__, Token), columns)
        return [list(islice(tokens, count)) for count in counts.tolist()]
