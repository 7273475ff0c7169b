"""Linear layers in torch: exact int8 products on the CPU, plain floats elsewhere."""

from collections.abc import Callable, Iterable, Iterator
from functools import cache

import torch
from torch import Tensor

#: Multiplies int8 values held as floats, (tokens, inputs), by a matrix of int8 weights.
Product = Callable[[Tensor], Tensor]

#: Sums of this many int8 products stay below 2**24, so fp32 adds them exactly, in any order.
EXACT_INPUTS = 1024


def quantise(named: Iterable[tuple[str, Tensor]]) -> Iterator[tuple[str, Tensor]]:
    """Replace each matrix by int8 weights and a `.scale` per output."""
    for name, tensor in named:
        if not name.endswith(".matrix"):
            yield name, tensor
            continue
        # Without VNNI, x86 adds two neighbouring products in 16 bits, and saturates unless the two
        # weights sum to at most 128.
        pairs = tensor[:, 0::2] + tensor[:, 1::2]
        scale = (torch.maximum(tensor.abs().amax(1), pairs.abs().amax(1)) / 127).clamp(min=1e-20)
        yield name, (tensor / scale[:, None]).round().to(torch.int8)
        yield name.removesuffix("matrix") + "scale", scale


def onednn_product(matrix: Tensor) -> Product:
    packed = torch.ops.onednn.qlinear_prepack(matrix, None)
    ones, zeros = torch.ones(len(matrix)), torch.zeros(len(matrix), dtype=torch.int64)

    def product(x: Tensor) -> Tensor:
        unsigned = (x + 128).to(torch.uint8)
        result: Tensor = torch.ops.onednn.qlinear_pointwise(
            unsigned, 1.0, 128, packed, ones, zeros, None, 1.0, 0, torch.float32, "none", [], ""
        )
        return result

    return product


def portable_product(matrix: Tensor) -> Product:
    def product(x: Tensor) -> Tensor:
        result = x.new_zeros(len(x), len(matrix))
        for left, right in zip(x.split(EXACT_INPUTS, 1), matrix.split(EXACT_INPUTS, 1), strict=True):
            result += left @ right.float().T
        return result

    return product


@cache
def onednn_works() -> bool:
    """The operators are private to torch, so trust them only if they match fp32 on extreme inputs."""
    signs = torch.randn(80, 256, generator=torch.Generator().manual_seed(0)).sign()
    signs[0], signs[1], signs[2, ::2], signs[2, 1::2] = 1, -1, 1, -1
    matrix = dict(quantise([(".matrix", signs[:64])]))[".matrix"]
    try:
        product = onednn_product(matrix)
        return all(torch.equal(product(x), x @ matrix.float().T) for x in (signs[:1] * 127, signs * 127))
    except (AttributeError, RuntimeError):
        return False


def int8_linear(product: Product, scale: Tensor, bias: Tensor) -> Callable[[Tensor], Tensor]:
    def linear(x: Tensor) -> Tensor:
        # A scale per token, so that no row can affect its neighbours.
        step = x.abs().amax(1, keepdim=True).clamp_(min=1e-20).div_(127)
        return product((x / step).round_()).mul_(step).mul_(scale).add_(bias)

    return linear
