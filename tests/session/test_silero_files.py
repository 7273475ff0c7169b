"""Silero's weights where its package is not installed. pip is pointed at a folder, and at no index."""

import os
from importlib.metadata import PackageNotFoundError
from pathlib import Path
from zipfile import ZipFile

import pytest

from tutti_server.batcher.records import ModelError
from tutti_server.session.vad import silero_files
from tutti_server.session.vad.silero_files import SHA256, data_file

WEIGHTS = "silero_vad_16k.safetensors"


@pytest.fixture
def published():
    return {name: Path(data_file(name)).read_bytes() for name in SHA256}


@pytest.fixture
def wheel(published, tmp_path, monkeypatch):
    def absent(name):
        raise PackageNotFoundError(name)

    monkeypatch.setattr(silero_files, "distribution", absent)
    monkeypatch.setenv("TUTTI_CACHE", str(tmp_path / "cache"))
    for name, value in {"CONFIG_FILE": os.devnull, "NO_INDEX": "1", "FIND_LINKS": str(tmp_path)}.items():
        monkeypatch.setenv(f"PIP_{name}", value)
    return tmp_path / "silero_vad-6.3-py3-none-any.whl"


def publish(wheel, files):
    with ZipFile(wheel, "w") as archive:
        metadata = "Metadata-Version: 2.1\nName: silero-vad\nVersion: 6.3\nRequires-Dist: torch\n"
        archive.writestr("silero_vad-6.3.dist-info/METADATA", metadata)
        archive.writestr("silero_vad-6.3.dist-info/WHEEL", "Wheel-Version: 1.0\n")
        for name, content in files.items():
            archive.writestr(f"silero_vad/data/{name}", content)


def test_the_weights_are_downloaded_once_and_a_damaged_copy_is_not_used(wheel, published):
    publish(wheel, published)
    path = Path(data_file(WEIGHTS))
    wheel.unlink()
    assert {name: Path(data_file(name)).read_bytes() for name in SHA256} == published
    path.write_bytes(published[WEIGHTS][:1000])
    with pytest.raises(ModelError, match=r"could not download.*pip install --no-deps silero-vad"):
        data_file(WEIGHTS)


def test_other_weights_under_the_same_name_are_refused(wheel, published):
    publish(wheel, published | {WEIGHTS: b"another network"})
    with pytest.raises(ModelError, match="wrong checksum"):
        data_file(WEIGHTS)
    assert not list(wheel.parent.glob("cache/silero/*"))
