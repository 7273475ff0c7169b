"""Calls silero.c, which gives the verdicts of many sources at once."""

import ctypes
import mmap
from array import array
from collections.abc import Sequence
from functools import cache
from importlib.util import find_spec
from itertools import accumulate, pairwise

import numpy as np
from safetensors.numpy import load_file

from tutti_server.batcher.records import Audio
from tutti_server.session.vad.silero_files import data_file

FRAME_SAMPLES = 512


class Stream:
    """One source's state. Only where `library` gives one."""

    def __init__(self) -> None:
        built = library()
        assert built
        _weights()  # A server that lacks them must fail as it starts.
        self._memory = bytearray(ctypes.c_int.in_dll(built, "silero_stream_bytes").value)
        self._chance = ctypes.c_float.from_buffer(self._memory)
        self.address = ctypes.addressof(self._chance)

    @property
    def chance(self) -> float:
        """Of speech in the last frame."""
        return self._chance.value


def judge(streams: Sequence[Stream], audio: Sequence[Audio]) -> list[bytes]:
    """A verdict for each frame of each stream's audio: contiguous float32, in whole frames."""
    built = library()
    assert built
    addresses = array("L", [stream.address for stream in streams])
    frames = array("i", [each.nbytes // (4 * FRAME_SAMPLES) for each in audio])
    bounds = [0, *accumulate(frames)]
    verdicts = ctypes.create_string_buffer(bounds[-1])
    samples = b"".join(audio)  # type: ignore[arg-type]
    built.silero_judge(_weights(), addresses.tobytes(), frames.tobytes(), len(streams), samples, verdicts)
    joined = verdicts.raw
    return [joined[start:end] for start, end in pairwise(bounds)]


@cache
def library() -> ctypes.PyDLL | None:
    """None where silero.c was not built."""
    spec = find_spec(f"{__package__}._silero")
    # PyDLL keeps the GIL: winning it back from a worker's thread would take longer than the call.
    built = ctypes.PyDLL(spec.origin) if spec else None
    # A checkout may hold a build of an older silero.c.
    return built if built and hasattr(built, "silero_judge") else None


@cache
def _weights() -> ctypes.Array[ctypes.c_float]:
    tensors = load_file(data_file("silero_vad_16k.safetensors"))

    def panels(rows: int, *parts: Audio) -> Audio:
        lines = np.vstack(parts)
        return lines.reshape(len(lines), -1, 64 // rows).transpose(1, 0, 2).ravel()

    def convolution(number: int, rows: int, taps: slice = slice(None)) -> Audio:
        kernel = tensors[f"conv{number}.weight"][:, :, taps].transpose(0, 2, 1)
        return panels(rows, tensors[f"conv{number}.bias"], kernel.reshape(len(kernel), -1).T)

    angles = np.pi * np.arange(128) / 128
    parts = [
        tensors["stft_conv.weight"][0, 0],  # A windowed Fourier basis, whose row for 0 Hz is the window.
        np.cos(angles),
        np.sin(angles),
        np.array([int(f"{index:07b}"[::-1], 2) for index in range(128)]),
        convolution(1, 4),
        convolution(2, 2),
        convolution(3, 1),
        convolution(4, 1, slice(1, 2)),  # Its input is one step long, so only the middle tap sees anything.
        panels(
            1, tensors["lstm_cell.bias_ih"] + tensors["lstm_cell.bias_hh"], tensors["lstm_cell.weight_ih"].T
        ),
        panels(4, tensors["lstm_cell.weight_hh"].T),
        tensors["final_conv.bias"],
        tensors["final_conv.weight"].ravel(),
    ]
    # Mapped memory starts on a page, so that no vector straddles two cache lines.
    room = np.frombuffer(mmap.mmap(-1, 4 * sum(map(len, parts))), np.float32)
    return np.ctypeslib.as_ctypes(np.concatenate(parts, out=room))
