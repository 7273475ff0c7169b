"""The Arm kernels, built by a cross compiler with setup.py's flags and run under qemu."""

import platform
import shutil
import subprocess
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

from tests import built
from tests.servers import ROOT
from tutti_server.models.kernels import bindings

COMPILER, EMULATOR = "aarch64-linux-gnu-gcc", "qemu-aarch64"
PROGRAM = Path(__file__).with_name("tiny_model.c")
HEADERS = Path(bindings.__file__).with_name("csrc")

pytestmark = pytest.mark.skipif(
    platform.machine() != "x86_64" or not shutil.which(COMPILER) or not shutil.which(EMULATOR),
    reason="needs x86-64, and Debian's gcc-aarch64-linux-gnu, libc6-dev-arm64-cross and qemu-user",
)


def build(compiler, output, *arguments):
    subprocess.run(
        [compiler, "-Wall", "-Werror", f"-I{HEADERS}", *arguments, "-lm", "-o", output], cwd=ROOT, check=True
    )
    return output


@pytest.fixture(scope="module")
def extensions():
    return built.extensions("linux", "aarch64")


@pytest.fixture(scope="module")
def on_arm(extensions, tmp_path_factory):
    kernels, program = extensions[0], tmp_path_factory.mktemp("arm") / "tiny_model"
    flags = [*kernels.extra_compile_args, *kernels.extra_link_args, "-static"]
    build(COMPILER, program, PROGRAM, *kernels.sources, *flags)
    return lambda cpu, threads: subprocess.run([EMULATOR, "-cpu", cpu, program, threads], capture_output=True)


def test_arm_gives_the_bits_of_x86_from_packing_to_the_chosen_tokens(on_arm, tmp_path):
    library = find_spec(f"{bindings.__package__}._avx2").origin
    on_x86 = build("gcc", tmp_path / "tiny_model", PROGRAM, library, "-mavx2", "-mfma", "-ffp-contract=off")
    expected = subprocess.run([on_x86, "1"], capture_output=True, check=True).stdout
    last_probability = np.frombuffer(expected[-8:-4], np.float32)
    assert 1 / 53 < last_probability < 1
    for threads in ("1", "3"):
        assert on_arm("neoverse-n1", threads).stdout == expected


def test_an_arm_cpu_with_no_dot_product_is_recognised_before_it_is_asked_for_one(on_arm):
    assert on_arm("cortex-a72", "1").returncode == 2


def test_the_vad_builds_for_arm(extensions, tmp_path):
    vad = extensions[1]
    library = build(COMPILER, tmp_path / "vad.so", *vad.sources, *vad.extra_compile_args, "-shared", "-fPIC")
    assert b"silero_judge" in library.read_bytes()
