"""The command that checks and times a GPU."""

import subprocess
import sys

import pytest

from tutti_server.models.parakeet.backends.cuda import __main__ as command

#: Hides every installed package but torch, numpy and what torch itself requires.
BARE = """
import re, runpy, sys
from importlib.metadata import packages_distributions, requires

def plain(name):
    return re.match(r"[\\w.-]+", name)[0].lower().replace("_", "-")

kept = {"torch", "numpy", "tutti-asr", *(plain(each) for each in requires("torch") if "extra" not in each)}
hidden = [name for name, owners in packages_distributions().items() if not kept & set(map(plain, owners))]
assert {"safetensors", "huggingface_hub", "wordfreq"} <= set(hidden)
sys.modules.update({name: None for name in [*hidden, "tutti"] if name not in sys.modules})
runpy.run_module("tutti_server.models.parakeet.backends.cuda", run_name="__main__")
"""


def test_it_runs_with_only_torch_and_numpy():
    done = subprocess.run(
        [sys.executable, "-c", BARE, "--small", "--device", "cpu"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("\nok ") == 4 and "audio s/s" in done.stdout


def test_a_failed_check_fails_the_command(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["check", "--small", "--device", "cpu"])
    monkeypatch.setattr(command, "_distances", lambda *_: [("a batch", 1.0), ("a row", 0.0)])
    monkeypatch.setattr(command, "_time", lambda *_: None)
    assert command.main() == 1
    assert "FAILED a batch" in capsys.readouterr().out


@pytest.mark.parametrize("device", ["cuda:99", "cpu", "gpu"])
def test_without_a_gpu_it_names_the_small_mode(monkeypatch, capsys, device):
    monkeypatch.setattr(sys, "argv", ["check", "--device", device])
    with pytest.raises(SystemExit):
        command.main()
    assert "--small" in capsys.readouterr().err.splitlines()[-1]
