"""Raw Opus packets, natively, through the clients and on Deepgram's routes."""

import asyncio
import io
from itertools import accumulate

import av
import pytest
from websockets.frames import Frame, Opcode

import tutti
from tests import wire
from tests.client.tools import collect, only, proxy_to, stereo
from tests.fakes import say
from tests.gateway.dialects.test_flux import FORCE, ends, flux
from tests.gateway.dialects.tools import best, dial, finals, listen, send, transcripts
from tests.gateway.jobs.media import frame_of, opus_packets
from tests.servers import until
from tests.wire import chunks, exchange, of_type, read_until, text_of

OPUS = {"encoding": "opus", "sample_rate": 48_000}
#: What Discord sends for 20 ms of silence.
SILENCE = b"\xf8\xff\xfe"


def contained(audio, format):
    file = io.BytesIO()
    with av.open(file, "w", format) as container:
        track = container.add_stream("libopus", rate=48_000, layout="mono")
        container.mux([*track.encode(frame_of(audio, 48_000)), *track.encode()])
    return file.getvalue()


def timed(final):
    return [(word["word"], pytest.approx(word["start"], abs=0.03)) for word in final["words"]]


@pytest.mark.parametrize(("rate", "frame_ms"), [(48_000, 20), (48_000, 2.5), (16_000, 60), (8000, 120)])
async def test_packets_of_any_rate_and_length_give_their_words_at_the_right_times(fake, rate, frame_ms):
    sent = [SILENCE] * 100 + opus_packets(say([0.5, 1, 1.0, 2], rate), rate, frame_ms)
    events = await exchange(fake, sent, encoding="opus")
    assert [timed(final) for final in of_type(events, "final")] == [[("w1", 2.5)], [("w2", 3.88)]]
    acks, packet_ends = [ack["bytes"] for ack in of_type(events, "ack")], list(accumulate(map(len, sent)))
    assert set(acks) <= set(packet_ends) and acks[-1] == packet_ends[-1]


async def test_stereo_packets_are_mixed_or_split_whatever_channels_says(fake):
    sent = opus_packets(stereo(say([1, 1.5], 48_000), say([1.0, 2], 48_000)))
    for channels in (1, 2):
        assert text_of(await exchange(fake, sent, encoding="opus", channels=channels)) == "w1 w2"
    split = of_type(await exchange(fake, sent, encoding="opus", channels=2, split_channels=True), "final")
    assert {final["channel"]: timed(final) for final in split} == {0: [("w1", 0)], 1: [("w2", 1.0)]}
    assert text_of(await exchange(fake, opus_packets(say([3], 48_000)), encoding="opus", channels=2)) == "w3"


async def test_packets_that_arrive_together_and_wait_for_the_model_stay_apart(fake):
    sent = opus_packets(say([1, 2, 3, 0.6] * 50, 8000), 8000, 60)
    fake.model.gate.clear()
    async with wire.dial(fake, encoding="opus") as socket:
        socket.transport.write(b"".join(Frame(Opcode.BINARY, each).serialize(mask=True) for each in sent))
        await socket.send(b"\x03")
        [stream] = fake.service.holding_slots()
        await until(lambda: stream.received_bytes > sum(map(len, sent)))
        assert stream.pump.inbox.waiting_bytes
        fake.model.gate.set()
        events = await read_until(socket)
    assert text_of(events).split() == ["w1", "w2", "w3"] * 50 and events[-1]["code"] == "bad_audio"


@pytest.mark.parametrize("bad", [b"\x03", b"\xf9\xff", bytes(3200)], ids=["no count", "odd size", "PCM"])
async def test_a_bad_packet_is_named_at_once_after_the_words_before_it(fake, bad):
    sent = opus_packets(say([1, 2], 48_000))
    async with wire.dial(fake, encoding="opus") as socket:
        await send(socket, *sent, bad)
        events = await read_until(socket)
    assert text_of(events) == "w1 w2"
    assert (events[-1]["code"], socket.close_code) == ("bad_audio", 1008)
    assert f"message {len(sent) + 1} is not an Opus packet" in events[-1]["message"]


async def test_a_container_is_refused_natively_and_taken_on_deepgrams_routes(fake):
    ogg, webm = (contained(say([1, 2], 48_000), format) for format in ("ogg", "webm"))
    assert "encoding=container" in (await exchange(fake, [ogg], encoding="opus"))[-1]["message"]
    assert transcripts(await listen(fake, *chunks(ogg, 500), **OPUS)) == ["w1 w2"]
    assert transcripts(await listen(fake, webm[:1], webm[1:], encoding="opus")) == ["w1 w2"]
    assert [end["transcript"] for end in ends(await flux(fake, FORCE, webm, **OPUS))] == ["w1 w2"]


async def test_deepgram_takes_packets_and_tells_their_times(fake):
    sent = opus_packets(stereo(say([0.5, 1, 3.0], 48_000), say([1.0, 2], 48_000)))
    messages = await listen(fake, *sent, channels=2, multichannel="true", utterance_end_ms=1000, **OPUS)
    heard = {final["channel_index"][0]: timed(best(final)) for final in finals(messages)}
    assert heard == {0: [("w1", 0.5)], 1: [("w2", 1.0)]}
    assert len(of_type(messages, "UtteranceEnd")) == 2
    assert messages[-1]["duration"] == pytest.approx(0.02 * len(sent))


async def test_flux_takes_packets_and_reports_a_bad_one(fake):
    first, second = opus_packets(say([1, 3.0, 2], 48_000)), opus_packets(say([3], 48_000))
    messages = await flux(fake, *first, FORCE, *second, **OPUS)
    turns = [(end["transcript"], end["trigger"]) for end in ends(messages)]
    assert turns == [("w1", "model"), ("w2", "manual"), ("w3", "manual")]
    async with dial(fake, "/v2/listen", **OPUS) as socket:
        await socket.send(bytes(3200))
        assert (await read_until(socket))[-1]["code"] == "BAD_AUDIO"


async def test_the_client_resumes_at_a_packet_with_the_finals_of_an_unbroken_run(fake, monkeypatch):
    monkeypatch.setattr(tutti.client, "_FIRST_BACKOFF_S", 0.001)
    sent = opus_packets(say([1, 2, 0.7] * 12, 48_000))
    unbroken = [final async for final in tutti.transcribe(sent, fake.url, encoding="opus")]
    async with proxy_to(fake) as proxy, tutti.connect(proxy.url, encoding="opus") as session:
        reading = asyncio.create_task(collect(session))
        for index, packet in enumerate(sent):
            await session.send(packet)
            if index % 200 == 50:
                await until(lambda: proxy.writers)
                proxy.cut_all()
        await session.end()
        events = await reading
    assert session.resumes and only(events, tutti.Final) == unbroken
    assert [final.text for final in unbroken] == ["w1 w2"] * 12


async def test_the_client_refuses_to_cut_a_file_into_packets(fake):
    with pytest.raises(tutti.OptionError, match="encoding opus"):
        await anext(tutti.stream(io.BytesIO(b"OggS"), fake.url, encoding="opus"))


async def test_real_speech_in_packets_gives_the_words_and_times_of_its_pcm(server, clip):
    plain = await exchange(server, [clip.pcm], partial_ms=0)
    events = await exchange(server, opus_packets(clip.audio, 16_000, application="voip"), encoding="opus")
    assert wire.wer(text_of(plain), text_of(events)) <= 10
    last, wanted = (of_type(each, "final")[-1]["words"][-1]["start"] for each in (events, plain))
    assert last == pytest.approx(wanted, abs=0.1)
