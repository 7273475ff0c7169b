"""Reads a safetensors checkpoint one fp32 tensor at a time."""

from pathlib import Path

import torch
from safetensors import safe_open
from torch import Tensor


class Reader:
    def __init__(self, path: Path) -> None:
        self._path = path
        with safe_open(path, "pt") as file:
            self.names = frozenset(file.keys())

    def __call__(self, name: str) -> Tensor:
        # Opened each time: the pages of a mapping that stayed open would add up to the whole file.
        with safe_open(self._path, "pt") as file:
            tensor: Tensor = file.get_tensor(name)
            return tensor.to(torch.float32, copy=True)

    def layer(self, name: str) -> tuple[Tensor, Tensor]:
        """A layer's weight as (outputs, everything else), and its bias or zeros."""
        weight = self(f"{name}.weight").flatten(1)
        return weight, self(f"{name}.bias") if f"{name}.bias" in self.names else torch.zeros(len(weight))
