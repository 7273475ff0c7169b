"""What pyproject.toml cannot say: samples/ and js/src ship in packages, and the C kernels are optional."""

import os
import platform
import sys
from glob import glob

from setuptools import Extension, find_packages, setup

JS_CLIENT = "tutti_server.gateway.web.client"
SOURCES = "tutti_server/models/kernels/csrc"

AVX2 = ["-mavx2", "-mfma"]
NEON = {"neon_dot": ["-march=armv8.2-a+dotprod"]}
#: One library each, so that a compiler too old for one still builds the others. bindings.py picks one.
VARIANTS = {
    "x86_64": {
        "avx2": AVX2,
        "avx512": [*AVX2, "-mavx512bw"],
        "avx_vnni": [*AVX2, "-mavxvnni"],
        "avx512_vnni": [*AVX2, "-mavx512vnni", "-mavx512bw"],
    },
    "aarch64": NEON,
    "arm64": NEON,
}
# No contraction: every copy that the compiler makes of a loop must round alike.
FLAGS = ["-O2", "-g0", "-ffp-contract=off", "-fvisibility=hidden", "-pthread"]


def extensions(system: str, machine: str) -> list[Extension]:
    if system not in ("linux", "darwin"):
        return []
    kernels = [
        Extension(
            f"tutti_server.models.kernels._{variant}",
            sources=sorted(glob(f"{SOURCES}/*.c")),
            depends=glob(f"{SOURCES}/*.h"),
            extra_compile_args=FLAGS + flags,
            # A library must call its own functions, not another's of the same name. On macOS it always does.
            extra_link_args=["-pthread", "-Wl,-Bsymbolic"] if system == "linux" else [],
            libraries=["m"],
            optional=True,  # Without a compiler, the model runs in torch.
        )
        for variant, flags in VARIANTS.get(machine, {}).items()
    ]
    vad = Extension(
        "tutti_server.session.vad._silero",
        sources=["tutti_server/session/vad/silero.c"],
        extra_compile_args=["-O3", "-g0", "-fno-math-errno"],
        libraries=["m"],
        optional=True,  # Without a compiler, it runs in ONNX Runtime.
    )
    return [*kernels, vad]


if __name__ == "__main__":
    if sys.platform == "darwin":
        # A universal Python would compile each library for both kinds of Mac, with the flags of one.
        os.environ.setdefault("ARCHFLAGS", f"-arch {platform.machine()}")
    setup(
        packages=[*find_packages(include=["tutti*"]), "tutti.samples", JS_CLIENT],
        package_dir={"tutti.samples": "samples", JS_CLIENT: "js/src"},
        ext_modules=extensions(sys.platform, platform.machine()),
    )
