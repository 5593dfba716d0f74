from datetime import datetime

import pytest

from podpatch.core.rollout.windows import next_opening, parse_window
from podpatch.errors import Refusal


def opens(now, *windows):
    """Times are in UTC. 2026-01-05 is a Monday."""
    opening = next_opening([parse_window(text) for text in windows], datetime.fromisoformat(f"{now}Z"))
    return opening.strftime("%Y-%m-%d %H:%M") if opening else "open"


@pytest.mark.parametrize(
    ("window", "now", "expected"),
    [
        ("02:00-04:00", "2026-01-05 01:59", "2026-01-05 02:00"),
        ("02:00-04:00", "2026-01-05 02:00", "open"),
        ("02:00-04:00", "2026-01-05 04:00", "2026-01-06 02:00"),
        ("Mon-Fri 02:00-04:00", "2026-01-09 05:00", "2026-01-12 02:00"),
        ("fri-mon 2:00 - 4:00", "2026-01-11 03:00", "open"),
        ("Sat, Sun 00:00-24:00", "2026-01-11 23:59", "open"),
        ("Sat, Sun 00:00-24:00", "2026-01-12 00:00", "2026-01-17 00:00"),
        # A window over midnight belongs to the day on which it opens.
        ("Fri 22:00-02:00", "2026-01-10 01:00", "open"),
        ("Fri 22:00-02:00", "2026-01-09 01:00", "2026-01-09 22:00"),
        ("Mon 08:00-09:00 Pacific/Auckland", "2026-01-04 19:30", "open"),
    ],
)
def test_a_window_is_open_from_its_start_until_just_before_its_end(window, now, expected):
    assert opens(now, window) == expected


def test_the_first_of_several_windows_counts_and_none_means_always():
    assert opens("2026-01-05 05:00", "02:00-04:00", "Mon 20:00-21:00") == "2026-01-05 20:00"
    assert opens("2026-01-05 03:00", "Tue 02:00-04:00", "02:00-04:00") == opens("2026-01-05 03:00") == "open"


@pytest.mark.parametrize(
    ("hours", "now", "expected"),
    [
        # On 29 March, Paris goes from 02:00 to 03:00 at 01:00 UTC.
        ("04:00-05:00", "2026-03-28 00:00", "2026-03-28 03:00"),
        ("04:00-05:00", "2026-03-29 00:00", "2026-03-29 02:00"),
        ("02:00-04:00", "2026-03-29 01:30", "open"),
        ("02:00-04:00", "2026-03-29 02:00", "2026-03-30 00:00"),
        ("02:00-03:00", "2026-03-29 00:00", "2026-03-30 00:00"),
        # On 25 October, it goes from 03:00 back to 02:00 at 01:00 UTC.
        ("02:00-04:00", "2026-10-25 00:00", "open"),
        ("02:00-04:00", "2026-10-25 02:59", "open"),
        ("02:00-04:00", "2026-10-25 03:00", "2026-10-26 01:00"),
    ],
)
def test_a_window_follows_daylight_saving(hours, now, expected):
    assert opens(now, f"{hours} Europe/Paris") == expected


def test_a_weekly_window_that_daylight_saving_skips_opens_a_week_later():
    assert opens("2026-03-22 03:00", "Sun 02:00-03:00 Europe/Paris") == "2026-04-05 00:00"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("02:00-04:00 Europe/Pariss", "'Europe/Pariss' is not a time zone.*Did you mean Europe/Paris"),
        ("02:00-04:00 ../../etc/passwd", "is not a time zone"),
        ("02:00-04:00 Europe", "is not a time zone"),
        ("02:00-04:00 +02:00", "is not a time zone"),
        ("Mon-Fry 02:00-04:00", "'Mon-Fry' is not a day"),
        ("Mon-Wed-Fri 02:00-04:00", "is not a day"),
        ("02:00-25:00", "25:00 is not a time of day"),
        ("02:60-04:00", "02:60 is not a time of day"),
        ("24:00-02:00", "starts at 24:00"),
        ("02:00-02:00", "ends when it starts"),
        ("2am-4am", "is not a maintenance window"),
        ("", "is not a maintenance window"),
    ],
)
def test_a_bad_window_is_refused_with_its_cause(text, message):
    with pytest.raises(Refusal, match=f"(?s){message}"):
        parse_window(text)
