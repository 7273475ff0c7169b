import math
import re
import sys
from types import SimpleNamespace

import pytest
import torch

from tutti_server.batcher.records import ModelError
from tutti_server.models import loading
from tutti_server.models.common import hardware
from tutti_server.models.common.hardware import quota_cores, resolve_device
from tutti_server.models.loading import DEFAULT_MODEL, load_model


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({}, math.inf),
        ({"cpu.max": "max 100000"}, math.inf),
        ({"cpu.max": "250000 100000"}, 2.5),
        ({"pod/cpu.max": "200000 100000", "pod/box/cpu.max": "400000 100000"}, 2),
        ({"cpu/cpu.cfs_quota_us": "300000", "cpu/cpu.cfs_period_us": "100000"}, 3),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, math.inf),
    ],
)
def test_the_tightest_container_quota_is_found(tmp_path, files, cores):
    for name, content in {"membership": "0::/pod/box", **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content + "\n")
    assert quota_cores(tmp_path, tmp_path / "membership") == cores


@pytest.mark.parametrize(("device", "message"), [("gpu", "use auto, cpu, cuda"), ("cuda:99", "--device cpu")])
def test_a_wrong_device_is_refused_with_the_way_out(device, message):
    with pytest.raises(ModelError, match=message):
        load_model(DEFAULT_MODEL, device)


CUDA_13 = "sm_75 sm_80 sm_90a sm_100 sm_120 compute_120"
CUDA_12_6 = "sm_50 sm_60 sm_70 sm_75 sm_80 sm_86 sm_90"


@pytest.fixture
def machine(monkeypatch):
    """What the driver and a CUDA 13 build of torch would answer."""

    def machine(driver=13000, capability=(9, 0), cuda="13.0", gpus=1, archs=CUDA_13):
        monkeypatch.setattr(hardware, "driver_cuda_version", lambda: driver)
        monkeypatch.setattr(torch.version, "cuda", cuda)
        for name, answer in {
            "is_available": bool(cuda and gpus) and driver >= 13000,
            "device_count": gpus,
            "get_device_capability": capability,
            "get_device_name": "Tesla V100",
            "get_arch_list": archs.split(),
        }.items():
            monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)

    return machine


@pytest.mark.parametrize(
    ("differences", "reason"),
    [
        (
            {"driver": 12040},
            "needs CUDA 13 and the NVIDIA driver stops at CUDA 12.4; install an NVIDIA driver 580",
        ),
        ({"capability": (7, 0)}, "needs compute capability 7.5 and the Tesla V100 has 7.0; install a build"),
        ({"capability": (12, 0), "archs": CUDA_12_6}, "stops at compute capability 9.0 and .* a newer CUDA"),
        ({"capability": (10, 0), "archs": "sm_90a compute_90a"}, "stops at compute capability 9.0"),
        ({"capability": (11, 0)}, "has no code for compute capability 11.0"),
        ({"cuda": None}, "is built without CUDA; install a CUDA build"),
        ({"gpus": 0}, "sees 0 GPU"),
    ],
)
def test_a_gpu_that_torch_cannot_use_is_passed_over_or_refused_with_what_it_needs(
    machine, caplog, differences, reason
):
    machine(**differences)
    assert resolve_device("auto") == "cpu"
    assert re.search(reason, caplog.text)
    with pytest.raises(ModelError, match=reason):
        resolve_device("cuda")


@pytest.mark.parametrize("capability", [(7, 5), (8, 9), (9, 0), (10, 3), (12, 1), (13, 0)])
def test_a_gpu_that_torch_can_use_is_taken_in_silence(machine, caplog, capability):
    machine(capability=capability)
    assert resolve_device("auto") == "cuda:0" and not caplog.records


def test_without_torch_a_gpu_is_passed_over_and_the_extra_is_named(machine, monkeypatch, caplog):
    machine()
    monkeypatch.setitem(sys.modules, "torch", None)
    assert resolve_device("auto") == "cpu"
    assert ".[server]" in caplog.text


def test_without_a_driver_the_cpu_is_taken_in_silence(machine, caplog):
    machine(driver=0)
    assert resolve_device("auto") == "cpu" and not caplog.records


def test_cudnn_attention_is_off_before_any_family_loads_on_a_gpu(machine, monkeypatch, tmp_path):
    machine()
    (tmp_path / "config.json").write_text('{"model_type": "whisper"}')
    family = SimpleNamespace(load=lambda *_: torch.backends.cuda.cudnn_sdp_enabled())
    monkeypatch.setattr(loading, "import_module", lambda _: family)
    torch.backends.cuda.enable_cudnn_sdp(True)
    assert load_model(str(tmp_path), "cuda") is False
