"""Deepgram's answer about a whole file."""

import math
import uuid
from collections.abc import Iterable, Sequence
from itertools import groupby

from tutti import phrases
from tutti.events import Final, Word
from tutti.formats import tokens_of
from tutti.phrases import Token
from tutti_server.gateway.dialects.deepgram import shapes
from tutti_server.gateway.dialects.deepgram.query import Layout
from tutti_server.gateway.dialects.reading import languages_in
from tutti_server.gateway.dialects.recording import parts_of, text_of
from tutti_server.gateway.streams.websocket import Message


def answer(
    metadata: Message, finals: Sequence[Final], warnings: Iterable[tuple[str, str]], layout: Layout
) -> Message:
    """Each warning is a code and a message."""
    notes = [{"parameter": "audio", "type": code, "message": message} for code, message in warnings]
    if layout.lacks_numerals:
        message = (
            "numerals are not written for this language and model, so numbers are as the model wrote them"
        )
        notes.append({"parameter": "numerals", "type": "unsupported_language", "message": message})
    parts = [part for final in finals for part in parts_of(final, layout.utterance_split_s or math.inf)]
    channels = [
        [part for part in parts if (part.channel or 0) == each] for each in range(metadata["channels"])
    ]
    results: Message = {"channels": []}
    for own in channels:
        alternative = _alternative(own, layout) | (
            {"paragraphs": _paragraphs(own)} if layout.paragraphs else {}
        )
        detected = {"detected_language": spoken[0]} if (spoken := languages_in(own)) else {}
        results["channels"].append({"alternatives": [alternative]} | detected)
    if layout.utterance_split_s is not None:
        runs = [run for own in channels for run in _utterances(own, layout.utterance_split_s)]
        results["utterances"] = sorted(
            (_utterance(run, layout) for run in runs), key=lambda each: each["start"]
        )
    return {"metadata": metadata | ({"warnings": notes} if notes else {}), "results": results}


def _alternative(finals: Sequence[Final], layout: Layout) -> Message:
    return shapes.alternative(text_of(finals), finals, punctuate=layout.punctuate)


def _utterances(finals: Sequence[Final], pause_s: float) -> list[list[Final]]:
    """The finals, parted at each pause this long and at each change of speaker."""
    runs: list[list[Final]] = []
    for final in finals:
        last = runs[-1][-1] if runs else None
        if (
            not last
            or last.speaker != final.speaker
            or _timed(final)[0].start - _timed(last)[-1].end >= pause_s
        ):
            runs.append([])
        runs[-1].append(final)
    return runs


def _utterance(run: Sequence[Final], layout: Layout) -> Message:
    span = {"start": _timed(run[0])[0].start, "end": _timed(run[-1])[-1].end}
    about = {"id": str(uuid.uuid4()), "channel": run[0].channel or 0} | shapes.labelled(run[0].speaker)
    return about | span | _alternative(run, layout)


def _paragraphs(finals: Sequence[Final]) -> Message:
    paragraphs: list[Message] = []
    texts = []
    for speaker, own in groupby(finals, lambda final: final.speaker):
        tokens = [token for final in own for token, _ in tokens_of(final)]
        for index, paragraph in enumerate(_parted(tokens)):
            text = phrases.text_of(paragraph)
            texts.append(text if speaker is None or index else f"Speaker {speaker}: {text}")
            sentences = [
                {"text": phrases.text_of(each)} | _span(each) for each in phrases.sentences(paragraph)
            ]
            about = {"sentences": sentences, "num_words": len(text.split())} | shapes.labelled(speaker)
            paragraphs.append(about | _span(paragraph))
    return {"transcript": "\n\n".join(texts), "paragraphs": paragraphs}


def _parted(tokens: Sequence[Token]) -> list[list[Token]]:
    paragraphs: list[list[Token]] = []
    for token in tokens:
        if not paragraphs or phrases.ends_paragraph(paragraphs[-1], token.start):
            paragraphs.append([])
        paragraphs[-1].append(token)
    return paragraphs


def _span(tokens: Sequence[Token]) -> Message:
    return {"start": tokens[0].start, "end": tokens[-1].end}


def _timed(final: Final) -> Sequence[Word]:
    """From a model without word times, the whole text stands as one word."""
    return final.words or [Word(final.text, final.start, final.end, 0.0)]
