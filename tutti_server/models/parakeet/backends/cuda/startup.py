"""Chooses the fastest way to run that proves right on this GPU: graphs, eager lanes or packed rows."""

import logging
from collections.abc import Callable, Sequence
from functools import partial

from tutti_server.batcher.records import Row
from tutti_server.models.parakeet.backends.cuda.layout import Sizes
from tutti_server.models.parakeet.backends.cuda.memory import in_halves, is_out_of_memory
from tutti_server.models.parakeet.backends.cuda.packed import PackedNetwork
from tutti_server.models.parakeet.backends.cuda.runner import Revise, Runner, Tokens
from tutti_server.models.parakeet.backends.cuda.verify import verify
from tutti_server.models.parakeet.greedy import Decoding
from tutti_server.models.parakeet.network import Network

Decode = Callable[[Sequence[Row]], Tokens]

SIZES = Sizes()

logger = logging.getLogger(__name__)


def accelerate(network: Network, decoding: Decoding, revise: Revise, packed: Decode) -> Decode:
    """What to call in place of `packed`, which decodes and steers through `network`."""
    assert isinstance(network, PackedNetwork)
    runner = start(network, decoding, SIZES)
    return partial(in_halves, partial(runner.tokens, revise=revise) if runner else packed)


def start(network: PackedNetwork, decoding: Decoding, sizes: Sizes) -> Runner | None:
    """A runner that has passed its check, if any does."""
    for graphs, name, instead in ((True, "CUDA graphs", "without graphs"), (False, "Lanes", "row by row")):
        try:
            return _fitted(network, decoding, sizes, graphs)
        except Exception as error:  # Whatever the fault, a slower way may be free of it.
            logger.warning(
                "%s failed the start-up check on %s (%s), so the model runs %s, more slowly; see docs/gpu.md",
                name,
                network.device,
                f"{type(error).__name__}: {error}".partition("\n")[0],
                instead,
            )
    return None


def _fitted(network: PackedNetwork, decoding: Decoding, sizes: Sizes, graphs: bool) -> Runner:
    """Graphs take their memory when captured, so it is here that a small GPU's batches are split."""
    while True:
        try:
            return _verified(network, decoding, sizes, graphs)
        except RuntimeError as error:
            if not is_out_of_memory(error) or sizes.halved() == sizes:
                raise
        sizes = sizes.halved()
        logger.warning("%s is short of memory; trying passes of %d frames", network.device, sizes.max_frames)


def _verified(network: PackedNetwork, decoding: Decoding, sizes: Sizes, graphs: bool) -> Runner:
    runner = Runner(network, decoding, sizes, graphs=graphs)
    verify(runner, network, decoding)
    return runner
