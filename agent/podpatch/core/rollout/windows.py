"""Maintenance windows, such as `Mon-Fri 02:00-04:00 Europe/Paris`: the hours in which a change may start."""

import re
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, time, timedelta, tzinfo

from msgspec import Struct

from podpatch.errors import Refusal

_DAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")
_WINDOW = re.compile(
    r"(?:(?P<days>[A-Za-z][A-Za-z, -]*?)\s+)?(?P<start>\d\d?:\d\d)\s*-\s*(?P<end>\d\d?:\d\d)(?:\s+(?P<zone>\S+))?"
)
_FIX = 'Write "[DAYS ]HH:MM-HH:MM[ ZONE]", as in "Mon-Fri 02:00-04:00 Europe/Paris".'


class Window(Struct, frozen=True):
    text: str
    days: frozenset[int]  # on which it opens. Monday is 0
    start: time
    end: time  # on the next day, unless it is after the start
    zone: tzinfo

    def openings(self, now: datetime) -> Iterator[tuple[datetime, datetime]]:
        """Its start and end in UTC, from yesterday on. It follows the zone's clock through daylight saving."""
        today = now.astimezone(self.zone).date()
        for day in (today + timedelta(days=offset) for offset in range(-1, 16)):
            if day.weekday() in self.days:
                last_day = day if self.end > self.start else day + timedelta(days=1)
                start = datetime.combine(day, self.start, self.zone).astimezone(UTC)
                end = datetime.combine(last_day, self.end, self.zone).astimezone(UTC)
                if start < end:  # the hour that daylight saving skips may be all of it
                    yield start, end


def next_opening(windows: Sequence[Window], now: datetime) -> datetime | None:
    """None if a change may start now."""
    starts = [start for window in windows for start, end in window.openings(now) if end > now]
    return min(starts) if starts and min(starts) > now else None


def parse_window(text: str) -> Window:
    match = _WINDOW.fullmatch(text.strip())
    if match is None:
        raise Refusal(f"{text!r} is not a maintenance window", _FIX)
    start, end = _time(match["start"]), _time(match["end"])
    if start == end and match["end"] != "24:00":
        raise Refusal(f"the window {text!r} ends when it starts", "For a whole day, write 00:00-24:00.")
    if match["start"] == "24:00":
        raise Refusal(f"the window {text!r} starts at 24:00", "Write 00:00, and the next day.")
    return Window(text.strip(), _days(match["days"] or "mon-sun"), start, end, _zone(match["zone"] or "UTC"))


def _time(text: str) -> time:
    hour, minute = map(int, text.split(":"))
    if text != "24:00" and (hour > 23 or minute > 59):
        raise Refusal(f"{text} is not a time of day", _FIX)
    return time(hour % 24, minute)


def _days(text: str) -> frozenset[int]:
    days: set[int] = set()
    for part in text.split(","):
        ends = [name.strip().lower() for name in part.split("-")]
        if len(ends) > 2 or not set(ends) <= set(_DAYS):
            raise Refusal(f"{part.strip()!r} is not a day or a range of days", "Write Mon, Sat,Sun or Mon-Fri.")
        first, last = _DAYS.index(ends[0]), _DAYS.index(ends[-1])
        days |= {(first + offset) % 7 for offset in range((last - first) % 7 + 1)}
    return frozenset(days)


def _zone(name: str) -> tzinfo:
    if name == "UTC":
        return UTC
    import zoneinfo  # an agent with no window does not need it in memory

    try:
        return zoneinfo.ZoneInfo(name)
    except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
        from difflib import get_close_matches

        close = get_close_matches(name, zoneinfo.available_timezones(), n=1, cutoff=0.8)
        fix = f"Did you mean {close[0]}?" if close else "Use a name of the tz database, such as Europe/Paris."
        raise Refusal(f"{name!r} is not a time zone", fix) from None
