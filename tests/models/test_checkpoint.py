"""Finding a model's files, against a stand-in for the hub on loopback."""

import hashlib
import os
import re
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tutti_server.batcher.records import ModelError
from tutti_server.gateway.settings import Settings
from tutti_server.models.loading import load_model

DEFAULTS = Settings().model_names
FILES = {"config.json": b'{"model_type": "parakeet_tdt"}', "model.safetensors": bytes(300_000)}
FETCH = """
import sys
from tutti_server.models.common.checkpoint import Checkpoint
from tutti_server.batcher.records import ModelError
for name, file in zip(sys.argv[1::2], sys.argv[2::2]):
    try:
        print(Checkpoint(name).file(file).stat().st_size)
    except ModelError as error:
        print(error)
"""


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.server.requests += 1
        self.server.paths.append(self.path)
        known = self.path.startswith(tuple(f"/{name}/resolve/" for name in ("owner/model", *DEFAULTS)))
        content = FILES.get(self.path.rpartition("/")[2], b"") if known else b""
        self.send_response(200 if content else 404)
        if not content:
            self.send_header("X-Error-Code", "EntryNotFound" if known else "RepoNotFound")
        self.send_header("X-Repo-Commit", "a" * 40 if "/main/" in self.path else self.path.split("/")[4])
        self.send_header("ETag", hashlib.sha256(content).hexdigest())
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        return content

    def do_GET(self):
        self.wfile.write(self.do_HEAD())


@pytest.fixture
def hub(tmp_path):
    def fetch(*arguments, **more):
        """In a process of its own, since the hub's client reads its settings when it is imported."""
        environment = {key: value for key, value in os.environ.items() if not key.startswith("HF_")}
        endpoint = f"http://127.0.0.1:{server.server_port}"
        environment.update(HF_HOME=str(tmp_path), HF_ENDPOINT=endpoint, NO_PROXY="127.0.0.1", **more)
        command = [sys.executable, "-c", FETCH, *arguments]
        return subprocess.run(command, env=environment, capture_output=True, text=True, check=True)

    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.requests, server.paths, server.fetch = 0, [], fetch
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def test_each_default_model_is_fetched_at_one_fixed_commit_whatever_the_hubs_newest_is(hub):
    fetched = hub.fetch(*(each for name in DEFAULTS for each in (name, "model.safetensors")))
    assert fetched.stdout.split() == ["300000"] * len(DEFAULTS)
    for name in DEFAULTS:
        [revision] = {path.split("/")[4] for path in hub.paths if path.startswith(f"/{name}/")}
        assert re.fullmatch("[0-9a-f]{40}", revision)


def test_a_download_shows_progress_and_the_next_start_asks_the_hub_nothing(hub):
    # The variable makes the hub's client draw its bar where there is no terminal.
    first = hub.fetch("owner/model", "model.safetensors", TQDM_POSITION="-1")
    assert first.stdout == "300000\n"
    assert "model.safetensors" in first.stderr
    assert "%|" in first.stderr
    hub.requests = 0
    assert hub.fetch("owner/model", "model.safetensors").stdout == "300000\n"
    assert hub.requests == 0


def test_a_wrong_name_or_a_missing_file_is_explained(hub):
    asked = ("owner/modle", "config.json", "owner/model", "tokenizer.json", "a b/c/d", "config.json")
    misspelt, incomplete, malformed = hub.fetch(*asked).stdout.splitlines()
    assert "no such model" in misspelt
    assert "has no tokenizer.json" in incomplete
    assert "like owner/model" in malformed


def test_a_first_start_without_a_network_names_the_ways_out(hub):
    assert "give --model a local folder" in hub.fetch("owner/model", "config.json", HF_HUB_OFFLINE="1").stdout


def test_a_path_that_is_not_a_model_folder_is_explained(tmp_path):
    with pytest.raises(ModelError, match="is not a folder"):
        load_model(str(tmp_path / "absent"), "cpu")
    with pytest.raises(ModelError, match=r"has no config\.json"):
        load_model(str(tmp_path), "cpu")
    (tmp_path / "config.json").write_text('{"model_type": "bert"}', encoding="utf-8-sig")
    with pytest.raises(ModelError, match="type 'bert'"):
        load_model(str(tmp_path), "cpu")
