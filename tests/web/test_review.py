"""Listening, correcting and finding, in both browsers."""

from dataclasses import replace

import pytest

from tests.fakes import say
from tests.gateway.jobs.helpers import Voices, client, finish
from tests.gateway.jobs.media import encode
from tests.servers import local_server
from tests.web.test_files import written
from tests.web.visitor import wav
from tutti_server.batcher.records import Transcript

pytestmark = pytest.mark.asyncio(loop_scope="session")

SCRIPT = [*range(1, 9), 2.0, *range(41, 49), 30.0]
FIRST, SECOND = "w1 w2 w3 w4 w5 w6 w7 w8", "w41 w42 w43 w44 w45 w46 w47 w48"
KEY = "a-key-for-tests-only"


class Doubting(Voices):
    def _hear(self, audio):
        words = super()._hear(audio).words
        return Transcript.of([replace(w, confidence=0.3) if w.word == "w45" else w for w in words])


def word(line, number):
    return f".line:nth-child({line}) .word:nth-child({number})"


async def marked_after(tab, act):
    """The first three words that are marked as spoken, as the audio plays."""
    await tab.evaluate(
        """(() => {
            window.marked = new Set();
            const note = () => marked.add(document.querySelector(".spoken")?.textContent).delete(undefined);
            new MutationObserver(note).observe(document.body, { subtree: true, attributeFilter: ["class"] });
        })()"""
    )
    await act
    await tab.until("marked.size >= 3")
    return (await tab.evaluate("[...marked]"))[:3]


def runs_from(marked, first):
    """A busy machine may draw no frame during a word."""
    return marked[0] == first and marked == sorted(marked, key=lambda each: int(each[1:]))


async def test_a_job_in_a_format_that_no_browser_plays_is_heard_from_a_clicked_word(tab, tmp_path):
    async with local_server(Doubting(), data_dir=tmp_path / "data") as server:
        (path := tmp_path / "talk.wma").write_bytes(written("asf", "wmav2", 16_000, SCRIPT))
        await tab.open(f"{server.http}/#jobs")
        await tab.click("#keep-audio")
        await tab.choose(path)
        await tab.wait_for(".job .facts", "Done.*Audio kept")
        await tab.open(f"{server.http}/#jobs")
        await tab.click(".job summary")
        await tab.wait_for(".doubtful, .next-doubt span", ["1 doubtful word", "w45"])
        assert runs_from(await marked_after(tab, tab.click(word(2, 2))), "w42")
        await tab.click(".play")
        await tab.until("document.querySelector('.play').ariaLabel === 'Play'")


async def test_with_a_key_a_search_leads_to_the_words_and_their_audio(tab, tmp_path):
    async with local_server(Voices(), data_dir=tmp_path, api_key=(KEY,)) as server:
        jobs = client(server, KEY)
        job = await jobs.wait(await jobs.submit(wav(SCRIPT), name="<b>visit", keep_audio=True))
        await jobs.wait(await jobs.submit(wav([9]), name="memo"))
        await jobs.correct(job, 1, text=SECOND.replace("w42", "<img/src=x>北京"))
        await tab.open(f"{server.http}/#jobs", "Key needed")
        await tab.has_focus("#key")
        await tab.press(*KEY, "Enter")
        await tab.wait_for(".job h2", ["memo", "<b>visit"])
        await tab.click("#jobs-search")
        await tab.type('"京 W43')
        await tab.wait_for(".job h2, .matches .time, mark", ["<b>visit", "0:05", "京 w43"])
        await tab.click(".matches button")
        await tab.wait_for(".spoken", "w4[3-8]")
        assert await tab.texts(".found .text, .job img") == [SECOND.replace("w42", "<img/src=x>北京")]
        await tab.click("#jobs-search")
        await tab.type("nowhere")
        await tab.wait_for(".job h2, #jobs-none h2", ["Nothing matches “nowhere”"])


async def test_a_job_is_corrected_and_named_by_keyboard_and_its_subtitles_follow(tab, tmp_path):
    async with local_server(Voices(), data_dir=tmp_path) as server:
        job = await finish(server, wav(SCRIPT), speakers=True)
        await tab.open(f"{server.http}/#jobs")
        await tab.set_options(line_chars="24")
        await tab.click(".job summary")
        await tab.wait_for(".voices button", ["Speaker 1 0:03 50%", "Speaker 2 0:03 50%"])
        await tab.press("Tab", "Tab", "Enter", *"Doctor", "Enter")
        await tab.wait_for(".who", ["Doctor", "Speaker 2"])
        await tab.press("Tab", "Tab", "Tab", "ArrowDown", "Enter")
        await tab.type("<i>Zoë w42")
        await tab.press("Tab", "D", "Tab", "Tab", "Enter")
        await tab.wait_for(".who, .text", ["Doctor", FIRST, "<i>Zoë w42"])
        await tab.has_focus(".corrected .edit")
        srt = await tab.download('[data-format="srt"]')
        assert srt == await client(server).result(job, "srt", line_chars=24)
        assert (srt.count("[Doctor]"), "Zoë w42" in srt, FIRST in srt) == (1, True, False)
        await tab.click(".copy")
        await tab.wait_for(".feedback", "Copied|Selected")

        await tab.click(".corrected .edit")
        await tab.wait_for(".original q", [SECOND])
        await tab.click(".restore")
        await tab.wait_for(".who, .text", ["Doctor", FIRST, "Speaker 2", SECOND])


@pytest.mark.parametrize("view", ["jobs", "transcribe"])
async def test_two_tabs_see_each_others_changes_and_cannot_overwrite_them_unawares(new_tab, tmp_path, view):
    async with local_server(data_dir=tmp_path / "data") as server:
        (path := tmp_path / "talk.wav").write_bytes(wav([1, 2]))
        slow = await new_tab()
        await slow.open(f"{server.http}/#{view}")
        await slow.choose(path)
        await slow.click(".editable .edit")
        await slow.type("slow w2")
        quick = await new_tab()
        await quick.open(f"{server.http}/#{view}")
        if view == "jobs":
            await quick.click(".job summary")
        await quick.click(".editable .edit")
        await quick.type("quick w2")
        await quick.press("Enter")
        await quick.wait_for(".text", ["quick w2"])

        await slow.click(".editor .primary")
        await slow.wait_for(".editor .notice", "changed elsewhere.*“quick w2”")
        assert await quick.texts(".text") == ["quick w2"]
        await slow.click(".editor .primary")
        await quick.wait_for(".text", ["slow w2"])


async def test_a_dictation_is_heard_corrected_and_kept_in_the_browser_and_stays_redacted(tab):
    async with local_server(Voices()) as server:
        await tab.open(server.http)
        await tab.play(wav([1, 2, 3, 4, 5, 6]))
        await tab.wait_for("#activity", "Done")
        assert runs_from(await marked_after(tab, tab.click(word(1, 2))), "w2")
        before = await tab.download('[data-format="srt"]')
        await tab.click(word(1, 3), count=2)
        await tab.has_focus(".editor textarea")
        await tab.press(*"Ann", "Enter")
        await tab.wait_for(".text", ["w1 w2 Ann w4 w5 w6"])
        await tab.open(server.http)
        assert (await tab.download('[data-format="srt"]')).replace("Ann", "w3")[:20] == before[:20]
        assert await tab.texts(".text") == ["w1 w2 Ann w4 w5 w6"]
        await tab.click(".edit")
        await tab.click(".restore")
        await tab.wait_for(".text, .corrected", ["w1 w2 w3 w4 w5 w6"])

        await tab.set_options(language="en", redact="numbers")
        await tab.play(wav([72]))
        await tab.wait_for(
            ".transcript:first-child:not(.active) :is(.text, .redaction, .play)",
            ["[number]", "Redacted: numbers"],
        )
        await tab.click(".edit")
        await tab.type("Card 4111")
        await tab.press("Enter")
        await tab.wait_for(".transcript:first-child .text", ["Card [number]"])
        assert "4111" not in await tab.evaluate(
            "JSON.stringify(localStorage).replace(/0\\.\\d+|\\d{9,}/g, '')"
        )


async def test_a_file_that_was_not_kept_can_be_opened_again_to_listen_whatever_its_format(tab, tmp_path):
    async with local_server() as server:
        (path := tmp_path / "talk.aiff").write_bytes(written("aiff", "pcm_s16be", 16_000, SCRIPT))
        (tmp_path / "talk.wav").write_bytes(encode(say(SCRIPT), "wav", seekable=True))
        await tab.open(server.http)
        await tab.choose(path)
        await tab.wait_for("#activity", "Done")
        assert runs_from(await marked_after(tab, tab.click(word(2, 1))), "w41")
        await tab.open(server.http)
        await tab.wait_for(".no-audio", "not kept")
        await tab.choose(tmp_path / "talk.wav", picker=".no-audio input")
        assert runs_from(await marked_after(tab, tab.click(".line:nth-child(2) .from")), "w41")
        await tab.press("k")
        await tab.until("document.querySelector('.play').ariaLabel === 'Play'")
