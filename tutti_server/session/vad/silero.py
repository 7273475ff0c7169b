"""Silero's network: in silero.c where that was built, and else in ONNX Runtime, at several times the cost."""

import ctypes
import mmap
from functools import cache, partial
from importlib.util import find_spec
from typing import TYPE_CHECKING, Protocol

import numpy as np
from safetensors.numpy import load_file

from tutti_server.batcher.records import Audio
from tutti_server.session.vad.silero_files import data_file

if TYPE_CHECKING:
    import onnxruntime

#: A window is a frame, after the end of the frame before it.
FRAME_SAMPLES, _CONTEXT_SAMPLES = 512, 64
_WINDOW_SAMPLES = _CONTEXT_SAMPLES + FRAME_SAMPLES
_STATE = 128


class Network(Protocol):
    """One source's network. It takes each window less its mean, so a DC offset makes no difference."""

    #: The LSTM's long-term memory, which may be changed in place.
    cell: Audio

    def push(self, frame: bytes) -> float:
        """Slide the window on by a frame of float32, and return its peak."""
        ...

    def chance(self, gain: float) -> float:
        """The chance of speech in the window, raised by `gain`. Call it once for each frame."""
        ...


def new_network() -> Network:
    library = _library()
    return CompiledNetwork(library) if library else OnnxNetwork()


class CompiledNetwork:
    def __init__(self, library: ctypes.PyDLL) -> None:
        # silero.c's Stream: the LSTM's hidden state and cell, the window and its mean.
        self._stream = (ctypes.c_float * (2 * _STATE + _WINDOW_SAMPLES + 1))()
        self.cell = np.ctypeslib.as_array(self._stream)[_STATE : 2 * _STATE]
        self._push = partial(library.silero_push, self._stream)
        self._chance = partial(library.silero_chance, ctypes.c_void_p(_weights().ctypes.data), self._stream)

    def push(self, frame: bytes) -> float:
        assert len(frame) == 4 * FRAME_SAMPLES
        return float(self._push(frame))

    def chance(self, gain: float) -> float:
        return float(self._chance(ctypes.c_float(gain)))


class OnnxNetwork:
    def __init__(self) -> None:
        self._session = _onnx_session()
        self._window = np.zeros(_WINDOW_SAMPLES, np.float32)
        self._hidden, self.cell = np.zeros((2, 1, 1, _STATE), np.float32)

    def push(self, frame: bytes) -> float:
        self._window = np.concatenate([self._window[FRAME_SAMPLES:], np.frombuffer(frame, np.float32)])
        self._centred = self._window - self._window.mean()
        return float(np.abs(self._centred).max())

    def chance(self, gain: float) -> float:
        inputs = {"input": self._centred[None] * gain, "h": self._hidden, "c": self.cell}
        chances, self._hidden, self.cell = self._session.run(None, inputs)
        return float(chances[0])


@cache
def _library() -> ctypes.PyDLL | None:
    spec = find_spec(f"{__package__}._silero")
    # PyDLL keeps the GIL: winning it back from a worker's thread would take longer than the call.
    library = ctypes.PyDLL(spec.origin) if spec else None
    # A checkout may hold a build of an older silero.c.
    if not library or not hasattr(library, "silero_chance"):
        return None
    library.silero_push.restype = library.silero_chance.restype = ctypes.c_float
    return library


@cache
def _onnx_session() -> "onnxruntime.InferenceSession":
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    path = data_file("silero_vad_16k_sequence.onnx")
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


@cache
def _weights() -> Audio:
    tensors = load_file(data_file("silero_vad_16k.safetensors"))

    def panels(matrix: Audio, bias: Audio, rows: int) -> Audio:
        lines = np.vstack([bias, matrix.T])
        return lines.reshape(len(lines), -1, 64 // rows).transpose(1, 0, 2).ravel()

    def convolution(number: int, rows: int, taps: slice = slice(None)) -> Audio:
        kernel = tensors[f"conv{number}.weight"][:, :, taps].transpose(0, 2, 1)
        return panels(kernel.reshape(len(kernel), -1), tensors[f"conv{number}.bias"], rows)

    angles = np.pi * np.arange(128) / 128
    gates = np.hstack([tensors["lstm_cell.weight_ih"], tensors["lstm_cell.weight_hh"]])
    parts = [
        tensors["stft_conv.weight"][0, 0],  # A windowed Fourier basis, whose row for 0 Hz is the window.
        np.cos(angles),
        np.sin(angles),
        np.array([int(f"{index:07b}"[::-1], 2) for index in range(128)]),
        convolution(1, 4),
        convolution(2, 2),
        convolution(3, 1),
        convolution(4, 1, slice(1, 2)),  # Its input is one step long, so only the middle tap sees anything.
        panels(gates, tensors["lstm_cell.bias_ih"] + tensors["lstm_cell.bias_hh"], 1),
        tensors["final_conv.bias"],
        tensors["final_conv.weight"].ravel(),
    ]
    # Mapped memory starts on a page, so that no vector straddles two cache lines.
    room = np.frombuffer(mmap.mmap(-1, 4 * sum(map(len, parts))), np.float32)
    return np.concatenate(parts, out=room)
