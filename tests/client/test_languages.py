"""Translations and missing words, as the Python client and the commands pass them on."""

import json

import pytest

from tests.client.commands import replay
from tests.client.tools import write_audio
from tests.fakes import LaterModel, ToneModel, say
from tests.servers import local_server
from tutti.events import Final, Ready, TurnEnd
from tutti.ledger import Ledger
from tutti_server.batcher.records import Transcript


def test_a_turn_that_moved_to_another_server_keeps_its_whole_translation():
    audio = {"encoding": "pcm_s16le", "sample_rate": 16_000, "channels": 1, "split_channels": False}
    ledger = Ledger(Ready(session="s", model="m", window_bytes=1 << 20, turns=True, **audio))
    ledger.add_audio(bytes(96_000))
    span = {"start": 0.0, "end": 1.0, "words": ()}
    ledger.take(Final(segment=0, text="Hola,", translation="Hello,", reason="pause", **span))
    ledger.restart()
    ledger.take(Final(segment=0, text="amigo.", translation="friend.", reason="pause", **span))
    moved = ledger.take(TurnEnd(turn=0, text="Hola, amigo.", translation="friend.", time=2.0, **span))
    later = ledger.take(TurnEnd(turn=1, text="Adiós.", translation="Goodbye.", time=3.0, **span))
    assert (moved.translation, later.translation) == ("Hello, friend.", "Goodbye.")


@pytest.mark.slow
async def test_a_command_names_speech_that_gave_no_words(tmp_path, tones):
    hear = tones.model._hear
    tones.model._hear = lambda audio: Transcript("") if "w3" in hear(audio).text else hear(audio)
    path = write_audio(tmp_path / "a.wav", say([1, 2, 3.0, 3, 3, 3, 3]))
    status, out, err = await replay(tones, str(path), "--language", "en")
    assert (status, out) == (0, "w1 w2\n") and "no words were recognized in the speech from 3." in err


@pytest.mark.slow
async def test_a_command_writes_the_translation_and_its_json_has_both(tmp_path):
    flags = str(write_audio(tmp_path / "a.wav", say([1, 2]))), "--model", "later", "--translate", "en"
    async with local_server(ToneModel(), LaterModel()) as server:
        assert await replay(server, *flags, "--turns", "--languages", "fr,zh") == (0, "W1 W2\n", "")
        document = json.loads((await replay(server, *flags, "--format", "json"))[1])
    assert (document["text"], document["translation"]) == ("w1 w2", "W1 W2")
