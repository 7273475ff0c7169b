"""Raw audio bytes, cut anywhere, to float samples."""

import re
from functools import cache

import av
import numpy as np

from tutti.errors import AudioError
from tutti_server.batcher.records import Audio
from tutti_server.session.options import Options

_INT16, _INT16_STEP = np.dtype("<i2"), np.array(1 / 32768, np.float32)
_HEADER_BYTES = 12
_CONTAINERS = {
    "WAV": rb"(RIFF|RIFX|RF64)....WAVE",
    "AIFF": rb"FORM....AIF[FC]",
    "FLAC": rb"fLaC",
    "Ogg": rb"OggS\x00",
    "WebM": rb"\x1a\x45\xdf\xa3",
    "MP4": rb"....ftyp",
    "MP3": rb"ID3[\x02-\x04]\x00",
}


class PcmDecoder:
    def __init__(self, options: Options) -> None:
        self._options = options
        self._frame_bytes = options.frame_bytes
        self._head = b""
        self._rest = b""

    def decode(self, data: bytes) -> Audio:
        """The whole samples received so far, as [sample, channel]. Raises AudioError."""
        if len(self._head) < _HEADER_BYTES:
            self._head += data[: _HEADER_BYTES - len(self._head)]
            refuse_container(self._head, self._options.encoding)
        data = self._rest + data
        whole = len(data) - len(data) % self._frame_bytes
        self._rest = data[whole:]
        return self._samples(data[:whole]).reshape(-1, self._options.channels)

    def _samples(self, data: bytes) -> Audio:
        match self._options.encoding:
            case "pcm_s16le":
                return np.frombuffer(data, _INT16).astype(np.float32) * _INT16_STEP
            case "pcm_f32le":
                return np.frombuffer(data, "<f4")
            case law:
                return g711_table(law)[np.frombuffer(data, np.uint8)]


def container_of(head: bytes) -> str | None:
    """The name of the container that begins with these bytes."""
    return next((name for name, start in _CONTAINERS.items() if re.match(start, head, re.DOTALL)), None)


def refuse_container(head: bytes, encoding: str) -> None:
    """Raises AudioError."""
    if name := container_of(head):
        raise AudioError(
            f"the audio begins with a {name} header, but encoding is {encoding}; "
            "connect with encoding=container, or send the raw audio alone"
        )


@cache
def g711_table(law: str) -> Audio:
    codec = av.CodecContext.create(f"pcm_{law}", "r")
    assert isinstance(codec, av.AudioCodecContext)
    codec.sample_rate, codec.layout = 8000, "mono"
    [frame] = codec.decode(av.Packet(bytes(range(256))))
    return np.asarray(frame.to_ndarray()[0] / 32768, np.float32)
