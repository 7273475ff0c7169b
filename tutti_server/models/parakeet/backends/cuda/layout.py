"""Packs rows into lanes of equal width, so that a few fixed shapes serve every batch. No tensors."""

from bisect import bisect_left, insort
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from tutti_server.models.parakeet.features import HOP_SAMPLES
from tutti_server.models.parakeet.shape import MAX_FRAMES, encoder_frames

MELS_PER_FRAME = 8
FRAME_SAMPLES = MELS_PER_FRAME * HOP_SAMPLES
#: Empty frames after each row: as far as the encoder's convolution reaches.
GAP_FRAMES = 4


class Bucket(NamedTuple):
    """The shape of one encoder graph."""

    lanes: int
    #: In frames. A multiple of 16, or the fused attention kernels would copy their mask to align it.
    width: int

    @property
    def frames(self) -> int:
        return self.lanes * self.width


@dataclass(frozen=True)
class Sizes:
    """Everything that bounds the number of graphs and their memory."""

    #: Attention costs a lane's width squared, so batches of short rows get narrow lanes.
    buckets: tuple[Bucket, ...] = (
        *(Bucket(lanes, 128) for lanes in (1, 2, 4, 6, 8, 12, 16, 20, 24, 32, 40, 48, 64)),
        *(Bucket(lanes, MAX_FRAMES) for lanes in (1, 2, 3, 4, 5, 6, 8, 10, 12, 15, 18)),
    )
    #: The rows of each decoding graph, ascending.
    decoder_rows: tuple[int, ...] = (16, 64, 128, 256)
    steps_per_replay: int = 16
    #: Passes that can be on the GPU at once.
    slots: int = 2

    @property
    def max_rows(self) -> int:
        return self.decoder_rows[-1]

    @property
    def max_frames(self) -> int:
        return max(bucket.frames for bucket in self.buckets)

    def halved(self) -> "Sizes":
        """For half the memory. One lane of each width always stays, so in the end nothing changes."""
        kept = (each for each in self.buckets if each.lanes == 1 or each.frames <= self.max_frames // 2)
        return replace(self, buckets=tuple(kept))


class Pass(NamedTuple):
    """Rows that go through the encoder together, longest first."""

    bucket: Bucket
    #: Each row's index in the batch, and its first frame, counted through the lanes.
    rows: list[int]
    starts: list[int]


def frames_of(samples: int) -> int:
    return encoder_frames(samples // HOP_SAMPLES)


def plan(lengths: Sequence[int], sizes: Sizes) -> Iterator[Pass]:
    """The passes that hold rows of these many frames: one, unless they overflow the largest bucket."""
    waiting = sorted(range(len(lengths)), key=lengths.__getitem__, reverse=True)
    while waiting:
        longest = lengths[waiting[0]]
        widths = sorted({bucket.width for bucket in sizes.buckets if bucket.width >= longest + GAP_FRAMES})
        if not widths:
            raise ValueError(f"a row of {longest} frames fits no lane")
        options = [_pack(waiting[: sizes.max_rows], lengths, width, sizes) for width in widths]
        best = min(options, key=lambda option: (-len(option.rows), option.bucket.frames))
        yield best
        placed = set(best.rows)
        waiting = [row for row in waiting if row not in placed]


def _pack(rows: Sequence[int], lengths: Sequence[int], width: int, sizes: Sizes) -> Pass:
    """Each row goes to the fullest lane that has room for it."""
    buckets = sorted(bucket for bucket in sizes.buckets if bucket.width == width)
    room = [(width, lane) for lane in range(buckets[-1].lanes)]
    placed, starts = [], []
    for row in rows:
        needed = lengths[row] + GAP_FRAMES
        if (index := bisect_left(room, (needed, 0))) < len(room):
            free, lane = room.pop(index)
            insort(room, (free - needed, lane))
            placed.append(row)
            starts.append((lane + 1) * width - free)
    last_start = max(starts)
    return Pass(next(bucket for bucket in buckets if bucket.frames > last_start), placed, starts)
