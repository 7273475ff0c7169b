"""Greedy token-and-duration decoding as steps of a fixed shape, with all of its state on the device."""

from collections.abc import Sequence

import torch
from torch import Tensor

from tutti_server.batcher.records import Floats
from tutti_server.models.parakeet.backends.cuda.layout import Sizes
from tutti_server.models.parakeet.backends.cuda.packed import Weights, linear
from tutti_server.models.parakeet.greedy import BUDGET_SPARE_TOKENS, BUDGET_TOKENS_PER_FRAME, Decoding
from tutti_server.models.parakeet.network import KEEP_STATE, Choice
from tutti_server.models.parakeet.shape import MAX_FRAMES


class Transducer:
    """The prediction network and the joint, in fp32: bf16 would round the logits too coarsely to rank."""

    def __init__(self, weights: Weights, decoding: Decoding) -> None:
        self.decoding, self._weights = decoding, weights
        self.device, self.width = weights["embedding"].device, weights["embedding"].shape[1]
        self._cells = [
            [
                weights[f"lstm{layer}_{part}.{kind}"]
                for kind in ("matrix", "bias")
                for part in ("input", "state")
            ]
            for layer in range(sum(name.endswith("_state.bias") for name in weights))
        ]

    def blank_state(self, rows: int) -> Tensor:
        """Each layer's hidden state and cell: (2 * layers, rows, width)."""
        return torch.zeros(2 * len(self._cells), rows, self.width, device=self.device)

    def score(self, frames: Tensor, last_tokens: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """The logits, and the state once it has seen `last_tokens`: the one to keep if a token follows."""
        x, after = self._weights["embedding"].index_select(0, last_tokens), []
        for layer, cell_weights in enumerate(self._cells):
            x, cell = torch.lstm_cell(x, (state[2 * layer], state[2 * layer + 1]), *cell_weights)
            after += [x, cell]
        joined = linear(self._weights, "prediction", x).add_(frames).relu_()
        return linear(self._weights, "joint", joined), torch.stack(after)

    def choose(self, logits: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The fields of a `Choice`, for each row."""
        probability, token = logits[:, : self.decoding.blank + 1].softmax(1).max(1)
        return token, probability, logits[:, self.decoding.blank + 1 :].argmax(1)


class Loop:
    """`greedy.decode` without Python. Its tensors are only ever written in place, as graphs require."""

    def __init__(self, transducer: Transducer, encoded: Tensor, sizes: Sizes) -> None:
        self._transducer, self._encoded, self._steps = transducer, encoded, sizes.steps_per_replay
        device, rows = encoded.device, sizes.max_rows
        self._durations = torch.tensor(transducer.decoding.durations, device=device)
        self.state = transducer.blank_state(rows)
        #: A line each: first frame, frames, token budget.
        self._bounds = torch.zeros(3, rows, dtype=torch.int64, device=device)
        #: A line each: frame, tokens, tokens at this frame, last token.
        self._cursors = torch.zeros(4, rows, dtype=torch.int64, device=device)
        #: Line 0 holds each row's count of tokens and the frames it has left; line n, the fields of its
        #: nth `Token`. So what the host needs is always a prefix.
        lines = 1 + MAX_FRAMES * BUDGET_TOKENS_PER_FRAME + BUDGET_SPARE_TOKENS
        self.report = torch.zeros(lines, rows, 4, device=device)

    def reset(self, starts: Tensor, frames: Tensor) -> None:
        budget = frames * BUDGET_TOKENS_PER_FRAME + BUDGET_SPARE_TOKENS
        self._bounds.copy_(torch.stack([starts, frames, budget]))
        self._cursors.zero_()
        self._cursors[3].fill_(self._transducer.decoding.blank)
        self.state.zero_()

    def advance(self, rows: int) -> None:
        """Take one replay's steps for the first `rows` rows. One that has finished emits nothing."""
        decoding = self._transducer.decoding
        start, frames, budget = self._bounds[:, :rows].unbind()
        frame, count, at_frame, last = self._cursors[:, :rows].unbind()
        state, taken = self.state[:, :rows], []
        for _ in range(self._steps):
            heard = self._encoded.index_select(0, (start + frame).clamp_(max=len(self._encoded) - 1))
            logits, after = self._transducer.score(heard, last, state)
            token, probability, duration_index = self._transducer.choose(logits)
            duration = self._durations.index_select(0, duration_index)
            emits = (token != decoding.blank) & (frame < frames) & (count < budget)
            count, at_frame = count + emits, at_frame + 1
            taken.append((emits, count, token, frame, duration, probability))
            state, last = torch.where(emits[:, None], after, state), torch.where(emits, token, last)
            stays = emits & (duration == 0) & (at_frame < decoding.max_tokens_at_frame)
            frame, at_frame = frame + duration.clamp(min=1) * ~stays, at_frame * stays
        emitted, counts, *fields = (torch.stack(column) for column in zip(*taken, strict=True))
        tokens = torch.stack([field.float() for field in fields], 2)
        # Steps that emitted nothing land on line 0, which is written next.
        self.report[:, :rows].scatter_(0, (counts * emitted)[:, :, None].expand_as(tokens), tokens)
        left = (frames - frame).clamp_(min=0) * (count < budget)
        self.report[0, :rows, :2].copy_(torch.stack([count, left], 1))
        # Last, because `taken` holds a view of the first step's frames.
        self.state[:, :rows].copy_(state)
        self._cursors[:, :rows].copy_(torch.stack([frame, count, at_frame, last]))


class DeviceStepper:
    """Single steps for the search, which runs in Python. Every step waits for the device."""

    def __init__(self, transducer: Transducer, encoded: Tensor, rows: int) -> None:
        self._transducer, self._encoded = transducer, encoded
        self._before, self._after = transducer.blank_state(rows), transducer.blank_state(rows)
        self._last = [transducer.decoding.blank] * rows

    def step(self, moves: Sequence[tuple[int, int, int]]) -> tuple[Floats, list[Choice]]:
        for row, _, token in moves:
            if token != KEEP_STATE:
                self._last[row] = token
        table = [(row, frame, self._last[row], token != KEEP_STATE) for row, frame, token in moves]
        rows, frames, last, fed = torch.tensor(table, device=self._encoded.device).T.contiguous()
        state = torch.where(fed.bool()[:, None], self._after[:, rows], self._before[:, rows])
        logits, after = self._transducer.score(self._encoded[frames], last, state)
        self._before[:, rows], self._after[:, rows] = state, after
        choices = map(Choice, *(field.tolist() for field in self._transducer.choose(logits)))
        return logits.cpu().numpy(), list(choices)
