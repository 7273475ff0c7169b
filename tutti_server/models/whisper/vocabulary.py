"""Whisper's tokens: text to a prompt, and tokens back to bytes."""

import json
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from tokenizers import Tokenizer

from tutti_server.models.whisper.chinese import TRADITIONAL

#: Half of the decoder's 448 positions, as in training.
MAX_PROMPT_TOKENS = 223
#: A session has no tokenizer, but no token is less than a byte. The prompt adds a space and a full stop.
HINT_ROOM_BYTES = MAX_PROMPT_TOKENS - 2


class Vocabulary:
    def __init__(self, tokenizer: dict[str, Any], config: dict[str, Any]) -> None:
        """From the content of tokenizer.json, and of the two configs."""
        special = {token["content"].strip("<|>"): token["id"] for token in tokenizer["added_tokens"]}
        #: Text's tokens come before this one, and all other control tokens after it.
        self.end = special["endoftext"]
        self.start = special["startoftranscript"]
        self.no_speech = special["nospeech" if "nospeech" in special else "nocaptions"]
        self._previous, self._no_times = special["startofprev"], special["notimestamps"]
        self._tasks = {task: special[task] for task in ("transcribe", "translate")}
        # The English-only models have the languages' tokens too, but were never trained on them.
        self.multilingual = config.get("is_multilingual", config["vocab_size"] > 51_864)
        languages = {
            code: token for code, token in special.items() if self.start < token < special["translate"]
        }
        # Whisper spells Javanese's code its own way.
        languages = {"jv" if code == "jw" else code: token for code, token in languages.items()}
        #: Those that have a token of their own.
        self.detectable = tuple(languages) if self.multilingual else ("en",)
        languages[TRADITIONAL] = languages["zh"]
        self.languages: dict[str, int] = languages if self.multilingual else {"en": languages["en"]}
        self.never = [token for token in config.get("suppress_tokens") or () if token < self.end]
        self._bytes = _bytes_of(tokenizer["model"]["vocab"])
        # With no added tokens, a hint such as "<|fr|>" stays text.
        self._definition = json.dumps(tokenizer | {"added_tokens": [], "post_processor": None})

    @cached_property
    def _tokenizer(self) -> Tokenizer:
        """Only hints need it, so a server without them is spared its time and memory."""
        tokenizer: Tokenizer = Tokenizer.from_str(self._definition)
        return tokenizer

    def opening(self, language: str, hints: Sequence[str], task: str = "transcribe") -> list[int]:
        order = [self.languages[language], self._tasks[task]] if self.multilingual else []
        return [*self._prompt(hints), self.start, *order, self._no_times]

    def bytes_of(self, token: int) -> bytes:
        return self._bytes[token]

    def _prompt(self, hints: Sequence[str]) -> list[int]:
        """The first hints, as many as fit, written as speech that came before."""
        tokens: list[int] = []
        for hint in hints:
            more = self._encode(f", {hint}" if tokens else f" {hint}")
            if len(tokens) + len(more) < MAX_PROMPT_TOKENS:
                tokens += more
        return [self._previous, *tokens, *self._encode(".")] if tokens else []

    def _encode(self, text: str) -> list[int]:
        ids: list[int] = self._tokenizer.encode(text).ids
        return [token for token in ids if token < self.end]


def _bytes_of(pieces: dict[str, int]) -> dict[int, bytes]:
    """A piece writes each printable byte as itself, and the others as U+0100 onwards."""
    unprintable = [byte for byte in range(256) if byte == 32 or not chr(byte).isprintable()]
    table = {256 + index: byte for index, byte in enumerate(unprintable)}
    return {token: piece.translate(table).encode("latin-1") for piece, token in pieces.items()}
