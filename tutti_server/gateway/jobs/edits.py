"""Stores what people change in a job: its names and its segments. All calls block, on the store's thread.

Each change raises the job's `revision`. One that states the revision that its author saw is refused if
the same segment, or a name, has been changed since.
"""

import json
import re
import sqlite3
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

from tutti.events import Final, from_wire, to_wire
from tutti.formats import checked_name, plain
from tutti_server.gateway.access.refusal import Refusal
from tutti_server.gateway.jobs.corrections import Correction, Count, corrected
from tutti_server.gateway.jobs.folder import Folder
from tutti_server.gateway.jobs.options import NAME_CHARS

_VOICE = re.compile(r"((0|[1-9][0-9]{0,2}):)?(0|[1-9][0-9]{0,2})")
_MOST_NAMES = 256

Revision = Annotated[
    Count | None, Field(description="The job's `revision` as last seen. A later change then gives 409.")
]


class JobChange(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    name: Annotated[str, Field(max_length=NAME_CHARS)] | None = None
    speaker_names: dict[str, str | None] = Field({}, description="Only those to change; null removes one.")
    revision: Revision = None


class SegmentChange(Correction):
    restore: bool = Field(False, description="Bring back the model's own text and speakers.")
    revision: Revision = None


def speaker_names_of(pairs: Iterable[tuple[str, str | None]]) -> dict[str, str]:
    """A later name replaces an earlier one, and an empty one removes it. Raises Refusal."""
    try:
        names = {voice: checked_name("speaker", name or "") for voice, name in pairs}
    except ValueError as error:
        raise Refusal(400, "bad_option", str(error), "speaker_names") from None
    if wrong := [voice for voice in names if not _VOICE.fullmatch(voice)]:
        message = f"{wrong[0][:40]!r} is no speaker; give its number, or CHANNEL:SPEAKER with split channels"
        raise Refusal(400, "bad_option", message, "speaker_names")
    if len(names := {voice: name for voice, name in names.items() if name}) > _MOST_NAMES:
        raise Refusal(400, "bad_option", f"over {_MOST_NAMES} speakers are named; remove some names")
    return names


class Edits:
    def __init__(self, folder: Folder, check_space: Callable[[str, str], None]) -> None:
        self._run, self._transaction = folder.database.execute, folder.transaction
        self._check_space = check_space

    def rename(self, id: str, owner: str, change: JobChange) -> None:
        """Raises Refusal."""
        with self._transaction(durable=True):
            job = self._job(id, owner)
            _check_unchanged("a name of this job", job["names_revision"], change.revision)
            _check_voices(change.speaker_names, json.loads(job["options"]))
            names = speaker_names_of((json.loads(job["speaker_names"]) | change.speaker_names).items())
            name = plain(change.name or "") or None if "name" in change.model_fields_set else job["name"]
            self._run(
                "UPDATE jobs SET name = ?, speaker_names = ?, revision = revision + 1, "
                "names_revision = revision + 1 WHERE id = ?",
                (name, json.dumps(names), id),
            )

    def correct(self, id: str, owner: str, segment: int, channel: int | None, change: SegmentChange) -> Final:
        """Raises Refusal."""
        with self._transaction(durable=True):
            job = self._job(id, owner)
            if change.restore != (change.text is None and change.speaker is None):
                raise Refusal(400, "bad_option", "give text or speaker, or else restore=true alone")
            if not job["finished_at"]:
                raise Refusal(409, "not_done", f"the job is {job['state']}; correct it once it has finished")
            row = self._segment(id, segment, channel)
            stored = row["original"] or row["event"]
            final, original = _final_of(row["event"]), _final_of(stored)
            _check_unchanged(f"segment {segment}", final.revision or 0, change.revision)
            if change.restore:
                final = original
            else:
                final = corrected(final, change, json.loads(job["options"]))
                final = replace(final, original_text=original.text)
            final = replace(final, revision=job["revision"] + 1)
            event = json.dumps(to_wire(final), separators=(",", ":"))
            kept = None if change.restore else stored
            self._run(
                "UPDATE segments SET event = ?, original = ? WHERE job = ? AND number = ?",
                (event, kept, id, row["number"]),
            )
            growth = len(event + (kept or "")) - len(row["event"] + (row["original"] or ""))
            self._run(
                "UPDATE jobs SET revision = ?, is_indexed = 0, text_bytes = text_bytes + ? WHERE id = ?",
                (final.revision, growth, id),
            )
            if growth > 0 and not change.restore:
                self._check_space(id, "the correction")
            return final

    def _job(self, id: str, owner: str) -> sqlite3.Row:
        find = "SELECT * FROM jobs WHERE id = ? AND owner = ? AND state != 'uploading'"
        row: sqlite3.Row | None = self._run(find, (id, owner)).fetchone()
        if not row:
            raise no_such_job()
        return row

    def _segment(self, id: str, segment: int, channel: int | None) -> sqlite3.Row:
        rows: list[sqlite3.Row] = self._run(
            "SELECT number, event, original FROM segments WHERE job = ?1 AND number > ?2 "
            "AND (?3 IS NULL OR coalesce(channel, 0) = ?3) AND json_extract(event, '$.segment') = ?2",
            (id, segment, channel),
        ).fetchall()
        if not rows:
            raise Refusal(404, "no_such_segment", f"the job has no segment {segment}; they count from 0")
        if rows[1:]:
            message = f"several channels have a segment {segment}; give its channel too"
            raise Refusal(400, "bad_option", message, "channel")
        return rows[0]


def no_such_job() -> Refusal:
    return Refusal(
        404, "no_such_job", "this account has no such job; it may have been deleted, or have expired"
    )


def _final_of(event: str) -> Final:
    if not isinstance(final := from_wire(json.loads(event)), Final):
        raise Refusal(409, "no_text", "this segment could not be transcribed, so it has no text to correct")
    return final


def _check_unchanged(what: str, changed_at: int, seen: int | None) -> None:
    if seen is not None and changed_at > seen:
        message = f"{what} was changed in revision {changed_at}, after {seen}; read it again first"
        raise Refusal(409, "conflict", message)


def _check_voices(names: Mapping[str, str | None], options: dict[str, Any]) -> None:
    if options.get("split_channels") and options.get("speakers") and any(":" not in each for each in names):
        message = "each channel of this job has its own speakers; name one as CHANNEL:SPEAKER, such as 1:0"
        raise Refusal(400, "bad_option", message, "speaker_names")
