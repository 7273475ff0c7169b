"""The one copy of the weights on a GPU, and the plain, eager network over it."""

from collections.abc import Callable, Iterable, Mapping

import torch
from torch import Tensor
from torch.nn import functional

from tutti_server.batcher.records import ModelError
from tutti_server.models.parakeet.backends.cuda.memory import is_out_of_memory
from tutti_server.models.parakeet.backends.cuda.streams import narrow_type
from tutti_server.models.parakeet.backends.torch_network import TorchNetwork
from tutti_server.models.parakeet.shape import Shape

Weights = dict[str, Tensor]


def place(folded: Iterable[tuple[str, Tensor]], device: torch.device, dtype: torch.dtype) -> Weights:
    """Move folded fp32 weights to the device. Norms and all that follows the last block stay in fp32."""
    weights = {}
    for name, tensor in folded:
        if name.endswith(".positions"):
            # A spare column makes the width even, which keeps products on the tensor cores.
            tensor = functional.pad(tensor, (0, 1))
        narrow = name[0].isdigit() or name.startswith(("halve", "mix", "input"))
        weights[name] = tensor.to(device, dtype if narrow and not name.endswith(".norm") else torch.float32)
    return weights


def linear(weights: Weights, name: str, x: Tensor) -> Tensor:
    return functional.linear(x, weights[f"{name}.matrix"], weights[f"{name}.bias"])


class PackedNetwork(TorchNetwork):
    """What the lanes are checked against, and what runs if they fail. Only its products are narrow."""

    def __init__(self, weights: Weights, shape: Shape, threads: int) -> None:
        self.weights = weights
        wide = {name: each if name.endswith(".matrix") else each.float() for name, each in weights.items()}
        super().__init__(wide, shape, threads)

    def _linear(self, weights: Mapping[str, Tensor], name: str) -> Callable[[Tensor], Tensor]:
        dtype = weights[f"{name}.matrix"].dtype
        return lambda x: linear(self.weights, name, x.to(dtype)).float()


def load_packed(
    folded: Iterable[tuple[str, Tensor]], shape: Shape, device: torch.device, threads: int
) -> PackedNetwork:
    try:
        return PackedNetwork(place(folded, device, narrow_type(device)), shape, threads)
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
    raise ModelError(f"the weights do not fit in the free memory of {device}; free some, or use --device cpu")
