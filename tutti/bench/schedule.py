"""Decides, before a run, what every stream sends and when."""

import math
import random
from collections import defaultdict
from dataclasses import dataclass
from itertools import cycle, islice

from tutti.bench.clips import BYTES_PER_S, Clip, Span
from tutti.bench.settings import Load
from tutti.errors import OptionError

_LONGEST_STAGGER_S = 5.0


@dataclass(frozen=True)
class Utterance:
    """A clip's text, and its speech in seconds of the stream."""

    text: str
    speech: tuple[Span, ...]

    @property
    def start_s(self) -> float:
        return self.speech[0][0]

    @property
    def end_s(self) -> float:
        return self.speech[-1][1]


@dataclass(frozen=True)
class Script:
    """One stream. Like a microphone's, a frame is due when its last sample has been spoken."""

    start_s: float
    frame_s: float
    frames: list[bytes]
    utterances: list[Utterance]
    language: str

    @property
    def seconds(self) -> float:
        return len(self.frames) * self.frame_s


class Planner:
    """Cuts the clips into frames once. Every script shares them."""

    def __init__(self, clips: list[Clip], load: Load) -> None:
        self.load = load
        self._frame_s = load.frame_ms / 1000
        self._silence = bytes(BYTES_PER_S * load.frame_ms // 1000)
        self._length = round(load.duration_s / self._frame_s)
        fitting = (clip for clip in clips if self._frame_count(clip) <= self._length)
        self._frames = {clip: self._cut(clip) for clip in fitting}
        #: Clips that are too long for the run, and so are never played.
        self.left_out = len(clips) - len(self._frames)
        if not any(clip.speech for clip in self._frames):
            shortest = min((self._frame_count(clip) for clip in clips if clip.speech), default=0)
            raise OptionError(
                f"no clip with text fits in {load.duration_s:g} s; "
                f"set --duration-s to {math.ceil(shortest * self._frame_s)} or more"
            )

    def scripts(self, streams: int) -> list[Script]:
        """Speakers are assigned round-robin, so two streams share one only when there are too few.

        A stream that runs out goes on to the others' clips in an order of its own. Streams that looped
        over one clip each would keep their stagger for ever, and their finals would never collide.
        """
        rng = random.Random(self.load.seed)
        by_voice: dict[tuple[str, str], list[Clip]] = defaultdict(list)
        for clip in self._frames:
            by_voice[clip.language, clip.speaker].append(clip)
        voices = rng.sample(list(by_voice.values()), len(by_voice))
        everything = list(self._frames)
        slot_s = min(_LONGEST_STAGGER_S, self.load.duration_s / 4) / streams
        scripts = []
        for index in range(streams):
            hand = voices[index % len(voices) :: streams]
            language = hand[0][0].language
            own = [clip for voice in hand for clip in rng.sample(voice, len(voice))]
            ordered = dict.fromkeys(own + rng.sample(everything, len(everything)))
            clips = [clip for clip in ordered if clip.language == language]
            scripts.append(self._script(clips, (index + rng.random()) * slot_s))
        return scripts

    def _script(self, clips: list[Clip], start_s: float) -> Script:
        frames: list[bytes] = []
        utterances = []
        turns = cycle(clips)
        # A clip cut off by the end would have no reference, so near the end only those that fit are played.
        while clip := next(
            (c for c in islice(turns, len(clips)) if len(frames) + len(self._frames[c]) <= self._length), None
        ):
            at_s = len(frames) * self._frame_s
            if clip.speech:
                utterances.append(Utterance(clip.text, tuple((at_s + a, at_s + b) for a, b in clip.speech)))
            frames += self._frames[clip]
        frames += [self._silence] * (self._length - len(frames))
        return Script(start_s, self._frame_s, frames, utterances, clips[0].language)

    def _frame_count(self, clip: Clip) -> int:
        return math.ceil(round((clip.seconds + self.load.gap_s) / self._frame_s, 6))

    def _cut(self, clip: Clip) -> list[bytes]:
        size = len(self._silence)
        frames = [clip.pcm[at : at + size].ljust(size, b"\0") for at in range(0, len(clip.pcm), size)]
        return frames + [self._silence] * (self._frame_count(clip) - len(frames))
