"""Chooses one of a container's audio tracks."""

from collections.abc import Sequence

import av
from av.stream import Disposition

from tutti.errors import AudioError

_ASIDE = Disposition.comment | Disposition.visual_impaired | Disposition.descriptions
_MOST_LISTED = 16


def choose_track(tracks: Sequence[av.AudioStream], asked: int | None, name: str) -> int:
    """`asked`, or else as a player would: the first default track, and commentary last. Raises AudioError."""
    if not tracks:
        raise AudioError(f"{name}: it has no audio stream; give a file with sound")
    if asked is None:
        return min(range(len(tracks)), key=lambda number: _rank(tracks[number]))
    if not 0 <= asked < len(tracks):
        raise AudioError(f"{name}: it has no audio track {asked}; its tracks are {_listed(tracks)}")
    return asked


def other_tracks(tracks: Sequence[av.AudioStream], used: int, name: str) -> str | None:
    if len(tracks) == 1:
        return None
    return (
        f"{name} has {len(tracks)} audio tracks: {_listed(tracks)}; "
        f"using track {used}, and the option track picks another"
    )


def _rank(track: av.AudioStream) -> tuple[bool, bool, bool]:
    flags = track.disposition
    return track.codec_context is None, Disposition.default not in flags, bool(flags & _ASIDE)


def _listed(tracks: Sequence[av.AudioStream]) -> str:
    shown = [_described(number, track) for number, track in enumerate(tracks[:_MOST_LISTED])]
    return ", ".join(shown + ["..."] * (len(tracks) > _MOST_LISTED))


def _described(number: int, track: av.AudioStream) -> str:
    # A file's tags are anyone's text, and this goes to terminals and logs.
    tags = [track.metadata.get(key, "und") for key in ("language", "title")]
    facts = ["".join(filter(str.isprintable, tag[:40])) for tag in tags if tag != "und"]
    facts += ["default"] * (Disposition.default in track.disposition)
    return f"{number} ({', '.join(facts)})" if facts else str(number)
