"""A stream on the CPU that is as unforgiving as a GPU's."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from tutti_server.models.parakeet.backends.cuda.streams import Stream

NEEDS_THE_HOST = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


class Graph(TorchDispatchMode):
    """Replays operators on the very tensors they first had, and none of the Python between them."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if NEEDS_THE_HOST & set(operator.tags) or operator is torch.ops.aten.lift_fresh.default:
            raise RuntimeError(f"{operator} is not permitted in a capture")
        result = operator(*args, **(kwargs or {}))
        if not operator.is_view:
            self.calls.append((operator, args, kwargs or {}, tree_leaves(result)))
        return result

    def replay(self):
        for operator, args, kwargs, results in self.calls:
            for old, new in zip(results, tree_leaves(operator(*args, **kwargs)), strict=True):
                if old is not new:
                    old.copy_(new)


class SimulatedStream(Stream):
    """Once it has a graph, nothing that it is given happens until the host waits."""

    def __init__(self, device):
        super().__init__(device)
        self.queued, self.waits, self.graphs = [], 0, 0

    def copy(self, target, source):
        if self.graphs:
            self.queued.append(lambda: target.copy_(source))
        else:
            target.copy_(source)

    def wait(self):
        self.waits += 1
        while self.queued:
            self.queued.pop(0)()

    def capture(self, program):
        self.graphs += 1
        with Graph() as graph:
            program()
        return lambda: self.queued.append(graph.replay)
