"""Binds the optional C kernels (csrc/), packs weights for them, and checks them before they are trusted."""

import ctypes
import logging
import weakref
from collections.abc import Mapping
from ctypes import POINTER, Structure, c_int, c_int32, c_size_t, c_void_p
from functools import cache
from importlib.util import find_spec
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tutti_server.batcher.models.cache import Arrays, aligned_copy, aligned_empty
from tutti_server.batcher.models.parakeet.features import Floats

# These mirror csrc/kernels.h.
INTERFACE = 1
PACKING = 1
MAX_WIDTH = 4096
MAX_HEAD = 128
TILE = 6
GROUP = 64
SPAN = 64
#: The integer inner loops, slowest first.
PRODUCTS = ("avx2", "avx-vnni", "avx512-vnni")

logger = logging.getLogger(__name__)


class Linear(Structure):
    _fields_ = (
        *((name, c_void_p) for name in ("weights", "step", "bias", "balance")),
        *((name, c_int32) for name in ("inputs", "outputs", "product")),
    )


@cache
def library() -> ctypes.CDLL:
    """Its functions release the GIL. Raises `OSError` if it was not built, or not from these sources."""
    spec = find_spec(f"{__package__}._kernels")
    if spec is None or spec.origin is None:
        raise OSError("they were not built")
    kernels = ctypes.CDLL(spec.origin)
    if kernels.tutti_interface() != INTERFACE:
        raise OSError("they were built from another version")
    pointer = c_void_p
    for name, result, arguments in [
        ("team_open", pointer, [c_int]),
        ("team_close", None, [pointer]),
        ("workspace_bytes", c_size_t, []),
        ("pack", None, [pointer, pointer, c_int, c_int, pointer, pointer]),
        ("linear", None, [pointer, POINTER(Linear), pointer, c_int, pointer, c_int, pointer, pointer]),
        ("encode", None, [pointer, pointer, pointer, c_int, pointer, pointer, pointer, pointer]),
        ("step", None, [pointer, pointer, pointer, c_int]),
    ]:
        function = getattr(kernels, name)
        function.restype, function.argtypes = result, arguments
    return kernels


class Team:
    """Helper threads and working memory, for one calling thread."""

    def __init__(self, threads: int) -> None:
        self.pointer = library().team_open(threads)
        if not self.pointer:
            raise MemoryError(f"no memory for {threads} threads")
        # Not at exit, when a daemon thread may still be computing.
        weakref.finalize(self, library().team_close, self.pointer).atexit = False
        self.workspace = aligned_empty(library().workspace_bytes())


def pack(name: str, matrix: Floats, bias: Floats) -> Arrays:
    """A layer's arrays, with its outputs padded to a multiple of `GROUP`."""
    padding = -len(matrix) % GROUP
    matrix = np.ascontiguousarray(np.pad(matrix, ((0, padding), (0, 0))), np.float32)
    outputs, inputs = matrix.shape
    if inputs % SPAN or inputs > MAX_WIDTH:
        raise ValueError(f"{name} has {inputs} inputs, not a multiple of {SPAN} up to {MAX_WIDTH}")
    # Without random signs, the rotation would gather the inputs' mean into one outlier.
    balance = np.where(np.random.RandomState(0).rand(inputs) < 0.5, -1, 1).astype(np.float32)
    unbalance = 1 / balance
    weights, step = np.empty(matrix.shape, np.uint8), np.empty(outputs, np.float32)
    library().pack(*map(address, (matrix, unbalance)), outputs, inputs, *map(address, (weights, step)))
    parts = {"weights": weights, "step": step, "bias": np.pad(bias, (0, padding)), "balance": balance}
    return {f"{name}.{part}": array for part, array in parts.items()}


def bind(arrays: Mapping[str, NDArray[Any]], name: str, product: str) -> Linear:
    """Points into `arrays`, which must be aligned and outlive it."""
    outputs, inputs = arrays[f"{name}.weights"].shape
    pointers = (address(arrays[f"{name}.{part}"]) for part in ("weights", "step", "bias", "balance"))
    return Linear(*pointers, inputs, outputs, PRODUCTS.index(product))


def address(array: NDArray[Any]) -> int:
    return array.ctypes.data


def tile_room(tokens: int, inputs: int) -> NDArray[np.uint8]:
    """More than enough for that many quantised tokens."""
    return aligned_empty((tokens + TILE) * (inputs + SPAN) * 2)


def multiply(layer: Linear, x: Floats, team: Team | None = None) -> Floats:
    """One layer by itself, for checks and timings."""
    y, tiles = np.empty((len(x), layer.outputs), np.float32), tile_room(*x.shape)
    library().linear(team and team.pointer, layer, address(x), len(x), None, 0, address(y), address(tiles))
    return y


@cache
def working_products() -> tuple[str, ...]:
    """The inner loops that this CPU has and that agree with fp32, fastest first. Raises `OSError`."""
    usable = library().usable_products()
    return tuple(name for bit, name in enumerate(PRODUCTS) if usable >> bit & 1 and _agrees(name))[::-1]


def _agrees(product: str) -> bool:
    # A line times itself makes the largest sums, and a lone spike rotates into the flattest line.
    lines = np.random.RandomState(0).randn(2 * GROUP, 256).astype(np.float32)
    lines[0], lines[1:4] = 1, np.eye(3, 256)
    packed = pack("check", lines, np.zeros(len(lines), np.float32))
    arrays = {name: aligned_copy(array) for name, array in packed.items()}
    expected = np.einsum("ik,jk->ij", lines, lines)
    norms = np.sqrt(expected.diagonal())
    for tokens in range(1, 2 * TILE + 1):
        error = multiply(bind(arrays, "check", product), lines[:tokens]) - expected[:tokens]
        if not (abs(error) <= 0.05 * norms[:tokens, None] * norms).all():
            logger.warning("The %s kernel disagrees with fp32 on this CPU and will not be used", product)
            return False
    return True
