"""Lengths of time, as flags and the scheduler's settings take them."""

import time

import pytest

from mpj.core.errors import UserError
from mpj.flags import values
from mpj.scheduler import settings


def test_each_form_of_a_time():
    forms = {"90": 90, "0.5": 0.5, "20s": 20, "15m": 900, "2h": 7200, "1d": 86400, "1.5H": 5400, "1h30m": 5400}
    forms |= {"1:30:00": 5400, "100:00:00": 360000, "10:30": 630, "2-12": 216000, "1-0:30": 88200, "1-00:00:05": 86405}
    assert {text: values.seconds(text) for text in forms} == forms


@pytest.mark.parametrize(
    "text",
    ["", "h", "-1h", "2w", "500ms", "30m1h", "1:2:3:4", ":30", "inf", "99999d", "1" * 10**6 + "x"],
    ids=lambda text: text[:9],
)
def test_what_is_no_time_is_refused_with_examples(text):
    with pytest.raises(ValueError, match="such as 15m"):
        values.seconds(text)


def test_a_deadline_is_a_time_from_now_or_a_date():
    before = time.time()
    assert before + 5400 <= values.moment("1:30:00") <= values.moment("90m") <= time.time() + 5400
    assert values.moment("2030-01-31T17:00+00:00") == 1896109200
    for text in ("17:00", "2030-01"):
        with pytest.raises(ValueError, match="or a date"):
            values.moment(text)


def test_settings_take_times_as_text():
    text = "max_time = '2h'\nlease = 30\nkeep_days = '12h'\nkeep_logs_days = '7'\n[preemption]\nmin_wait = '3m'"
    found = settings.parse(text, "s.toml", settings.Settings)
    assert (found.max_time, found.lease, found.keep_days, found.keep_logs_days) == (7200, 30, 0.5, 7)
    assert found.preemption.min_wait == 180
    with pytest.raises(UserError, match=r"s\.toml: locality\.node_wait: expected .* not 'soon'"):
        settings.parse("[locality]\nnode_wait = 'soon'", "s.toml", settings.Settings)
