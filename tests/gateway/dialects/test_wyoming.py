import asyncio
import random
import socket
from contextlib import asynccontextmanager

import numpy as np
import pytest
from wyoming.asr import Transcribe, Transcript
from wyoming.audio import AudioChunk, AudioStart, AudioStop
from wyoming.client import AsyncTcpClient
from wyoming.error import Error
from wyoming.info import Describe, Info
from wyoming.ping import Ping, Pong

from tests.fakes import pcm, say
from tests.gateway.dialects.tools import RAW, dial, fail_on, listen, record_rows, tones, transcripts, wav
from tests.servers import local_server, until
from tests.wire import chunks, exchange, text_of, wer
from tutti_server.gateway.dialects.wyoming import server as wyoming_server
from tutti_server.gateway.dialects.wyoming.frames import read_frame
from tutti_server.gateway.server import runner
from tutti_server.gateway.settings import WYOMING_JSON_BYTES, Limits, StartError


@pytest.fixture
def serve(caplog):
    @asynccontextmanager
    async def start(**settings):
        async with local_server(wyoming_port=0, **settings) as server:
            [port] = [record.port for record in caplog.records if record.message.startswith("Wyoming has no")]
            server.connect = lambda: AsyncTcpClient("127.0.0.1", port)
            yield server
        assert not [record for record in caplog.records if record.message == "Wyoming connection failed"]

    return start


async def transcribe(client, audio, *, rate=16_000, width=2, channels=1, **request):
    """As Home Assistant does it: all the audio, and only then the first answer."""
    await client.write_event(Transcribe(**request).event())
    await client.write_event(AudioStart(rate, width, channels).event())
    for chunk in chunks(audio, 2048):
        await client.write_event(AudioChunk(rate, width, channels, chunk).event())
    await client.write_event(AudioStop().event())
    event = await client.read_event()
    return (Error if Error.is_type(event.type) else Transcript).from_event(event)


async def test_home_assistant_gets_the_native_words_from_the_real_model(serve, model, clip):
    async with serve(model=model, vad="silero") as server, server.connect() as client:
        await client.write_event(Describe().event())
        [program] = Info.from_event(await client.read_event()).asr
        transcript = await transcribe(client, clip.pcm, language="en")
        assert transcript.text == text_of(await exchange(server, [clip.pcm], language="en", partial_ms=0))
    assert wer(clip.text, transcript.text) < 20
    assert program.installed and program.models[0].installed and "en" in program.models[0].languages


async def test_the_port_is_closed_unless_it_is_asked_for(monkeypatch):
    monkeypatch.setattr(runner, "bind", lambda *_: pytest.fail("a port was opened"))
    async with local_server() as server:
        assert server.service.state == "ready"


async def test_a_port_in_use_stops_the_start():
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(StartError, match="in use"):
        async with local_server(wyoming_port=taken.getsockname()[1]):
            pass


async def test_the_first_transcript_holds_the_whole_utterance(serve):
    async with serve() as server, server.connect() as client:
        rows = record_rows(server)
        request = {"language": "fr-CA", "transcript_names": ["Salon"], "transcript_terms": ["lampe"]}
        transcript = await transcribe(client, tones(1, 2, 2.0, 3, 2.0, 4), **request)
        assert (transcript.text, transcript.language) == ("w1 w2 w3 w4", "fr")
        assert {(row.language, row.hints) for row in rows} == {("fr", ("Salon", "lampe"))}
        assert (await transcribe(client, tones(5, rate=22_050), rate=22_050)).text == "w5"
        assert (await transcribe(client, wav(tones(6)))).text == "w6"
        assert (await transcribe(client, b"")).text == ""
        await client.write_event(Ping("there?").event())
        assert Pong.from_event(await client.read_event()).text == "there?"
        assert not server.service.holding_slots()


async def test_channels_in_opposite_phase_are_heard_in_every_dialect(serve):
    stereo = pcm(np.stack([say([1, 2]), -say([1, 2])], axis=1))
    async with serve() as server, server.connect() as client:
        assert (await transcribe(client, stereo, channels=2)).text == "w1 w2"
        assert transcripts(await listen(server, stereo, channels=2, **RAW)) == ["w1 w2"]
        for path in ("/v1/listen", "/v1/audio/transcriptions"):
            assert (
                '"w1 w2"'
                in (await server.request("POST", path, files={"file": wav(stereo, channels=2)})).text
            )


async def test_part_of_a_command_is_never_passed_off_as_the_whole(serve):
    async with serve() as server, server.connect() as client:
        fail_on(server, "w2")
        assert (await transcribe(client, tones(1, 1.0, 2, 20.0))).code == "model_error"
        assert await client.read_event() is None


@pytest.mark.parametrize("wrong", [{"width": 3}, {"rate": 7}, {"language": "ja"}])
async def test_what_cannot_be_honoured_is_an_error(serve, wrong):
    async with serve() as server, server.connect() as client:
        assert (await transcribe(client, tones(1), **wrong)).code == "bad_option"


async def test_wyoming_shares_the_limit_on_sessions(serve):
    async with serve(max_sessions=1) as server:
        async with dial(server, "/v1/listen", **RAW), server.connect() as client:
            assert (await transcribe(client, tones(1, 60.0))).code == "overloaded"
        assert (await server.status())["refusals"] == {"overloaded": 1}


async def test_a_client_that_hangs_up_frees_its_slot(serve):
    async with serve() as server:
        async with server.connect() as client:
            await client.write_event(AudioChunk(16_000, 2, 1, tones(1)).event())
            await until(server.service.holding_slots)
        await until(lambda: not server.service.holding_slots())
        assert (await server.status())["sessions"]["total"] == 1


async def test_connections_are_bounded_in_number_and_in_idle_time(serve, monkeypatch):
    monkeypatch.setattr(wyoming_server, "WYOMING_CONNECTIONS", 1)
    async with (
        serve(limits=Limits(idle_s=0.3)) as server,
        server.connect() as first,
        server.connect() as second,
    ):
        assert Error.from_event(await second.read_event()).code == "overloaded"
        assert Error.from_event(await first.read_event()).code == "idle"


@pytest.mark.parametrize(
    "data",
    [
        b"GET / HTTP/1.1\r\n\r\n",
        b'{"type":"audio-chunk","payload_length":99999999999}\n',
        b'{"type":"describe","data_length":-1}\n',
        b'{"type":"describe","data_length":2}\n[]',
        b"x" * (WYOMING_JSON_BYTES + 10),
    ],
    ids=["http", "huge payload", "negative length", "data not an object", "endless line"],
)
async def test_what_is_not_wyoming_gets_an_error_and_a_close(serve, data):
    async with serve() as server, server.connect() as client:
        client._writer.write(data)
        assert Error.from_event(await client.read_event()).code == "bad_message"
        assert await client.read_event() is None


async def test_mutated_frames_are_read_or_refused():
    rng, outcomes = random.Random(0), set()
    whole = b'{"type":"audio-chunk","data":{"a":1},"data_length":10,"payload_length":4}\n{"rate":8}abcd'
    for _ in range(3000):
        data, reader = bytearray(whole), asyncio.StreamReader()
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(data))
            data[at : at + rng.randint(0, 3)] = rng.choice(
                [b"", b"9", b"-", b".5", b"[", b'"', b"\n", b"\xff"]
            )
        reader.feed_data(data)
        reader.feed_eof()
        try:
            frame = await read_frame(reader, 100)
            assert isinstance(frame.type, str) and isinstance(frame.data, dict) and len(frame.payload) <= 100
            outcomes.add("read")
        except (ValueError, EOFError) as error:
            outcomes.add("cut short" if isinstance(error, EOFError) else "refused")
    assert outcomes == {"read", "cut short", "refused"}


async def test_a_request_to_redact_is_refused(serve):
    async with serve() as server, server.connect() as client:
        answer = await transcribe(client, tones(1, 2), context={"redact": "numbers"})
    assert answer.code == "bad_option" and "redact" in answer.text
