"""Audio at 16 kHz in the containers that recorders write."""

import io
from types import SimpleNamespace

import av
import numpy as np

from tests.fakes import pcm

_RECIPES = {
    "wav": ("wav", "pcm_s16le", 16_000, {}),
    "wav24": ("wav", "pcm_s24le", 48_000, {}),
    "flac": ("flac", "flac", 16_000, {"metadata_header_padding": "0"}),
    "mp3": ("mp3", "libmp3lame", 44_100, {}),
    "ogg": ("ogg", "libopus", 48_000, {"page_duration": "100000"}),
    "webm": ("webm", "libopus", 48_000, {}),
    "mp4": ("mp4", "aac", 48_000, {"movflags": "empty_moov+default_base_moof", "frag_duration": "100000"}),
    "m4a": ("mp4", "aac", 16_000, {}),
}
#: Those that can be decoded while they arrive.
KINDS = [kind for kind in _RECIPES if kind != "m4a"]


def encode(audio, kind, seekable=False):
    """Unless `seekable`, the writer cannot go back to state the length, as in a live recording."""
    format, codec, rate, options = _RECIPES[kind]
    samples = (audio * 32767).round().astype(np.int16).reshape(len(audio), -1)
    layout = "mono" if samples.shape[1] == 1 else "stereo"
    file = io.BytesIO()
    sink = file if seekable or kind == "m4a" else SimpleNamespace(write=file.write)
    with av.open(sink, "w", format=format, options=options) as container:
        quick = {"compression_level": "0"} if codec == "libopus" else {"aac_coder": "fast"}
        stream = container.add_stream(codec, rate=rate, layout=layout, options=quick)
        for start in range(0, len(samples), 1600):
            frame = av.AudioFrame.from_ndarray(samples[start : start + 1600].reshape(1, -1), "s16", layout)
            frame.sample_rate, frame.pts = 16_000, start
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return file.getvalue()


def with_tracks(*tracks):
    """A Matroska file with a mono track for each."""
    file = io.BytesIO()
    with av.open(file, "w", format="matroska") as container:
        streams = [container.add_stream("pcm_s16le", rate=16_000, layout="mono") for _ in tracks]
        for stream, audio in zip(streams, tracks, strict=True):
            frame = av.AudioFrame.from_ndarray((audio * 32767).astype(np.int16)[None], "s16", "mono")
            frame.sample_rate, frame.pts = 16_000, 0
            container.mux([*stream.encode(frame), *stream.encode(None)])
    return file.getvalue()


def frame_of(audio, rate):
    frame = av.AudioFrame.from_ndarray(
        np.frombuffer(pcm(audio), "<i2")[None], "s16", "stereo" if audio.ndim > 1 else "mono"
    )
    frame.sample_rate, frame.pts = rate, 0
    return frame


def opus_packets(audio, rate=48_000, frame_ms=20, application="audio"):
    frame, codec = frame_of(audio, rate), av.CodecContext.create("libopus", "w")
    codec.sample_rate, codec.layout, codec.format = rate, frame.layout, "s16"
    codec.options = {"frame_duration": str(frame_ms), "application": application}
    return [bytes(packet) for packet in (*codec.encode(frame), *codec.encode(None))]
