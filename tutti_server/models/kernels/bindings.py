"""Binds the optional C kernels (csrc/), packs weights for them, and checks them before they are trusted."""

import ctypes
import logging
import os
import platform
import weakref
from collections.abc import Mapping
from ctypes import POINTER, Structure, c_int, c_int32, c_size_t, c_void_p
from functools import cache
from importlib.util import find_spec
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tutti_server.batcher.records import Floats, ModelError
from tutti_server.models.common.cache import Arrays, aligned_empty

# These mirror csrc/kernels.h.
INTERFACE = 3
MAX_WIDTH = 5120
MAX_HEAD = 128
TILE = 6
PANEL = 16
GROUP = 64
SPAN = 64
STORE, GELU = 0, 4
#: The builds in setup.py, fastest first. All give the same bits, from the same packed weights.
VARIANTS = (
    ("neon-dot",)
    if platform.machine() in ("aarch64", "arm64")
    else ("avx512-vnni", "avx-vnni", "avx512", "avx2")
)

logger = logging.getLogger(__name__)


class Linear(Structure):
    _fields_ = (
        *((name, c_void_p) for name in ("weights", "step", "bias", "signs")),
        *((name, c_int32) for name in ("inputs", "outputs")),
    )


@cache
def library(variant: str) -> ctypes.CDLL:
    """Its functions release the GIL. Raises `OSError` if it cannot run here."""
    spec = find_spec(f"{__package__}._{variant.replace('-', '_')}")
    if spec is None or spec.origin is None:
        raise OSError(
            "they were not built; on Linux or macOS, install a C compiler (apt install gcc, or "
            "xcode-select --install), then install Tutti again"
        )
    kernels = ctypes.CDLL(spec.origin)
    if kernels.interface_version() != INTERFACE:
        raise OSError("they were built from other sources; install Tutti again")
    if not kernels.cpu_is_supported():
        raise OSError(f"this CPU lacks {variant}")
    pointer = c_void_p
    for name, result, arguments in [
        ("team_open", pointer, [c_int]),
        ("team_close", None, [pointer]),
        ("workspace_bytes", c_size_t, []),
        ("pack", None, [pointer, pointer, c_int, c_int, pointer, pointer]),
        ("linear", None, [pointer, POINTER(Linear), pointer, c_int, pointer, c_int, pointer, pointer]),
        ("embed_frames", None, [pointer, pointer, pointer, c_int, pointer, pointer, pointer, pointer]),
        ("run_blocks", None, [pointer, pointer, c_int, c_int, c_int, pointer, pointer, pointer, pointer]),
        ("step", None, [pointer, pointer, pointer, c_int]),
    ]:
        function = getattr(kernels, name)
        function.restype, function.argtypes = result, arguments
    if not _agrees_with_fp32(Team(kernels, 1)):
        logger.warning("The %s kernels disagree with fp32 on this CPU and will not be used", variant)
        raise OSError("they failed their check")
    return kernels


def working_variants() -> list[str]:
    """Fastest first. If there is none, raises the `OSError` of the one that asks least."""
    working = []
    for variant in VARIANTS:
        try:
            library(variant)
            working.append(variant)
        except OSError:
            if not working and variant == VARIANTS[-1]:
                raise
    return working


def choose_kernels(model_fits: bool) -> str:
    """The fastest arithmetic that works on this CPU, or the one that TUTTI_KERNELS names."""
    asked = os.environ.get("TUTTI_KERNELS")
    usable = ["torch"]
    if asked != "torch" and model_fits:
        try:
            usable[:0] = working_variants()
        except OSError as error:
            if not find_spec("torch"):
                raise ModelError(
                    f"the C kernels cannot run here: {error}. "
                    'To run the model in torch, more slowly, run pip install ".[server]" in the clone'
                ) from None
            logger.warning("The model runs in torch, at a fraction of the C kernels' speed: %s", error)
    if asked and asked not in usable:
        raise ModelError(f"TUTTI_KERNELS={asked} cannot run here; unset it, or use {' or '.join(usable)}")
    return asked or usable[0]


class Team:
    """Helper threads and working memory, for one calling thread."""

    def __init__(self, kernels: ctypes.CDLL, threads: int) -> None:
        self.kernels, self.pointer = kernels, kernels.team_open(threads)
        if not self.pointer:
            raise MemoryError(f"no memory for {threads} threads")
        # Not at exit, when a daemon thread may still be computing.
        weakref.finalize(self, kernels.team_close, self.pointer).atexit = False
        self.workspace = aligned_empty(kernels.workspace_bytes())

    def multiply(self, layer: Linear, x: Floats, finish: int = STORE) -> Floats:
        """One layer by itself."""
        y, tiles = np.empty((len(x), layer.outputs), np.float32), tile_room(*x.shape)
        self.kernels.linear(self.pointer, layer, address(x), len(x), None, finish, address(y), address(tiles))
        return y


def pack(kernels: ctypes.CDLL, name: str, matrix: Floats, bias: Floats) -> Arrays:
    """A layer's arrays, with its outputs padded to a multiple of `GROUP`."""
    padding = -len(matrix) % GROUP
    matrix = np.ascontiguousarray(np.pad(matrix, ((0, padding), (0, 0))) if padding else matrix, np.float32)
    outputs, inputs = matrix.shape
    if inputs % SPAN or inputs > MAX_WIDTH:
        raise ValueError(f"the C kernels cannot take the {inputs} inputs of {name}; set TUTTI_KERNELS=torch")
    # Without random signs, the rotation would gather the inputs' mean into one outlier.
    signs = np.where(np.random.RandomState(0).rand(inputs) < 0.5, -1, 1).astype(np.float32)
    weights, step = aligned_empty(matrix.size).reshape(matrix.shape), np.empty(outputs, np.float32)
    kernels.pack(address(matrix), address(signs), outputs, inputs, address(weights), address(step))
    parts: Arrays = {"weights": weights, "step": step, "bias": np.pad(bias, (0, padding)), "signs": signs}
    return {f"{name}.{part}": array for part, array in parts.items()}


def bind(arrays: Mapping[str, NDArray[Any]], name: str) -> Linear:
    """Points into `arrays`, which must outlive it."""
    outputs, inputs = arrays[f"{name}.weights"].shape
    pointers = (address(arrays[f"{name}.{part}"]) for part in ("weights", "step", "bias", "signs"))
    return Linear(*pointers, inputs, outputs)


def address(array: NDArray[Any]) -> int:
    return array.ctypes.data


def tile_room(tokens: int, inputs: int) -> NDArray[np.uint8]:
    """More than enough for that many quantised tokens."""
    return aligned_empty((tokens + TILE) * (inputs + SPAN) * 2)


def _agrees_with_fp32(team: Team) -> bool:
    # A line times itself makes the largest sums, and a lone spike rotates into the flattest line.
    lines = np.random.RandomState(0).randn(2 * GROUP, 256).astype(np.float32)
    lines[0], lines[1:4] = 1, np.eye(3, 256)
    arrays = pack(team.kernels, "check", lines, np.zeros(len(lines), np.float32))
    expected = np.einsum("ik,jk->ij", lines, lines)
    norms = np.sqrt(expected.diagonal())
    for tokens in range(1, 2 * TILE + 1):
        error = team.multiply(bind(arrays, "check"), lines[:tokens]) - expected[:tokens]
        if not (abs(error) <= 0.05 * norms[:tokens, None] * norms).all():
            return False
    return True
