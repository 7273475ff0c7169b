"""Raw Opus packets, one in each message, as WebRTC and Discord give them."""

from collections import deque
from dataclasses import replace
from typing import NamedTuple

import av

from tutti.errors import AudioError
from tutti.events import Ack
from tutti_server.gateway.inputs.input import PcmInput
from tutti_server.session.audio.pcm import refuse_container
from tutti_server.session.options import Options

#: Any packet decodes at this rate, whatever rate it was made from (RFC 6716, section 2).
_RATE = 48_000
#: About 20 s of speech, and more than the largest packet.
_WINDOW_BYTES = 2**16
#: Acks of a backlog are this exact, so that little is kept for each packet that waits.
_ACK_STEP_S = 0.1


class _Position(NamedTuple):
    """The end of a packet."""

    pcm_bytes: int
    packet_bytes: int


class OpusInput(PcmInput):
    """A packet does not tell its own length, so it is decoded as it arrives, and waits as PCM."""

    resendable = False

    def __init__(self, options: Options) -> None:
        super().__init__(replace(options, encoding="pcm_s16le", sample_rate=_RATE))
        self.window_bytes = _WINDOW_BYTES
        self._frame_bytes = 2 * options.channels
        # libopus gives these channels from a packet of either kind.
        self._codec = av.AudioCodecContext.create("libopus", "r")
        self._codec.sample_rate, self._codec.layout = _RATE, "stereo" if options.channels > 1 else "mono"
        self._packets = 0
        #: The last that was acknowledged, and later ones.
        self._positions = deque([_Position(0, 0)])

    def unpack(self, message: bytes) -> bytes:
        if not self._packets:
            refuse_container(message, "opus")
        self._packets += 1
        try:
            frames = self._codec.decode(av.Packet(message))
        except av.FFmpegError:
            way_out = "send one whole packet in each, decrypted, with no RTP header or length before it"
            raise AudioError(f"audio message {self._packets} is not an Opus packet; {way_out}") from None
        pcm = b"".join(bytes(frame.planes[0])[: frame.samples * self._frame_bytes] for frame in frames)
        positions = self._positions
        end = _Position(positions[-1].pcm_bytes + len(pcm), positions[-1].packet_bytes + len(message))
        if len(positions) > 1 and end.pcm_bytes - positions[-2].pcm_bytes <= _ACK_STEP_S * self.slice_bytes:
            positions.pop()
        positions.append(end)
        return pcm

    def acknowledge(self, ack: Ack | None) -> Ack | None:
        if not ack:
            return None
        while len(self._positions) > 1 and self._positions[1].pcm_bytes <= ack.bytes:
            self._positions.popleft()
        return replace(ack, bytes=self._positions[0].packet_bytes)
