"""What is built from this checkout installs elsewhere, and works there with no network."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import httpx
import pytest

from tests.servers import ROOT
from tests.wire import wer
from tutti_server.models.common.checkpoint import Checkpoint
from tutti_server.models.loading import DEFAULT_MODEL


def run(*command, **more):
    done = subprocess.run(command, capture_output=True, text=True, **more)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    """A wheel, built from an sdist, in an environment that borrows only its dependencies from this one."""
    folder = tmp_path_factory.mktemp("release")
    litter = shutil.ignore_patterns(
        ".*", "*.so", "*.egg-info", "__pycache__", "build", "dist", "node_modules"
    )
    shutil.copytree(ROOT, folder / "source", ignore=litter)
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, folder / "source")
    shutil.rmtree(folder / "source")
    run(sys.executable, "-m", "venv", "--without-pip", folder / "venv")
    python = folder / "venv/bin/python"
    run(sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", *folder.glob("*.whl"))
    # A folder named in a .pth file is searched, but its own .pth files, such as the checkout's, are not run.
    [packages] = folder.glob("venv/lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    return folder / "venv"


@pytest.fixture
def users_folder(tmp_path):
    for name in ("session", "batcher", "gateway", "samples"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit('the user\\'s own module was imported')")
    return tmp_path


def test_the_wheel_claims_two_names_and_holds_all_that_the_checkout_builds(environment):
    [packages] = environment.glob("lib/*/site-packages")
    assert {path.name for path in packages.iterdir() if not path.suffix} == {"tutti", "tutti_server"}
    for pattern in ("gateway/web/static/*", "**/*.py", "**/*.so"):
        ours, theirs = ({p.name for p in (top / "tutti_server").glob(pattern)} for top in (ROOT, packages))
        assert ours == theirs


def test_the_wheel_serves_the_page_and_the_sample_from_a_model_folder_with_no_network(
    environment, users_folder, hello, model
):
    folder = Checkpoint(DEFAULT_MODEL).file("model.safetensors").parent
    offline = os.environ | {"HF_HOME": str(users_folder / "empty"), "HF_ENDPOINT": "http://127.0.0.1:9"}
    options = {"cwd": users_folder, "env": offline | {"PYTHONPATH": "."}}
    code = "import tutti.samples, tutti_server; print(*tutti.samples.__path__, *tutti_server.__path__)"
    samples, package = map(Path, run(environment / "bin/python", "-c", code, **options).split())
    assert samples.is_relative_to(environment) and package.is_relative_to(environment)

    tutti = environment / "bin/tutti"
    serve = [tutti, "serve", "--port", "0", "--no-jobs", "--model", folder]
    with subprocess.Popen(serve, stdout=subprocess.PIPE, text=True, **options) as server:
        try:
            url = server.stdout.readline().split()[-1]
            pages = [httpx.get(url + path, trust_env=False) for path in ("/", "/static/sample.wav")]
            replay = [tutti, "replay", samples / "hello.wav", "--speed", "max", "--format", "jsonl"]
            lines = run(*replay, "--url", url.replace("http", "ws"), **options).splitlines()
        finally:
            server.terminate()
    assert "Tutti" in pages[0].text and pages[1].content == hello.path.read_bytes()
    events = map(json.loads, lines)
    assert wer(hello.text, " ".join(event["text"] for event in events if event["type"] == "final")) <= 10
    assert not (users_folder / "empty/hub").exists()
