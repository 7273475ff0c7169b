"""Deepgram's Flux, over the tone model. Its words end no sentence, so a turn lasts through long pauses."""

import asyncio
import json
import random
from dataclasses import replace

import pytest
from websockets.exceptions import InvalidStatus

from tests.fakes import random_script, words_of
from tests.gateway.dialects.tools import CLOSE, RAW, dial, fail_on, record_rows, send, tones, wav
from tests.wire import chunks, of_type, read_until
from tutti_server.batcher.records import Transcript

FORCE = {"type": "ForceEndTurn"}


async def flux(server, *messages, **query):
    async with dial(server, "/v2/listen", **query) as socket:
        await send(socket, *messages, CLOSE)
        return await read_until(socket)


def steps(messages):
    return [(m["event"], m["transcript"]) for m in of_type(messages, "TurnInfo") if m["event"] != "Update"]


def ends(messages):
    return [message for message in of_type(messages, "TurnInfo") if message["event"] == "EndOfTurn"]


async def read_until_event(socket, event):
    messages = await read_until(socket, "TurnInfo")
    return messages if messages[-1]["event"] == event else messages + await read_until_event(socket, event)


async def test_a_turn_holds_its_pauses_and_says_what_ended_it(fake):
    audio = tones(0.5, 1, 0.7, 2, 3.0, 3)
    messages = await flux(fake, audio, FORCE, FORCE, tones(4), eot_threshold=1, eot_timeout_ms=1500, **RAW)
    assert messages[0]["type"] == "Connected"
    assert [message["sequence_id"] for message in messages] == list(range(len(messages)))
    assert [(end["turn_index"], end["transcript"], end["trigger"]) for end in ends(messages)] == [
        (0, "w1 w2", "timeout"),
        (1, "w3", "manual"),
        (2, "w4", "manual"),
    ]
    first = ends(messages)[0]
    assert [word["start"] for word in first["words"]] == pytest.approx([0.5, 1.58], abs=0.03)
    assert first["audio_window_start"] <= 0.5 and first["audio_window_end"] == pytest.approx(3.32, abs=0.1)


async def test_a_turn_starts_while_the_caller_still_speaks(fake):
    async with dial(fake, "/v2/listen", **RAW) as socket:
        await send(socket, *chunks(tones(1, 2, 3), 3200))
        start = (await read_until(socket, "TurnInfo"))[-1]
    assert start["event"] == "StartOfTurn" and start["transcript"].startswith("w1")
    assert [word["word"] for word in start["words"]] == start["transcript"].split()


async def test_an_eager_end_comes_at_each_pause_and_is_taken_back_when_words_follow(fake):
    async with dial(fake, "/v2/listen", eager_eot_threshold=0.5, **RAW) as socket:
        await send(socket, tones(1, 0.5))
        messages = await read_until_event(socket, "EagerEndOfTurn")
        await send(socket, tones(2, 3.0))
        messages += await read_until_event(socket, "EndOfTurn")
    assert [event for event, _ in steps(messages)] == [
        "StartOfTurn",
        "EagerEndOfTurn",
        "TurnResumed",
        "EagerEndOfTurn",
        "EndOfTurn",
    ]
    assert [text for event, text in steps(messages) if "End" in event] == ["w1", "w1 w2", "w1 w2"]


async def test_an_eager_end_comes_at_the_pause_of_its_own_threshold(fake):
    hear = fake.model._hear
    fake.model._hear = lambda audio: Transcript.of([replace(w, word=f"{w.word}?") for w in hear(audio).words])
    async with dial(fake, "/v2/listen", eager_eot_threshold=0.3, eot_threshold=0.9, **RAW) as socket:
        await send(socket, tones(1, 0.25))
        messages = await read_until_event(socket, "EagerEndOfTurn")
        await send(socket, tones(0.5, 2, 3.0))
        messages += await read_until_event(socket, "EndOfTurn")
    events = ["StartOfTurn", "EagerEndOfTurn", "TurnResumed", "EagerEndOfTurn", "EndOfTurn"]
    assert [event for event, _ in steps(messages)] == events
    [end] = ends(messages)
    assert (end["transcript"], end["trigger"]) == ("w1? w2?", "model")
    assert end["audio_window_end"] - end["words"][-1]["end"] == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize(
    ("query", "wait_s", "trigger"),
    [
        ({"eot_threshold": 1}, 5, "timeout"),
        ({"eot_threshold": 1, "eot_timeout_ms": 500}, 0.5, "timeout"),
        ({"eot_threshold": 1, "eot_timeout_ms": 60_000, "eager_eot_threshold": 0.5}, 60, "timeout"),
        ({}, 1.5, "model"),
    ],
)
async def test_only_the_timeout_ends_a_manual_turn_and_its_default_slows_no_other(
    fake, query, wait_s, trigger
):
    [end] = ends(await flux(fake, tones(1, wait_s + 1.0), **query, **RAW))
    assert end["trigger"] == trigger
    assert end["audio_window_end"] - end["words"][-1]["end"] == pytest.approx(wait_s, abs=0.05)


@pytest.mark.parametrize("seed", range(4))
async def test_any_call_follows_the_state_machine_and_keeps_each_word_once(fake, seed):
    rng, messages, wanted = random.Random(seed), [], []
    for _ in range(6):
        script = [*random_script(rng, rng.randint(0, 3)), rng.choice([0.1, 2.5])]
        wanted += words_of(script)
        configure = {"type": "Configure", "thresholds": {"eot_timeout_ms": rng.choice([500, 2000])}}
        messages += [*chunks(tones(*script), rng.choice([2561, 10**6])), rng.choice([FORCE, configure])]
    heard = await flux(fake, *messages, eager_eot_threshold=0.4, **RAW)
    follows = {
        "EndOfTurn": {"StartOfTurn"},
        "EagerEndOfTurn": {"TurnResumed", "EndOfTurn"},
        "StartOfTurn": {"EagerEndOfTurn", "EndOfTurn"},
        "TurnResumed": {"EagerEndOfTurn", "EndOfTurn"},
    }
    last, last_text = "EndOfTurn", ""
    for event, text in steps(heard):
        assert event in follows[last] and text
        assert text == last_text or (last, event) != ("EagerEndOfTurn", "EndOfTurn")
        last, last_text = event, text
    assert " ".join(end["transcript"] for end in ends(heard)).split() == wanted
    assert [end["turn_index"] for end in ends(heard)] == list(range(len(ends(heard))))


async def test_each_configure_is_answered_in_order_and_a_bad_one_changes_nothing(fake):
    rows = record_rows(fake)
    good = {"keyterms": ["oboe"], "language_hints": ["fr"], "thresholds": {"eot_timeout_ms": 60_000}}
    asked = [good, {"keyterms": ["viola"], "language_hints": ["ja"]}, {"thresholds": {"eot_threshold": 0.8}}]
    configures = [{"type": "Configure"} | each for each in asked]
    query = {"model": "flux-general-multi", "keyterm": "flute"}
    messages = await flux(fake, tones(1), FORCE, *configures, tones(2), **query, **RAW)
    first, failure, last = (message for message in messages if message["type"].startswith("Configure"))
    assert (first["type"], first["keyterms"], first["language_hints"]) == (
        "ConfigureSuccess",
        ["oboe"],
        ["fr"],
    )
    assert failure["type"] == "ConfigureFailure" and "'ja'" in failure["description"]
    assert (last["keyterms"], last["thresholds"]) == (
        ["oboe"],
        {"eot_threshold": 0.8, "eot_timeout_ms": 60_000},
    )
    assert [row.hints for row in (rows[0], rows[-1])] == [("flute",), ("oboe",)]
    assert [end.get("languages_hinted") for end in ends(messages)] == [None, ["fr"]]


async def test_the_english_model_is_held_to_english_and_takes_a_container(fake):
    rows = record_rows(fake)
    messages = await flux(fake, wav(tones(1, 2, rate=44_100), 44_100), model="flux-general-en")
    assert [end["transcript"] for end in ends(messages)] == ["w1 w2"]
    assert {row.language for row in rows} == {"en"}


async def test_a_turn_whose_only_segment_fails_still_ends_and_the_call_goes_on(fake):
    async with dial(fake, "/v2/listen", **RAW) as socket:
        await send(socket, *chunks(tones(1, 1, 1), 3200))
        await read_until(socket, "TurnInfo")
        fail_on(fake, "w2")
        await send(socket, tones(2), FORCE, "{", tones(*range(10, 24)), CLOSE)
        messages = await read_until(socket)
    assert {m["code"] for m in of_type(messages, "Warning")} == {"MODEL_ERROR", "UNPARSABLE_CLIENT_MESSAGE"}
    assert [end["transcript"] for end in ends(messages)] == ["", " ".join(words_of(range(10, 24)))]


async def test_a_draining_server_ends_the_turn_and_closes_with_no_error_message(fake):
    async with dial(fake, "/v2/listen", **RAW) as socket:
        await send(socket, *chunks(tones(1, 2, 3), 3200))
        await read_until(socket, "TurnInfo")
        draining = asyncio.create_task(fake.service.drain())
        await send(socket, tones(3.0))
        messages = await read_until(socket)
        await draining
    assert (messages[-1]["event"], messages[-1]["transcript"]) == ("EndOfTurn", "w1 w2 w3")
    assert socket.close_code == 1012


@pytest.mark.parametrize(
    "wrong", [{"eot_threshold": 7}, {"eot_timeout_ms": "soon"}, {"diarize": "true"}, {"redact": "pii"}]
)
async def test_what_cannot_be_honoured_is_refused_by_name(fake, wrong):
    with pytest.raises(InvalidStatus) as caught:
        await dial(fake, "/v2/listen", **RAW, **wrong)
    [name] = wrong
    assert caught.value.response.status_code == 400
    assert name in json.loads(caught.value.response.body)["err_msg"]
