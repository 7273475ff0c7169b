"""Deepgram's `callback`: a job whose webhook carries the prerecorded answer."""

from collections.abc import Sequence
from typing import Any

from tutti.events import Error, Final
from tutti.jobs import Job
from tutti_server.gateway.dialects.deepgram import results, shapes
from tutti_server.gateway.dialects.deepgram.query import Layout
from tutti_server.gateway.dialects.recording import UNSUPPORTED, left_out
from tutti_server.gateway.streams.websocket import Message

DIALECT = "deepgram"


def to_stored(sha256: str, channels: int, layout: Layout) -> dict[str, Any]:
    """What the job keeps for `body_of`."""
    return {"sha256": sha256, "channels": channels, "layout": vars(layout)}


def body_of(job: Job, events: Sequence[Final | Error], stored: dict[str, Any]) -> Message:
    request_id = shapes.request_id_of(job.id)
    errors = [event for event in events if isinstance(event, Error)]
    foreign = [error for error in errors if error.code == UNSUPPORTED]
    lost = [{"code": error.code, "message": error.message} for error in errors if error.code != UNSUPPORTED]
    if job.state != "done" or lost:
        error = job.error or next(iter(lost), {"code": job.state, "message": f"the job was {job.state}"})
        return {"err_code": error["code"].upper(), "err_msg": error["message"], "request_id": request_id}
    metadata = shapes.metadata(request_id, job.model, stored["sha256"], job.done_s, stored["channels"])
    finals = [event for event in events if isinstance(event, Final) and event.text]
    warnings = [("job_warning", message) for message in job.warnings]
    warnings += [(UNSUPPORTED, left_out(foreign))] if foreign else []
    return results.answer(metadata, finals, warnings, Layout(**stored["layout"]))
