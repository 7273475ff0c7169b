"""Builds the fastest network that is right on this device."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from numpy.typing import NDArray
from safetensors import SafetensorError

from tutti_server.batcher.records import ModelError
from tutti_server.models.common.cache import cached
from tutti_server.models.common.checkpoint import Checkpoint
from tutti_server.models.kernels import bindings
from tutti_server.models.parakeet.backends import native as native_network
from tutti_server.models.parakeet.network import Network
from tutti_server.models.parakeet.shape import Shape
from tutti_server.models.parakeet.weights import fold

WEIGHTS_FILE = "model.safetensors"
#: Raise it when weights.py or int8.py would prepare arrays that differ by more than rounding.
RECIPE = 1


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
        if device == "cpu" and (kernels := bindings.choose_kernels(native_network.fits(shape))) != "torch":
            recipe = f"{RECIPE} {bindings.INTERFACE} {shape}"
            arrays = cached(
                path, "native", recipe, lambda: native_network.pack_all(kernels, fold(path, shape))
            )
            return native_network.NativeNetwork(arrays, shape, kernels, threads)
        return _torch_network(path, shape, device, threads)
    except (SafetensorError, OSError) as error:
        raise checkpoint.damaged(WEIGHTS_FILE, error) from error
    except ValueError as error:
        raise ModelError(f"cannot run {checkpoint.name}: {error}") from error


def _torch_network(path: Path, shape: Shape, device: str, threads: int) -> Network:
    import torch

    from tutti_server.models.common.int8 import quantise
    from tutti_server.models.parakeet.backends.torch_network import TorchNetwork

    def folded() -> Iterator[tuple[str, torch.Tensor]]:
        return ((name, torch.from_numpy(array)) for name, array in fold(path, shape))

    def prepare() -> Iterator[tuple[str, NDArray[Any]]]:
        return ((name, tensor.numpy()) for name, tensor in quantise(folded()))

    if device != "cpu":
        from tutti_server.models.parakeet.backends.cuda.packed import load_packed

        return load_packed(folded(), shape, torch.device(device), threads)
    arrays = cached(path, "torch", f"{RECIPE} {shape}", prepare)
    return TorchNetwork({name: torch.from_numpy(array) for name, array in arrays.items()}, shape, threads)
