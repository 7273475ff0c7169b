"""Tracks, times, joined recordings and damage, in files and on streams."""

import io
import re
import struct
from types import SimpleNamespace

import av
import numpy as np
import pytest
from av.stream import Disposition

from tests.client.audio.made import RATE, decoded, found_at, from_file, from_stream, mux, plain
from tutti.audio import AudioFile
from tutti.errors import AudioError

pytestmark = pytest.mark.filterwarnings("error")
both_ways = pytest.mark.parametrize("opened", [from_file, from_stream])

KINDS = {
    "wav": lambda audio: plain(audio, "wav", "pcm_s16le"),
    "aiff": lambda audio: plain(audio, "aiff", "pcm_s16be"),
    "flac": lambda audio: plain(audio, "flac", "flac"),
    "mp3": lambda audio: plain(audio, "mp3", "libmp3lame"),
    "aac": lambda audio: plain(audio, "adts", "aac"),
    "m4a": lambda audio: plain(audio, "mp4", "aac", movflags="+delay_moov", frag_duration="500000"),
    "opus": lambda audio: plain(audio, "ogg", "libopus"),
    "ogg flac": lambda audio: plain(audio, "ogg", "flac"),
    "webm": lambda audio: plain(audio, "webm", "libopus", cluster_time_limit="1000"),
    "live webm": lambda audio: plain(audio, "webm", "libopus", live=True),
    "ts": lambda audio: plain(audio, "mpegts", "aac"),
}
ID3V1 = b"TAG" + b"A title".ljust(125)


@pytest.fixture(scope="module")
def voice(samples):
    return np.concatenate([clip.audio for clip in samples])[: 12 * RATE]


@pytest.fixture(scope="module")
def files(voice):
    return {kind: make(voice) for kind, make in KINDS.items()}


@pytest.fixture(scope="module")
def short_files(voice):
    return {kind: make(second(voice, 1)) for kind, make in KINDS.items()}


def from_pipe(data):
    """As `from_stream`, but a WAV goes through FFmpeg too."""
    return AudioFile(SimpleNamespace(read=io.BytesIO(data).read))


def second(audio, at_s):
    return audio[at_s * RATE : (at_s + 1) * RATE]


def places(warning):
    return [(float(start), float(end)) for start, end in re.findall(r"from ([\d.]+) to ([\d.]+) s", warning)]


@both_ways
def test_the_default_track_is_used_with_a_notice_and_track_picks_another(opened, voice):
    french = [(0, voice[:RATE])], {"language": "fra"}
    english = [(0, voice[: 2 * RATE])], {"language": "eng", "disposition": Disposition.default}
    data = mux([french, english], video_s=4)
    default, asked = opened(data), opened(data, track=0)
    assert (len(decoded(default)), len(decoded(asked))) == (2 * RATE, RATE)
    assert "0 (fra), 1 (eng, default); using track 1" in default.notice
    assert default.warning is asked.warning is asked.notice is None
    with pytest.raises(AudioError, match=r"no audio track 2; its tracks are 0 \(fra\), 1 \(eng"):
        opened(data, track=2)


def test_a_commentary_is_not_chosen_over_another_track(voice):
    tracks = [([(0, voice[:RATE])], {"disposition": flags}) for flags in (Disposition.comment, 0)]
    assert "using track 1" in from_file(mux(tracks)).notice


@both_ways
@pytest.mark.parametrize("format", ["matroska", "ogg"])
@pytest.mark.parametrize("gap_s", [0.03, 0.2, 1.5])
def test_times_follow_the_clock_over_many_gaps(opened, voice, format, gap_s):
    pieces = [(at * (1 + gap_s), second(voice, at)) for at in range(12)]
    audio = opened(mux([(pieces, {})], format, "libopus", page_duration="20000"))
    assert found_at(voice[-RATE // 2 :], decoded(audio)) == pytest.approx(11.5 + 11 * gap_s, abs=0.11)
    assert audio.warning is None


@both_ways
@pytest.mark.parametrize(("format", "codec"), [("matroska", "flac"), ("mpegts", "aac")])
def test_sound_that_starts_a_minute_after_the_picture_keeps_its_time(opened, voice, format, codec):
    data = mux([([(65, voice[: 3 * RATE])], {})], format, codec, video_s=75)
    audio = opened(data)
    assert found_at(second(voice, 1), decoded(audio)) == pytest.approx(66, abs=0.11)
    assert audio.warning is None


@both_ways
def test_sound_alone_starts_at_zero_whatever_its_clock_reads(opened, voice):
    audio = opened(mux([([(1800, voice[:RATE])], {})]))
    assert (len(decoded(audio)), audio.warning) == (RATE, None)


@both_ways
def test_wild_timestamps_make_a_bounded_silence_in_small_pieces(opened, voice):
    pieces = [(at * 3000, second(voice, at)) for at in range(12)]
    sizes = [len(piece) for piece in opened(mux([(pieces, {})])).pieces()]
    assert 3000 < sum(sizes) / 2 / RATE < 3800
    assert max(sizes) <= 2 * RATE


@both_ways
@pytest.mark.parametrize("kind", KINDS)
def test_a_sound_file_is_not_called_damaged_alone_or_joined_to_another(opened, files, kind):
    for count in (1, 2):
        audio = opened(count * files[kind])
        assert len(decoded(audio)) / RATE == pytest.approx(12 * count, abs=0.3)
        assert audio.warning is None


@both_ways
@pytest.mark.parametrize(
    "second_part",
    [
        lambda audio: plain(np.stack([audio, -audio], axis=1), "wav", "pcm_s24le", 44_100),
        lambda audio: plain(audio, "wav", "pcm_mulaw", 8000),
        lambda audio: plain(audio, "ogg", "flac", 44_100),
        lambda audio: plain(np.stack([audio, audio], axis=1), "ogg", "vorbis", 22_050),
    ],
    ids=["24-bit stereo WAV", "mu-law WAV", "Ogg FLAC", "Ogg Vorbis"],
)
def test_a_joined_recording_may_change_its_rate_channels_and_codec(opened, files, voice, second_part):
    later = voice[::-1][: 3 * RATE]
    data = second_part(later)
    audio = opened(files["wav" if data.startswith(b"RIFF") else "opus"] + data)
    assert found_at(second(later, 1), decoded(audio)) == pytest.approx(13, abs=0.05)
    assert audio.warning is None


@pytest.mark.parametrize("opened", [from_file, from_pipe])
@pytest.mark.parametrize("kind", KINDS)
def test_any_recording_may_follow_any_other_with_or_without_a_tag_between(opened, short_files, kind):
    for later in (kind, "wav", "opus", "mp3", "aac"):
        for tag in (b"", ID3V1):
            audio = opened(short_files[kind] + tag + short_files[later])
            assert len(decoded(audio)) / RATE == pytest.approx(2, abs=0.3), (later, tag)
            assert audio.warning is None, (later, tag)


@both_ways
@pytest.mark.parametrize("zeroed", [slice(None), slice(200), slice(40, 200)], ids=["all", "start", "header"])
def test_a_broken_link_of_a_chain_is_placed_and_the_next_is_decoded(opened, short_files, zeroed):
    link = short_files["opus"]
    broken = bytearray(link)
    broken[zeroed] = bytes(len(link[zeroed]))
    audio = opened(link + broken + link)
    assert len(decoded(audio)) / RATE == pytest.approx(2, abs=0.1)
    assert "is damaged at 1.0 s;" in audio.warning


@both_ways
@pytest.mark.parametrize(
    "later",
    [
        lambda audio: plain(audio, "mpegts", "mp2", mpegts_start_pid="512"),
        lambda audio: plain(audio, "mpegts", "aac", mpegts_start_pid="512", mpegts_service_id="7"),
        lambda audio: mux([([(0, audio)], {})] * 2, "mpegts", "aac", video_s=2),
    ],
    ids=["audio moves", "new programme", "more streams"],
)
def test_a_broadcast_goes_on_when_a_new_stream_appears(opened, files, voice, later):
    backwards = voice[::-1][: 2 * RATE]
    audio = opened(files["ts"] + later(backwards))
    assert found_at(second(backwards, 1), decoded(audio)) == pytest.approx(13.1, abs=0.2)
    assert audio.warning is None


@both_ways
@pytest.mark.parametrize("spared", [0, 20])
@pytest.mark.parametrize("kind", ["flac", "opus", "webm", "mp3"])
def test_a_damaged_start_is_placed_and_the_rest_keeps_its_times(opened, files, voice, kind, spared):
    data = files[kind]
    with av.open(io.BytesIO(data)) as container:
        start = next(container.demux()).pos + spared
    size = len(data) // 6
    audio = opened(data[:start] + bytes(size) + data[start + size :])
    assert found_at(second(voice, 10), decoded(audio)) == pytest.approx(10, abs=0.2)
    [(start_s, end_s)] = places(audio.warning)
    assert start_s < 0.1 and 1.5 < end_s < 3.2 and "cut short" not in audio.warning


@both_ways
def test_a_flac_that_was_cut_from_a_longer_one_between_frames_is_sound(opened, files):
    data = files["flac"]
    with av.open(io.BytesIO(data)) as container:
        starts = [packet.pos for packet in container.demux()]
    audio = opened(data[: starts[0]] + data[starts[20] :])
    assert len(decoded(audio)) < 12 * RATE and audio.warning is None


@pytest.mark.parametrize("opened", [from_file, from_pipe])
@pytest.mark.parametrize("kind", ["wav", "aiff", "flac", "mp3", "aac", "m4a", "opus", "webm"])
def test_cover_art_or_long_padding_after_the_audio_is_no_damage(opened, short_files, kind):
    picture = b"\xff\xd8\xff\xe0" + np.random.default_rng(0).bytes(2**14)
    item = struct.pack("<II", len(picture), 2) + b"Cover Art (Front)\0" + picture
    header, footer = (b"APETAGEX" + struct.pack("<4I8x", 2000, len(item) + 32, 1, n << 29) for n in (5, 4))
    id3v2 = b"ID3\3\0\0\0\1\0\4" + picture
    for trailer in (header + item + footer, item + footer + ID3V1, id3v2, picture, bytes(70_000)):
        audio = opened(short_files[kind] + trailer)
        assert len(decoded(audio)) / RATE == pytest.approx(1, abs=0.15), trailer[:20]
        assert audio.warning is None, trailer[:20]


@both_ways
def test_comfort_noise_in_amr_is_silence_of_its_length(opened):
    speech, comfort_noise, nothing = b"\x3c" + bytes(31), b"\x44" + bytes(5), b"\x7c"
    pause = comfort_noise + 49 * nothing
    audio = opened(b"#!AMR\n" + pause + 50 * speech + pause + 50 * speech + pause)
    assert (len(decoded(audio)), audio.warning) == (5 * 8000, None)


@both_ways
@pytest.mark.parametrize("fault", ["zeroed", "missing"])
@pytest.mark.parametrize("kind", ["flac", "opus", "ogg flac", "webm", "live webm", "mp3"])
def test_a_damaged_middle_is_placed_and_the_rest_keeps_its_times(opened, files, voice, kind, fault):
    data = files[kind]
    start, stop = len(data) * 2 // 5, len(data) * 3 // 5
    audio = opened(data[:start] + bytes(stop - start) * (fault == "zeroed") + data[stop:])
    samples = decoded(audio)
    if (kind, fault, opened) == ("mp3", "missing", from_stream):
        # Nothing tells how much is missing until the stream ends.
        assert "is damaged at 4." in audio.warning
        return
    [(start_s, end_s)] = places(audio.warning)
    assert 3 < start_s < 5.3 and 6.7 < end_s < 10.2
    assert "cut short" not in audio.warning
    after = round((end_s + 0.2) * RATE)
    for at in (after, 11 * RATE):
        assert found_at(voice[at : at + RATE * 3 // 4], samples) == pytest.approx(at / RATE, abs=0.11)


def test_an_mp4_with_zeroed_samples_says_where(voice):
    data = bytearray(plain(voice, "mp4", "aac"))
    data[len(data) // 3 : len(data) // 2] = bytes(len(data) // 2 - len(data) // 3)
    audio = from_file(data)
    assert found_at(second(voice, 10), decoded(audio)) == pytest.approx(10, abs=0.11)
    assert places(audio.warning) == [(pytest.approx(4, abs=0.5), pytest.approx(6, abs=0.5))]


@both_ways
def test_an_mp4_that_breaks_off_between_fragments_says_where(opened, files):
    data = files["m4a"]
    at = data.index(b"moof", len(data) // 2) - 4
    audio = opened(data[:at] + bytes(2000) + data[at + 2000 :])
    held_s = len(decoded(audio)) / RATE
    assert f"cut short or damaged after {held_s:.1f} s" in audio.warning


@both_ways
def test_a_whole_page_or_cluster_that_is_missing_is_placed(opened, files):
    for kind, mark in (("opus", b"OggS"), ("webm", b"\x1f\x43\xb6\x75")):
        data = files[kind]
        start = data.index(mark, len(data) // 2)
        audio = opened(data[:start] + data[data.index(mark, start + 1) :])
        decoded(audio)
        [(start_s, end_s)] = places(audio.warning)
        assert end_s - start_s == pytest.approx(1, abs=0.15)


@both_ways
@pytest.mark.parametrize("kind", ["wav", "mp3", "opus", "webm", "flac"])
def test_a_tag_or_padding_after_the_audio_is_no_damage(opened, files, kind):
    for trailer in (b"TAG" + bytes(125), bytes(200)):
        audio = opened(files[kind] + trailer)
        assert len(decoded(audio)) / RATE == pytest.approx(12, abs=0.15)
        assert audio.warning is None


@both_ways
@pytest.mark.parametrize("kind", ["flac", "m4a", "opus", "webm", "live webm"])
def test_a_recording_that_follows_one_that_was_cut_short_is_decoded(opened, short_files, voice, kind):
    data, later = short_files[kind], voice[::-1][: 2 * RATE]
    first = 2 * data if kind == "opus" else data
    audio = opened(first[: -len(data) // 4] + KINDS["flac"](later))
    assert np.allclose(decoded(audio)[-2 * RATE :], later, atol=1e-4)
    assert "is damaged at" in audio.warning


@both_ways
@pytest.mark.parametrize(("format", "codec"), [("avi", "libmp3lame"), ("flv", "aac"), ("asf", "mp2")])
def test_a_recording_that_follows_a_rarer_container_is_decoded(opened, voice, format, codec):
    later = voice[::-1][: 2 * RATE]
    samples = decoded(opened(plain(second(voice, 1), format, codec) + KINDS["flac"](later)))
    assert len(samples) / RATE == pytest.approx(3, abs=0.3)
    assert np.allclose(samples[-2 * RATE :], later, atol=1e-4)


def test_no_more_than_sixteen_rarer_containers_are_decoded_and_the_rest_is_warned_of(voice):
    data = plain(second(voice, 1), "flv", "aac")
    audio = from_file(20 * data)
    assert len(decoded(audio)) == 16 * len(decoded(from_file(data)))
    assert "cut short" in audio.warning


@both_ways
def test_a_broadcast_that_is_cut_within_any_packet_says_so(opened, short_files):
    data = short_files["ts"]
    for stop in range(len(data) // 376 * 188 + 100, len(data), 188):
        audio = opened(data[:stop])
        decoded(audio)
        assert "cut short" in (audio.warning or ""), stop


@both_ways
def test_a_recording_may_follow_one_that_chrome_ended_with_the_first_byte_of_a_block(opened, short_files):
    audio = opened(2 * (short_files["live webm"] + b"\xa3"))
    assert (len(decoded(audio)) / RATE, audio.warning) == (pytest.approx(2, abs=0.05), None)


@both_ways
def test_a_fragmented_mp4_that_is_cut_between_two_packets_says_so(opened, short_files):
    data = short_files["m4a"]
    with av.open(io.BytesIO(data)) as container:
        audio = opened(data[: [packet.pos for packet in container.demux()][3]])
    decoded(audio)
    assert "cut short" in audio.warning


@both_ways
def test_the_last_packets_of_a_cluster_are_missed_in_a_live_recording(opened, files):
    data = files["live webm"]
    stop = data.index(b"\x1f\x43\xb6\x75", len(data) // 2) - 10
    audio = opened(data[: stop - 600] + data[stop:])
    decoded(audio)
    assert "is damaged" in audio.warning


def test_a_wav_whose_header_states_too_little_is_not_taken_for_whole(files):
    data = bytearray(files["wav"])
    at = data.index(b"data") + 4
    data[4:8], data[at : at + 4] = (at - 4 + 4 * RATE).to_bytes(4, "little"), (4 * RATE).to_bytes(4, "little")
    audio = from_file(data)
    decoded(audio)
    assert "after 2.0 s" in audio.warning


def test_a_rate_that_no_audio_has_is_refused(files):
    data = files["wav"]
    with pytest.raises(AudioError, match="500000001 Hz is too high"):
        from_file(data[:24] + (500_000_001).to_bytes(4, "little") + data[28:])


def test_a_stream_that_declares_a_huge_block_is_refused_at_its_header(files):
    data = files["live webm"]
    cluster = b"\x1f\x43\xb6\x75\xff" + b"\xe7\x82\x30\x00" + b"\xa3" + (1 << 28 | 250 << 20).to_bytes(4)
    audio, held = from_stream(data + cluster + bytes(10_000)), 0
    with pytest.raises(AudioError, match="declares a block of 250 MiB"):
        for piece in audio.pieces():
            held += len(piece)
    assert held / 2 / RATE == pytest.approx(12, abs=0.1)


@pytest.mark.parametrize("kind", ["opus", "live webm", "mp3"])
def test_a_stream_is_refused_once_its_bytes_stop_giving_audio(files, kind):
    class Endless:
        head, given = files[kind], 0

        def read(self, size):
            data, self.head = self.head[:size] or bytes(size), self.head[size:]
            self.given += len(data)
            assert self.given < 20 << 20
            return data

    with pytest.raises(AudioError, match="16 MiB of it gave no audio"):
        decoded(AudioFile(Endless()))


def test_the_hard_recordings_are_whole_and_on_time(speech):
    clips = {clip.path.name: clip.path.read_bytes() for clip in speech("hard-cases")}
    lengths = {"small-gaps.mkv": 19.8, "audio-starts-late.mkv": 69.9, "phone.amr": 4.94}
    for opened in (from_file, from_stream):
        for name, length_s in lengths.items():
            audio = opened(clips[name])
            assert len(decoded(audio)) / audio.sample_rate == pytest.approx(length_s, abs=0.15), name
            assert audio.warning is None
        assert "using track 1" in opened(clips["second-track-is-default.mkv"]).notice
