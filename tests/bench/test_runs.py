"""The generator over real sockets. Lateness depends on the machine, so no test needs a run to be valid."""

import asyncio
import json
import subprocess
import sys
import time
from contextlib import asynccontextmanager
from dataclasses import replace

import pytest
from websockets.asyncio.server import serve

from benchmarks.whisperlive import WhisperLive
from tests.bench.made_up import stream_log
from tests.fakes import pcm, say
from tests.servers import TUTTI, local_server
from tutti.bench import drive
from tutti.bench.clips import Clip, find_speech
from tutti.bench.native import Target
from tutti.bench.schedule import Planner
from tutti.bench.score import score_stream
from tutti.bench.settings import Goal, Load
from tutti.events import Ready, to_wire
from tutti_server.cli import main

READY = Ready(
    session="s",
    model="m",
    encoding="pcm_s16le",
    sample_rate=16000,
    channels=1,
    partial_ms=500,
    endpoint_ms=500,
    max_segment_s=15,
    window_bytes=2**20,
    split_channels=False,
    turns=False,
)


def scripts(streams):
    sounds = [pcm(say([index, index + 1])) for index in range(streams)]
    clips = [
        Clip(sound, f"w{i} w{i + 1}", str(i), "fr", find_speech(sound)) for i, sound in enumerate(sounds)
    ]
    return Planner(clips, Load(duration_s=1.1, gap_s=0.3)).scripts(streams)


async def measure(url, played, api_key=None, on_progress=lambda share: None):
    return await Target(url, api_key, {"endpoint_ms": 200}).measure(played, Goal(), on_progress)


@asynccontextmanager
async def mock_server(behave):
    """It says `ready`, and has no /v1/status."""

    async def handle(socket):
        await socket.send(json.dumps(to_wire(READY)))
        await behave(socket)

    async with serve(handle, "127.0.0.1", 0, close_timeout=0.1, max_size=None) as server:
        yield f"ws://127.0.0.1:{server.sockets[0].getsockname()[1]}"


async def test_refused_streams_are_counted_and_the_admitted_ones_are_scored():
    async with local_server(max_sessions=2, api_key=("secret",)) as server:
        run = await measure(server.url, [replace(script, start_s=0) for script in scripts(5)], "secret")
    assert (run.admitted, run.refusals, run.failures, run.held) == (2, {"overloaded": 3}, {}, False)
    assert (run.words, run.wer_percent, run.final_s.count, run.final_s.missing) == (4, 0, 2, 0)
    assert run.final_s.p50 >= 0.2 and run.batches.total >= 1
    assert run.refusal_s.count == 3 and run.refusal_s.p50 > 0


async def test_every_frame_is_sent_no_sooner_than_spoken_to_a_server_that_never_answers(monkeypatch):
    monkeypatch.setattr(drive, "DRAIN_S", 1.5)
    (script,), got = scripts(1), []

    async def listen(socket):
        async for message in socket:
            got.append((time.monotonic(), message))

    async with mock_server(listen) as url:
        origin = time.monotonic() + drive.CONNECT_EARLY_S + script.start_s
        run = await measure(url, [script])
    assert [message for _, message in got] == [*script.frames, '{"type":"end"}']
    assert all(at - origin >= 0.1 * count for count, (at, _) in enumerate(got[:-1], 1))
    assert (run.failures, run.final_s.missing, run.wer_percent, run.batches) == (
        {"unfinished": 1},
        1,
        100,
        None,
    )


async def test_a_server_that_stops_reading_fails_the_stream_and_lowers_the_achieved_rate():
    async def stop_reading(socket):
        socket.transport.pause_reading()
        await asyncio.sleep(1)

    (script,) = scripts(1)
    async with mock_server(stop_reading) as url:
        run = await measure(url, [replace(script, frames=[bytes(20 << 20)] * 5)])
    assert run.failures == {"not_reading": 1} and run.achieved_rate < 0.5


@pytest.mark.parametrize(
    ("last_word", "failure"),
    [
        ({"type": "ack", "bytes": 0}, "connection_lost"),
        ({"type": "error", "code": "internal", "message": "", "fatal": True}, "internal"),
    ],
)
async def test_a_stream_that_ends_without_done_has_failed(last_word, failure):
    async with mock_server(lambda socket: socket.send(json.dumps(last_word))) as url:
        run = await measure(url, scripts(1))
    assert (run.failures, run.final_s.missing, run.held) == ({failure: 1}, 1, False)


async def test_a_generator_that_stalls_calls_its_own_run_invalid():
    async with local_server() as server:
        stall = asyncio.get_running_loop().call_later
        run = await measure(server.url, scripts(2), on_progress=lambda share: stall(0, time.sleep, 0.4))
    assert not run.valid and not run.held and "generator was late" in run.reasons[0]


async def test_whisperlives_repeats_count_once_and_its_open_segment_becomes_final(monkeypatch):
    class Socket:
        async def send(self, message):
            assert message == b"END_OF_AUDIO"

    monkeypatch.setattr("benchmarks.whisperlive.SETTLE_S", 0)
    log = stream_log([("good morning", 1, 3), ("thank you", 5, 7)], [])
    peer = WhisperLive("", log.script)
    first = {"start": "0.000", "end": "3.000", "text": " Good morning.", "completed": True}
    second = {"start": "3.000", "end": "7.000", "text": " Thank you.", "completed": False}
    for at_s, segments in ((4, [first | {"completed": False}]), (6, [first]), (9, [first, second])):
        peer.read(json.dumps({"segments": segments}), at_s, log)
    await peer.end(Socket())
    score = score_stream(log)
    assert (score.word_errors, score.shown_s, score.final_s[0]) == (0, [1, 2], 3)


def bench(*arguments):
    return subprocess.run([*TUTTI, "bench", *map(str, arguments)], capture_output=True, text=True)


def test_the_command_measures_a_real_server_on_the_samples(server, tmp_path):
    html, svg = tmp_path / "report.html", tmp_path / "plot.svg"
    done = bench(
        "--url", server.url, "--streams", 2, "--duration-s", 7, "--json", "--html", html, "--svg", svg
    )
    assert done.returncode == 0, done.stderr
    (run,) = json.loads(done.stdout)["runs"]
    assert (run["admitted"], run["failures"], run["final_s"]["count"], run["final_s"]["missing"]) == (
        2,
        {},
        2,
        0,
    )
    assert run["wer_percent"] < 15 and run["final_s"]["p50"] > 0.4 and run["batches"]["total"] >= 2
    assert run["partial_words"] > 0 and run["partial_error_percent"] < 25
    assert all("Gap between partials, s</text>" in file.read_text() for file in (svg, html))


@pytest.mark.parametrize("absent", ["jiwer", "matplotlib", "whisper_normalizer"])
def test_without_its_extra_the_command_says_what_to_install(monkeypatch, absent):
    monkeypatch.setitem(sys.modules, absent, None)
    monkeypatch.setattr(sys, "argv", ["tutti", "bench", "--streams", "none"])
    with pytest.raises(SystemExit, match=r'pip install "\.\[bench\]"'):
        main()


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--streams", "1,x"], "such as 1,2,4"),
        (["--html", "no/such/folder/r.html"], "cannot write"),
        (["--endpoint-ms", 1500], "raise --gap-s"),
    ],
)
def test_a_mistake_stops_the_command_with_one_line_before_any_run(server, flags, cause):
    done = bench("--url", server.url, *flags)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1) and cause in done.stderr
