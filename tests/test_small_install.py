"""Real speech through each dependency of the `cpu` extra. scripts/test-lowest runs it, without torch."""

import json
import subprocess
from importlib.util import find_spec

import pytest

from tests.servers import TUTTI, ServerProcess
from tests.wire import wer

pytestmark = pytest.mark.skipif(bool(find_spec("torch")), reason="scripts/test-lowest runs it, without torch")


def tutti(*arguments, status=0):
    done = subprocess.run([*TUTTI, *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == status and "Traceback" not in done.stderr, done.stdout + done.stderr
    return done.stderr if status else done.stdout


@pytest.fixture(scope="module")
def server():
    with ServerProcess("--max-sessions", "8", all_models=True) as process:
        yield process
        assert "Traceback" not in process.log()


@pytest.fixture
def clip(samples):
    return next(clip for clip in samples if clip.path.name == "garden.flac")


def test_the_commands_explain_themselves_and_their_misuse():
    assert "--workers" in tutti("serve", "--help")
    assert "--speed" in tutti("replay", "--help")
    assert "--port" in tutti("serve", "--port", "many", status=2)


def test_a_model_that_needs_torch_names_the_extra(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "wav2vec2"}')
    assert 'pip install ".[' in tutti("serve", "--port", "0", "--model", tmp_path, status=1)


def test_a_file_is_streamed(server, clip):
    text = tutti("replay", clip.path, "--url", server.url, "--speed", "max", "--language", "en", "--numerals")
    assert wer(clip.text, text) <= 10


def test_whisper_runs_too(server, clip):
    text = tutti(
        "replay", clip.path, "--url", server.url, "--speed", "max", "--model", "openai/whisper-small"
    )
    assert wer(clip.text, text) <= 10


def test_a_file_is_left_as_a_job(server, clip):
    job = tutti("jobs", "submit", clip.path, "--url", server.http).strip()
    assert wer(clip.text, tutti("jobs", "fetch", job, "--url", server.http)) <= 10


def test_a_stream_is_scored(server, clip, tmp_path):
    manifest = tmp_path / "manifest.jsonl"
    manifest.write_text(json.dumps(clip.row | {"audio_filepath": str(clip.path)}))
    limits = ["--max-p95-s", "60", "--max-wer", "10"]
    assert "WER" in tutti(
        "bench", manifest, "--url", server.url, "--streams", "1", "--duration-s", "6", *limits
    )


async def test_the_hosted_apis_take_a_form_and_a_body(server, clip):
    audio = clip.path.read_bytes()
    form = await server.request(
        "POST", "/v1/audio/transcriptions", files={"file": audio}, data={"model": "whisper-1"}
    )
    body = await server.request("POST", "/v1/listen", content=audio)
    assert wer(clip.text, form.json()["text"]) <= 10
    assert wer(clip.text, body.json()["results"]["channels"][0]["alternatives"][0]["transcript"]) <= 10


@pytest.mark.parametrize("path", ["/", "/static/main.js", "/static/sample.wav", "/metrics", "/v1/status"])
async def test_the_page_and_the_figures_are_served(server, path):
    assert (await server.get(path)).status_code == 200
