"""The native protocol over real sockets: endings, bad input and resume."""

import asyncio
import json
from contextlib import suppress

import pytest
from websockets.asyncio.client import connect
from websockets.exceptions import ConnectionClosed

from tests.fakes import pcm, say, words_of
from tests.servers import local_server, until
from tests.wire import END, FINALIZE, chunks, dial, exchange, of_type, read_until, text_of
from tutti_server.gateway.settings import Limits

SPEECH = pcm(say([1, 2, 3, 1.0]))


async def test_a_session_runs_from_ready_to_done_and_a_normal_close():
    async with local_server() as server, dial(server, partial_ms=200, hint=["a", "b"]) as socket:
        events = []
        for message in chunks(SPEECH, 16_000):
            await socket.send(message)
            events += await read_until(socket, "partial") if len(events) < 3 else []
        await socket.send(END)
        events += await read_until(socket)
    ready, kinds = events[0], [event["type"] for event in events if event["type"] not in ("ack", "partial")]
    assert kinds == ["ready", "speech_start", "speech_end", "final", "done"]
    assert (ready["model"], ready["partial_ms"], ready["hint"]) == ("tones", 200, ["a", "b"])
    assert [word["word"] for word in of_type(events, "final")[0]["words"]] == ["w1", "w2", "w3"]
    assert (of_type(events, "ack")[-1]["bytes"], socket.close_code) == (len(SPEECH), 1000)


async def test_a_muted_microphone_gets_its_final_after_the_stall():
    async with local_server() as server, dial(server, stall_ms=500) as socket:
        await socket.send(pcm(say([5])))
        final = (await read_until(socket, "final"))[-1]
    assert (final["text"], final["reason"]) == ("w5", "stall")


async def test_finalize_takes_effect_in_order_with_the_audio():
    messages = [FINALIZE, pcm(say([1] * 20)), FINALIZE, FINALIZE, pcm(say([2])), FINALIZE]
    async with local_server() as server:
        events = await exchange(server, messages)
    answers = [event.get("text", "ok")[-2:] for event in events if event["type"] in ("final", "finalized")]
    assert answers == ["ok", "w1", "ok", "ok", "w2", "ok"]


async def test_a_file_at_full_speed_gets_every_final_before_the_close():
    script = [item for word in range(300) for item in (word % 80, 0.6)]
    async with local_server(workers=3) as server:
        events = await exchange(server, chunks(pcm(say(script)), 2**20))
    assert (text_of(events).split(), events[-1]["type"]) == (words_of(script), "done")


async def test_a_bad_option_gets_an_event_that_names_it():
    async with local_server() as server, dial(server, sample_rate=7) as socket:
        [error] = await read_until(socket)
    assert (error["code"], error["fatal"], socket.close_code) == ("bad_option", True, 1008)
    assert error["message"] == "sample_rate 7 is outside 8000-192000"


@pytest.mark.parametrize(
    ("text", "words"),
    [("{oops", "not JSON"), ("[]", "no type"), ('{"type":"stop"}', "'stop'"), ("[" * 10**6, "longer than")],
    ids=["malformed", "no type", "unknown", "huge"],
)
async def test_a_bad_message_is_answered_and_costs_no_word(text, words):
    async with local_server() as server:
        events = await exchange(server, [SPEECH[:9001], text, SPEECH[9001:]])
    [error] = of_type(events, "error")
    assert (error["code"], error["fatal"], text_of(events)) == ("bad_message", False, "w1 w2 w3")
    assert words in error["message"]


async def test_audio_after_end_is_answered_once_and_costs_no_word():
    async with local_server() as server, dial(server) as socket:
        server.model.gate.clear()
        for message in (SPEECH, END, SPEECH, SPEECH):
            await socket.send(message)
        events = await read_until(socket, "error")
        server.model.gate.set()
        events += await read_until(socket)
    assert [error["code"] for error in of_type(events, "error")] == ["after_end"]
    assert (text_of(events), events[-1]["type"]) == ("w1 w2 w3", "done")


async def test_a_file_sent_as_pcm_ends_that_session_alone(hello):
    async with local_server() as server, dial(server) as good, dial(server) as bad:
        await good.send(SPEECH[:9000])
        await bad.send(hello.path.read_bytes())
        error = (await read_until(bad))[-1]
        await good.send(SPEECH[9000:])
        assert text_of(await read_until(good, "final")) == "w1 w2 w3"
    assert (error["code"], error["fatal"]) == ("bad_audio", True)
    assert "WAV" in error["message"]


async def test_a_message_past_the_size_limit_closes_with_1009():
    async with local_server(limits=Limits(message_bytes=1000)) as server, dial(server) as socket:
        await socket.send(bytes(1001))
        await read_until(socket)
        await until(lambda: not server.service.holding_slots())
    assert socket.close_code == 1009


async def test_a_flood_of_control_messages_is_stopped_after_the_finals_owed():
    async with local_server(limits=Limits(control_burst=10)) as server, dial(server) as socket:
        await socket.send(SPEECH[:24_000])
        with pytest.raises(ConnectionClosed):
            while True:
                await socket.send(FINALIZE)
                await asyncio.sleep(0)
        events = await read_until(socket)
    assert (text_of(events), events[-1]["code"]) == ("w1 w2", "limit")


async def test_an_idle_session_is_told_why_it_ends():
    async with local_server(limits=Limits(idle_s=0.2)) as server, dial(server) as socket:
        assert (await read_until(socket))[-1]["code"] == "idle"


def resume(server, token, seq):
    return connect(f"{server.url}/v1/stream?resume={token}&seq={seq}", proxy=None)


async def test_a_resumed_session_gets_the_events_that_it_missed_and_says_where_to_go_on():
    async with local_server() as server:
        async with dial(server, resumable=True) as socket:
            await socket.send(SPEECH)
            seen = await read_until(socket, "final")
            socket.transport.abort()
        async with resume(server, seen[0]["resume_token"], 1) as socket:
            ready = json.loads(await socket.recv())
            await socket.send(SPEECH)
            await socket.send(END)
            events = await read_until(socket)
    assert (ready["session"], ready["received_bytes"]) == (seen[0]["session"], len(SPEECH))
    assert [event["seq"] for event in events if "seq" in event] == list(range(2, 8))
    assert of_type(events, "final")[0] == seen[-1]


async def test_a_resume_takes_the_session_from_a_connection_that_only_seems_alive():
    async with local_server() as server, dial(server, resumable=True) as old:
        token = json.loads(await old.recv())["resume_token"]
        async with resume(server, token, 0) as new:
            await new.send(SPEECH)
            assert text_of(await read_until(new, "final")) == "w1 w2 w3"
            assert await read_until(old) == []


async def test_a_resume_after_the_last_event_is_closed_and_holds_no_slot():
    async with local_server() as server:
        events = await exchange(server, [SPEECH], resumable=True)
        token, last = events[0]["resume_token"], events[-1]["seq"]
        async with asyncio.timeout(30), resume(server, token, last) as socket:
            [error] = await read_until(socket)
        assert (error["code"], "has ended" in error["message"]) == ("resume_failed", True)
        assert not server.service.holding_slots()
        async with resume(server, token, last - 1) as socket:
            assert (await read_until(socket))[-1] == events[-1]


async def test_a_resume_with_a_seq_that_was_never_sent_leaves_the_session_unharmed():
    async with local_server() as server, dial(server, resumable=True) as owner:
        token = json.loads(await owner.recv())["resume_token"]
        async with resume(server, token, 99) as socket:
            assert [event["code"] for event in await read_until(socket)] == ["resume_failed"]
        await owner.send(SPEECH)
        assert text_of(await read_until(owner, "final")) == "w1 w2 w3"


async def test_of_five_resumes_at_once_one_wins_and_the_rest_are_closed():
    async def speak(socket):
        with suppress(ConnectionClosed):
            await socket.send(SPEECH)
            await socket.send(END)
        return await read_until(socket)

    async with local_server() as server, dial(server, resumable=True) as old:
        token = json.loads(await old.recv())["resume_token"]
        sockets = await asyncio.gather(*(resume(server, token, 0) for _ in range(5)))
        await until(lambda: sum(socket.close_code is not None for socket in sockets) == 4)
        results = await asyncio.gather(*map(speak, sockets))
    assert sorted(map(text_of, results)) == ["", "", "", "", "w1 w2 w3"]


async def test_a_resume_tells_the_options_that_configure_has_set():
    async with local_server() as server, dial(server, resumable=True) as old:
        await old.send('{"type":"configure","language":"fr"}')
        events = await read_until(old, "configured")
        async with resume(server, events[0]["resume_token"], events[-1]["seq"]) as socket:
            ready = json.loads(await socket.recv())
    assert (ready["language"], ready["received_controls"]) == ("fr", 1)


async def test_the_most_hints_fit_a_configure_however_they_are_escaped_but_not_many_times_a_second():
    hints = [f"{number:03}" + "\U00020000" * 97 for number in range(200)]
    message = json.dumps({"type": "configure", "hint": hints})
    async with (
        local_server(limits=Limits(control_burst=50, controls_per_s=1)) as server,
        dial(server) as socket,
    ):
        await socket.send(message)
        assert (await read_until(socket, "configured"))[-1]["hint"] == hints
        await socket.send(message)
        assert (await read_until(socket))[-1]["code"] == "limit"


async def test_a_configure_nested_to_any_depth_is_refused_and_the_session_goes_on():
    messages = [f'{{"type":"configure","hint":{"[" * depth}{"]" * depth}}}' for depth in range(900, 1000)]
    async with local_server() as server:
        events = await exchange(server, [*messages, SPEECH])
    assert {error["code"] for error in of_type(events, "error")} <= {"bad_option", "bad_message"}
    assert (len(of_type(events, "error")), text_of(events)) == (100, "w1 w2 w3")


async def test_a_track_is_refused_by_name_for_pcm():
    async with local_server() as server, dial(server, track=1) as socket:
        [error] = await read_until(socket)
    assert (error["code"], error["message"].split()[0]) == ("bad_option", "track")


async def test_a_guessed_token_resumes_nothing_and_harms_no_one():
    async with local_server() as server, dial(server, resumable=True) as owner:
        session = json.loads(await owner.recv())["session"]
        async with resume(server, f"{session}.guess", 0) as thief:
            assert [event["code"] for event in await read_until(thief)] == ["resume_failed"]
        await owner.send(SPEECH)
        assert text_of(await read_until(owner, "final")) == "w1 w2 w3"


async def test_a_dropped_session_holds_its_slot_for_the_grace_period_and_no_longer():
    async with local_server(limits=Limits(resume_s=0.3)) as server:
        async with dial(server, resumable=True) as socket:
            token = json.loads(await socket.recv())["resume_token"]
            socket.transport.abort()
        await until(lambda: [stream.attached for stream in server.service.holding_slots()] == [False])
        await until(lambda: not server.service.holding_slots())
        async with resume(server, token, 0) as socket:
            assert (await read_until(socket))[-1]["code"] == "resume_failed"


@pytest.mark.parametrize("resumable", [False, True])
async def test_a_muted_client_gets_its_stall_final_even_if_it_sends_empty_messages(resumable):
    async with local_server() as server, dial(server, resumable=resumable, stall_ms=500) as socket:
        await socket.send(pcm(say([1])))
        reading = asyncio.create_task(read_until(socket, "final"))
        async with asyncio.timeout(20):
            while not reading.done():
                await socket.send(b"")
                await asyncio.sleep(0.1)
    assert (text_of(await reading), (await reading)[-1]["reason"]) == ("w1", "stall")


async def test_a_connection_that_dies_in_silence_inside_a_word_does_not_cut_it():
    before, after = chunks(pcm(say([1, 2, 3])), 16_000)[0], pcm(say([1, 2, 3]))[16_000:]
    async with local_server() as server:
        dead = await dial(server, resumable=True, stall_ms=1000)
        [ready] = await read_until(dead, "ready")
        dead.transport.pause_reading()
        await dead.send(before)
        await asyncio.sleep(2.2)
        events = await exchange(server, [after], resume=ready["resume_token"], seq=0)
        dead.transport.abort()
    assert [final["text"] for final in of_type(events, "final")] == ["w1 w2 w3"]
