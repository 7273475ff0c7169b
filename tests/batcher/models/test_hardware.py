import math

import pytest

from tutti_server.batcher.models import DEFAULT_MODEL, load_model
from tutti_server.batcher.models.common.hardware import quota_cores
from tutti_server.batcher.records import ModelError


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
