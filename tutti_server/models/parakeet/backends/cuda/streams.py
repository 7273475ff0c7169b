"""All that differs between a GPU and the CPU, on which the rest of this package is tested."""

import gc
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext

import torch
from torch import Tensor

from tutti_server.models.common.hardware import disable_cudnn_attention

Program = Callable[[], None]

#: One thread, because torch allows one capture at a time in a process. It never ends, because torch
#: keeps cuDNN's plans per thread, and a graph must not outlive the plans whose kernels it launches.
_CAPTURER = ThreadPoolExecutor(1, "tutti-capture")


class Stream:
    """An ordered line of work. This one runs it at once, on the CPU."""

    pinned = False

    def __init__(self, device: torch.device) -> None:
        self.device = device

    def current(self) -> AbstractContextManager[None]:
        """While this is entered, the calling thread's work goes to this stream."""
        return nullcontext()

    def copy(self, target: Tensor, source: Tensor) -> None:
        """Until the next `wait`, the host may touch neither tensor."""
        target.copy_(source, non_blocking=True)

    def wait(self) -> None:
        """Return when the work so far is done."""

    def capture(self, program: Program) -> Program:
        """What replays `program`, which must keep its results in tensors that it did not allocate."""
        return program


class CudaStream(Stream):
    """Its graphs share one pool of scratch memory, which is safe because they run one after another.

    They must also be dropped together: destroying one frees the cuBLAS workspace of them all.
    """

    pinned = True

    def __init__(self, device: torch.device) -> None:
        super().__init__(device)
        # Dead graphs hold memory, and one that was collected during a capture would break the capture.
        gc.collect()
        disable_cudnn_attention()
        self._stream = torch.cuda.Stream(device)
        self._pool = torch.cuda.graph_pool_handle()
        # Blocking, or each waiting worker would spin on a core.
        self._done = torch.cuda.Event(blocking=True)
        # The weights were written on the default stream, for which this one does not wait.
        self._stream.wait_stream(torch.cuda.default_stream(device))

    @contextmanager
    def current(self) -> Iterator[None]:
        with torch.cuda.device(self.device), torch.cuda.stream(self._stream):
            yield

    def wait(self) -> None:
        self._done.record(self._stream)
        self._done.synchronize()

    def capture(self, program: Program) -> Program:
        return _CAPTURER.submit(self._capture, program).result()

    def _capture(self, program: Program) -> Program:
        # When a capture fails, torch leaves its stream current. This outer scope puts that right.
        with self.current():
            # cuBLAS and cuDNN set themselves up on first use, which a capture forbids.
            program()
            graph = torch.cuda.CUDAGraph()
            # On this very stream: cuBLAS keeps a workspace per stream, and a graph keeps its address, so
            # graphs from torch's one default capture stream could not run side by side.
            with torch.cuda.graph(graph, self._pool, self._stream, capture_error_mode="thread_local"):
                program()
        return graph.replay


def open_stream(device: torch.device) -> Stream:
    return CudaStream(device) if device.type == "cuda" else Stream(device)


def narrow_type(device: torch.device) -> torch.dtype:
    """The type of the encoder's products.

    Before Ampere a GPU only emulates bf16, and in fp16 one row's overflow would spoil its whole lane.
    """
    fast = device.type == "cuda" and torch.cuda.get_device_capability(device) >= (8, 0)
    return torch.bfloat16 if fast else torch.float32
