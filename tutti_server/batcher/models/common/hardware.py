"""Says which cores and which device a model may use."""

import ctypes
import math
import os
import re
import sys
from pathlib import Path

from tutti_server.batcher.records import ModelError


def default_threads() -> int:
    """The cores that this process can keep busy, given its affinity and its container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, int(min(cores, quota_cores(Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")))))


def quota_cores(root: Path, membership: Path) -> float:
    """The tightest CPU quota from this process's cgroup up to the root, in version 1 or 2."""
    own = next((line[3:] for line in _fields(membership) if line.startswith("0::")), "/")
    group = Path(own.lstrip("/"))
    limits = [_fields(root / folder / "cpu.max") for folder in (group, *group.parents)]
    limits.append(_fields(root / "cpu/cpu.cfs_quota_us") + _fields(root / "cpu/cpu.cfs_period_us"))
    set_limits = (limit for limit in limits if len(limit) == 2 and limit[0].isdigit())
    return min((int(quota_us) / int(period_us) for quota_us, period_us in set_limits), default=math.inf)


def _fields(path: Path) -> list[str]:
    try:
        return path.read_text().split()
    except OSError:
        return []


def resolve_device(device: str) -> str:
    """Turn what the user asked for into `cpu` or `cuda:N`."""
    if device == "cpu":
        return device
    match = re.fullmatch(r"auto|cuda(?::([0-9]+))?", device)
    if not match:
        raise ModelError(f"unknown device {device!r}; use auto, cpu, cuda or cuda:N")
    if device == "auto" and not _has_cuda_driver():
        return "cpu"
    import torch

    cards = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if device == "auto":
        return "cuda:0" if cards else "cpu"
    index = int(match[1] or 0)
    if index >= cards:
        raise ModelError(
            f"device {device} is absent: torch {torch.__version__} sees {cards} CUDA device(s); "
            "use --device cpu, or check the driver and that torch is a CUDA build"
        )
    return f"cuda:{index}"


def _has_cuda_driver() -> bool:
    """Asking torch would cost a machine without a card seconds, and hundreds of megabytes."""
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    return True
