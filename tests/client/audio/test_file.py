import io
import socket
import tracemalloc

import av
import numpy as np
import pytest

from tests.client.tools import stereo, write_audio
from tests.fakes import ToneModel, say
from tests.gateway.jobs.media import KINDS, encode
from tutti.audio import AudioFile, read_audio
from tutti.errors import AudioError
from tutti_server.batcher.records import Row

CODECS = {
    "wav": "pcm_s16le",
    "flac": "flac",
    "mp3": "libmp3lame",
    "ogg": "libopus",
    "m4a": "aac",
    "webm": "libopus",
}
SCRIPT = [0.2, 1, 2, 0.5, 3, 4, 5, 6, 7, 8]
TEXT = "w1 w2 w3 w4 w5 w6 w7 w8"


class Pipe(io.BytesIO):
    def seekable(self):
        return False


class Trickle(Pipe):
    def read1(self, size):
        return self.read(min(size, 200))


def heard(source):
    return ToneModel().transcribe([Row(read_audio(source).astype(np.float32) / 32768, None, ())])[0]


def encoded(folder, suffix):
    audio = say(SCRIPT, 48000)
    return write_audio(folder / f"ü a:b.{suffix}", stereo(audio, audio), 48000, CODECS[suffix])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("suffix", CODECS)
def test_each_common_format_decodes_from_a_file_and_from_a_pipe(tmp_path, suffix):
    path = encoded(tmp_path, suffix)
    assert heard(path).text == TEXT
    if suffix != "m4a":
        assert heard(Pipe(path.read_bytes())).text == TEXT


@pytest.mark.parametrize("source", [io.BytesIO, Pipe])
@pytest.mark.parametrize("kind", KINDS)
def test_a_truncated_file_gives_what_it_holds_and_says_so(kind, source):
    data = encode(say(SCRIPT), kind, seekable=kind not in ("ogg", "webm"))
    with pytest.warns(UserWarning, match="cut short"):
        assert heard(source(data[: len(data) * 2 // 3 + 21])).text.startswith("w1 w2 w3")


@pytest.mark.parametrize("kind", ["webm", "ogg", "mp3", "mp4"])
def test_a_pipe_gives_audio_from_its_first_bytes(kind):
    data = encode(say(list(range(26))), kind)
    pipe = Trickle(data)
    with AudioFile(pipe) as audio:
        next(iter(audio))
        assert pipe.tell() < len(data) / 8


def test_a_fragmented_mp4_cut_anywhere_in_a_fragment_says_so():
    data = encode(say(SCRIPT), "mp4")
    start = data.index(b"moof", len(data) // 2) + 12
    for stop in range(start, data.index(b"moof", start) - 4, 37):
        with pytest.warns(UserWarning, match="cut short"):
            read_audio(Pipe(data[:stop]))


def test_recordings_of_different_rates_joined_in_one_file_all_decode(tmp_path):
    parts = [write_audio(tmp_path / f"{n}.aac", say([n, 0.3], n * 8000), n * 8000, "aac") for n in (2, 4)]
    assert heard(io.BytesIO(b"".join(part.read_bytes() for part in parts))).text == "w2 w4"


def test_a_telephone_recording_keeps_its_rate_and_can_keep_its_channels(tmp_path):
    path = write_audio(tmp_path / "call.wav", stereo(say([1], 8000), np.zeros(1)), 8000)
    audio = AudioFile(path, split_channels=True)
    samples = np.frombuffer(b"".join(audio), np.int16).reshape(-1, 2)
    assert (audio.sample_rate, audio.channels, len(samples)) == (8000, 2, 3040)
    assert samples[:, 0].any() and not samples[:, 1].any()


def test_a_long_file_is_decoded_in_little_memory(tmp_path):
    path = write_audio(tmp_path / "long.wav", np.zeros(16000 * 120))
    tracemalloc.start()
    try:
        assert sum(map(len, AudioFile(path))) == 32000 * 120
        assert tracemalloc.get_traced_memory()[1] < 1_000_000
    finally:
        tracemalloc.stop()


def test_what_is_not_audio_is_refused_with_its_name_and_the_cause(tmp_path):
    (tmp_path / "notes.mp3").write_text("These are notes.\n" * 100)
    (tmp_path / "empty.wav").touch()
    (tmp_path / "folder").mkdir()
    (tmp_path / "cut.m4a").write_bytes(encoded(tmp_path, "m4a").read_bytes()[:5000])
    with av.open(str(tmp_path / "mute.mkv"), "w") as container:
        stream = container.add_stream("mpeg4", rate=1, width=16, height=16)
        container.mux([*stream.encode(av.VideoFrame(16, 16, "yuv420p")), *stream.encode(None)])
    causes = {
        "notes.mp3": "not audio",
        "empty.wav": "empty",
        "folder": "folder",
        "missing.wav": "No such file",
        "cut.m4a": "cut short",
        "mute.mkv": "no audio stream",
    }
    for name, cause in causes.items():
        with pytest.raises(AudioError, match=f"{name}: .*{cause}"):
            AudioFile(tmp_path / name)
    with pytest.raises(AudioError, match="'rb'"):
        AudioFile(io.StringIO("RIFF"))


def test_a_playlist_opens_no_other_file_and_no_url(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_audio(tmp_path / "other.wav", say([1]))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/a.wav"
        hls = "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{}\n#EXT-X-ENDLIST\n"
        for text in ("ffconcat version 1.0\nfile other.wav\n", hls.format("other.wav"), hls.format(url)):
            (tmp_path / "list.m3u8").write_text(text)
            with pytest.raises(AudioError):
                read_audio("list.m3u8")
        with pytest.raises(AudioError):
            read_audio(url)
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


@pytest.mark.filterwarnings("error")
def test_files_as_other_programs_save_them_decode_to_their_length_or_are_refused_by_name(speech):
    clips = {clip.path.name: clip for clip in speech("formats")}
    with pytest.raises(AudioError, match="24-bit samples in 4 bytes"):
        read_audio(clips.pop("hound-waveformatextensible-24bit-4byte-48kHz-stereo.wav").path)
    for name, clip in clips.items():
        seconds, stated = len(clip.audio) / 16000, clip.row["seconds"]
        assert seconds > 5 if stated == "none" else seconds == pytest.approx(float(stated), abs=0.02), name
    big_endian, plain = (
        clips[f"wavefile-{name}.wav"] for name in ("RIFX-16bit-mono", "RF64-64-bit-8kHz--mono-bext")
    )
    assert np.allclose(big_endian.audio, plain.audio, atol=1e-3)


def test_the_samples_match_their_manifest(samples):
    assert len(samples) == 6
    assert all(len(clip.audio) == round(clip.row["duration"] * 16000) for clip in samples)
