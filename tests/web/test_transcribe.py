"""The transcribe view, with a server that stays up."""

import asyncio
import re
from dataclasses import replace
from urllib.parse import parse_qs, urlsplit

import pytest
from playwright.async_api import expect

from tests.fakes import ToneModel
from tests.gateway.jobs.helpers import held
from tests.servers import local_server
from tests.web.proxy import proxy_to
from tests.web.visitor import INSECURE_HOST, wav
from tests.wire import wer
from tutti_server.batcher.records import Transcript

pytestmark = pytest.mark.asyncio(loop_scope="session")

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
    await page.reload()
    await expect(visitor.finals.first).to_contain_text("Hello")


async def test_a_chosen_file_of_speech_gives_the_right_words(visitor, server, samples):
    clip = next(clip for clip in samples if clip.path.suffix == ".flac")
    await visitor.open(server.http)
    async with visitor.page.expect_file_chooser() as opened:
        await visitor.press("Choose a file")
    await (await opened.value).set_files(clip.path)
    assert wer(clip.text, " ".join(await visitor.words_when_done())) == 0


async def show(visitor, *events):
    """Give events to one live transcript, with no server behind it."""
    await visitor.page.evaluate(
        """async (events) => {
            const { Transcript } = await import("./static/transcript.js");
            window.transcript ??= new Transcript({ name: "Test", live: true });
            for (const event of events) transcript.show({ end: event.start + 1, words: [], ...event });
        }""",
        events,
    )


async def test_a_partial_shows_its_stable_prefix_until_the_final_replaces_it(visitor, tones):
    await visitor.open(tones.http)
    await show(
        visitor,
        {"type": "partial", "segment": 1, "start": 65, "text": "so far so", "stable": "so far"},
        {"type": "partial", "segment": 0, "start": 0, "text": "um", "stable": ""},
    )
    assert await visitor.page.locator(".text").all_text_contents() == ["um", "so far so"]
    assert await visitor.page.locator(".unstable").all_text_contents() == ["um", " so"]
    await show(
        visitor,
        {"type": "final", "segment": 0, "start": 0, "text": ""},
        {"type": "final", "segment": 1, "start": 65, "text": "So far, so good."},
    )
    assert await visitor.page.locator(".time, .text").all_text_contents() == ["1:05", "So far, so good."]


async def test_each_change_of_speaker_starts_a_labelled_line_and_a_turn_replaces_its_finals(visitor, tones):
    def final(start, **speakers):
        words = [
            {"word": word, "start": start + at, "end": start + at + 0.9, "confidence": 1, "speaker": speaker}
            for at, (word, speaker) in enumerate(speakers.items())
        ]
        span = {"start": start, "end": start + len(words)}
        return {"type": "final", "segment": start, "text": " ".join(speakers), "words": words} | span

    await visitor.open(tones.http)
    await show(visitor, final(0, Well=0, yes=0, No=1), final(5, four=1), final(7, two=1))
    lines = visitor.page.locator(".who:visible, .text, .turn")
    await expect(lines).to_have_text(["Speaker 1", "Well yes", "Speaker 2", "No", "four", "two"])
    await show(visitor, final(5, **{"42": 1}) | {"type": "turn_end", "end": 8})
    await expect(lines).to_have_text(["Speaker 1", "Well yes", "Speaker 2", "No", "42", "End of turn"])
    assert (await visitor.download("text"))[1] == "[Speaker 1] Well yes\n[Speaker 2] No\n[Speaker 2] 42\n"
    name, paragraphs = await visitor.download("paragraphs")
    assert name == "Test (paragraphs).txt"
    assert re.match(r"\[Speaker 1\] Well yes.?\n\n\[Speaker 2\] No", paragraphs)


async def test_a_files_last_labels_replace_the_provisional_ones(visitor, tones):
    words = [
        {"word": word, "start": n, "end": n + 1, "speaker": 0} for n, word in enumerate(("Ready?", "Yes."))
    ]
    await visitor.open(tones.http)
    await show(
        visitor,
        {"type": "final", "segment": 0, "start": 0, "text": "Ready? Yes.", "words": words},
        {"type": "relabel", "changes": [[0, 0], [1, 1]]},
    )
    await expect(visitor.page.locator(".who, .text")).to_have_text(
        ["Speaker 1", "Ready?", "Speaker 2", "Yes."]
    )


async def test_a_line_shows_its_language_its_translation_or_that_its_speech_gave_no_words(visitor, tones):
    page, status = visitor.page, await tones.status()
    await page.route("**/v1/status", lambda route: route.fulfill(json=status | {"translates": True}))
    await visitor.open(tones.http)
    await expect(await visitor.option("English translation")).to_be_visible()
    finals = [
        {"text": "مرحبا", "language": "ar", "translation": "Hello"},
        {"text": "", "no_text": "unrecognized"},
        {"text": "نعم", "language": "ar"},
        {"text": "Yes.", "language": "en", "translation": "Yes."},
    ]
    await show(
        visitor, *({"type": "final", "segment": n, "start": n} | each for n, each in enumerate(finals))
    )
    await expect(page.locator(".language:visible, .translation, .no-text")).to_have_text(
        ["Arabic", "Hello", "Speech, but no words could be made out", "English"]
    )
    await expect(page.locator(".text:lang(ar):dir(rtl)")).to_have_count(2)
    assert (await visitor.download("text"))[1] == "مرحبا\n(Hello)\nنعم\nYes.\n"


async def test_on_a_phone_the_newest_words_stay_in_sight_unless_the_reader_scrolls_up(visitor, tones):
    page, newest = visitor.page, visitor.transcript.locator(".line").last
    await page.set_viewport_size({"width": 360, "height": 560})
    await page.clock.install()
    await visitor.open(tones.http)
    await visitor.option("Language")
    await visitor.play([each for word in range(60) for each in (word, 0.62)] + [60.0])
    await expect(visitor.finals.first).to_have_text("w0")

    async def hear_up_to(word):
        await page.clock.fast_forward(14_000)
        await expect(visitor.transcript).to_contain_text(word)

    await hear_up_to("w14")
    await expect(newest).to_be_in_viewport(ratio=0.99)
    await page.set_viewport_size({"width": 560, "height": 320})
    await hear_up_to("w28")
    await expect(newest).to_be_in_viewport(ratio=0.99)
    await expect(page.get_by_role("button", name="Stop")).to_be_in_viewport()
    await page.evaluate("document.querySelector('.lines').scrollTop = 0")
    await hear_up_to("w42")
    await expect(newest).not_to_be_in_viewport()


async def test_words_and_options_outlast_a_reload_and_going_back_until_they_are_cleared(visitor, tones):
    page = visitor.page
    await visitor.open(tones.http)
    await (await visitor.option("Language")).select_option(label="French")
    await (await visitor.option("Hints")).fill("Zoë")
    await (await visitor.option("Leave out")).check()
    await visitor.play([1, 2])
    assert await visitor.words_when_done() == ["w1", "w2"]
    await page.reload()
    await page.goto(f"{tones.http}/healthz")
    await page.go_back()
    await expect(visitor.finals).to_have_text(["w1 w2"])
    await expect(await visitor.option("Language")).to_have_value("fr")
    await expect(await visitor.option("Hints")).to_have_value("Zoë")
    await expect(await visitor.option("Leave out")).to_be_checked()
    assert visitor.dialogs == []

    await visitor.play([3, 4, 5, 6] * 20)
    await expect(page.locator(".partial .text")).to_contain_text("w3")
    await page.reload()
    assert visitor.dialogs == ["beforeunload"]
    await expect(visitor.transcript).to_contain_text(re.compile(r"w3.*closed before this was finished", re.S))

    await visitor.press("Remove")
    await expect(page.locator(".transcript .text")).to_have_text(["w1 w2"])
    await visitor.press("Remove all")
    await visitor.option("Language")
    await visitor.press("Reset options")
    assert await page.evaluate("localStorage.length") == 0
    await expect(page.get_by_text("Words appear here")).to_be_visible()


async def test_words_that_the_browser_has_no_room_for_are_shown_with_a_warning(visitor, tones):
    await visitor.open(tones.http)
    await visitor.page.evaluate("() => { Storage.prototype.setItem = () => { throw new Error('full'); }; }")
    await visitor.choose(wav([1]))
    assert await visitor.words_when_done() == ["w1"]
    await expect(visitor.notes).to_contain_text("no room to keep these words")


@pytest.mark.parametrize("pause_s", [0, 1.2])
async def test_enter_pressed_twice_on_stop_keeps_the_last_sentence(visitor, tones, pause_s):
    page = visitor.page
    await visitor.open(tones.http)
    await visitor.play([1, 2, 3, 4] * 20)
    await expect(page.locator(".partial .text")).to_contain_text("w1 w2")
    with held(tones.model):
        await page.get_by_role("button", name="Stop").press("Enter")
        await asyncio.sleep(pause_s)
        await page.keyboard.press("Enter")
    assert (await visitor.words_when_done())[:2] == ["w1", "w2"]


async def test_a_denied_or_missing_microphone_is_explained(visitor, tones):
    await visitor.open(tones.http)
    await visitor.press("Record")
    await expect(visitor.problem).to_contain_text("The microphone is blocked")
    await visitor.page.evaluate("""() => {
        navigator.mediaDevices.getUserMedia = () => Promise.reject(new DOMException("", "NotFoundError"));
    }""")
    await visitor.press("Record")
    await expect(visitor.problem).to_contain_text("No microphone was found")
    await visitor.page.evaluate("navigator.mediaDevices.dispatchEvent(new Event('devicechange'))")
    await expect(visitor.problem).to_be_empty()


async def test_a_browser_that_will_not_run_its_audio_is_not_shown_as_listening(visitor, tones):
    await visitor.page.context.grant_permissions(["microphone"])
    await visitor.open(tones.http)
    await visitor.page.evaluate(
        "Object.defineProperty(AudioContext.prototype, 'state', { value: 'suspended' }), 0"
    )
    await visitor.press("Record")
    await expect(visitor.problem).to_contain_text("did not start its audio")


async def test_an_insecure_origin_is_explained_and_still_plays_the_sample(visitor, tones):
    await visitor.open(f"http://{INSECURE_HOST}:{tones.port}")
    await visitor.press("Record")
    await expect(visitor.problem).to_contain_text("only on https:// or localhost")
    await visitor.play([7, 8])
    assert await visitor.words_when_done() == ["w7", "w8"]
    await visitor.press("Copy")
    await expect(visitor.transcript).to_contain_text("Selected")


async def test_a_listed_language_and_two_hundred_long_hints_reach_the_model(visitor, tones):
    heard, hints = [], ("Zoë & co", "R+D", *(f"{number} {'é' * 90}" for number in range(198)))
    await visitor.open(tones.http)
    language = await visitor.option("Language")
    await expect(language.locator("option")).to_have_text(["Detect it", "English", "French"])
    await language.select_option(label="French")
    await (await visitor.option("Hints")).fill(" Zoë & co,,\n" + "\n".join(hints[1:]))
    tones.model.hook = heard.extend
    try:
        await visitor.choose(wav([1]))
        assert await visitor.words_when_done() == ["w1"]
        await visitor.play([2])
        await expect(visitor.finals).to_have_text(["w2"])
    finally:
        tones.model.hook = None
    assert {(row.language, row.hints) for row in heard} == {("fr", hints)}


async def test_a_refused_option_is_named_until_it_is_changed(visitor, tones):
    visitor.expects_failed_requests = True
    await visitor.open(tones.http)
    speakers = await visitor.option("Tell speakers apart")
    for act in (visitor.play([1]), visitor.choose(wav([1]))):
        await speakers.check()
        await act
        await expect(visitor.problem).to_contain_text("This server cannot tell speakers apart. Untick that")
        await speakers.uncheck()
        await expect(visitor.problem).to_be_empty()


async def test_real_speech_comes_with_its_speaker_and_its_turn(visitor, server, samples):
    clip = next(clip for clip in samples if clip.path.name == "garden.flac")
    await visitor.open(server.http)
    await (await visitor.option("Language")).select_option(label="English")
    for label in ("Tell speakers apart", "Mark the end"):
        await (await visitor.option(label)).check()
    await visitor.page.route("**/sample.wav", lambda route: route.fulfill(path=clip.path))
    await visitor.press("Play the sample")
    assert wer(clip.text, " ".join(await visitor.words_when_done())) <= 10
    await expect(visitor.transcript.locator(".who").first).to_have_text("Speaker 1")
    await expect(visitor.transcript.locator(".line").last).to_contain_text("End of turn")


class Counting(ToneModel):
    """Hears w1 and w2 as the words of a number."""

    def transcribe(self, rows):
        said = {"w1": "forty", "w2": "two", "w3": "um", "w4": "apples"}
        heard = [
            [replace(word, word=said.get(word.word, "")) for word in each.words]
            for each in super().transcribe(rows)
        ]
        return [Transcript(" ".join(word.word for word in words), tuple(words)) for words in heard]


async def test_numbers_can_be_written_as_digits_or_hidden_and_fillers_left_out(visitor):
    async with local_server(Counting()) as server:
        await visitor.open(server.http)
        await (await visitor.option("Language")).select_option(label="English")
        for label, text in (("Leave out", "forty two"), ("as digits", "42"), ("Hide numbers", "[number]")):
            await (await visitor.option(label)).check()
            await visitor.choose(wav([1, 2, 4, 3]))
            await expect(visitor.finals).to_have_text([f"{text} apples"])


async def test_what_began_redacted_stays_so_when_it_is_tried_again_and_each_card_says_which(
    visitor, tmp_path
):
    page, visitor.expects_failed_requests = visitor.page, True
    async with local_server(Counting(), data_dir=tmp_path) as server, proxy_to(server) as proxy:
        await page.clock.install()
        await visitor.open(proxy.http)
        await (await visitor.option("Language")).select_option(label="English")
        hide = await visitor.option("Hide numbers")
        await hide.check()
        await visitor.play([4, 2.0, 1, 2, 4, 60.0])
        await expect(visitor.finals).to_have_text(["apples"])
        proxy.go_down()
        assert await page.evaluate("document.querySelector('#options').inert")
        await page.clock.fast_forward(6000)
        await expect(visitor.transcript.locator(".summary")).to_have_text(re.compile(r"^0:(0[6-9]|[1-5])"))
        await visitor.press("Stop")
        await expect(page.locator("#record")).to_have_text("Stop waiting")
        await page.clock.fast_forward(1100)
        await visitor.press("Stop waiting")
        await visitor.choose_all({"a.wav": wav([1, 2, 4]), "b.wav": b""})
        await expect(page.locator(".upload .state")).to_have_text(["Not taken"] * 2)

        await hide.uncheck()
        proxy.target = server
        await visitor.press("Try again")
        await expect(page.locator(".job .redaction")).to_have_text("Redacted: numbers")
        await page.get_by_role("link", name="Transcribe").click()
        await visitor.press("Try again")
        await expect(visitor.finals).to_have_text(["apples", "[number] apples"])
        await expect(visitor.activity).to_have_text("Done")
        await visitor.choose(wav([1, 2, 4]))
        await expect(visitor.finals).to_have_text(["forty two apples"])
        await expect(page.locator(".transcript .redaction")).to_have_text(
            ["Not redacted", "Redacted: numbers"]
        )
        await page.goto("about:blank")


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
        await visitor.choose(wav([1, 3.0, 2, 3.0, 3]), "<img src=x>.wav")
        assert await visitor.words_when_done() == [MARKUP, "w3"]
        failure = visitor.transcript.locator(".line").nth(1)
        await expect(failure).to_contain_text("from 0:03 to 0:03 could not be transcribed")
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
    await expect(page.locator(":focus")).to_have_accessible_name("Stop")
    await page.keyboard.press("Space")
    assert await visitor.words_when_done() == ["w7", "w8"]
    assert await page.evaluate("document.documentElement.scrollWidth") == 320
    await tab_through("Live view", key="Shift+Tab")
    await tab_through("Record", "Play the sample", "Choose a file")
    await page.keyboard.press("Tab")
    await page.keyboard.press("Enter")
    await tab_through("Language", "Hints", "Your spellings", "Tell speakers apart")
    await page.get_by_role("button", name="Reset options").focus()
    downloads = [f"Download {kind}" for kind in ("text", "paragraphs", "SRT", "VTT")]
    await tab_through("Rename", "Copy", *downloads, "Remove", "Play", "Position", "Speed", "Transcript")
