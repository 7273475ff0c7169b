"""The page's main path in Firefox."""

import pytest

from tests.wire import wer

pytestmark = pytest.mark.asyncio(loop_scope="session")

NEWEST = ".transcript:first-child .final .text"


@pytest.mark.parametrize("new_tab", ["firefox"], indirect=True)
async def test_firefox_dictates_keeps_the_words_and_transcribes_speech(tab, tones, server, hello):
    await tab.open(tones.http)
    await tab.click("#record")
    await tab.wait_for(".partial .text", "w15")
    await tab.click("#record")
    await tab.wait_for("#activity", "Done")
    await tab.open(tones.http)
    assert set(" ".join(await tab.texts(NEWEST)).split()) == {"w15"}

    await tab.open(server.http)
    await tab.click("#sample")
    await tab.wait_for("#activity", "Done")
    assert wer(hello.text, " ".join(await tab.texts(NEWEST))) <= 10
    await tab.choose(hello.path)
    await tab.wait_for(".transcript:first-child:not(.active) h2", "hello.wav")
    assert wer(hello.text, " ".join(await tab.texts(NEWEST))) <= 10
