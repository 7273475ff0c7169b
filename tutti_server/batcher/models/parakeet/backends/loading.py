"""Builds the fastest network that is right on this device."""

import logging
import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from numpy.typing import NDArray
from safetensors import SafetensorError

from tutti_server.batcher.models.common.cache import cached
from tutti_server.batcher.models.common.checkpoint import Checkpoint
from tutti_server.batcher.models.parakeet.backends.native import bindings
from tutti_server.batcher.models.parakeet.backends.native import network as native_network
from tutti_server.batcher.models.parakeet.backends.network import Network
from tutti_server.batcher.models.parakeet.shape import Shape
from tutti_server.batcher.records import ModelError

WEIGHTS_FILE = "model.safetensors"
#: Raise it when weights.py or int8.py would prepare different arrays.
RECIPE = 1

logger = logging.getLogger(__name__)


def read_shape(checkpoint: Checkpoint) -> Shape:
    try:
        return Shape.from_config(checkpoint.config)
    except (KeyError, TypeError, ValueError) as error:
        raise ModelError(
            f"the config.json of {checkpoint.name} is not that of a Parakeet encoder that Tutti can run "
            f"({type(error).__name__}: {error}); use the model's published config"
        ) from error


def load_network(checkpoint: Checkpoint, shape: Shape, device: str, threads: int) -> Network:
    path = checkpoint.file(WEIGHTS_FILE)
    try:
        if device == "cpu" and (kernels := choose_kernels(shape)) != "torch":
            recipe = f"{RECIPE} {bindings.INTERFACE} {shape}"
            arrays = cached(path, "native", recipe, partial(_for_native, kernels, path, shape))
            return native_network.NativeNetwork(arrays, shape, kernels, threads)
        return _torch_network(path, shape, device, threads)
    except (SafetensorError, OSError) as error:
        raise checkpoint.damaged(WEIGHTS_FILE, error) from error
    except ValueError as error:
        raise ModelError(f"cannot run {checkpoint.name}: {error}") from error


def choose_kernels(shape: Shape) -> str:
    """The fastest arithmetic that works on this CPU, or the one that TUTTI_KERNELS names."""
    asked = os.environ.get("TUTTI_KERNELS")
    usable = ["torch"]
    if asked != "torch" and native_network.fits(shape):
        try:
            usable[:0] = bindings.working_variants()
        except OSError as error:
            logger.warning("The model runs in torch, at a fraction of the C kernels' speed: %s", error)
    if asked and asked not in usable:
        raise ModelError(f"TUTTI_KERNELS={asked} cannot run here; unset it, or use {' or '.join(usable)}")
    return asked or usable[0]


def _for_native(variant: str, path: Path, shape: Shape) -> Iterator[tuple[str, NDArray[Any]]]:
    from tutti_server.batcher.models.parakeet.weights import fold

    return native_network.pack_all(variant, ((name, tensor.numpy()) for name, tensor in fold(path, shape)))


def _torch_network(path: Path, shape: Shape, device: str, threads: int) -> Network:
    import torch

    from tutti_server.batcher.models.common.int8 import quantise
    from tutti_server.batcher.models.parakeet.backends.torch_network import TorchNetwork
    from tutti_server.batcher.models.parakeet.weights import fold

    def prepare() -> Iterator[tuple[str, NDArray[Any]]]:
        return ((name, tensor.numpy()) for name, tensor in quantise(fold(path, shape)))

    if device != "cpu":
        from tutti_server.batcher.models.parakeet.backends.cuda.packed import load_packed

        return load_packed(fold(path, shape), shape, torch.device(device), threads)
    arrays = cached(path, "torch", f"{RECIPE} {shape}", prepare)
    return TorchNetwork({name: torch.from_numpy(array) for name, array in arrays.items()}, shape, threads)
