"""Writes English dates as "June 4th, 2024" or "4th of June", and times as "3:30 PM"."""

import re

from tutti_server.text.rules.amounts import amount
from tutti_server.text.rules.cardinals import YEAR, Cardinal, Group, group, groups, nth, ordinal
from tutti_server.text.rules.lexicon import MONTHS, WEEKDAYS, is_counted, words
from tutti_server.text.rules.reader import EDGE, Reader, Rewrite

_VERBS = words("may march")
_BEFORE_DATE = words("on of is was it's by until till from since for born due before after") | WEEKDAYS
_BEFORE_TIME = words("at until till around by before after")
_DAYS = WEEKDAYS | words("today tomorrow tonight yesterday")
_SCHEDULING = _DAYS | words(
    "meet meeting appointment call come arrive arrives leave leaves start starts begin begins open opens"
    " see back there until till train flight bus"
    " alarm reminder wake book booked reservation schedule scheduled"
)
_ZONES = words("eastern central mountain pacific est edt cst cdt pst pdt gmt utc cet bst")
_CLOCK = re.compile(r"([01]?[0-9]|2[0-3])(?:[:.]?([0-5][0-9]))?(?:([ap])\.?m)?")


def date(reader: Reader, at: int) -> Rewrite | None:
    if reader[at].key in MONTHS:
        return _month_first(reader, at)
    day = ordinal(reader, at)
    if (
        not day
        or day.value > 31
        or reader.joined(day.end) != "of"
        or reader.joined(day.end + 1) not in MONTHS
    ):
        return None
    month = reader[day.end + 1]
    year = _year(reader, day.end + 2)
    written = [
        *reader.merge(at, day.end, nth(day.value)).words,
        reader.respelled(day.end, "of"),
        reader.respelled(day.end + 1, month.key.title() + ("" if year else month.closing)),
    ]
    return _with_year(reader, Rewrite(day.end + 2, written), year)


def _month_first(reader: Reader, at: int) -> Rewrite | None:
    month = reader[at]
    start = at + 1 + (reader.joined(at + 1) == "the")
    if not reader.joined(start):
        return None
    written = reader.merge(at, at + 1, month.key.title()).words
    day = _day(reader, start)
    year = _year(reader, day.end) if day else None
    if not year and start == at + 1 and (only_year := _year(reader, start)):
        return _with_year(reader, Rewrite(start, written), only_year)
    if day is None:
        return None
    if not year:
        if not day.is_ordinal and (
            start > at + 1 or _goes_on(reader, start, day.end) or is_counted(reader.joined(day.end))
        ):
            return None
        # "You may first ask", "may one ask", "they march ten miles".
        is_named = month.body.istitle() and not reader[at - 1].ends_sentence
        is_sure = is_named or reader.previous(at) in _BEFORE_DATE or not reader.joined(day.end)
        if month.key in _VERBS and not is_sure and not (day.is_ordinal and day.value > 2):
            return None
    if start > at + 1:
        written.append(reader.respelled(at + 1, "the"))
    written += reader.merge(start, day.end, nth(day.value), "," if year else None).words
    return _with_year(reader, Rewrite(day.end, written), year)


def _day(reader: Reader, at: int) -> Cardinal | None:
    day = ordinal(reader, at)
    if day is None and (found := group(reader, at)):
        if len(found.digits) == 1 and not _year(reader, found.end):
            found = _digits(reader, at) or found
        day = Cardinal(found.end, int(found.digits)) if len(found.digits) <= 2 else None
    return day if day and 1 <= day.value <= 31 else None


def _goes_on(reader: Reader, start: int, end: int) -> bool:
    """Whether the number at `start` reaches past `end`, with more digits or a unit."""
    found = amount(reader, start)
    return found is None or found.end > end


def _year(reader: Reader, at: int) -> Group | None:
    found = _digits(reader, at) if reader[at - 1].closing in ("", ",") and not reader[at].opening else None
    return found if found and YEAR.fullmatch(found.digits) else None


def _digits(reader: Reader, at: int) -> Group | None:
    found = amount(reader, at)
    return Group(at, *found) if found and found.is_digits else None


def _with_year(reader: Reader, date: Rewrite, year: Group | None) -> Rewrite:
    if year is None:
        return date
    return Rewrite(year.end, date.words + reader.merge(date.end, year.end, year.digits).words)


def time_of_day(reader: Reader, at: int) -> Rewrite | None:
    said = _said(reader, at)
    clock = _CLOCK.fullmatch(said.digits) if said else None
    if not said or not clock:
        return None
    hour, minute = int(clock[1]), clock[2]
    end, half = (said.end, clock[3]) if clock[3] else _half_of_day(reader, said.end)
    if half and 1 <= hour <= 12:
        text = f"{hour}:{minute}" if minute not in (None, "00") else str(hour)
        return reader.merge(at, end, f"{text} {half.upper()}M", _closing(reader, end))
    if half or not 1 <= hour <= 12:
        return None
    if minute is None:
        if (reader.joined(end), reader.joined(end + 1)) == ("o", "clock"):
            return reader.merge(at, end + 2, f"{hour} o'clock")
        return None
    # With no "AM" or "PM", 330 is a number; and so is the house at twelve thirty Main Street.
    following = reader.joined(end)
    is_address = following and reader[end].body.istitle() and following not in _DAYS | _ZONES | {"i"}
    has_cue = reader.previous(at) in _BEFORE_TIME and (reader.previous(at) != "by" or ":" in said.digits)
    is_scheduled = following in _ZONES or any(reader[near].key in _SCHEDULING for near in range(at - 4, at))
    has_cue |= is_scheduled and reader.previous(at) == "for"
    # "At 5.25" is as often a decimal.
    has_cue &= is_scheduled or "." not in said.digits
    has_cue |= following in _DAYS or (following == "in" and _is_part_of_day(reader, end + 1))
    has_cue &= following not in ("a", "an", "per", "each")
    if said.digits.isdigit() or is_address or not has_cue or _goes_on(reader, at, end):
        return None
    if reader[end - 1].closing == "," and group(reader, end):
        return None
    return reader.merge(at, end, f"{hour}:{minute}")


def _said(reader: Reader, at: int) -> Group | None:
    """What may be a time, as one text: "3", "330", "3.30pm", or "3:30" for "three thirty"."""
    hour = group(reader, at)
    if hour is None:
        return Group(at, at + 1, reader[at].key)
    whole = _digits(reader, at) or hour
    minute = whole.digits[len(hour.digits) :]
    # "Three thirty" and "three oh five" are said as times; "three five five" is not.
    is_clock = len(minute) == 2 and (minute[0] == "0" or len(groups(reader, hour.end)) == 1)
    return whole._replace(digits=f"{hour.digits}:{minute}") if is_clock and len(hour.digits) <= 2 else whole


def _half_of_day(reader: Reader, at: int) -> tuple[int, str]:
    key = reader.joined(at)
    if key in ("a", "p") and reader[at].closing in ("", ".") and reader[at + 1].key == "m":
        return at + 2, key
    if key in ("a.m", "p.m", "pm") or (key == "am" and reader.joined(at + 1) != "i"):
        return at + 1, key[0]
    return at, ""


def _closing(reader: Reader, end: int) -> str:
    """The last stop of "p.m." stays only if it also ends the sentence."""
    last = reader[end - 1]
    if not last.key.endswith(".m") and last.key != "m":
        return last.closing
    if last.closing != ".":
        return last.closing.removeprefix(".")
    after = reader[end]
    return "." if after is EDGE or (after.body[:1].isupper() and after.key not in _ZONES | WEEKDAYS) else ""


def _is_part_of_day(reader: Reader, at: int) -> bool:
    return reader.joined(at) == "the" and reader.joined(at + 1) in ("morning", "afternoon", "evening")
