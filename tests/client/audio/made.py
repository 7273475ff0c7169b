"""Containers with several tracks, gaps and faults."""

import io
from fractions import Fraction
from types import SimpleNamespace

import av
import numpy as np

from tutti.audio import AudioFile
from tutti_server.gateway.inputs.arriving import Pipe, open_arriving

RATE = 16_000


def mux(tracks, format="matroska", codec="flac", rate=RATE, *, video_s=0, live=False, **options):
    """A track is (pieces, attributes of its stream), and a piece is (its time, its audio)."""
    file = io.BytesIO()
    with av.open(SimpleNamespace(write=file.write) if live else file, "w", format, options) as container:
        packets, streams = [], []
        for pieces, attributes in tracks:
            channels = pieces[0][1][0].size
            layout = {1: "mono", 2: "stereo", 6: "5.1"}[channels]
            streams.append(stream := container.add_stream(codec, rate=rate, layout=layout))
            stream.codec_context.options = {"strict": "-2", "compression_level": "0", "aac_coder": "fast"}
            stream.disposition = attributes.get("disposition", 0)
            stream.metadata["language"] = attributes.get("language", "und")
        if video_s:
            video = container.add_stream("mpeg4", rate=1, width=16, height=16)
            for second in range(video_s):
                picture = av.VideoFrame(16, 16, "yuv420p")
                picture.pts = second
                packets += video.encode(picture)
        for stream, (pieces, _) in zip(streams, tracks, strict=True):
            packets += _encoded(stream, pieces)
        container.mux(sorted(packets, key=lambda packet: packet.pts * packet.time_base))
    return file.getvalue()


def _encoded(stream, pieces):
    samples = (np.concatenate([audio for _, audio in pieces]) * 32767).round().astype(np.int16)
    frame = av.AudioFrame.from_ndarray(samples.reshape(1, -1), "s16", stream.layout.name)
    frame.sample_rate, frame.pts, frame.time_base = RATE, 0, Fraction(1, RATE)
    packets = [packet for packet in (*stream.encode(frame), *stream.encode(None)) if packet.size]
    starts = np.cumsum([0, *(len(audio) / RATE for _, audio in pieces[:-1])])
    for packet in packets:
        piece = max(0, np.searchsorted(starts, float(packet.pts * packet.time_base), "right") - 1)
        packet.pts = packet.dts = packet.pts + round((pieces[piece][0] - starts[piece]) / packet.time_base)
    return packets


def plain(audio, *arguments, **options):
    return mux([([(0, audio)], {})], *arguments, **options)


def from_file(data, **options):
    return AudioFile(io.BytesIO(data), **options)


def from_stream(data, split_channels=False, track=None):
    messages = (data[at : at + 1999] for at in range(0, len(data), 1999))
    return open_arriving(Pipe(lambda: next(messages, b"")), split_channels, track)


def decoded(audio):
    return np.frombuffer(b"".join(audio.pieces()), "<i2") / 32768


def found_at(part, audio):
    """When `part` starts in `audio`, in seconds."""
    size = 1 << len(audio).bit_length()
    match = np.fft.irfft(np.fft.rfft(audio, size) * np.fft.rfft(part, size).conj())
    return np.abs(match).argmax() / RATE
