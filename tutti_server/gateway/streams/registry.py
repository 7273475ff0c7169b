"""Keeps a server's live streams, so that a client whose connection drops can come back to its own."""

import hmac
import logging

from tutti_server.gateway.access.refusal import Refusal
from tutti_server.gateway.streams.stream import Stream

log = logging.getLogger(__name__)

#: Finished sessions kept for clients that may have missed their last events.
_FINISHED_KEPT = 256


class StreamRegistry:
    def __init__(self) -> None:
        self._streams: dict[str, Stream] = {}

    @property
    def slots_taken(self) -> int:
        return sum(stream.slots for stream in self.holding_slots())

    @property
    def spare_slots(self) -> float:
        return sum(stream.spare_slots for stream in self.holding_slots())

    def holding_slots(self) -> list[Stream]:
        return [stream for stream in self._streams.values() if stream.attached or not stream.over]

    def resume(self, resume_token: str, seq: int) -> Stream:
        """The stream, with the events after `seq` unread again. Attach to it at once. Raises Refusal."""
        stream = self.find(resume_token)
        if stream and seq in stream.outbox.resumable_seqs:
            stream.outbox.rewind(seq)
            log.info("session resumed", extra={"session": stream.name})
            return stream
        if stream and seq >= stream.outbox.resumable_seqs.stop:
            cause = "this session has ended" if stream.over else "give the seq of the last event seen"
            raise Refusal(409, "resume_failed", f"no event follows seq {seq}; {cause}")
        if stream:
            # Its client must start again, and will need the slot.
            self.leave(stream)
        way_out = "open a new one from the end of the last final"
        raise Refusal(404, "resume_failed", f"this session cannot be resumed; {way_out}")

    def find(self, resume_token: str) -> Stream | None:
        stream = self._streams.get(resume_token.partition(".")[0])
        known = stream.resume_token if stream else None
        return stream if known and hmac.compare_digest(known.encode(), resume_token.encode()) else None

    def leave(self, stream: Stream, *, for_good: bool = True) -> None:
        """The stream's reader is gone. Unless `for_good`, a resumable stream waits for another."""
        stream.detach()
        if for_good or not stream.resume_token:
            stream.close()
            self._streams.pop(stream.name, None)

    def _tick_streams(self, now: float) -> None:
        finished = 0
        for stream in reversed(list(self._streams.values())):
            stream.tick(now)
            if not stream.attached:
                finished += stream.over
                expired = now - stream.detached_at > stream.limits.resume_s
                self.leave(stream, for_good=expired or (stream.over and finished > _FINISHED_KEPT))
