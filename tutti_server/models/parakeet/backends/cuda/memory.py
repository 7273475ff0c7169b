"""Answers a GPU's lack of memory by splitting the batch."""

import logging
from collections.abc import Callable, Sequence
from typing import TypeVar

import torch

from tutti_server.batcher.records import Row

T = TypeVar("T")

logger = logging.getLogger(__name__)


def is_out_of_memory(error: Exception) -> bool:
    """Only torch's allocator has a type for it. The driver, cuBLAS and cuDNN say it in words."""
    phrases = ("out of memory", "_ALLOC_FAILED", "_ALLOCATION_FAILED")
    return isinstance(error, torch.OutOfMemoryError) or any(phrase in str(error) for phrase in phrases)


def in_halves(run: Callable[[Sequence[Row]], list[T]], rows: Sequence[Row]) -> list[T]:
    """`run(rows)`, in as many parts as memory demands. A single row that does not fit raises."""
    try:
        return run(rows)
    except RuntimeError as error:
        if len(rows) < 2 or not is_out_of_memory(error):
            raise
    # Out here, the traceback no longer holds the failed try's tensors.
    logger.warning("The GPU ran out of memory for a batch of %d rows, which now runs in halves", len(rows))
    return in_halves(run, rows[: len(rows) // 2]) + in_halves(run, rows[len(rows) // 2 :])
