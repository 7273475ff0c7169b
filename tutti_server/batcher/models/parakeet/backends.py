"""Builds the fastest network that is right on this device."""

from safetensors import SafetensorError

from tutti_server.batcher.models.checkpoint import Checkpoint
from tutti_server.batcher.models.parakeet.network import Network
from tutti_server.batcher.models.parakeet.shape import Shape
from tutti_server.batcher.records import ModelError

WEIGHTS_FILE = "model.safetensors"


def read_shape(checkpoint: Checkpoint) -> Shape:
    try:
        return Shape.from_config(checkpoint.config)
    except (KeyError, TypeError, ValueError) as error:
        raise ModelError(
            f"the config.json of {checkpoint.name} is not that of a Parakeet encoder that Tutti can run "
            f"({type(error).__name__}: {error}); use the model's published config"
        ) from error


def load_network(checkpoint: Checkpoint, shape: Shape, device: str, threads: int) -> Network:
    import torch

    from tutti_server.batcher.models.parakeet.torch_linear import quantise
    from tutti_server.batcher.models.parakeet.torch_network import TorchNetwork
    from tutti_server.batcher.models.parakeet.weights import fold

    folded = fold(checkpoint.file(WEIGHTS_FILE), shape)
    try:
        if device == "cpu":
            return TorchNetwork(dict(quantise(folded)), shape, threads)
        return TorchNetwork({name: t.to(device, torch.bfloat16) for name, t in folded}, shape, threads)
    except (SafetensorError, OSError) as error:
        raise checkpoint.damaged(WEIGHTS_FILE, error) from error
