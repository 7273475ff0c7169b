"""The page's main path in Firefox."""

import shutil

import pytest

from tests.web.firefox import firefox
from tests.wire import wer

pytestmark = pytest.mark.asyncio(loop_scope="session")

FIREFOX = shutil.which("firefox-esr") or shutil.which("firefox")
NEWEST = ".transcript:first-child .final .text"


@pytest.mark.skipif(not (FIREFOX and shutil.which("pulseaudio")), reason="needs firefox-esr and pulseaudio")
async def test_firefox_dictates_keeps_the_words_and_transcribes_speech(tones, server, hello, tmp_path):
    async with firefox(FIREFOX, tmp_path) as browser:
        await browser.open(tones.http)
        await browser.click("#record")
        await browser.wait_for(".partial .text", "w15")
        await browser.click("#record")
        await browser.wait_for("#activity", "Done")
        await browser.open(tones.http)
        assert set((await browser.text(NEWEST)).split()) == {"w15"}

        await browser.open(server.http)
        await browser.click("#sample")
        await browser.wait_for("#activity", "Done")
        assert wer(hello.text, await browser.text(NEWEST)) <= 10
        await browser.choose(hello.path)
        await browser.wait_for(".transcript:first-child:not(.active) h2", "hello.wav")
        assert wer(hello.text, await browser.text(NEWEST)) <= 10
        assert browser.errors == []
