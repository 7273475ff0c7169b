"""A translation, as the Python client and the commands pass it on."""

from tutti.events import Final, Ready, TurnEnd
from tutti.ledger import Ledger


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
