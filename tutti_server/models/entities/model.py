"""Labels words as people's or places' with a BERT checkpoint, and serves that beside a speech model."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from safetensors import SafetensorError
from tokenizers import BertWordPieceTokenizer

from tutti_server.batcher.records import Floats, Model, ModelError, Row, Transcript
from tutti_server.models.common.checkpoint import Checkpoint
from tutti_server.models.entities.network import Bert

_WEIGHTS_FILE = "model.safetensors"
#: A word is a name from this probability, which is low since a miss costs more than a false alarm.
_LIKELY = 0.2
#: Longer texts go in parts. It bounds the cost of attention, and is far above a segment's usual length.
_MOST_TOKENS, _MOST_WORD_TOKENS = 256, 16
_LETTERS = re.compile(r"(?<![\w'\u2019])[^\W\d_]+")


class EntityModel:
    def __init__(self, checkpoint: Checkpoint, threads: int) -> None:
        config = checkpoint.config
        labels = {int(at): name.rpartition("-")[2] for at, name in config.get("id2label", {}).items()}
        if config.get("model_type") != "bert" or not {"PER", "LOC"} <= set(labels.values()):
            raise ModelError(
                f"{checkpoint.name} cannot find names; give --entity-model a BERT model "
                "that has the labels PER and LOC, such as dslim/bert-base-NER"
            )
        self._columns = {
            kind: [at for at in labels if labels[at] == label]
            for kind, label in (("person", "PER"), ("place", "LOC"), ("organisation", "ORG"))
        }
        vocabulary, weights = checkpoint.file("vocab.txt"), checkpoint.file(_WEIGHTS_FILE)
        lowercase = checkpoint.json("tokenizer_config.json").get("do_lower_case", True)
        self._tokenizer = BertWordPieceTokenizer(str(vocabulary), lowercase=lowercase)
        self._edges = self._tokenizer.encode("").ids
        try:
            self._network = Bert(weights, config, threads)
        except (KeyError, TypeError, ValueError) as error:
            raise checkpoint.damaged("config.json", repr(error)) from error
        except (SafetensorError, OSError) as error:
            raise checkpoint.damaged(_WEIGHTS_FILE, error) from error

    def label(self, texts: Sequence[Sequence[str]]) -> list[tuple[str | None, ...]]:
        """For each word of each text: "person", "place", "organisation" or None."""
        parts = [(at, part) for at, text in enumerate(texts) for part in self._parts(text)]
        first, last = self._edges
        tokens = [[first, *(each for word in part for each in word), last] for _, part in parts]
        labels: list[list[str | None]] = [[] for _ in texts]
        for (at, part), scores in zip(
            parts, self._network.probabilities(tokens) if parts else (), strict=True
        ):
            ends = np.cumsum([1, *map(len, part)])
            labels[at] += [self._kind(each) for each in np.split(scores, ends)[1:-1]]
        return [tuple(each) for each in labels]

    def _parts(self, words: Sequence[str]) -> Iterator[list[list[int]]]:
        """Each word's tokens, in parts that the network takes."""
        part: list[list[int]] = []
        is_shouted = " ".join(words).isupper()
        for word in words:
            cased = _LETTERS.sub(self._capitalized, word.lower() if is_shouted else word)
            tokens = self._tokenizer.encode(cased, add_special_tokens=False).ids[:_MOST_WORD_TOKENS]
            if sum(map(len, part)) + len(tokens) > _MOST_TOKENS:
                yield part
                part = []
            part.append(tokens)
        if part:
            yield part

    def _capitalized(self, found: re.Match[str]) -> str:
        """Speech models often leave capitals out. The vocabulary knows "John", and has no "john"."""
        word, known = found[0], self._tokenizer.token_to_id
        return word.title() if word == "i" or (known(word) is None and known(word.title())) else word

    def _kind(self, scores: Floats) -> str | None:
        """By the word's likeliest token."""
        odds = {kind: scores[:, columns].sum(1) for kind, columns in self._columns.items()}
        if (odds["person"] + odds["place"]).max(initial=0) >= _LIKELY:
            return "person" if odds["person"].max() >= odds["place"].max() else "place"
        return "organisation" if odds["organisation"].max(initial=0) > 1 / 2 else None


class WithEntities:
    """A speech model that also takes the task "entities", so that its workers and its queue serve both."""

    def __init__(self, speech: Model, entities: EntityModel) -> None:
        self._speech, self._entities = speech, entities
        self.info = replace(speech.info, finds_entities=True)

    def transcribe(self, rows: Sequence[Row]) -> list[Transcript]:
        spoken = [row for row in rows if row.task != "entities"]
        written = [row for row in rows if row.task == "entities"]
        results = dict(zip(spoken, self._speech.transcribe(spoken) if spoken else (), strict=True))
        labels = self._entities.label([[each.word for each in row.words] for row in written])
        results |= {row: Transcript("", entities=own) for row, own in zip(written, labels, strict=True)}
        return [results[row] for row in rows]
