import errno
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tutti_server.models.common import cache


class Source:
    """A checkpoint, and a count of the times that it was prepared."""

    def __init__(self, path):
        self.path, self.prepared = path, 0
        path.write_bytes(b"abc")

    def prepare(self):
        self.prepared += 1
        yield "bytes", np.frombuffer(self.path.read_bytes(), np.uint8)
        time.sleep(0.02)
        yield "floats", np.arange(600, dtype=np.float32).reshape(20, 30).T

    def load(self, recipe="one"):
        arrays = cache.cached(self.path, "test", recipe, self.prepare)
        assert arrays["bytes"].tobytes() == self.path.read_bytes()
        assert arrays["floats"].T.ravel().tolist() == list(range(600))
        assert all(array.ctypes.data % 64 == 0 and array.flags.c_contiguous for array in arrays.values())
        return arrays


@pytest.fixture
def source(tmp_path, monkeypatch):
    monkeypatch.setenv("TUTTI_CACHE", str(tmp_path / "cache"))
    return Source(tmp_path / "model.safetensors")


def kept():
    return [path for path in cache.cache_folder().glob("*/*") if path.suffix != ".lock"]


def test_a_second_start_prepares_nothing(source):
    source.load()
    source.load()
    assert source.prepared == 1


def test_starts_at_the_same_time_prepare_once(source):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(source.load, ["one"] * 4))
    assert source.prepared == 1


def test_a_changed_checkpoint_or_recipe_replaces_the_file_and_leaves_a_running_server_its_own(source):
    running = source.load()
    source.path.write_bytes(b"xyz")
    os.utime(source.path, (1, 1))
    source.load()
    source.load("two")
    assert (source.prepared, len(kept())) == (3, 1)
    assert running["bytes"].tobytes() == b"abc"


def test_two_checkpoints_keep_a_file_each(source, tmp_path):
    other = Source(tmp_path / "other.safetensors")
    for each in (source, other, source, other):
        each.load()
    assert (source.prepared, other.prepared) == (1, 1)


@pytest.mark.parametrize(
    "damage",
    [lambda b: b"", lambda b: b[:-1], lambda b: b[:99] + b"!" + b[100:], lambda b: bytes(len(b))],
    ids=["empty", "cut short", "one byte", "zeroed by a power cut"],
)
def test_a_damaged_file_is_made_again(source, damage):
    source.load()
    (path,) = kept()
    path.write_bytes(damage(path.read_bytes()))
    source.load()
    source.load()
    assert source.prepared == 2


def test_a_start_that_dies_while_writing_leaves_nothing_in_the_way(source):
    script = """
import os, pathlib, sys, numpy
from tutti_server.models.common.cache import cached
def prepare():
    yield "bytes", numpy.zeros(100_000)
    os._exit(9)
cached(pathlib.Path(sys.argv[1]), "test", "one", prepare)
"""
    assert subprocess.run([sys.executable, "-c", script, source.path]).returncode == 9
    assert [path.suffix for path in kept()] == [".partial"]
    source.load()
    assert [path.suffix for path in kept()] == [".bin"]


def test_a_full_disk_costs_only_a_warning_and_gets_its_space_back(source, monkeypatch, caplog):
    def fill(file, arrays):
        file.write(b"some")
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(cache, "_dump", fill)
    source.load()
    assert not kept()
    assert "No space left" in caplog.text
    assert "TUTTI_CACHE" in caplog.text


def test_a_folder_that_cannot_be_made_costs_only_a_warning(source, monkeypatch, caplog):
    monkeypatch.setenv("TUTTI_CACHE", str(source.path / "under a file"))
    source.load()
    assert "TUTTI_CACHE" in caplog.text


def test_a_filled_cache_is_only_read(source, monkeypatch):
    source.load()
    monkeypatch.delattr(cache, "FileLock")
    source.load()
    assert source.prepared == 1
