"""Parse DRMAA's formats for time limits and for points in time."""

import re
from datetime import UTC, datetime, timedelta, timezone
from typing import Any

from mpj.drmaa.errors import InvalidAttributeFormatException, InvalidAttributeValueException

_STAMP = re.compile(
    r"(?:(?:(?:(\d\d)?(\d\d)/)?(\d\d?)/)?(\d\d?) +)?(\d\d?):(\d\d)(?::(\d\d))?(?: *([-+]\d\d?):?(\d\d))?", re.ASCII
)


def seconds(value: object) -> int:
    """The seconds in `[[h:]m:]s`, or in a number."""
    text = str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()
    if not re.fullmatch(r"(\d{1,9}:){0,2}\d{1,9}", text, re.ASCII):
        raise InvalidAttributeFormatException(f"{text!r} is not a time limit; write seconds, or [[h:]m:]s")
    return sum(int(part) * 60**place for place, part in enumerate(reversed(text.split(":"))))


def moment(text: str, now: float) -> float:
    """Parse `[[[[CC]YY/]MM/]DD] hh:mm[:ss] [{-|+}UU:uu]`. Omitted fields give the first match from `now` on."""
    if not (found := _STAMP.fullmatch(text.strip())):
        raise InvalidAttributeFormatException(f"{text!r} is not a time; write [[[[CC]YY/]MM/]DD] hh:mm[:ss] [+UU:uu]")
    parts: list[Any] = [part and int(part) for part in found.groups()[:7]]
    century, year, month, day, hour, minute, second = parts
    try:
        zone = timezone(timedelta(hours=int(found[8]), minutes=int(found[8][0] + found[9]))) if found[8] else None
        today = datetime.fromtimestamp(now, UTC).astimezone(zone).replace(tzinfo=zone)
        clock: dict[str, Any] = {"hour": hour, "minute": minute, "second": min(second or 0, 59), "microsecond": 0}
        if year is not None:
            return today.replace((century or today.year // 100) * 100 + year, month, day, **clock).timestamp()
        for ahead in range(8 * 366):  # as far as the next 29 February
            when = (today + timedelta(days=ahead)).replace(**clock)
            if (
                day in (None, when.day)
                and month in (None, when.month)
                and when.timestamp() + (60 if second is None else 1) > now
            ):
                return when.timestamp()
        raise ValueError("no year has that day")
    except ValueError as error:
        raise InvalidAttributeValueException(f"{text!r} is not a time: {error}") from None
