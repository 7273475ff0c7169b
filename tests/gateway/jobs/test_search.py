"""Finding jobs by a phrase or a name."""

import asyncio

import pytest

from tests.fakes import say
from tests.gateway.jobs.helpers import SHORT, change, client, finish, when
from tests.gateway.jobs.media import encode
from tutti_server.gateway.jobs import search

#: A text, phrases that find it, and phrases that do not.
TEXTS = [
    ("Don't call Zoë's café, O'Neil.", ["zoe's CAFE", "don\u2019t", "café o neil"], ["caf", "call cafe"]),
    ("我们明天去北京开会。", ["北京", "京", "我们明天 去北京开会"], ["京北", "我们明天去北京开车"]),
    ("東京でiPhoneのガイドを買った", ["東京", "iphone", "ｶﾞｲﾄﾞ", "買った"], ["カイト", "京都"]),
    ("ฉันชอบกินข้าวผัด", ["ข้าว", "ชอบกิน"], ["ขาว"]),
    ("서울에서 만나요", ["서울"], ["부산"]),
    ("مَرْحَبًا يا أحمد ٤٢", ["مرحبا", "احمد 42"], ["حمد"]),
    ("मुझे किताब चाहिए", ["किताब"], ["कताब", "ताब"]),
    ("İstanbul STRASSE Москва", ["istanbul", "straße москва"], ["моск"]),
    (
        "cats NOT dogs",
        ["NOT", 'cats" NOT "dogs', "(cats*"],
        ["cats OR x", "cat*", '"', "%", "terms:cats", "\0"],
    ),
]


@pytest.mark.slow
async def test_a_phrase_is_found_in_any_script_and_is_never_query_syntax(serving):
    async with serving() as server:
        jobs, job = client(server), await finish(server)
        for text, found, missed in TEXTS:
            await jobs.correct(job, 1, text=text)
            for phrase in found + missed:
                texts = [[match["text"] for match in each.matches] for each in await jobs.list(search=phrase)]
                assert texts == [[text]] * (phrase in found), phrase


async def test_each_match_has_the_time_of_its_first_word_also_across_a_pause(serving):
    audio = say([1, 2, 3, 4, 2.0, 5, 6, 2.0, 7, 8, 9])
    async with serving() as server:
        jobs, job = client(server), await finish(server, encode(audio, "wav"), name="Team_call 100%.wav")
        texts = ("I've lost my card", "my credit", "card is lost")
        finals = [await jobs.correct(job, segment, text=text) for segment, text in enumerate(texts)]

        async def matches(phrase):
            [found] = await jobs.list(search=phrase)
            return [(match["segment"], match["start"], match["text"]) for match in found.matches]

        assert await matches("lost") == [
            (0, finals[0].words[1].start, "I've lost my card"),
            (2, finals[2].words[2].start, "card is lost"),
        ]
        assert await matches("credit card") == [(1, finals[1].words[1].start, "my credit card is lost")]
        assert await matches("team cal") == await matches("%") == []
        await jobs.correct(job, 0, text="so " * 30)
        [found] = await jobs.list(search="so")
        assert (len(found.matches), found.match_count) == (search.MOST_MATCHES, 30)


async def test_matches_come_in_pages_from_every_shard_and_a_wrong_parameter_is_refused(serving, monkeypatch):
    monkeypatch.setattr(search, "SHARD_CHARS", 1)
    async with serving() as server:
        first, _, third = [await finish(server, audio) for audio in (SHORT, encode(say([9]), "wav"), SHORT)]
        page = (await server.get("/v1/jobs?search=w3&limit=1")).json()
        rest = (await server.get(f"/v1/jobs?search=w3&after={page['next']}")).json()
        assert ([job["id"] for job in page["jobs"] + rest["jobs"]], rest["next"]) == (
            [third.id, first.id],
            None,
        )
        assert await client(server).list("failed", search="w3") == []
        for query, cause in (("serach=w3", "unknown parameter 'serach'"), ("search=" + "a" * 201, "200")):
            answer = await server.get(f"/v1/jobs?{query}")
            assert (answer.status_code, cause in answer.text) == (400, True)


async def test_a_running_job_is_searched_as_far_as_it_has_come(serving):
    async with serving(batch_rows=1) as server:
        jobs = client(server)
        server.model.hook = lambda rows: server.model.gate.clear()
        try:
            job = await jobs.submit(encode(say([1, 40.0, 2]), "wav"))
            await when(jobs, job, lambda job: job.done_s > 0.3)
            assert [len(await jobs.list(search=word)) for word in ("w1", "w2")] == [1, 0]
        finally:
            server.model.hook = None
            server.model.gate.set()
        await jobs.wait(job)
        assert len(await jobs.list(search="w1 w2")) == 1


@pytest.mark.parametrize("ending", ["deleted", "expired"])
async def test_a_job_that_is_gone_leaves_no_word_in_the_index_and_its_neighbours_stay(
    serving, tmp_path, ending
):
    def on_disk():
        stored = b"".join(path.read_bytes() for path in (tmp_path / "data").glob("jobs.sqlite*"))
        return [word for word in (b"aardvark", b"quetzal") if word in stored]

    async with serving() as server:
        neighbour = await finish(server)
        assert await client(server).list(search="w1")
        jobs, job = client(server), await finish(server)
        for word in ("aardvark", "quetzal"):
            await jobs.correct(job, 0, text=word)
            assert await jobs.list(search=word)
        assert b"quetzal" in on_disk()
        if ending == "deleted":
            await jobs.delete(job)
        else:
            change(tmp_path / "data", f"UPDATE jobs SET expires_at = 0 WHERE id = '{job.id}'")
        while len(await jobs.list()) > 1:
            await asyncio.sleep(0.1)
        assert on_disk() == []
        assert [job.id for job in await jobs.list(search="w3")] == [neighbour.id]
        await jobs.delete(neighbour)
        assert [(await finish(server)).id] == [job.id for job in await jobs.list(search="w3")]
