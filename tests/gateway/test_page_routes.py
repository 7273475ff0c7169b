"""The page's own routes, with no browser."""

import asyncio
import json
import threading

import pytest

from tests.fakes import say
from tests.gateway.capped import bearer
from tests.gateway.jobs.media import encode
from tests.servers import local_server, until
from tests.wire import of_type
from tutti_server.gateway.settings import Limits
from tutti_server.gateway.web import transcripts

FINAL = {"segment": 0, "reason": "end", "start": 0, "end": 1, "text": "a b", "words": []}
WORD = {"word": "a", "start": 0, "end": 1, "confidence": 1}


async def formatted(server, key="a", **body):
    return await server.request("POST", "/page/format?format=srt", headers=bearer(key), **body)


async def test_a_file_is_cut_at_the_pause_that_the_form_gives():
    file = {"file": encode(say([1, 0.7, 2]), "wav")}
    async with local_server() as server:
        for form, texts in (({}, ["w1 w2"]), ({"endpoint_ms": 400}, ["w1", "w2"])):
            answer = await server.request("POST", "/page/transcribe", files=file, data=form)
            events = list(map(json.loads, answer.text.splitlines()))
            assert [final["text"] for final in of_type(events, "final")] == texts


async def test_finals_are_formatted_when_no_size_is_stated(capped):
    async def pieces():
        yield json.dumps([FINAL]).encode()

    assert (await formatted(capped, content=pieces())).text == "1\n00:00:00,000 --> 00:00:01,000\na b\n\n"


@pytest.mark.parametrize(
    "change",
    [
        {"start": 1e306},
        {"end": -1e306},
        {"start": float("nan")},
        {"words": [WORD | {"start": 1e306}]},
        {"channel": 10**100},
        {"words": [WORD | {"speaker": -1}]},
    ],
    ids=["start", "end", "NaN", "a word's time", "channel", "a word's speaker"],
)
async def test_a_number_out_of_range_is_a_bad_request(capped, change):
    answer = await formatted(capped, content=json.dumps([FINAL | change]))
    assert (answer.status_code, answer.json()["code"]) == (400, "bad_request")


@pytest.mark.parametrize(
    ("body", "status"),
    [
        (lambda: "", 400),
        (lambda: "[" * 100_000, 400),
        (lambda: "[" + "1," * 2_000_000 + "1]", 400),
        (lambda: "[" + "{}," * 2_500_000 + "{}]", 413),
        (lambda: json.dumps([FINAL | {"words": [1] * 2_000_000}]), 413),
        (lambda: json.dumps([FINAL | {"text": "a " * 15_000}] * 250), 413),
    ],
    ids=["empty", "nested", "numbers", "objects", "one final's words", "all words"],
)
async def test_a_body_that_would_be_costly_is_refused_in_little_memory(capped, body, status):
    assert (await formatted(capped, content=body())).status_code == status


async def test_formatting_stops_when_its_time_is_spent():
    async with local_server(limits=Limits(format_cpu_s=-1)) as server:
        assert (await formatted(server, json=[FINAL])).json()["code"] == "too_large"


async def test_keys_share_the_places_for_formatting(monkeypatch):
    gate = threading.Event()
    monkeypatch.setattr(transcripts, "document_of", lambda *_, **__: str(gate.wait(30)))
    async with local_server(api_key=tuple("abc")) as server:
        at_work, codes = [], []
        for key, other in ("aa", "bc"):
            at_work.append(asyncio.create_task(formatted(server, key, json=[FINAL])))
            await until(lambda: server.service.admission.formats.total == len(at_work))
            codes.append((await formatted(server, other, json=[FINAL])).json()["code"])
        gate.set()
        assert [answer.status_code for answer in await asyncio.gather(*at_work)] == [200, 200]
    assert codes == ["key_limit", "overloaded"]
