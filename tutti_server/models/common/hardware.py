"""Says which cores and which device a model may use."""

import ctypes
import logging
import math
import os
import re
import sys
from pathlib import Path

from tutti_server.batcher.records import ModelError

#: The oldest NVIDIA driver for each major version of CUDA.
DRIVERS = {12: 525, 13: 580}
#: As torch names them: `sm` is a binary and `compute` is PTX. `a` means one GPU alone, and `f` its family.
_ARCH = re.compile(r"\b(sm|compute)_([0-9]+)([af]?)\b")

logger = logging.getLogger(__name__)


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
    if device == "auto" and not driver_cuda_version():
        return "cpu"
    index = int(match[1] or 0)
    if not (obstacle := _obstacle(index)):
        return f"cuda:{index}"
    if device != "auto":
        raise ModelError(f"device {device} cannot be used: {obstacle}, or use --device cpu")
    logger.warning("The model runs on the CPU, because %s to use the GPU", obstacle)
    return "cpu"


def disable_cudnn_attention() -> None:
    """It is the default on Hopper, and is built anew for each shape in each thread. Rows have all shapes."""
    import torch

    torch.backends.cuda.enable_cudnn_sdp(False)


def driver_cuda_version() -> int:
    """The newest CUDA that the NVIDIA driver runs, as 12040 for 12.4; or 0 with no driver.

    Asking torch would cost a machine without a GPU seconds, and hundreds of megabytes.
    """
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return 0
    version = ctypes.c_int()
    driver.cuDriverGetVersion(ctypes.byref(version))
    return version.value


def _obstacle(index: int) -> str | None:
    """Why torch cannot compute on this GPU, and what to do about it."""
    try:
        import torch
    except ModuleNotFoundError:
        return 'torch is not installed; run pip install ".[server]" in the clone'
    build = f"torch {torch.__version__}"
    if not torch.cuda.is_available():
        if not torch.version.cuda:
            return f"{build} is built without CUDA; install a CUDA build"
        needed, (major, minor) = int(torch.version.cuda.split(".")[0]), divmod(driver_cuda_version(), 1000)
        if major < needed:
            found = (
                f"the NVIDIA driver stops at CUDA {major}.{minor // 10}" if major else "there is no driver"
            )
            driver = f"{DRIVERS[needed]} or newer" if needed in DRIVERS else f"for CUDA {needed}"
            return f"{build} needs CUDA {needed} and {found}; install an NVIDIA driver {driver}"
    if index >= (count := torch.cuda.device_count() if torch.cuda.is_available() else 0):
        return f"{build} sees {count} GPU(s); check nvidia-smi and CUDA_VISIBLE_DEVICES"
    major, minor = torch.cuda.get_device_capability(index)
    # Torch lists a GPU that it has no code for, and fails only at the first kernel.
    has, built = 10 * major + minor, _ARCH.findall(" ".join(torch.cuda.get_arch_list()))
    if not built or any(_runs_on(has, *arch) for arch in built):
        return None
    numbers, gpu = [int(number) for _, number, _ in built], torch.cuda.get_device_name(index)
    if has < min(numbers):
        needs, way_out = f"needs compute capability {min(numbers) / 10}", "an older CUDA"
    elif has > max(numbers):
        needs, way_out = f"stops at compute capability {max(numbers) / 10}", "a newer CUDA"
    else:
        needs, way_out = f"has no code for compute capability {has / 10}", "that GPU"
    return (
        f"{build} {needs} and the {gpu} has {major}.{minor}; "
        f"install a build of torch for {way_out} (docs/gpu.md)"
    )


def _runs_on(capability: int, kind: str, number: str, suffix: str) -> bool:
    """A binary runs on later GPUs of its major version, and PTX on every later one."""
    if suffix == "a":
        return capability == int(number)
    is_portable = kind == "compute" and not suffix
    return capability >= int(number) and (is_portable or capability // 10 == int(number) // 10)
