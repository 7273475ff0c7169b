"""Rotates the speaker projection, so that its last axes are those that a room or a codec changes most.

python scripts/fit_channels.py FOLDER [--model NAME] [--out FILE]

Run it after fit_voices.py. FOLDER holds clips of many speakers, and a manifest.jsonl that lists them.
A rotation changes no distance.
"""

import io
import json

import av
import numpy as np
from fit_voices import filtered, make_parser, noise, room_response, speech_of, through_telephone

from tutti.audio import read_audio
from tutti_server.batcher.records import SAMPLE_RATE, Audio, Floats
from tutti_server.models.common.checkpoint import Checkpoint
from tutti_server.models.parakeet import voices
from tutti_server.models.parakeet.backends.loading import load_network, read_shape
from tutti_server.models.parakeet.network import Network

CODECS = (("ogg", "libopus", 8000), ("ogg", "libopus", 14000), ("mp3", "mp3", 16000), ("adts", "aac", 16000))


def through_codec(audio: Audio, rng: np.random.Generator) -> Audio:
    format, codec, bit_rate = CODECS[rng.integers(len(CODECS))]
    frame = av.AudioFrame.from_ndarray(audio[None], format="flt", layout="mono")
    frame.sample_rate, file = SAMPLE_RATE, io.BytesIO()
    with av.open(file, "w", format=format) as container:
        stream = container.add_stream(codec, rate=SAMPLE_RATE, layout="mono", bit_rate=bit_rate)
        assert isinstance(stream, av.AudioStream)
        container.mux([*stream.encode(frame), *stream.encode(None)])
    file.seek(0)
    return read_audio(file) / np.float32(32768)


def in_room(audio: Audio, rng: np.random.Generator) -> Audio:
    return filtered(audio, room_response(rng))


def in_noise(audio: Audio, rng: np.random.Generator) -> Audio:
    return audio + noise(len(audio), rng) * audio.std() * 10 ** (-rng.uniform(10, 30) / 20)


def shifts(network: Network, clip: Audio, rng: np.random.Generator) -> Floats:
    """How each kind of channel changes the clip's description."""
    frames = min(
        len(clip) // voices.FRAME_SAMPLES, round(voices.LONGEST_S * SAMPLE_RATE / voices.FRAME_SAMPLES)
    )
    clip = clip[: frames * voices.FRAME_SAMPLES]
    versions = [clip, *(each(clip, rng) for each in (in_room, in_noise, through_telephone, through_codec))]
    lines = voices.describe(network, [(each.astype(np.float32), [(0, frames)]) for each in versions])
    changes: Floats = lines[1:] - lines[0]
    return changes


def main() -> None:
    flags = make_parser(__doc__).parse_args()
    rows = map(json.loads, (flags.folder / "manifest.jsonl").read_text("utf-8").splitlines())
    clips = (speech_of(read_audio(flags.folder / row["audio_filepath"]) / np.float32(32768)) for row in rows)
    checkpoint, rng = Checkpoint(flags.model), np.random.default_rng(0)
    network = load_network(checkpoint, read_shape(checkpoint), "cpu", 1)
    with voices.PROJECTION.open("rb") as file, np.load(file) as stored:
        fitted = dict(stored)
    moves = np.concatenate([shifts(network, clip, rng) for clip in clips if len(clip)]) @ fitted["matrix"]
    axes = np.linalg.svd(moves, full_matrices=False).Vh[::-1].T
    np.savez(flags.out, **fitted | {"matrix": fitted["matrix"] @ axes})
    print(f"Fitted on {len(moves)} changed clips, and wrote {flags.out}")


if __name__ == "__main__":
    main()
