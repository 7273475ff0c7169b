"""What pyproject.toml cannot say: samples/ ships as `tutti.samples`, and the C kernels are optional."""

import platform
import sys
from glob import glob

from setuptools import Extension, find_packages, setup

SOURCES = "tutti_server/batcher/models/parakeet/csrc"

kernels = Extension(
    "tutti_server.batcher.models.parakeet._kernels",
    sources=sorted(glob(f"{SOURCES}/*.c")),
    depends=glob(f"{SOURCES}/*.h"),
    # No contraction: every copy that the compiler makes of a loop must round alike.
    extra_compile_args=["-O2", "-g0", "-mavx2", "-mfma", "-ffp-contract=off", "-fvisibility=hidden", "-pthread"],
    extra_link_args=["-pthread", "-Wl,-Bsymbolic"],
    libraries=["m"],
    optional=True,  # Without a compiler, the model runs in torch.
)

setup(
    packages=[*find_packages(include=["tutti*"]), "tutti.samples"],
    package_dir={"tutti.samples": "samples"},
    ext_modules=[kernels] if platform.machine() == "x86_64" and sys.platform == "linux" else [],
)
