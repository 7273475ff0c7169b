"""The jobs view, and a browser's own recorder as a client."""

import json

import pytest
from playwright.async_api import expect

from tests.gateway.jobs.helpers import held
from tests.servers import local_server
from tests.web.visitor import wav
from tests.wire import text_of
from tutti_server.gateway.settings import Limits

pytestmark = pytest.mark.asyncio(loop_scope="module")


async def test_a_long_file_goes_as_a_job_that_outlasts_the_page(visitor, tmp_path):
    page, job = visitor.page, visitor.page.locator(".job")
    (tmp_path / "<b>long.wav").write_bytes(wav([1, 2, 60.0, 3], 48_000))
    async with local_server(data_dir=tmp_path / "data") as server:
        await visitor.open(server.http)
        await page.locator("#file").set_input_files(tmp_path / "<b>long.wav")
        await expect(job.locator(".text")).to_have_text(["w1 w2", "w3"])
        await page.reload()
        await expect(job.locator("h2")).to_have_text("<b>long.wav")
        await expect(job.locator(".state")).to_have_text("Done · 1:01 of 1:01")
        assert (await visitor.download("text"))[1] == "w1 w2\nw3\n"
        name, srt = await visitor.download("SRT")
        assert (name.endswith("long.srt"), "\n2\n00:01:00," in srt) == (True, True)
        page.once("dialog", lambda dialog: dialog.accept())
        await visitor.press("Delete")
        await expect(job).to_have_count(0)
        assert (await server.get("/v1/jobs")).json()["jobs"] == []
        await page.goto("about:blank")


async def test_with_a_key_files_queue_and_can_be_cancelled_and_a_bad_one_is_named(visitor, tmp_path):
    page, visitor.expects_failed_requests = visitor.page, True
    contents = {"a.wav": wav([1]), "notes.txt": b"Dear diary\n" * 99, "b.wav": wav([2])}
    async with local_server(data_dir=tmp_path, api_key=("sesame",), limits=Limits(jobs_at_once=1)) as server:
        await visitor.open(f"{server.http}/#jobs")
        await page.locator("#key").fill("sesame")
        await visitor.press("Continue")
        with held(server.model):
            async with page.expect_file_chooser() as opened:
                await visitor.press("Add files")
            files = [{"name": name, "mimeType": "", "buffer": data} for name, data in contents.items()]
            await (await opened.value).set_files(files)
            await expect(page.locator(".job .state")).to_contain_text(
                ["Number 1 in the queue", "Transcribing"]
            )
            await expect(page.locator("#jobs-problem")).to_contain_text("“notes.txt” was not taken")
            await visitor.press("Cancel")
            await expect(page.locator(".job .state").first).to_contain_text("Cancelled")
        assert await visitor.download("text") == ("a.txt", "w1\n")
        assert not any("sesame" in url for url in visitor.urls)


RECORD = """async (mimeType) => {
    if (!MediaRecorder.isTypeSupported(mimeType)) return null;
    const context = new AudioContext();
    const tone = new OscillatorNode(context, { frequency: 1200 });
    const sink = context.createMediaStreamDestination();
    tone.connect(new GainNode(context, { gain: 0.3 })).connect(sink);
    tone.start();
    const socket = new WebSocket(`ws://${location.host}/v1/stream?encoding=container`);
    const [recorder, events] = [new MediaRecorder(sink.stream, { mimeType }), []];
    socket.onopen = () => recorder.start(100);
    recorder.ondataavailable = ({ data }) => socket.send(data);
    recorder.onstop = () => socket.send(JSON.stringify({ type: "end" }));
    socket.onmessage = ({ data }) => {
        events.push(data);
        if (JSON.parse(data).type === "partial" && recorder.state === "recording") recorder.stop();
    };
    await new Promise((resolve) => (socket.onclose = resolve));
    return events;
}"""


@pytest.mark.parametrize("kind", ["audio/webm", "audio/mp4"])
async def test_a_media_recorder_is_heard_while_it_records(visitor, tones, kind):
    await visitor.open(tones.http)
    await visitor.page.locator(".brand").click()
    if (messages := await visitor.page.evaluate(RECORD, kind)) is None:
        pytest.skip(f"this browser does not record {kind}")
    events = list(map(json.loads, messages))
    assert set(text_of(events).split()) == {"w20"}
    assert [event["type"] for event in events if event["type"] in ("error", "done")] == ["done"]
