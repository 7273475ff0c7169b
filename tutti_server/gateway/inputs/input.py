"""What a stream asks of its input, and the plainest one: PCM."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from tutti.events import Ack, Event
from tutti_server.session.options import Encoding, Options

WINDOW_S = 30


class Format(NamedTuple):
    """Its fields are the options of the same names."""

    encoding: Encoding
    sample_rate: int
    channels: int


class Piece(NamedTuple):
    """At most a second of audio, and what the client should be told."""

    pcm: bytes = b""
    #: More audio is at hand.
    more: bool = False
    events: Sequence[Event] = ()
    #: Nothing follows, because the audio has ended or because of `fault`. The last piece holds no audio.
    last: bool = False
    fault: Exception | None = None


class Input(Protocol):
    """Turns a client's bytes into PCM. It gets none while it holds audio, so controls keep their place."""

    #: Known by the first piece that holds audio.
    format: Format | None
    #: The most to `give` at once.
    slice_bytes: int
    #: The most that a client should have unacknowledged.
    window_bytes: int
    #: It waits for `give` or `end`.
    wants_bytes: bool
    #: Whether a client can send the rest to another server.
    resendable: bool

    def start(self, deliver: Callable[[Piece], None]) -> None:
        """`deliver` gets a piece that `give` or `end` did not return. The next waits for `go_on`."""

    def unpack(self, message: bytes) -> bytes:
        """What is to wait for `give`, cut anywhere, of a message that has just come. Raises AudioError."""

    def give(self, data: bytes) -> Piece | None: ...

    def end(self) -> Piece | None: ...

    def go_on(self) -> None:
        """The delivered piece is in use."""

    def acknowledge(self, ack: Ack | None) -> Ack | None:
        """A session's ack in the client's own bytes; or with None, an ack that no audio will bring."""

    def close(self) -> None: ...


class PcmInput:
    resendable = True

    def __init__(self, options: Options) -> None:
        self.format: Format | None = Format(options.encoding, options.sample_rate, options.channels)
        self.slice_bytes = options.bytes_per_second
        self.window_bytes = WINDOW_S * options.bytes_per_second
        self.wants_bytes = True

    def start(self, deliver: Callable[[Piece], None]) -> None:
        pass

    def unpack(self, message: bytes) -> bytes:
        return message

    def give(self, data: bytes) -> Piece:
        return Piece(data)

    def end(self) -> Piece:
        self.wants_bytes = False
        return Piece(last=True)

    def go_on(self) -> None:
        pass

    def acknowledge(self, ack: Ack | None) -> Ack | None:
        return ack

    def close(self) -> None:
        pass
