"""Pipecat's and LiveKit's Deepgram services, unmodified, against a real server on real speech."""

import json
import os
import subprocess

import pytest

from tests.servers import ROOT
from tests.wire import FINALIZE, exchange, of_type, text_of, wer

PYTHON = os.environ.get("TUTTI_TEST_FRAMEWORKS")

pytestmark = pytest.mark.skipif(
    not PYTHON, reason="set TUTTI_TEST_FRAMEWORKS; see tests/gateway/dialects/frameworks/requirements.txt"
)


@pytest.fixture
async def turn(server, clip):
    """The clip up to where a framework's own VAD would end the turn."""
    end_s = of_type(await exchange(server, [clip.pcm], partial_ms=0), "speech_end")[-1]["time"]
    return clip.pcm[: 2 * round((end_s + 0.1) * 16_000)]


def call(framework, server, turn, folder):
    """Speak the turn twice."""
    (path := folder / "turn.pcm").write_bytes(turn)
    module = f"tests.gateway.dialects.frameworks.{framework}_call"
    run = subprocess.run(
        [PYTHON, "-m", module, server.url, "any", path, path], cwd=ROOT, capture_output=True, text=True
    )
    assert run.returncode == 0 and "deepgram" not in run.stderr.lower(), run.stderr
    return json.loads(run.stdout)


async def test_pipecat_gets_a_finalized_transcript_at_every_turn_from_both_services(
    server, clip, turn, tmp_path
):
    listen, flux = call("pipecat", server, turn, tmp_path).values()
    assert " ".join(listen["texts"]) == text_of(await exchange(server, [turn, FINALIZE] * 2, language="en"))
    assert wer([clip.text] * 4, listen["texts"] + flux["texts"]) < 20
    assert len(flux["starts"]) == 2 and all(flux["starts"]) and flux["configured"]
    assert not listen["errors"] and not flux["errors"]


async def test_livekit_gets_each_turn_live_prerecorded_and_from_flux(server, clip, turn, tmp_path):
    heard, options = call("livekit", server, turn, tmp_path), {"language": "en", "endpoint_ms": 300}
    finals = of_type(heard["live"], "final_transcript")
    native = await exchange(server, [turn, FINALIZE] * 2, **options)
    assert " ".join(final["text"] for final in finals) == text_of(native)
    assert len(of_type(heard["live"], "end_of_speech")) >= 2
    turns = of_type(heard["flux"], "final_transcript")
    assert wer([clip.text] * 2, [each["text"] for each in turns]) < 20
    assert len(of_type(heard["flux"], "start_of_speech")) == 2 and of_type(
        heard["flux"], "preflight_transcript"
    )
    for final in [*finals, *turns, heard["prerecorded"]]:
        assert (
            final["request_id"] and 0.5 < final["confidence"] <= 1 and final["words"] == final["text"].split()
        )
    assert wer(clip.text, heard["prerecorded"]["text"]) < 20
