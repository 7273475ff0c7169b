"""Deepgram's live protocol."""

import hashlib
from dataclasses import dataclass, replace

from fastapi import APIRouter, WebSocket

from tutti.events import Ack, Configured, Done, Error, Event, Final, Finalized, Partial, SpeechStart
from tutti_server.gateway.dialects.deepgram import shapes
from tutti_server.gateway.dialects.deepgram.query import read_query
from tutti_server.gateway.dialects.deepgram.streaming import Streaming
from tutti_server.gateway.streams.outbox import Outgoing
from tutti_server.gateway.streams.websocket import Message, converse

router = APIRouter()


@router.websocket("/v1/listen")
async def listen_live(socket: WebSocket) -> None:
    await converse(socket, socket.app.state.service, Live(socket))


@dataclass
class _Channel:
    index: int
    segments_started: int = 0
    segments_answered: int = 0
    answered_s: float = 0.0
    #: Results that have answered a Finalize ahead of its `finalized` event.
    early_answers: int = 0
    #: The end of the last word that no UtteranceEnd has followed.
    last_word_s: float | None = None


class Live(Streaming):
    def __init__(self, socket: WebSocket) -> None:
        super().__init__(socket, read_query, "Finalize")
        count = self.query.options.channels if self.query.options.split_channels else 1
        self._channels = [_Channel(index) for index in range(count)]
        model_id, description = shapes.model_of(self.model_name)
        self._metadata = {"request_id": self.request_id, "model_info": description, "model_uuid": model_id}
        self._digest = hashlib.sha256()
        self._heard_s = 0.0
        self._held: Final | None = None

    def take_binary(self, data: bytes) -> list[Message]:
        self._digest.update(data)
        return super().take_binary(data)

    def render(self, outgoing: Outgoing) -> list[Message]:
        event, held, self._held = outgoing.event, self._held, None
        messages = self._final(held, before_finalized=isinstance(event, Finalized)) if held else []
        if isinstance(event, Final) and self.stream.outbox:
            # The next event is already here, and tells whether this is the final that a Finalize waits for.
            self._held = event
            return messages
        return messages + self._translate(event)

    def _translate(self, event: Event) -> list[Message]:
        match event:
            case SpeechStart():
                return self._speech_start(event)
            case Partial() if event.segment == self._channel(event).segments_answered:
                # An interim replaces whatever is not final, so it cannot overtake an earlier final.
                return [self._results(self._channel(event), event)]
            case Final():
                return self._final(event)
            case Finalized():
                return [message for channel in self._channels for message in self._finalized(channel)]
            case Configured():
                return [self.configure_answer()]
            case Ack():
                return self._ack(event)
            case Error():
                return self._error(event)
            case Done():
                digest, duration_s = self._digest.hexdigest(), self.stream.taken_s
                summary = shapes.metadata(
                    self.request_id, self.model_name, digest, duration_s, len(self._channels)
                )
                return [{"type": "Metadata"} | summary]
        return []

    def _speech_start(self, event: SpeechStart) -> list[Message]:
        channel = self._channel(event)
        messages = self._after_silence(channel, event.time)
        channel.segments_started += 1
        if self.query.vad_events:
            messages.append(
                {"type": "SpeechStarted", "channel": self._place(channel), "timestamp": event.time}
            )
        return messages

    def _final(self, final: Final, *, before_finalized: bool = False) -> list[Message]:
        channel = self._channel(final)
        channel.segments_answered, channel.answered_s = final.segment + 1, final.end
        messages = self._utterance_end(channel, final.words[0].start if final.words else final.start)
        if final.text:
            channel.last_word_s = final.words[-1].end if final.words else final.end
        answers = final.reason == "finalize" or (before_finalized and not channel.early_answers)
        channel.early_answers += answers
        goes_on = final.reason == "length" and channel.segments_started > channel.segments_answered
        flags = {"speech_final": self.query.endpointing and not goes_on, "from_finalize": answers}
        return [
            *messages,
            self._results(channel, final) | flags,
            *self._after_silence(channel, self._heard_s),
        ]

    def _finalized(self, channel: _Channel) -> list[Message]:
        if channel.early_answers:
            channel.early_answers -= 1
            return []
        return [self._results(channel, _nothing(channel.answered_s)) | {"from_finalize": True}]

    def _ack(self, ack: Ack) -> list[Message]:
        options = self.query.options
        if options.encoding == "opus" and ack.bytes == self.stream.received_bytes:
            self._heard_s = self.stream.received_s
        elif options.encoding in ("opus", "container"):
            self._heard_s = ack.settled
        else:
            self._heard_s = ack.bytes / options.bytes_per_second
        return [message for each in self._channels for message in self._after_silence(each, self._heard_s)]

    def _error(self, error: Error) -> list[Message]:
        if error.code == "other_tracks":
            return [{"type": "Warning", "code": error.code.upper(), "description": error.message}]
        variant = "SchemaError" if error.code == "bad_message" else error.code
        messages: list[Message] = [{"type": "Error", "variant": variant, "description": error.message}]
        if error.segment is not None:
            # An empty final takes back the segment's interims, and ends the turn for a client that waits.
            lost = replace(_nothing(error.end or 0.0), segment=error.segment, channel=error.channel)
            messages += self._final(replace(lost, start=error.start or 0.0))
        return messages

    def _after_silence(self, channel: _Channel, time_s: float) -> list[Message]:
        quiet = channel.segments_started == channel.segments_answered
        return self._utterance_end(channel, time_s) if quiet else []

    def _utterance_end(self, channel: _Channel, wordless_until_s: float) -> list[Message]:
        gap_s, last_s = self.query.utterance_end_s, channel.last_word_s
        if gap_s is None or last_s is None or wordless_until_s - last_s < gap_s:
            return []
        channel.last_word_s = None
        return [{"type": "UtteranceEnd", "channel": self._place(channel), "last_word_end": last_s}]

    def _results(self, channel: _Channel, event: Partial | Final) -> Message:
        finals = [event] if isinstance(event, Final) else []
        return {
            "type": "Results",
            "channel_index": self._place(channel),
            "start": event.start,
            "duration": round(event.end - event.start, 3),
            "is_final": isinstance(event, Final),
            "speech_final": False,
            "from_finalize": False,
            "channel": {
                "alternatives": [
                    shapes.alternative(event.text, finals, punctuate=self.query.layout.punctuate)
                ]
            },
            "metadata": self._metadata,
        }

    def _channel(self, event: SpeechStart | Partial | Final) -> _Channel:
        # Only a container knows how many channels it has, and they show as they are heard.
        self._channels += map(_Channel, range(len(self._channels), (event.channel or 0) + 1))
        return self._channels[event.channel or 0]

    def _place(self, channel: _Channel) -> list[int]:
        return [channel.index, len(self._channels)]


def _nothing(time_s: float) -> Final:
    return Final(segment=0, text="", start=time_s, end=time_s, words=(), reason="pause")
