"""`tutti serve` with bad input: one message that names the cause, no traceback, a non-zero exit."""

import os
import socket
import subprocess

import pytest

from tests.servers import TUTTI


def refusal_of(*flags, folder, **environment):
    run = subprocess.run(
        [*TUTTI, "serve", *flags],
        capture_output=True,
        text=True,
        env=os.environ | {"TUTTI_PORT": "0", "TUTTI_DATA_DIR": str(folder)} | environment,
        timeout=120,
    )
    assert (run.returncode != 0, run.stdout, "Traceback" in run.stderr) == (True, "", False), run.stderr
    return run.stderr


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--prot", "1"], "--port"),
        (["--workers", "0"], "--workers"),
        (["--vad", "none"], "silero"),
        (["--api-key", ""], "--api-key is empty"),
        (["--max-sessions-per-key", "2"], "needs --api-key"),
        (["--allow-origin", "example.com"], "https://example.com"),
        (["--tls-cert", "missing.pem"], "missing.pem"),
        (["--device", "tpu"], "tpu"),
        (["--model", "./no-such-folder"], "no-such-folder"),
    ],
)
def test_a_bad_flag_is_named(flags, words, tmp_path):
    assert words in refusal_of(*flags, folder=tmp_path)


def test_a_bad_environment_variable_is_named(tmp_path):
    assert "TUTTI_MAX_SESSIONS" in refusal_of(folder=tmp_path, TUTTI_MAX_SESSIONS="many")


def test_a_busy_port_is_named(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"port {port} is in use" in refusal_of("--port", str(port), folder=tmp_path)
