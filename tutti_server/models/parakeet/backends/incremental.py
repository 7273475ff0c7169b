"""Encodes and decodes only what is new in a partial, from the cache of the partial before it.

The lower blocks encode a frame again until a little audio follows it. The top blocks go on for longer, since
frames that never had right context give the decoder no words. Finals have no cache.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import accumulate
from weakref import WeakSet

import numpy as np

from tutti_server.batcher.records import SAMPLE_RATE, Floats, Row
from tutti_server.models.parakeet.backends.native import NativeNetwork, empty_floats
from tutti_server.models.parakeet.features import HOP_SAMPLES, at_tempo
from tutti_server.models.parakeet.greedy import Decoding, decode
from tutti_server.models.parakeet.shape import Shape, encoder_frames
from tutti_server.models.parakeet.words import Token

#: The share of the blocks that are the top ones.
TOP_SHARE = 1 / 4
#: The last frames of a row, which the next row encodes again: in the lower blocks, and in the top ones.
LOWER_LOOK_AHEAD, TOP_LOOK_AHEAD = 3, 14
#: A shorter row says too little of the speaker and the language to be built on.
FIRST_ROW_S = 1.3
#: The most frames in a cache. A full one keeps the utterance's first frames, and the last that are settled.
ROOM, KEPT_FIRST, KEPT_LAST = 48, 5, 12
#: More than a thread can keep up with. Past this many caches for each, a partial is decoded whole.
CACHES_PER_THREAD = 16
_MEL_FRAMES = 8


@dataclass(eq=False)
class _State:
    tempo: float
    #: Each block's convolution inputs, keys and values.
    lines: Floats
    #: Where the first frame that the lower blocks have not settled begins, on the source's clock.
    next_sample: float
    #: The lower blocks' output for the frames that only they have settled.
    between: Floats
    #: The encoder's output for the frames that all blocks have settled, and those frames' tokens.
    output: Floats
    tokens: list[Token] = field(default_factory=list)
    #: How many of those frames are still in `lines`.
    top_frames: int = 0

    @property
    def lower_frames(self) -> int:
        return self.top_frames + len(self.between)

    @property
    def frame_samples(self) -> float:
        return _MEL_FRAMES * HOP_SAMPLES * self.tempo

    def make_room(self, frames: int) -> bool:
        """Whether this many more frames fit, once older ones are dropped."""
        if self.lower_frames + frames > ROOM and (dropped := self.top_frames - KEPT_LAST - KEPT_FIRST) > 0:
            kept = slice(KEPT_FIRST + dropped, self.lower_frames)
            self.top_frames -= dropped
            for block in self.lines:
                block[KEPT_FIRST : self.lower_frames] = block[kept]
        return self.lower_frames + frames <= ROOM

    def settle(self, between: Floats, output: Floats, tokens: list[Token]) -> None:
        """Take all but the last frames of a row. `output` and `tokens` include those already settled."""
        lower = max(len(self.between), len(between) - LOWER_LOOK_AHEAD)
        top = max(0, len(between) - TOP_LOOK_AHEAD)
        self.next_sample += (lower - len(self.between)) * self.frame_samples
        self.between, self.output = between[top:lower].copy(), output[: len(self.output) + top]
        self.tokens = [token for token in tokens if token.frame < len(self.output)]
        self.top_frames += top


class IncrementalDecoder:
    def __init__(self, network: NativeNetwork, shape: Shape, decoding: Decoding, threads: int) -> None:
        self._network, self._shape, self._decoding = network, shape, decoding
        self._states: WeakSet[_State] = WeakSet()
        self._most_states = CACHES_PER_THREAD * threads
        split = shape.layers - round(shape.layers * TOP_SHARE)
        self._lower, self._top = range(split), range(split, shape.layers)

    def run(
        self, rows: Sequence[Row], mels: Sequence[Floats], features: Sequence[Floats]
    ) -> tuple[Floats, list[list[Token]]]:
        """The rows' encoder frames, packed end to end, and their tokens. `features` are at each row's tempo.

        A row with no cache gets the very frames and tokens that it would get on its own.
        """
        states, inputs = zip(*map(self._plan, rows, mels, features), strict=True)
        between, outputs = self._encode(states, inputs)
        stepper = self._network.stepper(np.concatenate(outputs), len(rows))
        known: list[list[Token]] = [state.tokens if state else [] for state in states]
        tokens = decode(stepper, list(map(len, outputs)), self._decoding, known)
        for index, (row, state) in enumerate(zip(rows, states, strict=True)):
            if state and row.cache:
                state.settle(between[index], outputs[index], tokens[index])
                again_samples = len(state.between) * TOP_SHARE * state.frame_samples
                row.cache.paid_sample = round(state.next_sample - again_samples)
                row.cache.state.append(state)
                context = round(row.context_s * SAMPLE_RATE / state.frame_samples)
                outputs[index], tokens[index] = _as_row(
                    outputs[index], tokens[index], encoder_frames(len(features[index])), context
                )
        return np.concatenate(outputs), tokens

    def _plan(self, row: Row, mel: Floats, features: Floats) -> tuple[_State | None, Floats]:
        """The state that the row extends, if any, and the features that must be encoded."""
        if not row.cache:
            return None, features
        start_sample = row.end_sample - len(row.audio)
        with suppress(IndexError):
            state: _State = row.cache.state.pop()
            # The row goes on a frame early, for the subsampling's convolutions.
            skipped = round((state.next_sample - state.frame_samples - start_sample) / HOP_SAMPLES)
            if state.tempo == row.tempo and row.context_s * SAMPLE_RATE <= skipped * HOP_SAMPLES:
                new = at_tempo(mel[skipped:], row.tempo)
                if len(new) > _MEL_FRAMES and state.make_room(encoder_frames(len(new)) - 1):
                    return state, new
        row.cache.paid_sample = 0
        fits = encoder_frames(len(features)) <= ROOM and len(self._states) < self._most_states
        if row.seconds < FIRST_ROW_S or not fits:
            return None, features
        layers, width = self._shape.layers, self._shape.width
        lines, nothing = empty_floats(layers * ROOM, 3 * width), empty_floats(0, width)
        output = self._network.project(nothing)
        state = _State(row.tempo, lines.reshape(layers, ROOM, -1), start_sample, nothing, output)
        self._states.add(state)
        return state, features

    def _encode(
        self, states: Sequence[_State | None], inputs: Sequence[Floats]
    ) -> tuple[list[Floats], list[Floats]]:
        """For each row, the top blocks' input, and the encoder's output since its cache began."""
        parts = _split(self._network.embed_frames(inputs), [encoder_frames(len(new)) for new in inputs])
        parts = [x[1:] if s and s.lower_frames else x for s, x in zip(states, parts, strict=True)]
        parts = self._through(self._lower, parts, [(s.lines, s.lower_frames) if s else None for s in states])
        between = [np.concatenate([s.between, x]) if s else x for s, x in zip(states, parts, strict=True)]
        parts = self._through(self._top, between, [(s.lines, s.top_frames) if s else None for s in states])
        parts = _split(self._network.project(np.concatenate(parts)), list(map(len, parts)))
        return between, [
            np.concatenate([s.output, x]) if s else x for s, x in zip(states, parts, strict=True)
        ]

    def _through(
        self, blocks: range, parts: list[Floats], caches: list[tuple[Floats, int] | None]
    ) -> list[Floats]:
        lengths = list(map(len, parts))
        x = np.concatenate(parts, out=empty_floats(sum(lengths), self._shape.width))
        self._network.run_blocks(x, lengths, blocks, caches)
        return _split(x, lengths)


def _as_row(output: Floats, tokens: list[Token], frames: int, context: int) -> tuple[Floats, list[Token]]:
    """The last frames and their tokens. As in the row's audio, its context is the utterance's start."""
    first = len(output) - frames
    places = np.arange(first, len(output))
    places[:context] = np.arange(len(places[:context]))
    own = [token._replace(frame=max(0, token.frame - first)) for token in tokens if token.frame >= first - 1]
    return output[places.clip(0, len(output) - 1)], own


def _split(x: Floats, lengths: Sequence[int]) -> list[Floats]:
    return np.split(x, list(accumulate(lengths[:-1])))
