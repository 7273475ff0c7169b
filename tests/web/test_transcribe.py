"""The transcribe view, with a server that stays up."""

import os
import re
from base64 import b64encode
from dataclasses import replace
from urllib.parse import parse_qs, urlsplit

import pytest
from playwright.async_api import expect

from tests.fakes import ToneModel, words_of
from tests.servers import local_server
from tests.web.visitor import INSECURE_HOST, wav
from tests.wire import wer
from tutti_server.batcher.records import Transcript

pytestmark = pytest.mark.asyncio(loop_scope="module")

SCRIPT = [1.0, 1, 2, 3, 1.0, 4, 4, 5]
MARKUP = "<img/src=x/onerror=alert(1)>&amp;-->"


async def test_a_microphone_at_the_browsers_own_rate_gives_the_right_words(visitor, server, hello):
    page, sent = visitor.page, []
    page.on("websocket", lambda socket: socket.on("framesent", lambda frame: sent.append(frame)))
    await page.context.grant_permissions(["microphone"])
    await visitor.open(server.http)
    await visitor.press("Record")
    await expect(page.get_by_role("meter")).not_to_have_attribute("aria-valuenow", "0")
    await expect(visitor.transcript.locator(".summary")).to_have_text(re.compile(r"^0:[1-5]\d"))
    await page.get_by_role("button", name="Stop").dblclick()

    # A loaded machine can drop a few milliseconds of the fake microphone.
    assert wer(hello.text, " ".join(await visitor.words_when_done())) <= 10
    [url] = [url for url in visitor.urls if url.startswith("ws")]
    rate = await page.evaluate("new AudioContext().sampleRate")
    assert rate in (44_100, 48_000)
    assert parse_qs(urlsplit(url).query)["sample_rate"] == [str(rate)]
    await expect(visitor.transcript.locator(".delays")).to_have_text(re.compile(r"final: [\d.]+ m?s"))
    # Audio is captured in blocks of 128 samples, so a part of one means that the last were left behind.
    assert sum(map(len, sent[:-1])) % (128 * 2) == 0
    assert sent[-1] == '{"type":"end"}'


async def test_a_chosen_file_of_speech_gives_the_right_words(visitor, server, samples):
    clip = next(clip for clip in samples if clip.path.suffix == ".flac")
    await visitor.open(server.http)
    async with visitor.page.expect_file_chooser() as opened:
        await visitor.press("Choose a file")
    await (await opened.value).set_files(clip.path)
    assert wer(clip.text, " ".join(await visitor.words_when_done())) == 0


async def test_a_partial_shows_its_stable_prefix_until_the_final_replaces_it(visitor, tones):
    await visitor.open(tones.http)
    shown = await visitor.page.evaluate("""async () => {
        const { Transcript } = await import("./static/transcript.js");
        const transcript = new Transcript({ name: "Test", live: true });
        const texts = (selector) => [...document.querySelectorAll(selector)].map((node) => node.textContent);
        transcript.showPartial({ segment: 1, start: 65, text: "so far so", stable: "so far" });
        transcript.showPartial({ segment: 0, start: 0, text: "um", stable: "" });
        const before = [texts(".text"), texts(".unstable")];
        transcript.showFinal({ segment: 0, start: 0, text: "", words: [] });
        transcript.showFinal({ segment: 1, start: 65, text: "So far, so good.", words: [] });
        return [...before, texts(".text"), texts(".time")];
    }""")
    assert shown == [["um", "so far so"], ["um", " so"], ["So far, so good."], ["1:05"]]


async def test_the_newest_words_stay_in_sight_when_the_screen_turns_unless_the_reader_scrolls_up(
    visitor, tones
):
    page = visitor.page
    await visitor.open(tones.http)
    await page.evaluate("""async () => {
        const { Transcript } = await import("./static/transcript.js");
        window.transcript = new Transcript({ name: "Test", live: true });
    }""")

    async def hidden_px_after(count):
        return await page.evaluate(
            """(count) => {
                while (count--) transcript.showFinal({ start: 0, text: "word ".repeat(14), words: [] });
                const lines = document.querySelector(".lines");
                return lines.scrollHeight - lines.scrollTop - lines.clientHeight;
            }""",
            count,
        )

    assert await hidden_px_after(6) < 2
    await page.set_viewport_size({"width": 320, "height": 640})
    assert await hidden_px_after(1) < 2
    await page.evaluate("document.querySelector('.lines').scrollTop -= 100")
    assert await hidden_px_after(2) > 200


async def test_a_dropped_file_can_be_copied_and_downloaded_and_outlasts_the_next(visitor, tones):
    page = visitor.page
    await page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    await visitor.open(tones.http)
    dragged = await page.evaluate_handle(
        """(base64) => {
            const dragged = new DataTransfer();
            const bytes = Uint8Array.from(atob(base64), (c) => c.charCodeAt(0));
            dragged.items.add(new File([bytes], "my.talk.wav"));
            return dragged;
        }""",
        b64encode(wav(SCRIPT, 44_100)).decode(),
    )
    await page.dispatch_event("body", "drop", {"dataTransfer": dragged})
    assert await visitor.words_when_done() == words_of(SCRIPT)

    await visitor.press("Copy")
    await expect(visitor.transcript).to_contain_text("Copied")
    assert await page.evaluate("navigator.clipboard.readText()") == "w1 w2 w3\nw4 w4 w5\n"
    assert await visitor.download("text") == ("my.talk.txt", "w1 w2 w3\nw4 w4 w5\n")
    _, srt = await visitor.download("SRT")
    times = r"00:00:0(\d),\d{3} --> 00:00:0\d,\d{3}"
    assert re.fullmatch(rf"1\n{times}\nw1 w2 w3\n\n2\n{times}\nw4 w4 w5\n\n", srt)[2] == "3"

    await visitor.choose(wav([9]))
    await expect(page.locator(".final .text")).to_have_text(["w9", "w1 w2 w3", "w4 w4 w5"])


async def test_files_that_cannot_be_used_are_named_with_the_cause(visitor, tones, tmp_path):
    await visitor.open(tones.http)
    await visitor.choose(b"Dear diary\n" * 100, "<b>notes.wav")
    await expect(visitor.problem).to_contain_text("“<b>notes.wav” holds no audio")
    await visitor.choose(b"")
    await expect(visitor.problem).to_contain_text("is empty")

    path = tmp_path / "long.wav"
    path.write_bytes(wav([31 * 60.0], 3000))
    await visitor.page.locator("#file").set_input_files(path)
    await expect(visitor.problem).to_contain_text("limit of 30 minutes")
    os.truncate(path, 401_000_000)
    await visitor.page.locator("#file").set_input_files(path)
    await expect(visitor.problem).to_contain_text("limit of 400 MB")
    path.unlink()

    await visitor.choose(wav([1.0]))
    await expect(visitor.activity).to_have_text("No speech was heard")
    await expect(visitor.problem).to_be_empty()


async def test_a_denied_or_missing_microphone_is_explained(visitor, tones):
    await visitor.open(tones.http)
    await visitor.press("Record")
    await expect(visitor.problem).to_contain_text("The microphone is blocked")
    await visitor.page.evaluate("""() => {
        navigator.mediaDevices.getUserMedia = () => Promise.reject(new DOMException("", "NotFoundError"));
    }""")
    await visitor.press("Record")
    await expect(visitor.problem).to_contain_text("No microphone was found")


async def test_an_insecure_origin_is_explained_and_still_plays_the_sample(visitor, tones):
    await visitor.open(f"http://{INSECURE_HOST}:{tones.port}")
    await visitor.press("Record")
    await expect(visitor.problem).to_contain_text("only on https:// or localhost")
    await visitor.play([7, 8])
    assert await visitor.words_when_done() == ["w7", "w8"]
    await visitor.press("Copy")
    await expect(visitor.transcript).to_contain_text("Selected")


async def test_options_reach_the_model_and_a_refused_one_shows_the_servers_message(visitor):
    async with local_server() as server:
        heard = []
        server.model.hook = heard.extend
        await visitor.open(server.http)
        await visitor.page.get_by_text("Options").click()
        await visitor.page.get_by_label("Language").fill("xx")
        await visitor.page.get_by_label("Hints").fill(" Zoë & co,,\nR+D ")
        await visitor.choose(wav([1]))
        await expect(visitor.problem).to_contain_text("language 'xx'; use one of en, fr")
        await visitor.page.get_by_label("Language").fill(" fr ")
        await visitor.choose(wav([1]))
        assert await visitor.words_when_done() == ["w1"]
        assert {(row.language, row.hints) for row in heard} == {("fr", ("Zoë & co", "R+D"))}


class Awkward(ToneModel):
    """Hears markup in w1, and once warm fails on w2."""

    warm = False

    def transcribe(self, rows):
        return [self._spoil(transcript) for transcript in super().transcribe(rows)]

    def _spoil(self, transcript):
        if self.warm and transcript.text.endswith("w2"):
            raise ValueError(MARKUP)
        words = tuple(replace(word, word=word.word.replace("w1", MARKUP)) for word in transcript.words)
        return Transcript(" ".join(word.word for word in words), words)


async def test_markup_stays_text_and_a_failed_segment_is_shown_in_its_place(visitor):
    async with local_server(Awkward()) as server:
        server.model.warm = True
        await visitor.open(server.http)
        await visitor.choose(wav([1, 1.0, 2, 1.0, 3]), "<img src=x>.wav")
        assert await visitor.words_when_done() == [MARKUP, "w3"]
        failure = visitor.transcript.locator(".line").nth(1)
        await expect(failure).to_contain_text("from 0:01 to 0:01 could not be transcribed")
        await expect(failure).to_contain_text(MARKUP)
        await expect(visitor.transcript.locator("img")).to_have_count(0)
        (_, srt), (_, vtt) = await visitor.download("SRT"), await visitor.download("VTT")
        assert "<" not in srt and srt.count("-->") == 2
        assert vtt.startswith("WEBVTT\n\n00:00:00.")
        assert "\n&lt;img/src=x/onerror=alert(1)&gt;&amp;amp;--&gt;\n" in vtt


async def test_the_page_works_by_keyboard_alone_and_fits_a_small_phone(visitor, tones):
    page = visitor.page
    await page.set_viewport_size({"width": 320, "height": 640})
    await page.route("**/sample.wav", lambda route: route.fulfill(body=wav([7, 8, 120.0], 8000)))
    await visitor.open(tones.http)

    async def tab_through(*names, key="Tab"):
        for name in names:
            await page.keyboard.press(key)
            await expect(page.locator(":focus")).to_have_accessible_name(name)

    await tab_through("Transcribe", "Live view", "Record", "Play the sample")
    await page.keyboard.press("Enter")
    await expect(page.get_by_role("log")).to_contain_text("w7 w8")
    await tab_through("Stop", key="Shift+Tab")
    await page.keyboard.press("Space")
    assert await visitor.words_when_done() == ["w7", "w8"]
    assert await page.evaluate("document.documentElement.scrollWidth") == 320
    await tab_through("Live view", key="Shift+Tab")
    await tab_through("Record", "Play the sample", "Choose a file")
    await page.keyboard.press("Tab")
    await page.keyboard.press("Enter")
    await tab_through(
        "Language", "Hints", "Copy", "Download text", "Download SRT", "Download VTT", "Transcript"
    )
