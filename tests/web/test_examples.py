"""Runs the JavaScript in samples/ and in the docs, as it is printed but for the server's port."""

import asyncio
import json
import re
import shutil
from base64 import b64encode
from contextlib import asynccontextmanager
from itertools import groupby

import pytest
from playwright.async_api import expect

from tests.fakes import pcm, say
from tests.servers import ROOT, ServerProcess, local_server, until
from tests.web.node import node
from tests.web.visitor import wav
from tests.wire import text_of

pytestmark = pytest.mark.asyncio(loop_scope="session")

KEY = "a-key-for-tests-only"
EXAMPLES = [
    (path.name, code)
    for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    for code in re.findall(r"^```(?:js|javascript)\n(.*?)^```", path.read_text(), re.S | re.M)
]
#: What the test of each example finds it by.
MARKS = ["readFile", "scope=stream", "listen(", "MediaRecorder"]

# A microphone that says what the test gives it, and is silent between.
MICROPHONE = """
    let context, sink;
    if (isSecureContext) navigator.mediaDevices.getUserMedia = async () => {
        await new Promise((allowed) => setTimeout(allowed, 300));
        context = new AudioContext({ latencyHint: "playback" });
        sink = context.createMediaStreamDestination();
        const quiet = new ConstantSourceNode(context, { offset: 0 });
        quiet.connect(sink);
        quiet.start();
        return (window.microphone = sink.stream);
    };
    window.say = async (base64) => {
        const bytes = Uint8Array.from(atob(base64), (c) => c.charCodeAt(0));
        const buffer = await context.decodeAudioData(bytes.buffer);
        const voice = new AudioBufferSourceNode(context, { buffer });
        voice.connect(sink);
        voice.start();
        await new Promise((resolve) => (voice.onended = resolve));
    };
"""


def example(mark):
    [code] = [code for _, code in EXAMPLES if mark in code]
    return code


def at(server, code):
    return code.replace("127.0.0.1:8000", f"127.0.0.1:{server.port}")


def distinct(text):
    """A busy machine can drop a moment of the microphone, which cuts a tone in two."""
    return [word for word, _ in groupby(text.split())]


@asynccontextmanager
async def site():
    """Another origin on loopback. Yields it, and a list whose one item is the page that it serves."""
    pages = [""]

    async def answer(reader, writer):
        if await reader.read(2**16):
            writer.write(b"HTTP/1.0 200 OK\r\nContent-Type: text/html\r\n\r\n" + pages[0].encode())
        writer.close()

    async with await asyncio.start_server(answer, "127.0.0.1", 0) as listener:
        yield f"http://127.0.0.1:{listener.sockets[0].getsockname()[1]}", pages


async def speak(page, script):
    await page.wait_for_function("window.microphone")
    await page.evaluate("say", b64encode(wav(script)).decode())


async def test_every_example_in_the_docs_has_a_test():
    assert [name for name, code in EXAMPLES if not any(mark in code for mark in MARKS)] == []


async def test_the_node_examples_give_what_they_say(project):
    (project / "speech.pcm").write_bytes(pcm(say([1, 2, 1.0, 3])))
    async with local_server(api_key=(KEY,)) as server:
        for mark, output in (("readFile", "w1 w2\nw3\n"), ("scope=stream", "ready\nconfigured\ndone\n")):
            (project / "example.js").write_text(at(server, example(mark)))
            async with node(project, "example.js", key=KEY) as process:
                assert ((await process.communicate())[0].decode(), process.returncode) == (output, 0)


async def test_the_node_sample_keeps_its_words_through_a_killed_and_restarted_server(project):
    script = shutil.copy(ROOT / "samples/transcribe.mjs", project)
    assert len((ROOT / "samples/transcribe.mjs").read_text().splitlines()) <= 10
    with await asyncio.to_thread(ServerProcess, fake=True) as old:
        async with node(project, script, old.url) as process:
            process.stdin.write(pcm(say([1, 1.0, 2, 3])))
            assert await process.stdout.readline() == b"w1\n"
            old.process.kill()
            old.process.wait()
            process.stdin.write(pcm(say([4, 1.0, 5])))
            async with local_server(port=old.port):
                assert ((await process.communicate(b""))[0], process.returncode) == (b"w2 w3 w4\nw5\n", 0)


async def test_the_sample_page_keeps_its_words_through_a_restart(visitor):
    page, visitor.expects_failed_requests = visitor.page, True
    html = (ROOT / "samples/captions.html").read_text()
    assert len(html.splitlines()) <= 15
    await page.add_init_script(MICROPHONE)
    async with site() as (origin, pages):
        async with local_server(allow_origin=(origin,)) as old:
            pages[0] = at(old, html)
            await page.goto(origin)
            await visitor.press("Listen")
            await speak(page, [0.3, 1])
            await expect(page.locator("#said")).to_contain_text("w1")
        await speak(page, [2, 3])
        async with local_server(allow_origin=(origin,), port=old.port):
            await speak(page, [4])
            await expect(page.locator("#said")).to_contain_text("w4")
            assert distinct(await page.locator("#said").text_content()) == ["w1", "w2", "w3", "w4"]
            await visitor.press("Stop")
            await page.wait_for_function("microphone.getTracks()[0].readyState === 'ended'")
            await page.goto("about:blank")


async def test_a_page_of_an_origin_that_is_not_allowed_is_told_the_flag(visitor, tones):
    visitor.expects_failed_requests = True
    await visitor.page.add_init_script(MICROPHONE)
    async with site() as (origin, pages):
        pages[0] = at(tones, (ROOT / "samples/captions.html").read_text())
        await visitor.page.goto(origin)
        await visitor.press("Listen")
        await expect(visitor.page.locator("#saying")).to_contain_text(f"--allow-origin {origin}")
        await visitor.page.wait_for_function("microphone.getTracks()[0].readyState === 'ended'")


@asynccontextmanager
async def running(visitor, code):
    await visitor.page.add_init_script(MICROPHONE)
    async with site() as (origin, pages), local_server(allow_origin=(origin,)) as server:
        pages[0] = f'<button>Go</button><script type="module">{at(server, code)}</script>'
        await visitor.page.goto(origin)
        yield server


async def test_the_microphone_example_ends_with_its_last_turn_and_releases_the_device(visitor):
    page = visitor.page
    async with running(visitor, example("listen(")) as server:
        await visitor.press("Go")
        await until(server.service.holding_slots)
        async with page.expect_console_message() as logged:
            await speak(page, [0.3, 1, 2, 0.2])
            await visitor.press("Go")
        assert distinct((await logged.value).text) == ["w1", "w2"]
        await page.wait_for_function("microphone.getTracks()[0].readyState === 'ended'")


@pytest.mark.parametrize("kind", ["audio/webm", "audio/mp4"])
async def test_the_media_recorder_example_is_heard_while_it_records(visitor, kind):
    page, events = visitor.page, []
    if not await page.evaluate("(kind) => MediaRecorder.isTypeSupported(kind)", kind):
        pytest.skip(f"this browser does not record {kind}")
    # Each browser has a container of its own.
    await page.add_init_script(f"""window.MediaRecorder = class extends MediaRecorder {{
        constructor(stream) {{ super(stream, {{ mimeType: "{kind}" }}); window.recording = this; }}
    }}""")
    page.on(
        "websocket", lambda socket: socket.on("framereceived", lambda text: events.append(json.loads(text)))
    )
    async with running(visitor, example("MediaRecorder")):
        await page.locator("body").click()
        await page.wait_for_function("window.recording?.state === 'recording'")
        await speak(page, [0.3, 20, 21])
        await until(lambda: "w21" in text_of(events), 30)
        await page.evaluate("recording.stop()")
        await until(lambda: events[-1]["type"] == "done", 30)
    assert distinct(text_of(events)) == ["w20", "w21"]
    assert "error" not in [event["type"] for event in events]
