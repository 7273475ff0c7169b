"""Silero's network: in silero.c where that was built, and else in ONNX Runtime, at three times the cost."""

import ctypes
import mmap
from collections.abc import Callable
from functools import cache
from importlib.metadata import distribution
from importlib.util import find_spec

import numpy as np
from safetensors.numpy import load_file

from tutti_server.batcher.records import Audio

#: A window is a frame, after the end of the frame before it.
FRAME_SAMPLES, LEAD_SAMPLES = 512, 64
STATE_SHAPE = (2, 1, 1, 128)

#: From [window, sample] and a state, which it updates in place, to each window's chance of speech.
Network = Callable[[Audio, Audio], Audio]


@cache
def load_network() -> Network:
    spec = find_spec(f"{__package__}._silero")
    return compiled_network(spec.origin) if spec and spec.origin else onnx_network()


def compiled_network(library: str) -> Network:
    # PyDLL keeps the GIL: winning it back from a worker's thread would take longer than the call.
    function = ctypes.PyDLL(library).silero
    function.restype, pointer = None, ctypes.c_void_p
    function.argtypes = [pointer, pointer, ctypes.c_int, pointer, pointer]
    weights = _lay_out(load_file(_data_file("silero_vad_16k.safetensors")))

    def run(windows: Audio, state: Audio) -> Audio:
        chances = np.empty(len(windows), np.float32)
        function(
            weights.ctypes.data, windows.ctypes.data, len(windows), state.ctypes.data, chances.ctypes.data
        )
        return chances

    return run


def onnx_network() -> Network:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    path = _data_file("silero_vad_16k_sequence.onnx")
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])

    def run(windows: Audio, state: Audio) -> Audio:
        chances, state[0], state[1] = session.run(None, {"input": windows, "h": state[0], "c": state[1]})
        return np.asarray(chances)

    return run


def _data_file(name: str) -> str:
    # Found by path, because importing silero_vad imports torch and sets its thread count.
    return str(distribution("silero-vad").locate_file(f"silero_vad/data/{name}"))


def _lay_out(tensors: dict[str, Audio]) -> Audio:
    def panels(matrix: Audio, bias: Audio, rows: int) -> Audio:
        lines = np.vstack([bias, matrix.T])
        return lines.reshape(len(lines), -1, 64 // rows).transpose(1, 0, 2).ravel()

    def convolution(number: int, rows: int, taps: slice = slice(None)) -> Audio:
        kernel = tensors[f"conv{number}.weight"][:, :, taps].transpose(0, 2, 1)
        return panels(kernel.reshape(len(kernel), -1), tensors[f"conv{number}.bias"], rows)

    fourier = np.pad(tensors["stft_conv.weight"][:, 0], ((0, 14), (0, 0)))
    gates = np.hstack([tensors["lstm_cell.weight_ih"], tensors["lstm_cell.weight_hh"]])
    parts = [
        panels(fourier, np.zeros(len(fourier), np.float32), 4),
        convolution(1, 4),
        convolution(2, 2),
        convolution(3, 1),
        convolution(4, 1, slice(1, 2)),  # Its input is one step long, so only the middle tap sees anything.
        panels(gates, tensors["lstm_cell.bias_ih"] + tensors["lstm_cell.bias_hh"], 1),
        tensors["final_conv.bias"],
        tensors["final_conv.weight"].ravel(),
    ]
    # Mapped memory starts on a page, so that no vector straddles two cache lines.
    room = np.frombuffer(mmap.mmap(-1, sum(part.nbytes for part in parts)), np.float32)
    return np.concatenate(parts, out=room)
