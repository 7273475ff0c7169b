"""The six guarantees of docs/architecture.md, over random chunks, arrivals, workers and disconnects."""

import asyncio
import time
from functools import cache
from random import Random

import pytest

from tests.fakes import ToneModel, pcm, random_script, say, words_of
from tests.servers import local_server, until
from tests.simulation import Alone, World
from tests.stream_simulation import LIMITS, MAX_SEGMENT_S, Gateway
from tests.wire import chunks, dial, exchange, of_type, read_until, text_of
from tutti.events import Done, Error, Final, Partial, SpeechEnd, SpeechStart
from tutti_server.gateway.streams.inbox import Control
from tutti_server.session.options import Options
from tutti_server.session.vad import silero
from tutti_server.session.vad.detectors import SileroVad

SEEDS = range(60)
world = cache(World)
GATEWAY_SEEDS = range(16)
gateway = cache(Gateway)


def check_order(caller):
    assert [answer.segment for answer in caller.answers] == list(range(len(caller.answers)))
    answered = -1
    for event in caller.events:
        if isinstance(event, Final | Error):
            answered = event.segment
        elif isinstance(event, Partial):
            assert event.segment > answered


@pytest.mark.parametrize("failure_rate", [0, 0.3])
def test_finals_arrive_once_each_in_order_and_no_partial_follows_its_final(failure_rate):
    for seed in SEEDS:
        for caller in world(seed, failure_rate).callers.values():
            check_order(caller)


def test_the_seeds_do_finish_a_sources_segments_out_of_order():
    assert sum(world(seed, 0).overtakes for seed in SEEDS) > 20


def test_a_result_reaches_only_the_source_that_asked_and_no_one_once_it_has_left():
    leavers = 0
    for seed in SEEDS:
        for caller in world(seed, 0).callers.values():
            heard = [word for final in caller.answers for word in final.text.split()]
            spoken = words_of(caller.script)
            if caller.left_at is None:
                assert heard == spoken, seed
            else:
                leavers += 1
                assert (heard, len(caller.events)) == (spoken[: len(heard)], caller.left_at), seed
    assert leavers > 10


def test_finals_and_times_depend_on_neither_neighbours_nor_chunking_nor_partials():
    shared = 0
    for seed in SEEDS:
        shared += any(len({e.request.source for e in batch.entries}) > 1 for batch in world(seed, 0).batches)
        for caller in world(seed, 0).callers.values():
            alone = Alone(**caller.options | {"partial_ms": 0}).feed(caller.data).end().of(Final)
            assert caller.answers == (alone if caller.left_at is None else alone[: len(caller.answers)]), seed
    assert shared > 20


def test_accepted_audio_ends_in_a_final_or_in_an_error_that_names_its_segment():
    errors = 0
    for seed in SEEDS:
        for caller in world(seed, 0.3).callers.values():
            if caller.left_at is None:
                opened = [event.segment for event in caller.events if isinstance(event, SpeechStart)]
                assert [answer.segment for answer in caller.answers] == opened, seed
                assert caller.events[-1] == Done(), seed
                errors += sum(isinstance(answer, Error) for answer in caller.answers)
    assert errors > 10


def test_batches_and_waiting_partials_are_bounded_and_nothing_is_left_behind():
    for seed in SEEDS:
        run = world(seed, 0.3)
        assert run.most_partials_waiting <= 1
        assert not any(run.scheduler.queues.values())
        budget_s = run.policy.budget_s or run.scheduler.costs[0].budget_s
        for batch in run.batches:
            assert len(batch.entries) <= run.policy.max_rows
            assert len(batch.entries) == 1 or batch.cost_s <= 3 * budget_s


def test_through_the_inbox_and_any_number_of_resumes_a_client_gets_what_a_bare_session_gives():
    for seed in GATEWAY_SEEDS:
        for client in gateway(seed).clients:
            assert client.seqs == list(range(1, len(client.seqs) + 1)), seed
            assert client.answers() == client.answers_alone(), seed
    assert sum(client.resumes for seed in GATEWAY_SEEDS for client in gateway(seed).clients) > 30
    assert sum(gateway(seed).loop.disk_calls for seed in GATEWAY_SEEDS) > 50


def test_only_a_client_that_ignores_its_acks_is_stopped():
    clients = [client for seed in GATEWAY_SEEDS for client in gateway(seed).clients]
    stopped = [client for client in clients if client.events[-1] != Done()]
    assert {(client.heeds_acks, client.events[-1].code) for client in stopped} == {(False, "limit")}
    for client in set(clients) - set(stopped):
        assert client.acked_bytes == sum(len(each) for each in client.messages if isinstance(each, bytes))


def test_a_streams_queues_reach_their_bounds_and_keep_to_them_and_nothing_is_left_behind():
    runs = [gateway(seed) for seed in GATEWAY_SEEDS]
    most = {name: max(run.most[name] for run in runs) for name in runs[0].most}
    windows_bytes = max(len(run.clients) for run in runs) * LIMITS.message_bytes
    assert LIMITS.message_bytes < most["waiting_bytes"] <= LIMITS.audio_waiting_bytes
    assert most["total_bytes"] <= LIMITS.audio_waiting_total_bytes + windows_bytes
    # The last second that is taken can close a whole segment, and `end` one more.
    assert LIMITS.audio_queued_s <= most["queued_s"] <= LIMITS.audio_queued_s + MAX_SEGMENT_S + 1
    # The answers that the batcher owes still join a full outbox.
    assert LIMITS.events_unread <= most["unread"] <= 2 * LIMITS.events_unread
    assert most["history"] == LIMITS.resume_events
    for run in runs:
        assert (run.left_open, run.service.admission.waiting_audio.total) == ([], 0)
        assert not any(run.service.batcher.scheduler.queues.values())


@pytest.mark.parametrize("seed", range(4))
async def test_they_hold_over_real_sockets_and_threads(seed):
    random, model = Random(seed), ToneModel()
    model.hook = lambda rows: time.sleep(random.choice([0, 0.002, 0.03]))

    async def call(server, script, size, leaves):
        data = pcm(say(script))
        if not leaves:
            events = await exchange(server, chunks(data, size), partial_ms=200)
            alone = Alone().feed(data).end().of(Final)
            finals = [(final["segment"], final["start"], final["end"]) for final in of_type(events, "final")]
            assert finals == [(final.segment, final.start, final.end) for final in alone]
            assert (text_of(events).split(), events[-1]["type"]) == (words_of(script), "done")
            return
        async with dial(server) as socket:
            await socket.send(data)
            await read_until(socket, "speech_end")
            socket.transport.abort()

    async with local_server(model, workers=seed + 1, batch_rows=random.choice([2, 256])) as server:
        scripts = [[*random_script(random, 5), 1.0] for _ in range(12)]
        await asyncio.gather(
            *(
                call(server, each, random.choice([641, 3200, 320_000]), random.random() < 0.3)
                for each in scripts
            )
        )
        await until(lambda: not server.service.holding_slots())
        assert not any(rank["length"] for rank in (await server.status())["queue"].values())


async def test_streams_that_share_a_call_of_vad_are_cut_as_each_is_alone(samples, monkeypatch):
    random, sizes, judge = Random(1), [], silero.judge
    monkeypatch.setattr(
        silero, "judge", lambda streams, audio: sizes.append(len(audio)) or judge(streams, audio)
    )

    async def call(service, data):
        options = {"sample_rate": random.choice([16_000, 22_050]), "endpoint_ms": 200, "partial_ms": 0}
        stream, alone = service.open(Options(**options), ""), Alone(vad=SileroVad, **options)
        stream.attach(lambda: None)
        for part in chunks(data, 60_000):
            for message in chunks(part, random.choice([333, 3200, 9999])):
                stream.write(message)
                for _ in range(random.randint(0, 2)):
                    await asyncio.sleep(0)
            stream.control(Control.FINALIZE)
            alone.feed(part).route(alone.session.finalize())
        stream.control(Control.END)
        events = []
        while Done() not in events[-1:]:
            events.append((await stream.read()).event)
        service.leave(stream)
        for kind in (SpeechStart | SpeechEnd, Final):
            assert [event for event in events if isinstance(event, kind)] == alone.end().of(kind) != []

    async with local_server(vad="silero") as server:
        await asyncio.gather(*(call(server.service, clip.pcm[:150_000]) for clip in samples * 3))
    assert not silero.library() or max(sizes) > 4


async def test_they_hold_for_real_speech_and_the_real_model(server, samples):
    """In 10 ms, odd-byte and 10 s messages."""
    clips = samples[:4]
    alone = [of_type(await exchange(server, [clip.pcm], partial_ms=0), "final") for clip in clips]
    before = (await server.status())["batches"]["multi_session"]
    calls = [(index, size) for index in range(len(clips)) for size in (320, 4001, 320_000)]
    together = await asyncio.gather(*(exchange(server, chunks(clips[i].pcm, size)) for i, size in calls))
    assert all(final["text"] for finals in alone for final in finals)
    assert [of_type(events, "final") for events in together] == [alone[index] for index, _ in calls]
    assert (await server.status())["batches"]["multi_session"] > before
