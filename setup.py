"""What pyproject.toml cannot say: samples/ and js/src ship in packages, and the C kernels are optional."""

import platform
import sys
from glob import glob

from setuptools import Extension, find_packages, setup

JS_CLIENT = "tutti_server.gateway.web.client"
SOURCES = "tutti_server/batcher/models/parakeet/backends/native/csrc"

#: One library each, so that a compiler too old for one still builds the others. bindings.py picks one.
VARIANTS = {"avx2": [], "avx_vnni": ["-mavxvnni"], "avx512_vnni": ["-mavx512vnni", "-mavx512bw"]}
# No contraction: every copy that the compiler makes of a loop must round alike.
FLAGS = ["-O2", "-g0", "-mavx2", "-mfma", "-ffp-contract=off", "-fvisibility=hidden", "-pthread"]

kernels = [
    Extension(
        f"tutti_server.batcher.models.parakeet.backends.native._{variant}",
        sources=sorted(glob(f"{SOURCES}/*.c")),
        depends=glob(f"{SOURCES}/*.h"),
        extra_compile_args=FLAGS + flags,
        extra_link_args=["-pthread", "-Wl,-Bsymbolic"],
        libraries=["m"],
        optional=True,  # Without a compiler, the model runs in torch.
    )
    for variant, flags in VARIANTS.items()
]

vad = Extension(
    "tutti_server.session.vad._silero",
    sources=["tutti_server/session/vad/silero.c"],
    extra_compile_args=["-O3", "-g0", "-fno-math-errno"],
    libraries=["m"],
    optional=True,  # Without a compiler, it runs in ONNX Runtime.
)

setup(
    packages=[*find_packages(include=["tutti*"]), "tutti.samples", JS_CLIENT],
    package_dir={"tutti.samples": "samples", JS_CLIENT: "js/src"},
    ext_modules=[*kernels, vad] if platform.machine() == "x86_64" and sys.platform == "linux" else [],
)
