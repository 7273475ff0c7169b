"""Reads a safetensors checkpoint one fp32 array at a time."""

import json
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open

from tutti_server.batcher.records import Floats

#: NumPy has no bfloat16, so safetensors cannot give it one. It is the upper half of a float32.
_STORED_AS = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "BF16": "<u2"}


class Reader:
    def __init__(self, path: Path) -> None:
        # This also checks the header against the file.
        with safe_open(path, "numpy") as tensors:
            self.names = frozenset(tensors.keys())
        with path.open("rb") as file:
            self._header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
            self._path, self._start = path, file.tell()

    def __call__(self, name: str) -> Floats:
        """Read, not mapped: a mapping's pages would add up to the whole file."""
        entry = self._header.get(name)
        if not entry or entry["dtype"] not in _STORED_AS:
            raise SafetensorError(f"it has no floating-point tensor {name}")
        dtype, (start, end) = np.dtype(_STORED_AS[entry["dtype"]]), entry["data_offsets"]
        array = np.fromfile(self._path, dtype, (end - start) // dtype.itemsize, offset=self._start + start)
        if entry["dtype"] == "BF16":
            array = (array.astype(np.uint32) << 16).view(np.float32)
        return array.astype(np.float32, copy=False).reshape(entry["shape"])

    def shape(self, name: str) -> tuple[int, ...] | None:
        return tuple(self._header[name]["shape"]) if name in self.names else None

    def layer(self, name: str) -> tuple[Floats, Floats]:
        """A layer's weight as (outputs, everything else), and its bias or zeros."""
        weight = self(f"{name}.weight")
        bias = self(f"{name}.bias") if f"{name}.bias" in self.names else np.zeros(len(weight), np.float32)
        return weight.reshape(len(weight), -1), bias
