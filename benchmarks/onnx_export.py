"""Exports the default model to ONNX with int8 weights, for benchmarks/onnx_runtime.py.

    python benchmarks/onnx_export.py FOLDER

Needs the `test` extra and `onnx`, about 8 GB of memory, and 5 GB of disk while it runs.
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from onnxruntime.quantization import quantize_dynamic
from torch import Tensor, nn
from transformers import ParakeetForTDT

from tutti_server.models.loading import DEFAULT_MODEL


class Pointwise(nn.Module):
    """A convolution of width one as a MatMul, the operator that has ONNX Runtime's fast int8 kernels."""

    def __init__(self, convolution: nn.Conv1d) -> None:
        super().__init__()
        self.linear = nn.Linear(convolution.in_channels, convolution.out_channels, device="meta")
        self.linear.weight, self.linear.bias = nn.Parameter(convolution.weight[:, :, 0]), convolution.bias

    def forward(self, x: Tensor) -> Tensor:
        return self.linear(x.transpose(1, 2)).transpose(1, 2)


class Encoder(nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.encoder, self.projector = model.encoder, model.encoder_projector
        for layer in self.encoder.layers:
            layer.conv.pointwise_conv1 = Pointwise(layer.conv.pointwise_conv1)
            layer.conv.pointwise_conv2 = Pointwise(layer.conv.pointwise_conv2)

    def forward(self, features: Tensor) -> Tensor:
        return self.projector(self.encoder(features).last_hidden_state)


class Predictor(nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.decoder = model.decoder

    def forward(self, token: Tensor, hidden: Tensor, cell: Tensor) -> tuple[Tensor, ...]:
        output, state = self.decoder.lstm(self.decoder.embedding(token), (hidden, cell))
        return self.decoder.decoder_projector(output), *state


def save(module: nn.Module, path: Path, inputs: dict[str, Tensor], reduce_range: bool) -> None:
    with TemporaryDirectory(dir=path.parent) as folder:
        unquantised = str(Path(folder, path.name))
        torch.onnx.export(
            module.eval(),
            tuple(inputs.values()),
            unquantised,
            input_names=list(inputs),
            dynamic_axes={"features": {1: "frames"}} if "features" in inputs else None,
            dynamo=False,
        )
        quantize_dynamic(
            unquantised,
            path,
            op_types_to_quantize=["MatMul", "LSTM"],
            per_channel=True,
            reduce_range=reduce_range,
        )


@torch.no_grad()
def export(folder: Path, reduce_range: bool) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    model = ParakeetForTDT.from_pretrained(DEFAULT_MODEL, dtype=torch.float32, attn_implementation="eager")
    width, layers = model.config.decoder_hidden_size, model.config.num_decoder_layers
    state = {name: torch.zeros(layers, 1, width) for name in ("hidden", "cell")}
    save(Predictor(model), folder / "predictor.onnx", {"token": torch.tensor([[0]]), **state}, reduce_range)
    sides = {name: torch.zeros(1, 1, width) for name in ("predicted", "encoded")}
    save(model.joint, folder / "joint.onnx", sides, reduce_range)
    features = torch.zeros(1, 100, model.config.encoder_config.num_mel_bins)
    save(Encoder(model), folder / "encoder.onnx", {"features": features}, reduce_range)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path, help="where to put the three graphs")
    parser.add_argument(
        "--reduce-range",
        action="store_true",
        help="7-bit weights, for an x86 CPU with no VNNI, on which 8-bit products can saturate",
    )
    arguments = parser.parse_args()
    export(arguments.folder, arguments.reduce_range)


if __name__ == "__main__":
    main()
