"""Parakeet on the C kernels: lays the packed weights out as csrc/ expects them, and calls it."""

import threading
from collections.abc import Iterable, Iterator, Sequence
from ctypes import POINTER, Array, Structure, byref, c_int32, c_void_p
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tutti_server.batcher.records import Floats
from tutti_server.models.common.cache import Arrays, aligned_empty
from tutti_server.models.kernels import bindings
from tutti_server.models.kernels.bindings import Linear, Team, address
from tutti_server.models.parakeet.network import Choice
from tutti_server.models.parakeet.shape import MAX_FRAMES, Shape, encoder_frames

BLOCK_FLOATS = ("ff1.norm", "qkv.norm", "gate.norm", "ff2.norm", "end.norm", "query_biases", "positions")
BLOCK_LINEARS = ("ff1", "ff1_out", "qkv", "attention_out", "gate", "conv_out", "ff2", "ff2_out")
ENCODER_SIZES = ("mel_bins", "channels", "width", "heads", "layers", "taps")
ENCODER_LINEARS = ("mix1", "mix2", "input", "output")
CHOICE = np.dtype([("token", np.int32), ("probability", np.float32), ("duration_index", np.int32)])


def _fields(kind: type, *names: str) -> list[tuple[str, Any]]:
    return [(name, kind) for name in names]


class Depthwise(Structure):
    _fields_ = _fields(c_void_p, "taps", "bias")


class Block(Structure):
    _fields_ = (*_fields(c_void_p, *BLOCK_FLOATS), ("conv", Depthwise), *_fields(Linear, *BLOCK_LINEARS))


class Encoder(Structure):
    _fields_ = (
        *_fields(c_int32, *ENCODER_SIZES),
        ("halve", Depthwise * 3),
        *_fields(Linear, *ENCODER_LINEARS),
        ("blocks", POINTER(Block)),
    )


class Cache(Structure):
    _fields_ = (("lines", c_void_p), *_fields(c_int32, "frames", "room"))


class Transducer(Structure):
    _fields_ = (
        *_fields(c_int32, "width", "layers", "vocabulary", "durations"),
        ("embedding", c_void_p),
        ("lstms", POINTER(Linear)),
        *_fields(Linear, "prediction", "joint"),
    )


def fits(shape: Shape) -> bool:
    """Whether the kernels' fixed buffers and vector widths suit this encoder."""
    head, flat = shape.width // shape.heads, shape.channels * shape.mel_bins // 8
    return (
        all(size % bindings.SPAN == 0 for size in (shape.width, shape.inner_width, shape.channels))
        and max(3 * shape.width, shape.inner_width, flat) <= bindings.MAX_WIDTH
        and head % 16 == 0
        and head <= bindings.MAX_HEAD
        and shape.mel_bins % 8 == 0
    )


def pack_all(variant: str, folded: Iterable[tuple[str, Floats]]) -> Iterator[tuple[str, NDArray[Any]]]:
    """Pack each matrix with the bias that follows it, and note its outputs before padding."""
    remaining = iter(folded)
    for name, array in remaining:
        if name.endswith(".matrix"):
            layer = name.removesuffix(".matrix")
            yield from bindings.pack(bindings.library(variant), layer, array, next(remaining)[1]).items()
            yield f"{layer}.outputs", np.array([len(array)])
        elif name.endswith(".positions"):
            padded = np.pad(array, ((0, 0), (0, 0), (0, 1)))  # To 2 * MAX_FRAMES distances, in whole panels.
            yield name, padded.reshape(*array.shape[:2], -1, bindings.PANEL).swapaxes(1, 2)
        else:
            yield name, array


class NativeNetwork:
    def __init__(self, arrays: Arrays, shape: Shape, variant: str, threads: int) -> None:
        self.kernels = variant
        self._arrays, self._threads, self._local = arrays, threads, threading.local()
        linear = partial(bindings.bind, arrays)

        def depthwise(name: str) -> Depthwise:
            return Depthwise(address(arrays[f"{name}.taps"]), address(arrays[f"{name}.bias"]))

        def block(index: int) -> Block:
            floats = (address(arrays[f"{index}.{name}"]) for name in BLOCK_FLOATS)
            return Block(
                *floats, depthwise(f"{index}.conv"), *(linear(f"{index}.{n}") for n in BLOCK_LINEARS)
            )

        self._encoder = Encoder(
            *(getattr(shape, size) for size in ENCODER_SIZES),
            tuple(depthwise(f"halve{stage}") for stage in range(3)),
            *map(linear, ENCODER_LINEARS),
            (Block * shape.layers)(*map(block, range(shape.layers))),
        )
        if "embedding" in arrays:
            vocabulary, width = arrays["embedding"].shape
            layers = sum(name.endswith("_state.weights") for name in arrays)
            lstms = [linear(f"lstm{index}_{part}") for index in range(layers) for part in ("input", "state")]
            self._transducer = Transducer(
                *(width, layers, vocabulary, arrays["joint.outputs"].item() - vocabulary),
                address(arrays["embedding"]),
                (Linear * len(lstms))(*lstms),
                *map(linear, ("prediction", "joint")),
            )

    @property
    def _team(self) -> Team:
        if not hasattr(self._local, "team"):
            self._local.team = Team(bindings.library(self.kernels), self._threads)
        team: Team = self._local.team
        return team

    def encode(self, features: Sequence[Floats]) -> Floats:
        return self.project(self.hidden_states(features, self._encoder.layers))

    def hidden_states(self, features: Sequence[Floats], blocks: int) -> Floats:
        x, lengths = self.embed_frames(features), [encoder_frames(len(mel)) for mel in features]
        self.run_blocks(x, lengths, range(min(blocks, self._encoder.layers)), [None] * len(features))
        return x

    def embed_frames(self, features: Sequence[Floats]) -> Floats:
        """The first block's input, packed end to end."""
        encoder, team = self._encoder, self._team
        lengths = [encoder_frames(len(mel)) for mel in features]
        x = empty_floats(sum(lengths), encoder.width)
        for rows, frames in _calls(lengths):
            mel = np.ascontiguousarray(np.concatenate(features[rows], dtype=np.float32))
            if mel.shape[1] != encoder.mel_bins:
                raise ValueError(f"the encoder takes {encoder.mel_bins} mel bins, not {mel.shape[1]}")
            team.kernels.embed_frames(
                *(team.pointer, byref(encoder), address(mel), len(lengths[rows])),
                *(_starts(list(map(len, features[rows]))), _starts(lengths[rows])),
                *(address(team.workspace), address(x[frames])),
            )
        return x

    def run_blocks(
        self, x: Floats, lengths: Sequence[int], blocks: range, caches: Sequence[tuple[Floats, int] | None]
    ) -> None:
        """Take the rows' packed frames through some blocks, in place.

        A cache is an array of (blocks, room, 3 * width), and the count of frames in it that precede the row.
        """
        encoder, team, bound = self._encoder, self._team, []
        for frames, cache in zip(lengths, caches, strict=True):
            if cache and cache[1] + frames > min(cache[0].shape[1], MAX_FRAMES):
                raise ValueError(f"a cache has no room for {frames} more frames")
            bound.append(Cache(address(cache[0]), cache[1], cache[0].shape[1]) if cache else Cache())
        for rows, own in _calls(lengths):
            count = len(lengths[rows])
            team.kernels.run_blocks(
                *(team.pointer, byref(encoder), blocks.start, blocks.stop, count, _starts(lengths[rows])),
                *((Cache * count)(*bound[rows]), address(team.workspace), address(x[own])),
            )

    def project(self, x: Floats) -> Floats:
        """The last block's output, as the decoder takes it."""
        return self._team.multiply(self._encoder.output, x)[:, : self._arrays["output.outputs"].item()]

    def stepper(self, encoded: Floats, rows: int) -> "NativeStepper":
        return NativeStepper(self._transducer, self._team, encoded, rows)


class NativeStepper:
    def __init__(self, model: Transducer, team: Team, encoded: Floats, rows: int) -> None:
        self._model, self._team = model, team
        self._logits = empty_floats(rows, model.joint.outputs)
        self._moves, self._choices = np.empty((rows, 3), np.int32), np.empty(rows, CHOICE)
        # In the order of `Steps` in csrc/transducer.c.
        self._buffers = (
            np.ascontiguousarray(encoded),
            np.zeros((rows, 1 + 2 * model.layers, model.width), np.float32),
            *(empty_floats(rows, model.width * times) for times in (1, 1, 4)),
            *(self._logits, bindings.tile_room(rows, model.width), self._moves, self._choices),
        )
        self._steps = (c_void_p * len(self._buffers))(*map(address, self._buffers))

    def step(self, moves: Sequence[tuple[int, int, int]]) -> tuple[Floats, list[Choice]]:
        count, model = len(moves), self._model
        rows, frames = len(self._moves), len(self._buffers[0])
        if not all(0 <= r < rows and 0 <= f < frames and token < model.vocabulary for r, f, token in moves):
            raise IndexError(f"a move is outside the batch or the vocabulary: {moves}")
        self._moves[:count] = moves
        self._team.kernels.step(self._team.pointer, byref(model), self._steps, count)
        choices = list(map(Choice._make, self._choices[:count].tolist()))
        return self._logits[:count, : model.vocabulary + model.durations], choices


def _starts(lengths: Sequence[int]) -> Array[c_int32]:
    return (c_int32 * (len(lengths) + 1))(0, *accumulate(lengths))


def _calls(lengths: Sequence[int]) -> Iterator[tuple[slice, slice]]:
    """The rows of each call to the kernels, and their place among the packed frames.

    Past a few hundred frames a bigger call saves nothing, and falls out of the CPU's cache.
    """
    if not all(0 < frames <= MAX_FRAMES for frames in lengths):
        raise ValueError(f"a row must make 1 to {MAX_FRAMES} encoder frames")
    first = 0
    while first < len(lengths):
        last = first + sum(total <= MAX_FRAMES for total in accumulate(lengths[first:]))
        yield slice(first, last), slice(sum(lengths[:first]), sum(lengths[:last]))
        first = last


def empty_floats(lines: int, width: int) -> Floats:
    return aligned_empty(lines * width * 4).view(np.float32).reshape(lines, width)
