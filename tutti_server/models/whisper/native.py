"""Whisper on the C kernels: lays the packed weights out as csrc/whisper.h expects them, and calls it."""

import threading
from collections.abc import Iterator, Sequence
from ctypes import POINTER, Structure, byref, c_int32, c_void_p
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tutti_server.batcher.records import Floats, ModelError
from tutti_server.models.common.cache import Arrays, aligned_copy, aligned_empty
from tutti_server.models.kernels import bindings
from tutti_server.models.kernels.bindings import GELU, PANEL, SPAN, Linear, Team, address
from tutti_server.models.whisper.network import Feed, Scores, flatten
from tutti_server.models.whisper.weights import HEAD_WIDTH, POSITIONS, Named, Shape
from tutti_server.models.whisper.window import Window

#: A key and a value in bfloat16, for each position of a page.
_PAGE_BYTES = PANEL * 2 * HEAD_WIDTH * 2


class Layer(Structure):
    _fields_ = (
        *((name, c_void_p) for name in ("qkv_norm", "ff_norm")),
        *((name, Linear) for name in ("qkv", "self_out", "ff", "ff_out")),
        ("query_norm", c_void_p),
        *((name, Linear) for name in ("query", "cross_kv", "cross_out")),
    )


class Model(Structure):
    _fields_ = (
        *((name, c_int32) for name in ("width", "encoder_layers", "decoder_layers")),
        *((name, POINTER(Layer)) for name in ("encoder", "decoder")),
        *((name, c_void_p) for name in ("encoder_norm", "decoder_norm", "alignment_lines")),
        ("output", Linear),
    )


class RowState(Structure):
    _fields_ = (
        *((name, c_void_p) for name in ("audio", "text", "log_counts", "alignment")),
        *((name, c_int32) for name in ("frames", "position", "tokens")),
    )


class Memory(NamedTuple):
    audio: NDArray[np.uint8]
    text: NDArray[np.uint8]
    log_counts: Floats
    alignment: Floats
    audio_frames: int

    def state(self, feed: Feed) -> RowState:
        arrays: tuple[NDArray[Any], ...] = self.audio, self.text, self.log_counts, self.alignment
        return RowState(*map(address, arrays), self.alignment.shape[1], feed.position, len(feed.tokens))


def fits(shape: Shape) -> bool:
    return 4 * shape.width <= bindings.MAX_WIDTH


def pack_all(variant: str, folded: Named) -> Iterator[tuple[str, NDArray[Any]]]:
    for name, part in folded:
        if isinstance(part, tuple):
            yield from bindings.pack(bindings.library(variant), name, _whole_spans(part[0]), part[1]).items()
        else:
            # Half precision is how Whisper was published, so the largest array loses nothing by it.
            yield name, part.astype(np.float16) if name == "embedding" else part


class NativeNetwork:
    def __init__(self, arrays: Arrays, shape: Shape, variant: str, threads: int) -> None:
        self._arrays, self._shape, self._threads, self._local = arrays, shape, threads, threading.local()
        self._kernels = bindings.library(variant)
        if not hasattr(self._kernels, "whisper_step"):
            raise ModelError("the C kernels were built from other sources; install Tutti again")
        self._alignment_lines = np.full((shape.decoder_layers, shape.heads), -1, np.int32)
        for line, head in enumerate(shape.alignment_heads):
            self._alignment_lines[head] = line
        self._front = [bindings.bind(arrays, name) for name in ("conv1", "conv2")]
        self._model = Model(
            *(shape.width, shape.encoder_layers, shape.decoder_layers),
            self._layers("encoder", shape.encoder_layers),
            self._layers("decoder", shape.decoder_layers),
            *map(address, (arrays["encoder.norm"], arrays["decoder.norm"], self._alignment_lines)),
            bindings.bind(arrays, "output"),
        )

    def _layers(self, half: str, count: int) -> Any:
        layers = (Layer * count)()
        for index, layer in enumerate(layers):
            for field, *_ in Layer._fields_:
                if (name := f"{half}.{index}.{field}") in self._arrays:
                    setattr(layer, field, address(self._arrays[name]))
                elif f"{name}.weights" in self._arrays:
                    setattr(layer, field, bindings.bind(self._arrays, name))
        return layers

    @property
    def _team(self) -> Team:
        if not hasattr(self._local, "team"):
            self._local.team = Team(self._kernels, self._threads)
        team: Team = self._local.team
        return team

    def encode(self, window: Window) -> Memory:
        shape, frames, team = self._shape, len(window.positions), self._team
        x = team.multiply(self._front[0], _whole_spans(window.mel), GELU)
        x = np.pad(x, ((0, 1), (0, 0)))[window.taps].reshape(frames, -1)
        x = team.multiply(self._front[1], x, GELU) + self._arrays["encoder.positions"][window.positions]
        memory = Memory(
            self._pages(frames),
            self._pages(POSITIONS),
            np.pad(window.log_counts, (0, -frames % PANEL)),
            np.empty((len(shape.alignment_heads), frames), np.float32),
            window.audio_frames,
        )
        room, state = _room(x), memory.state(Feed([]))
        self._kernels.whisper_encode(
            c_void_p(team.pointer), byref(self._model), byref(state), _pointers(room)
        )
        return memory

    def step(self, memories: Sequence[Memory], feeds: Sequence[Feed]) -> list[Scores]:
        tokens, positions = flatten(feeds)
        # This indexing also refuses a position that the kernels have no room for.
        room = _room(self._arrays["embedding"][tokens] + self._arrays["decoder.positions"][positions])
        states = (RowState * len(feeds))(*map(Memory.state, memories, feeds))
        logits = np.empty((len(feeds), self._model.output.outputs), np.float32)
        team, output = c_void_p(self._team.pointer), c_void_p(address(logits))
        self._kernels.whisper_step(team, byref(self._model), states, len(feeds), _pointers(room), output)
        return [
            Scores(own[: self._shape.vocabulary], memory.alignment[:, : memory.audio_frames].copy())
            for own, memory in zip(logits, memories, strict=True)
        ]

    def _pages(self, positions: int) -> NDArray[np.uint8]:
        heads = self._shape.decoder_layers * self._shape.heads
        return aligned_empty(heads * -(-positions // PANEL) * _PAGE_BYTES)


def _whole_spans(lines: Floats) -> Floats:
    """The kernels take their inputs `SPAN` at a time."""
    missing = -lines.shape[1] % SPAN
    return np.pad(lines, ((0, 0), (0, missing))) if missing else lines


def _room(x: Floats) -> tuple[NDArray[Any], ...]:
    """In the order of `WhisperBuffers`."""
    tiles = bindings.tile_room(len(x), 4 * x.shape[1])
    return aligned_copy(x), aligned_empty(4 * x.nbytes), aligned_empty(x.nbytes), tiles


def _pointers(arrays: Sequence[NDArray[Any]]) -> Any:
    return (c_void_p * len(arrays))(*map(address, arrays))
