import asyncio
import json
import os
import pty
import signal
from asyncio.subprocess import PIPE
from contextlib import suppress
from pathlib import Path

import pytest

from tests.client.commands import finish, replay, run, start
from tests.client.tools import closed_port, proxy_to, stereo, write_audio
from tests.fakes import pcm, say
from tests.gateway.jobs.media import with_tracks
from tests.servers import local_server, until
from tests.wire import wer
from tutti import OptionError
from tutti_server.cli.flags import OutputFormat
from tutti_server.cli.result_file import ResultFile
from tutti_server.cli.result_names import claim
from tutti_server.cli.targets import find, plan

SOUNDDEVICE = """
import threading, types
class PortAudioError(Exception): pass
def query_devices(device, kind):
    if device is not None:
        raise ValueError("No input device matching " + repr(device))
    return {"default_samplerate": 48000.0}
class RawInputStream:
    def __init__(self, callback, **options):
        self.arguments = open("speech.raw", "rb").read(), 0, None, types.SimpleNamespace(input_overflow=False)
        self.callback = callback
    def __enter__(self): threading.Thread(target=self.callback, args=self.arguments).start()
    def __exit__(self, *_): pass
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """The commands run here, and a module written here hides the installed one."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    write_audio("a.wav", say([1, 2, 2.1, 3]))
    write_audio("b.flac", say([4]), codec="flac")
    Path("notes.txt").write_text("not audio")
    return tmp_path


async def test_replay_prints_results_alone_and_loads_no_server_code(tones):
    for name in ("torch", "fastapi", "uvicorn", "soxr", "onnxruntime", "huggingface_hub"):
        Path(f"{name}.py").write_text(f"raise ModuleNotFoundError(name={name!r})")
    assert await replay(tones, "a.wav") == (0, "w1 w2\nw3\n", "")
    status, _, err = await run("transcribe", "a.wav")
    assert status == 1 and ".[server]" in err


async def test_several_files_are_told_apart_and_a_bad_one_stops_no_other(tones):
    cut = Path("a.wav").read_bytes()[:30_000]
    status, out, err = await replay(tones, "notes.txt", "a.wav", "b.flac", "b.flac", "-", stdin=cut)
    assert sorted(out.splitlines()) == [
        "a.wav: w1 w2",
        "a.wav: w3",
        "b.flac (2): w4",
        "b.flac: w4",
        "stdin: w1 w2",
    ]
    assert status == 1 and "notes.txt: it is not audio" in err and "stdin is cut short" in err


async def test_files_wait_their_turn_at_a_full_server_and_json_lines_name_their_file():
    async with local_server(max_sessions=1) as server:
        status, out, _ = await replay(server, "a.wav", "b.flac", "a.wav", "--format", "jsonl")
    rows = sorted((row["file"], row["segment"], row["text"]) for row in map(json.loads, out.splitlines()))
    assert status == 0 and len(rows) == 5 and rows[-1] == ("b.flac", 0, "w4")


async def test_subtitles_of_several_files_go_to_a_folder_with_channels_in_the_order_of_time(tones):
    write_audio("call.wav", stereo(say([1, 2, 3, 4, 5, 6]), say([0.5, 9])))
    result = await replay(
        tones, "call.wav", "b.flac", "--format", "vtt", "--output", "out", "--channel-name", "Agent"
    )
    assert result[:2] == (0, "")
    lines = Path("out/call.vtt").read_text().splitlines()
    assert [lines[0], lines[3], lines[6]] == ["WEBVTT", "<v Agent>w1 w2 w3 w4 w5 w6", "<v channel 1>w9"]
    assert "w4" in Path("out/b.vtt").read_text()


def test_results_never_share_a_file():
    targets = plan(find(["x/a.wav", "y/a.wav", "y/a.mp3", "./x/a.wav", "-"]), OutputFormat.SRT, Path("out"))
    assert [str(each.path) for each in targets] == [
        "out/x/a.srt",
        "out/y/a.wav.srt",
        "out/y/a.mp3.srt",
        "out/stdin.srt",
    ]
    for sources, folder in ((["a", "b"], None), (["-", "-"], Path("out")), (["a"], Path("a.srt"))):
        with pytest.raises(OptionError):
            plan(find(sources), OutputFormat.SRT, folder)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--speed", "fast"], "--speed"),
        (["--endpoint-ms", "7"], "endpoint_ms 7"),
        (["--output", "a.wav/x"], "cannot write"),
        (["--skip-done"], "add --output"),
        (["--max-segment-s", "99"], "max_segment_s 99"),
    ],
)
async def test_a_bad_flag_gets_one_line(tones, flags, cause):
    status, out, err = await replay(tones, "a.wav", "b.flac", *flags)
    assert (status, out, err.count("\n")) == (1, "", 1) and cause in err


async def test_no_server_gets_one_line_and_spoils_no_earlier_result():
    Path("a.txt").write_text("earlier")
    with closed_port() as held:
        url = f"127.0.0.1:{held.getsockname()[1]}"
        status, _, err = await run("replay", "a.wav", "b.flac", "--output", ".", "--url", url)
    assert (status, err.count("\n")) == (1, 1) and "tutti serve" in err
    assert Path("a.txt").read_text() == "earlier"


async def test_a_failed_segment_is_reported_and_spoils_no_earlier_result(tones):
    tones.model.hook = lambda rows: 1 / all(row.draft or row.seconds - row.context_s > 0.95 for row in rows)
    write_audio("c.wav", say([1, 2.1, 2, 3, 4, 5]))
    Path("c.txt").write_text("earlier")
    status, _, err = await replay(tones, "c.wav", "--output", ".", "--endpoint-ms", "500")
    assert status == 1 and "c.wav: segment 0" in err and "c.txt.partial" in err
    assert (Path("c.txt").read_text(), Path("c.txt.partial").read_text()) == ("earlier", "w2 w3 w4 w5\n")


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL], ids=lambda ending: ending.name)
async def test_an_interrupted_replay_leaves_the_finished_result_and_a_partial_one_beside_it(tones, ending):
    write_audio("c.wav", say([1, 3.0, 2, 600.0, 3]))
    Path("c.srt").write_text("earlier")
    flags = "--url", tones.url, "--speed", "5", "--format", "srt", "--output", "."
    process = await start("replay", "c.wav", *flags)
    await until(lambda: Path("c.srt.partial").exists() and "w1" in Path("c.srt.partial").read_text())
    process.send_signal(ending)
    status, _, err = await finish(process)
    assert Path("c.srt").read_text() == "earlier"
    assert ending is signal.SIGKILL or (status == 130 and "c.wav is not finished" in err)


async def test_an_interrupted_bench_leaves_the_finished_report(tones):
    Path("clips.jsonl").write_text(json.dumps({"audio_filepath": "b.flac", "text": "w4"}))
    Path("report.html").write_text("earlier")
    flags = "--streams", "1,2,3,4", "--duration-s", "2", "--gap-s", "0.6", "--max-p95-s", "60", "--json"
    process = await start("bench", "clips.jsonl", "--url", tones.url, *flags, "--html", "report.html")
    # One session tries the options, and one is the first run.
    await until(lambda: tones.service.stats.sessions > 2 or process.returncode is not None)
    process.send_signal(signal.SIGINT)
    _, out, err = await finish(process)
    assert (Path("report.html").read_text(), json.loads(out)["complete"]) == ("earlier", False)
    assert "report.html.partial" in err and "<svg" in Path("report.html.partial").read_text()


def test_a_finished_result_keeps_the_link_and_the_mode_of_the_one_it_replaces():
    Path("kept.txt").touch(0o600)
    Path("link.txt").symlink_to("kept.txt")
    file = ResultFile(Path("link.txt"))
    file.write("new")
    file.finish()
    assert Path("link.txt").is_symlink() and not file.partial.exists()
    assert (Path("kept.txt").read_text(), Path("kept.txt").stat().st_mode & 0o777) == ("new", 0o600)


async def test_a_folder_keeps_its_layout_skips_what_is_done_and_ends_with_a_summary(tones):
    Path("in/day 1").mkdir(parents=True)
    for old, new in (("a.wav", "day 1/A.WAV"), ("b.flac", "day 1/b.flac"), ("notes.txt", "day 1/bad.mp3")):
        Path(old).rename(Path("in", new))
    for name in ("in/._b.flac", "in/cover.jpg"):
        Path(name).write_text("not audio")
    write_audio("in/day 1/quiet.wav", say([1.0]))
    status, _, err = await replay(tones, "in", "--output", "out")
    assert status == 1 and "quiet.wav: no speech was found" in err
    assert all(
        part in err.splitlines()[-1]
        for part in ("4 files: 2 transcribed", "1 failed", "1 with no speech", "1 more ignored")
    )
    assert sorted(os.listdir("out/day 1")) == [".tutti", "A.txt", "b.txt", "quiet.txt"]
    Path("in/day 1/bad.mp3").unlink()
    for name in ("A", "b"):
        Path(f"out/day 1/{name}.txt").write_text("edited")
    os.utime("out/day 1/b.txt", (0, 0))
    status, _, err = await replay(tones, "in", "--output", "out", "--skip-done")
    assert status == 0 and "3 files: 1 transcribed, 2 skipped" in err
    assert [Path(f"out/day 1/{name}.txt").read_text() for name in ("A", "b")] == ["edited", "w4\n"]
    Path("torch.py").write_text("raise SystemExit('loaded')")
    status, _, err = await run("transcribe", "in", "--output", "out", "--skip-done")
    assert status == 0 and "3 skipped" in err
    with pytest.raises(OptionError, match="no file in out"):
        find(["out"])


async def test_a_file_is_neither_skipped_for_nor_written_over_another_of_its_name(tones):
    for day, word in (("monday", 1), ("tuesday", 2)):
        Path(day).mkdir()
        write_audio(f"{day}/call.wav", say([word]))
    await replay(tones, "monday/call.wav", "--output", "out")
    status, _, err = await replay(tones, "tuesday", "--output", "out", "--skip-done")
    assert status == 0 and "out/call (2).txt" in err
    assert [Path("out", name).read_text() for name in ("call.txt", "call (2).txt")] == ["w1\n", "w2\n"]
    Path("out/call.txt").unlink()
    targets = [plan(find([day]), OutputFormat.TEXT, Path("out"))[0] for day in ("monday", "tuesday")]
    assert [each.is_done() for each in targets] == [False, True]


def test_a_name_is_its_files_own_while_a_whole_or_partial_result_has_it():
    wanted = Path("out/a.txt")
    assert claim("a.wav", wanted) == wanted
    Path("out/a.txt.partial").touch()
    Path("out/a (2).txt").write_text("someone's notes")
    assert claim("b.flac", wanted) == Path("out/a (3).txt")
    assert claim(os.path.abspath("a.wav"), wanted) == wanted
    Path("out/a.txt.partial").unlink()
    assert claim("notes.txt", wanted) == wanted


async def test_json_has_the_whole_file_with_its_warnings_and_a_track_can_be_chosen(tones):
    Path("film.mkv").write_bytes(with_tracks(say([1, 2.1, 2]), say([3])))
    status, out, err = await replay(tones, "film.mkv", "--format", "json")
    whole = json.loads(out)
    assert (status, whole["complete"], whole["text"], len(whole["segments"])) == (0, True, "w1 w2", 2)
    assert "2 audio tracks" in whole["warnings"][0] and whole["warnings"][0] in err
    assert await replay(tones, "film.mkv", "--track", "1", "--format", "paragraphs") == (0, "w3\n", "")


async def test_at_full_speed_a_short_pause_ends_no_segment_as_in_a_job(tones):
    write_audio("c.wav", say([1, 0.7, 2]))
    assert await replay(tones, "c.wav") == (0, "w1 w2\n", "")


async def test_with_turns_each_line_is_a_whole_turn(tones):
    write_audio("c.wav", say([1, 0.2, 2, 3.0, 3]))
    assert await replay(tones, "c.wav", "--turns", "--endpoint-ms", "200") == (0, "w1 w2\nw3\n", "")


async def test_a_terminal_shows_partials_as_plain_text_and_replay_resumes(tones, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    name = write_audio("[bold]\x1b]0;x.wav", say([1, 2, 3, 4, 5]))
    ours, theirs = pty.openpty()
    shown = bytearray()

    def watch():
        with suppress(OSError):
            while data := os.read(ours, 4096):
                shown.extend(data)

    async with proxy_to(tones) as proxy:
        process = await start("replay", name, "--url", proxy.url, "--partial-ms", "100", stderr=theirs)
        os.close(theirs)
        watching = asyncio.create_task(asyncio.to_thread(watch))
        await until(lambda: b"w1" in shown or watching.done())
        proxy.cut_all()
        assert await finish(process) == (0, "w1 w2 w3 w4 w5\n", "")
    await watching
    os.close(ours)
    assert b"w1" in shown and b"[bold]" in shown and b"\x1b]0" not in shown


async def test_ctrl_c_ends_replay_quietly_even_while_stdin_is_silent(tones):
    process = await start("replay", "-", "--url", tones.url, "--speed", "max", stdin=PIPE)
    process.stdin.write(write_audio(Path("long.wav"), say([1, 20.0])).read_bytes()[:-1000])
    assert await process.stdout.readline() == b"w1\n"
    process.send_signal(signal.SIGINT)
    assert (await process.wait(), await process.stderr.read()) == (130, b"")
    process.stdin.close()
    await until(lambda: not tones.service.holding_slots(), 15)


async def test_a_closed_pipe_ends_replay_quietly(tones):
    reader, writer = os.pipe()
    os.close(reader)
    process = await start("replay", "a.wav", "--url", tones.url, "--speed", "max", stdout=writer)
    os.close(writer)
    assert await finish(process) == (141, "", "")


async def test_ctrl_c_ends_the_microphone_with_its_last_words(tones):
    Path("sounddevice.py").write_text(SOUNDDEVICE)
    Path("speech.raw").write_bytes(pcm(say([1, 1.0, 2], 48000)))
    process = await start("mic", "--url", tones.url)
    assert await process.stdout.readline() == b"w1\n"
    process.send_signal(signal.SIGINT)
    assert (await finish(process))[:2] == (0, "w2\n")


@pytest.mark.parametrize(
    ("module", "way_out"),
    [("raise ModuleNotFoundError", ".[mic]"), ("raise OSError", "libportaudio2"), (SOUNDDEVICE, "--input")],
    ids=["library", "portaudio", "device"],
)
async def test_mic_says_what_is_missing(tones, module, way_out):
    Path("sounddevice.py").write_text(module)
    status, _, err = await run("mic", "--input", "usb", "--url", tones.url)
    assert (status, err.count("\n")) == (1, 1) and way_out in err


async def test_transcribe_names_a_bad_file_before_it_loads_a_model():
    Path("torch.py").write_text("raise SystemExit('loaded')")
    status, _, err = await run("transcribe", "missing.wav")
    assert (status, err.count("\n")) == (1, 1) and "missing.wav" in err


async def test_transcribe_names_a_wrong_model_in_one_line(monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    status, out, err = await run("transcribe", "a.wav", "--model", "./no-such-model")
    assert (status, out, err.count("\n")) == (1, "", 1) and "no-such-model" in err


async def test_transcribe_needs_no_server(hello):
    status, _, err = await run(
        "transcribe", str(hello.path), "-", "notes.txt", "--output", "out", stdin=hello.path.read_bytes()
    )
    results = [path.read_text() for path in Path("out").rglob("*.txt")]
    assert status == 1 and "notes.txt" in err
    assert len(results) == 2 and wer([hello.text] * 2, results) < 10
