"""The page says what is so, and leaves the visitor in control, in both browsers."""

import pytest

from tests.client.tools import stereo
from tests.fakes import say
from tests.gateway.jobs.helpers import SHORT, Voices, client, held
from tests.gateway.jobs.media import encode
from tests.servers import local_server
from tests.session.test_redaction import scripted
from tests.web.proxy import proxy_to
from tests.web.visitor import wav

pytestmark = pytest.mark.asyncio(loop_scope="session")

KEY, OTHER_KEY = "a-key-for-tests-only", "another-key-for-tests"


@pytest.fixture
def files(tmp_path):
    paths = [tmp_path / "a.wav", tmp_path / "b.wav"]
    for path in paths:
        path.write_bytes(SHORT)
    return paths


async def test_a_recording_is_seen_and_stopped_in_any_view_or_tab_and_outlasts_an_interruption(
    new_tab, files, tmp_path
):
    async with local_server(data_dir=tmp_path / "data") as server:
        tab = await new_tab()
        await tab.open(server.http)
        await tab.evaluate(
            "void (AudioContext = class extends AudioContext { constructor() { window.context = super(); } })"
        )
        await tab.click("#record")
        await tab.wait_for(".text", r"w-?\d")
        assert await tab.evaluate("document.querySelector('#options').inert")
        await tab.evaluate("context.suspend()")
        await tab.until("context.state === 'running'")
        await tab.choose(*files)
        await tab.wait_for("#running :is(span, button)", ["The microphone is recording", "Stop"])

        other = await new_tab()
        await other.open(server.http)
        await other.wait_for(".notes, .remove", ["This is still being transcribed in another tab."])
        await tab.click("#running-stop")
        await tab.wait_for("#running", [])
        await other.wait_for(".transcript:has(.editable) h2", r"^w-?\d")
        assert await other.texts(".transcript .notes") == [""]


async def test_stop_all_asks_and_then_stops_the_jobs_from_before_a_reload_too(tab, files, tmp_path):
    async with local_server(data_dir=tmp_path / "data") as server:
        with held(server.model):
            for count in (2, 4):
                await tab.open(f"{server.http}/#jobs")
                await tab.choose(*files)
                await tab.wait_for(".job .cancel, .upload", ["Cancel"] * count)
            await tab.click(".job .cancel")
            await tab.has_focus(".job")
            for answer in ("false", "true"):
                await tab.evaluate(f"void (window.confirm = () => (window.asked = true) && {answer})")
                assert sum(job.finished for job in await client(server).list()) == 1
                await tab.click("#jobs-stop")
            await tab.wait_for(".job .cancel, #jobs-stop", [])
            await tab.has_focus("#jobs-choose")
        assert [job.state for job in await client(server).list()] == ["cancelled"] * 4
        await tab.click(".job .delete")
        await tab.until("document.querySelectorAll('.job').length === 3")
        await tab.has_focus(".job:first-child")


async def test_the_list_of_jobs_says_why_it_is_empty_or_out_of_date_and_a_key_leaves_nothing(
    tab, files, tmp_path
):
    async with (
        local_server(data_dir=tmp_path / "data", api_key=(KEY, OTHER_KEY)) as server,
        proxy_to(server) as proxy,
    ):
        await tab.open(f"{proxy.http}#jobs", "Key needed")
        await tab.click("#key-cancel")
        await tab.wait_for("#jobs-none h2", ["Your jobs need your key"])
        await tab.click("#jobs-key")
        await tab.press(*KEY, "Enter")
        await tab.wait_for("#jobs-none h2", ["No jobs yet"])
        proxy.go_down()
        await tab.wait_for("#jobs-none", "cannot be listed.*\\s+The server cannot be reached")
        proxy.target = server
        with held(server.model):
            await client(server, KEY).submit(SHORT)
            await tab.wait_for(".job .state", "^Transcribing")
            proxy.go_down()
            await tab.wait_for("#list-problem, .job .state", "cannot be reached.*Waiting for the server")
        await tab.choose(*files)
        await tab.wait_for(".upload .state", ["Not taken"] * 2)
        await tab.click(".upload .retry")
        await tab.has_focus(".upload, .upload button")
        await tab.wait_for(".upload .state", ["Not taken"] * 2)
        proxy.target = server
        await tab.click("#key-open")
        await tab.press(*OTHER_KEY, "Enter")
        await tab.wait_for(".upload, .job, #jobs-none h2", ["No jobs yet"])


async def test_people_count_from_one_in_their_own_colours_and_new_numbers_are_explained(tab, tmp_path):
    call = stereo(say([*range(1, 9), 4.0]), say([3.5, *range(41, 49)]))
    (path := tmp_path / "call.wav").write_bytes(encode(call, "wav", seekable=True))
    async with local_server(Voices()) as old, local_server(Voices()) as new, proxy_to(old) as proxy:
        await tab.open(proxy.http)
        await tab.set_options(speakers=True)
        await tab.choose(path)
        await tab.wait_for(".editable .who", ["Speaker 1 (Left)", "Speaker 2 (Right)"])
        colours = "[...document.querySelectorAll('.who')].map((node) => getComputedStyle(node).color)"
        assert len(set(await tab.evaluate(colours))) == 2
        assert "[Speaker 2 (Right)] w41" in await tab.download('[data-format="paragraphs"]')

        await tab.play(wav([1, 2, 3, 4, 0.8] * 10, 8000))
        await tab.wait_for(".active .final .text", "w4")
        proxy.target = new
        proxy.cut()
        await tab.wait_for(".transcript:first-child :is(.who, .notes)", "^Speaker 1 Speaker 2 .*new numbers")


async def test_a_number_that_is_dictated_in_groups_is_one_number(tab):
    async with local_server(Voices()) as server:
        await tab.open(server.http)
        await tab.set_options(language="en", numerals=True)
        await tab.play(wav([1, 0.7, 70, 70, 70, 0.7, 70, 70, 70, 70], 8000))
        await tab.wait_for("#activity", "Done")
        assert await tab.texts(".text, .turn") == ["w1", "7777777"]


async def test_a_refusal_names_the_pages_own_controls(tab, files):
    refusals = [
        ({"redact": "numbers", "language": "fr"}, "^Hiding works only in English. Choose English"),
        ({"redact": "names"}, "^This server is not set up to hide people and places"),
        ({"replace": "kubectl"}, "^The spelling “kubectl” needs what is heard, a colon"),
        ({"speakers": True}, "^This server cannot tell speakers apart. Untick"),
        ({"hint": "a" * 200}, "^The hint that begins “a+” is too long"),
    ]
    async with local_server() as server:
        await tab.open(server.http)
        for options, words in refusals:
            await tab.evaluate("document.querySelector('#options-reset').click()")
            await tab.set_options(**options)
            await tab.choose(files[0])
            await tab.wait_for("#problem", words)


async def test_the_kinds_of_redaction_go_together_and_are_remembered_with_the_spellings(tab, tmp_path):
    model, audio = scripted("Tell Zofia comma it is five dollars on four seven nine.")
    (path := tmp_path / "call.wav").write_bytes(encode(audio, "wav"))
    async with local_server(model) as server:
        await tab.open(server.http)
        await tab.set_options(redact="identifiers", replace="tell: Ask\n", spoken_punctuation=True)
        await tab.set_options(redact="names", language="en")
        await tab.go(server.http)
        await tab.until("document.querySelectorAll('[name=redact]:checked').length === 2")
        await tab.choose(path)
        await tab.wait_for(".final .text", ["Ask [name], it is five dollars on [identifier]."])
        await tab.wait_for(".transcript .redaction", ["Redacted: personal details, people and places"])


async def test_a_paused_live_view_says_so_and_its_figures_go_on(tab, tmp_path):
    async with local_server(data_dir=tmp_path) as server:
        await tab.open(f"{server.http}/#live")
        await tab.click("#freeze")
        with held(server.model):
            await client(server).submit(SHORT)
            await tab.wait_for("#job-count-note, #paused", "^1 running.*The charts are paused")
        await tab.click("#freeze")
        await tab.wait_for("#paused", [""])
